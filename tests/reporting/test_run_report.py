"""The terminal report and the charts of one run."""

import io
import os
import random
from contextlib import redirect_stdout
from pathlib import Path

import pytest
from golden.stored import extract_fixtures
from reporting.helpers import execute_synthetic_run, rewrite_result

from acing_cli import ApeUcb, Budget, Race, RandomSearch, Result
from acing_cli.reporting.console import print_text
from acing_cli.reporting.prompt_diff import diff_words
from acing_cli.reporting.run_charts import build_cost_chart, build_progress_chart, get_leaders
from acing_cli.reporting.run_page import add_missing_pages
from acing_cli.reporting.terminal import describe_result
from acing_cli.reporting.verdict import format_recommendation, format_saving, format_verdict


def build_difference(verdict, mean, **fields):
    return {"verdict": verdict, "mean": mean, "ci95": [mean - 0.1, mean + 0.1], **fields}


@pytest.fixture
def result():
    return execute_synthetic_run()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {"difference": build_difference("worse", -0.5)},
            "worse than the baseline: -0.50, 95% interval -0.60 to -0.40",
        ),
        (
            {"difference": build_difference("better", 0.2, metric="macro_f1")},
            "better than the baseline: +0.20, 95% interval +0.10 to +0.30, on macro-F1",
        ),
        (
            {"difference": build_difference("not worse", 0.09, tolerance=0.02), "saving": 0.56},
            "not worse, 56% cheaper: +0.09, 95% interval -0.01 to +0.19, with a tolerance of 0.02",
        ),
        (
            {"difference": build_difference("no detectable gain", 0), "saving": -0.25},
            "no detectable gain, 25% more expensive: +0.00, 95% interval -0.10 to +0.10",
        ),
        (
            {
                "difference": build_difference("better", 0.2),
                "trivial": {"constant": {"score": 0.99}, "echo": {"score": 0}},
            },
            "better than the baseline (+0.20, 95% interval +0.10 to +0.30), "
            "but not detectably better than a constant answer",
        ),
    ],
)
def test_verdict_sentence(fields, expected, result):
    assert format_verdict(result.fields | fields) == expected


def test_only_a_free_winner_is_100_percent_cheaper():
    assert [format_saving(0.996), format_saving(1)] == ["99% cheaper", "100% cheaper"]


def test_same_prompt_on_another_model_has_a_verdict(result):
    baseline = result["baseline"] | {"instruction": result["instruction"]}
    baseline["components"] = result.fields.get("components")
    fields = result.fields | {"baseline": baseline, "difference": build_difference("worse", -0.5)}
    assert "the baseline itself was kept" in format_verdict(fields)
    assert format_verdict(fields | {"baseline": baseline | {"model": "large"}}).startswith("worse")


def test_report_says_which_prompt_was_exported(result):
    fields = result.fields | {"difference": build_difference("worse", -0.5)}
    assert "holds the baseline" in format_recommendation(fields | {"recommended": "baseline"})
    shipped = {"recommended": "winner", "export_file": "best_prompt.json"}
    assert format_recommendation(fields | shipped) == "best_prompt.json holds the winner"
    fields.pop("recommended", None)  # release 0.5.0 always exported the winner
    assert format_recommendation(fields).endswith("keep the baseline")


def test_reports_have_components_feedback_errors_and_repeats(result):
    first, second, third, *_ = result["test_examples"]
    failure = {"score": 0, "feedback": "No source\nwas cited."}
    error = {"score": 0, "error": "Traceback:\n  File app.py\nKeyError: 'city'\n"}
    prompt = {
        "components": [["rewrite", "Rewrite it."], ["answer", "Answer it."]],
        "demonstrations": [{"input": "a", "reply": "b"}] * 2,
        "demo_layout": "turns",
    }
    text = describe_result(
        rewrite_result(
            result,
            prompt=prompt,
            test_examples=[first | failure, second | failure, third | error],
            repeatability={"compared": 12, "differing": 3, "model_changed": False},
            suspected_label_errors=[
                {"input": "x", "targets": ["a"], "origin": "row 7", "reply": "b"}
            ],
        )
    )
    assert "component rewrite:\n\n    Rewrite it." in text
    add_missing_pages(Result.read(result.folder))
    first_screen = (result.folder / "report.html").read_text().partition("<details")[0]
    assert "Answer it." in first_screen
    assert first_screen.count("<ins>a</ins>") == 2
    assert "component answer:\n\n    Answer it." in text
    for line in (
        "With        2 demonstrations, as chat turns",
        "Feedback    2 rows: No source was cited.",
        "Error       1 row: KeyError: 'city'",
        "Repeats     3 of 12 repeated requests got a different reply",
        "Labels      1 suspected label error, listed in report.html: row 7",
    ):
        assert line in text.splitlines()


def assert_search_views_agree_with_the_winner(fields):
    score = fields["validation"]["score"]
    chart = build_progress_chart(fields)
    assert chart.segments[-1][1].score == score
    assert all(start.score <= end.score for start, end in chart.segments)
    assert all(start.x <= end.x <= chart.x_max for start, end in chart.segments)
    winner = get_leaders(fields)[0]
    assert (winner["instruction"], winner["score"]) == (fields["instruction"], score)


@pytest.mark.parametrize("optimizer", [ApeUcb(pool_size=8), Race(), RandomSearch()])
@pytest.mark.parametrize("seed", range(3))
def test_curve_and_leaders_agree_with_the_winner(optimizer, seed):
    result = execute_synthetic_run(optimizer, seed, budget=Budget(queries=10))
    assert_search_views_agree_with_the_winner(result.fields)


def test_curve_does_not_mistake_the_baseline_for_a_winner_with_the_same_text(result):
    history = [
        {
            "query": query,
            "instruction": result["instruction"],
            "reward": score,
            "best_reward": score,
        }
        for query, score in enumerate([0.3, 0.8, 0.75], 1)
    ]
    prompt = result["prompt"] | {"demo_layout": "turns"}
    fields = {"history": history, "prompt": prompt, "validation": {"score": 0.7, "size": 50}}
    chart = build_progress_chart(result.fields | fields)
    assert (chart.segments[0][0].score, chart.segments[-1][1].score) == (0.3, 0.7)
    assert (chart.points[-1].role, chart.points[-1].x) == ("winner", 3)


def test_curve_and_leaders_of_stored_results_agree_with_the_winner():
    extract_fixtures("golden")
    stored = Path(__file__).parents[1] / "stored"
    directories = [*Path("golden/runs").glob("*/*"), *stored.glob("v1/outputs/*")]
    assert directories
    for directory in directories:
        for member in Result.read(directory).members:
            assert_search_views_agree_with_the_winner(member.fields)


@pytest.mark.parametrize(("usd", "expected_costs"), [(None, [500, 900, 400]), (2, [2, 2, 2])])
def test_cost_chart_uses_dollars_only_if_all_are_priced(usd, expected_costs, result):
    production = {"winner": {"tokens": 400, "usd": usd}, "baseline": {"tokens": 900, "usd": usd}}
    other = {"instruction": "other", "score": 0.3, "size": 20, "tokens": 500, "usd": usd}
    fields = {"per_thousand_calls": production, "leaders": [result["leaders"][0], other]}
    chart = build_cost_chart(result.fields | fields)
    assert [point.x for point in chart.points] == expected_costs
    expected_scores = [0.3, result["baseline"]["score"], result["test"]["score"]]
    assert [point.score for point in chart.points] == expected_scores
    assert chart.x_max >= max(expected_costs)


def test_diff_marks_only_the_changed_words():
    lines = [f"Rule {number} says to be brief." for number in range(30)]
    before = "\n".join(lines)
    segments = diff_words(before, before.replace("12 says to be brief", "12 says to be exact"))
    assert [segment for segment in segments if segment[0] != "equal"] == [
        ("omitted", "(11 unchanged lines)\n"),
        ("deleted", "brief."),
        ("inserted", "exact."),
        ("omitted", "(16 unchanged lines)\n"),
    ]


@pytest.mark.parametrize("seed", range(30))
def test_diff_preserves_both_texts(seed):
    rng = random.Random(seed)
    before, after = ("".join(rng.choices(["a", "b ", " ", "\t", "東"], k=30)) for _ in range(2))
    segments = diff_words(before, after)
    assert "".join(text for kind, text in segments if kind != "inserted") == f"{before}\n"
    assert "".join(text for kind, text in segments if kind != "deleted") == f"{after}\n"


@pytest.mark.parametrize(("encoding", "expected"), [(None, "é\\x1b\n"), ("ascii", "\\xe9\\x1b\n")])
def test_print_text_escapes_for_any_stream(encoding, expected):
    stream = io.TextIOWrapper(io.BytesIO(), encoding) if encoding else io.StringIO()
    with redirect_stdout(stream):
        print_text("é\x1b")
    stream.seek(0)
    assert stream.read() == expected


def test_print_text_continues_after_its_reader_exits():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor, "w") as stream, redirect_stdout(stream):
        print_text("first")
        print_text("second")
        assert os.path.samestat(os.fstat(write_descriptor), Path(os.devnull).stat())
