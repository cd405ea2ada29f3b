"""Feedback and classification metrics, from the grader to the proposer, the result and the page."""

import json
import re
from html import unescape
from pathlib import Path

import pytest
from server import Server, get_prompt_text
from support import PRICE, build_remote_run

from acing_cli import Budget, ListTask, OpenAIChat, OpenAIDecoder, Prediction, PythonProgram, Race

RULE = "Always apologise."
RUBRIC = "A good reply opens with an apology."
REASON = "It lacks an apology <b>at the start</b>."
SCHEMA = {"type": "object", "required": ["apology"]}
QUESTIONS = [f"Where is parcel {index}?" for index in range(90)]


def run_race(task, answer_row, required_evidence, **overrides):
    """Run with a proposer that finds `RULE` only if it is shown all of `required_evidence`."""

    def respond(body):
        text = get_prompt_text(body)
        if body["model"] == "black_box":
            return answer_row(text)
        if body["model"] == "judge":
            return "5" if "<answer>Sorry" in text else json.dumps({"score": 2, "reason": REASON})
        rule = RULE if all(each in text for each in required_evidence) else "Be brief."
        return f"<old></old><new>{rule}</new>" if "<old>" in text else f"Answer them. {rule}"

    with Server(respond) as server:
        settings = {"base_url": server.url, "price": PRICE, "retry_wait": 0}
        parts = {
            "task": task,
            "black_box": OpenAIChat(model="black_box", **settings),
            "decoder": OpenAIDecoder(model="decoder", **settings),
            "optimizer": Race(),
            "budget": Budget(queries=6),
        }
        if task.metric == "judge":
            parts["judge"] = OpenAIChat(model="judge", **settings)
        return build_remote_run(server, Path("run"), **parts | overrides).execute()


def assert_feedback_is_reported(result, feedback):
    assert (result.verdict, result["test"]["score"]) == ("better", 1)
    assert all(feedback in row["baseline_feedback"] for row in result["test_examples"])
    page = (result.folder / "report.html").read_text()
    assert feedback in unescape(page)
    assert "<b>at the start" not in page


def test_rubric_and_reason_of_a_reference_free_judge():
    task = ListTask(
        examples=[{"input": question} for question in QUESTIONS],
        target=None,
        instruction="Answer the customer.",
        metric="judge",
        rubric=RUBRIC,
        judge_scale=5,
    )
    result = run_race(
        task,
        lambda text: "Sorry, it is late." if RULE in text else "It is late.",
        [RUBRIC, REASON, "Where is parcel"],
    )
    assert result["baseline"]["score"] == 0.25
    assert_feedback_is_reported(result, REASON)
    assert RUBRIC in (result.folder / "report.html").read_text()


def test_schema_violations():
    task = ListTask(
        examples=[(question, '{"apology": true}') for question in QUESTIONS],
        instruction="Answer the customer.",
        metric="json_fields",
        response_format=SCHEMA,
    )
    violation = "'apology' is a required property"
    result = run_race(task, lambda text: '{"apology": true}' if RULE in text else "{}", [violation])
    assert_feedback_is_reported(result, violation)


def test_feedback_of_a_metric_and_trace_of_a_program():
    def run_program(prompts, row):
        output = "Sorry" if RULE in prompts["instruction"] else "Late"
        return Prediction(output, trace={"retrieved": "delay policy"})

    def score_reply(answer, target, row):
        return (1, "") if answer == target else (0, f"{row['tier']} customers expect an apology.")

    task = ListTask(
        examples=[{"input": each, "tier": "Gold", "target": "Sorry"} for each in QUESTIONS],
        input="input",
        instruction="Answer the customer.",
        metric=score_reply,
    )
    feedback = "Gold customers expect an apology."
    program = PythonProgram(function=run_program)
    result = run_race(task, None, [feedback, "delay policy"], black_box=program)
    assert_feedback_is_reported(result, feedback)
    assert "delay policy" in (result.folder / "report.html").read_text()


@pytest.mark.parametrize("objective", ["macro_f1", "balanced_accuracy"])
def test_verdict_is_on_the_macro_objective(objective):
    rows = [(f"ticket {index}", "usual" if index % 6 else "rare") for index in range(360)]

    def answer_row(text):
        index = int(re.findall(r"ticket (\d+)", text)[-1])
        return "rare" if RULE in text and index % 6 == 0 else "usual"

    task = ListTask(examples=rows, instruction="Name the kind.", split="stratified")
    result = run_race(task, answer_row, [], optimizer=Race(objective=objective))
    baseline = result["baseline"]
    assert baseline["confusions"] == [{"expected": "rare", "predicted": "usual", "count": 20}]
    assert baseline["precision"]["usual"]["score"] == pytest.approx(5 / 6)
    assert baseline[objective] == pytest.approx(5 / 11 if objective == "macro_f1" else 0.5)
    assert result["difference"]["mean"] == pytest.approx(1 - baseline[objective])
    assert (result["difference"]["metric"], result.verdict) == (objective, "better")
