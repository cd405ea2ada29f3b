"""A run whose black box is a Python function with several prompts."""

import json
from pathlib import Path

import pytest
from runs.helpers import Nominate
from support import get_deterministic_fields

from acing_cli import AcingError, Budget, ListTask, Prediction, PythonProgram, Run

COMPONENTS = {"answer": "Answer briefly.", "rewrite": "Rewrite the question."}


def run_pipeline(prompts, row):
    is_right = "cite" in prompts["answer"] or row["number"] % 4 == 0
    return Prediction(row["label"] if is_right else "unknown", trace={"query": row["question"]})


def run_metered_pipeline(prompts, row):
    return Prediction(run_pipeline(prompts, row).output, usage={"usd": 0.001})


def score_with_feedback(answer, target, row):
    return float(answer == target), f"Row {row['number']} expects {target}."


def build_run(function=run_pipeline, hint="none", **overrides):
    rows = [
        {"question": f"question {n}", "label": f"fact {n}", "number": n, "hint": hint}
        for n in range(90)
    ]
    task = ListTask(
        examples=rows,
        input="question",
        target="label",
        components=COMPONENTS,
        metric=score_with_feedback,
    )
    optimizer = Nominate(instruction="Answer and cite.")
    black_box = PythonProgram(function=function)
    return Run(task=task, black_box=black_box, optimizer=optimizer, cache_dir=None, **overrides)


def test_result_holds_the_components_feedback_and_traces():
    result = build_run().execute()
    expected = COMPONENTS | {"answer": "Answer and cite."}
    assert (result.verdict, result["components"], result.best_prompts) == (
        "better",
        expected,
        expected,
    )
    assert result["baseline"]["components"] == COMPONENTS
    exported = json.loads((result.folder / result["export_file"]).read_text())
    assert (exported["components"], exported["request"]) == (expected, None)
    row = next(row for row in result.get_records("test_examples") if not row["baseline_score"])
    assert row["targets"][0] in row["baseline_feedback"]
    assert row["input"] in row["trace"]
    assert result["usage"]["usd"] is None
    assert repr(result).startswith("Result(verdict='better', score=1.00")


def test_interrupted_program_run_resumes_to_the_same_result():
    expected = get_deterministic_fields(build_run(output_dir="run").execute())
    journal = Path("run/journal.jsonl").read_bytes()
    Path("run/journal.jsonl").write_bytes(journal[: len(journal) // 2])
    Path("run/result.json").unlink()
    assert get_deterministic_fields(build_run(output_dir="run").execute()) == expected


def test_column_that_only_the_program_reads_is_part_of_the_identity():
    runs = [build_run(hint=hint) for hint in ("a", "a", "b")]
    first, same, other = (run.get_output_directory(run.make_plans()) for run in runs)
    assert first == same != other


@pytest.mark.parametrize("budget", [Budget(usd=5), Budget(tokens=10**7)])
def test_unmetered_program_refuses_a_cap_on_tokens_or_money(budget):
    with pytest.raises(AcingError, match="cannot be enforced"):
        build_run(budget=budget, output_dir="run").execute()
    assert Path("run/journal.jsonl").read_text().count('"kind": "reserve"') == 1


def test_cost_that_a_program_states_is_reported():
    result = build_run(run_metered_pipeline, budget=Budget(usd=5)).execute()
    assert result["usage"]["usd"] == pytest.approx(0.001 * result["usage"]["requests"])
    assert result["per_thousand_calls"]["winner"]["usd"] == pytest.approx(1)


def test_preview_shows_the_programs_arguments():
    preview = build_run().preview()
    assert '"rewrite": "Rewrite the question."' in preview
    assert "validation and test rows to your Python function" in preview
