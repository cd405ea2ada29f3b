"""The reports of a whole run on a Python program with two components."""

import pytest
from reporting.helpers import read_sheet, run_report
from support import build_remote_run, make_tickets

from acing_cli import ListTask, Prediction, PythonProgram
from acing_cli.reporting.terminal import describe_result


def run_pipeline(prompts, row):
    number = int(row["input"].split()[-2])
    if number % 10 == 7:
        raise KeyError("city")
    is_correct = "Name the team" in prompts["route"] and number % 4
    return Prediction(row["target"] if is_correct else "unknown", trace={"retrieved": "page 12"})


def score_with_feedback(answer, target):
    return (1.0, "") if answer == target else (0.0, "The answer names no team.")


@pytest.fixture
def execute_pipeline(server):
    def execute_run(seed=0):
        task = ListTask(
            examples=make_tickets(),
            components={"route": "Route it.", "summarize": "Summarize it."},
            component="route",
            metric=score_with_feedback,
        )
        black_box = PythonProgram(function=run_pipeline)
        return build_remote_run(server, None, task=task, black_box=black_box, seed=seed).execute()

    return execute_run


def test_components_feedback_errors_and_traces_reach_both_reports(execute_pipeline):
    result = execute_pipeline()
    terminal = describe_result(result)
    page = (result.folder / "report.html").read_text()
    for text in (result["components"]["route"], "Summarize it.", "names no team", "KeyError"):
        assert text in terminal
        assert text in page
    assert "Exported    best_prompt.json holds the winner" in terminal
    assert "page 12" in page
    assert "1,000 calls" not in terminal + page  # the program reports no usage


@pytest.mark.slow
def test_seeds_of_a_program_share_a_row(execute_pipeline):
    for seed in range(2):
        execute_pipeline(seed)
    assert run_report("outputs").returncode == 0
    assert [row["runs"] for row in read_sheet("report")] == ["2"]
