"""`acing-report`: which runs it compares, and how it renders them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from markdown_it import MarkdownIt
from reporting.helpers import execute_synthetic_run, read_sheet, rewrite_result, run_report
from scipy.stats import wilcoxon
from support import build_remote_run

from acing_cli import Ape, Budget, Fixed, Instinct, OpenAIChat, Price, RandomSearch
from acing_cli.reporting.comparison.naming import MethodNames
from acing_cli.reporting.comparison.tables import format_score_cells
from acing_cli.reporting.document import Strong
from acing_cli.reporting.renderers import render_csv
from acing_cli.scoring import significance
from acing_cli.testing.synthetic import SyntheticBlackBox, build_synthetic_task

MARKUP_AND_CONTROLS = (
    '=HYPERLINK("x") <script>alert(1)</script> \\input{file} $1 & 50% | *a* [b](c)\n# d \x1b[2J'
)


def test_ties_do_not_make_a_few_wins_significant():
    assert significance.Comparison(np.array([0.1] * 4 + [0] * 26)).p_value == 0.125
    differences = np.array([0.1, -0.2, 0.3, 0.4, 0.5, -0.05, 0.7])
    assert significance.Comparison(differences).p_value == pytest.approx(
        wilcoxon(differences).pvalue
    )


def test_holm_correction():
    adjusted = significance.adjust_holm([0.04, 0.01, 0.03, 0.5])
    assert adjusted == pytest.approx([0.09, 0.04, 0.09, 0.5])


def test_tied_methods_share_a_rank():
    ranks = significance.compute_ranks(np.array([[0.5, 0.9, 0.5, 0.1]]))
    assert ranks.tolist() == [[2.5, 1, 2.5, 4]]


def test_missing_seed_is_omitted_from_both_sides_of_a_comparison():
    scores = np.array([[[0.9, 0.1], [0.8, np.nan]], [[0.5, 0.5], [0.6, 0.8]]])
    assert significance.compare_methods(scores, 0)[1].differences == pytest.approx([-0.1, 0.2])
    expected_means = np.array([[0.9, 0.8], [0.5, 0.7]])
    assert significance.compute_task_means(scores) == pytest.approx(expected_means)


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([[0.4, 0.3], [0.6, 0.5]], [False, True]),
        ([[0.5, 0.5], [0.502, 0.5]], [True, True]),
        ([[0.4, 0.3, np.nan], [0.3, 0.3, 0.9]], [False, False]),  # best on shared seeds only
        ([[0.4, 0.3]], [False]),
    ],
)
def test_bold_marks_the_best_and_never_a_lower_figure(scores, expected):
    [cells] = format_score_cells(np.array([scores]))
    assert [isinstance(cell, Strong) for cell in cells] == expected


def test_method_names_follow_presets_and_revisions():
    preset = {"kind": "Race", "revision": 5, "batch_size": 16, "new_option": 1}
    names = MethodNames({"race": preset, "race_paper": preset | {"batch_size": 1}})
    old = {"kind": "Race", "revision": 4, "batch_size": 16, "removed_option": 30}
    identities = [preset, preset | {"batch_size": 1}, preset | {"batch_size": 8}, old]
    assert [names.get_name(identity, identities) for identity in identities] == [
        "race†",
        "race_paper",
        "race† (batch_size=8)",
        "race† (revision=4)",
    ]


@pytest.mark.slow
def test_report_shows_means_missing_cells_and_repaired_methods():
    scores = [execute_synthetic_run(seed=seed)["test"]["score"] for seed in (0, 1)]
    ape = execute_synthetic_run(Ape(batch_size=2))
    repaired = rewrite_result(
        execute_synthetic_run(Ape()),
        settings=ape["settings"] | {"optimizer": Instinct().get_identity()},
    )
    unfinished = execute_synthetic_run(task=build_synthetic_task(name="other", exemplars=2))
    (unfinished.folder / "result.json").unlink()
    output = run_report("outputs").stdout
    assert f"{np.mean(scores):.2f} ± {np.std(scores, ddof=1):.2f}" in output
    for text in ("(1 of 2)", "missing", "minus random", "Draws", "Time", repaired["instruction"]):
        assert text in output
    methods = {row["method"] for row in read_sheet("report")}
    assert methods == {"instinct†", "ape (batch_size=2)", "random"}
    assert "Did you mean 'random'?" in run_report("outputs", "--reference", "randon").stderr


@pytest.mark.slow
def test_runs_that_differ_in_budget_model_or_task_are_never_averaged():
    first = execute_synthetic_run()
    execute_synthetic_run(seed=1, budget=Budget(queries=3))
    execute_synthetic_run(seed=2, black_box=SyntheticBlackBox(noisy=True, max_tokens=9))
    template = "{instruction} {input}"
    execute_synthetic_run(seed=3, task=build_synthetic_task(name="bump", template=template))
    execute_synthetic_run(seed=4, task=build_synthetic_task(name="bump", instruction="pay 5ppm"))
    shutil.copytree(first.folder, "outputs/z_copy")
    Path("outputs/damaged").mkdir()
    Path("outputs/damaged/result.json").write_text("{")
    output = run_report("outputs").stdout
    assert [row["runs"] for row in read_sheet("report")] == ["1"] * 5
    assert len({row["section"] for row in read_sheet("report")}) == 3
    assert "z_copy repeats" in output
    assert "is damaged" in output


@pytest.mark.slow
def test_test_sizes_may_vary_by_seed_but_other_test_rows_make_another_row():
    for seed, size in enumerate([48, 46]):
        for optimizer, cut in [(RandomSearch(), 0), (Ape(), 0), (Ape(batch_size=2), 20)]:
            result = execute_synthetic_run(optimizer, seed)
            splits = result["data"]["splits"] | {"test": f"{seed}-{cut}"}
            data = result["data"] | {"assured_test_size": size - cut, "splits": splits}
            rewrite_result(result, data=data)
    run_report("outputs")
    cells = {(r["task"], r["method"]) for r in read_sheet("report") if r["runs"] == "2"}
    assert cells == {
        ("bump (tested_on=48)", "random"),
        ("bump (tested_on=48)", "ape"),
        ("bump (tested_on=28)", "ape (batch_size=2)"),
    }


@pytest.mark.slow
def test_black_boxes_are_compared_in_one_table(server):
    results = {}
    for name, price in {"large": 10, "small": 1}.items():
        black_box = OpenAIChat(
            model=name, base_url=server.url, price=Price(input=price, output=price)
        )
        run = build_remote_run(server, None, black_box=black_box, optimizer=Fixed())
        results[name] = run.execute()
    output = run_report("outputs").stdout
    table = output.partition("== Black boxes")[2].partition("==")[0]
    for name, result in results.items():
        [row] = [line.split() for line in table.splitlines() if f" {name} " in line]
        usage = result["per_thousand_calls"]["winner"]
        assert row[:3] == ["list", "fixed", name]
        assert row[4:6] == [f"{result['test']['score']:.2f}", f"{usage['tokens']:,}"]
        assert float(row[6].removeprefix("$")) == pytest.approx(usage["usd"], abs=0.005)
    assert Path("outputs/report/black-boxes.svg").exists()


@pytest.mark.slow
def test_black_boxes_on_different_tasks_are_not_compared():
    execute_synthetic_run(name="first")
    execute_synthetic_run(name="second", black_box=SyntheticBlackBox(model="other"))
    assert "Black boxes" not in run_report("outputs").stdout


def test_instruction_stays_text_in_every_format():
    rewrite_result(execute_synthetic_run(), instruction=MARKUP_AND_CONTROLS)
    escaped = MARKUP_AND_CONTROLS.replace("\x1b", "\\x1b")
    assert "=HYPERLINK" in run_report("outputs").stdout
    assert read_sheet("runs")[0]["instruction"] == f"'{escaped}"
    report = Path("outputs/report")
    tokens = MarkdownIt("gfm-like", {"linkify": False}).parse((report / "report.md").read_text())
    [cell] = [token for token in tokens if "HYPERLINK" in token.content]
    assert [(part.type, part.content) for part in cell.children] == [
        ("text", escaped.replace("\n", " "))
    ]
    latex = (report / "report.tex").read_text()
    assert r"\textbackslash{}input\{file\} \$1 \& 50\% \textbar{}" in latex
    assert "<script" not in (report / "report.html").read_text()


@pytest.mark.parametrize("control", ["\x1b[2J", "\x1b]0;title\x07", "\x9b2J", "\r", "\u202e", "\0"])
def test_csv_has_no_terminal_controls(control):
    _, row = render_csv([{"instruction": f"a{control}b"}]).removesuffix("\r\n").split("\r\n")
    assert row.isprintable()


@pytest.mark.slow
def test_empty_directory_gives_one_line(tmp_path):
    assert run_report(tmp_path).stderr == f"Error: There is no finished run in {tmp_path}.\n"
