"""The result of scoring one case, built from the replies of the black box and the judge."""

import json
from dataclasses import dataclass, replace

from acing_cli.core.budget import ZERO_USAGE, Usage
from acing_cli.core.text import clip_text
from acing_cli.datasets.example import Example
from acing_cli.models.base import ChatModel, Reply, Request
from acing_cli.scoring.grader import Grader
from acing_cli.scoring.metrics import Grade
from acing_cli.scoring.tool_calls import format_tool_calls

MAX_FEEDBACK_BYTES = 4000
MAX_TRACE_BYTES = 8000


@dataclass(frozen=True, slots=True)
class Outcome:
    """The score of one prompt on one example, and the evidence for it.

    Attributes:
        score: From 0 to 1.
        reply: The black box's reply. Tool calls are a JSON list of names and arguments.
        answer: What was extracted from the reply, or "".
        usage: Of all of the case's requests, at list prices.
        judge_usage: The part of `usage` that production would not incur.
        feedback: Why the score is what it is: the metric's text, the judge's reason, schema
            violations, wrong fields or arguments, or the last line of `error`.
        trace: A program's intermediate steps as text.
        error: The provider's message or the program's traceback, if this row failed.
        expected_label: The row's class in a classification task.
        predicted_label: The class that the answer names, if any.
    """

    score: float
    reply: str
    answer: str
    usage: Usage
    judge_usage: Usage = ZERO_USAGE
    feedback: str = ""
    trace: str = ""
    error: str = ""
    expected_label: str | None = None
    predicted_label: str | None = None

    @property
    def production_usage(self) -> Usage:
        """The usage without the judge's."""
        return self.usage - self.judge_usage


def build_outcome(
    grader: Grader, example: Example, model: ChatModel, request: Request, reply: Reply
) -> Outcome:
    """Grade the black box's `reply`. A judged task scores 0 until `apply_verdict`."""
    calls = [(call.name, call.arguments) for call in reply.tool_calls]
    text = format_tool_calls(calls) if calls else reply.text
    if calls:  # task.response_format applies to text only
        grader = replace(grader, schema=None)
    if reply.finish == "refused":
        answer = ""
        grade = Grade(0.0, _describe_refusal(reply))
    else:
        answer, grade = grader.grade_reply(text, example, reply.trace)
    feedback = grade.feedback
    if reply.finish == "truncated" and grade.score < 1 and not request.stop_after_characters:
        feedback = f"The reply was truncated at the token limit. {feedback}".strip()
    expected_label, predicted_label = grader.get_labels(answer, example, grade.score)
    return Outcome(
        score=grade.score,
        reply=text,
        answer=answer,
        usage=compute_list_usage(model, reply),
        feedback=clip_text(feedback, MAX_FEEDBACK_BYTES),
        trace=clip_text(_format_trace(reply.trace), MAX_TRACE_BYTES),
        error=reply.error or "",
        expected_label=expected_label,
        predicted_label=predicted_label,
    )


def apply_verdict(
    outcome: Outcome, grader: Grader, example: Example, grade: Grade, judge_usage: Usage
) -> Outcome:
    """Return `outcome` with the judge's score, reason and usage."""
    feedback = f"{outcome.feedback} {grade.feedback}".strip()
    return replace(
        outcome,
        score=grade.score,
        usage=outcome.usage + judge_usage,
        judge_usage=judge_usage,
        feedback=clip_text(feedback, MAX_FEEDBACK_BYTES),
        predicted_label=grader.get_labels(outcome.answer, example, grade.score)[1],
    )


def compute_list_usage(model: ChatModel, reply: Reply) -> Usage:
    """Return a reply's usage without cache discounts, which depend on the timing of requests."""
    if model.known_price is None:  # a program or a router may state the charge itself
        return model.compute_usage(reply)
    return model.compute_list_usage(reply.input_tokens, reply.output_tokens)


def _describe_refusal(reply: Reply) -> str:
    if not reply.error:
        return "The model refused to answer."
    return "The request failed: " + reply.error.strip().rpartition("\n")[2]


def _format_trace(trace: object) -> str:
    if trace is None:
        return ""
    return trace if isinstance(trace, str) else json.dumps(trace, ensure_ascii=False)
