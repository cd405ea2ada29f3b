"""The table of built-in metrics."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from acing_cli.scoring import choices, json_values, mentions, numbers, text_metrics, tool_calls
from acing_cli.scoring.extraction import (
    Extractor,
    extract_body,
    extract_first_line,
    extract_whole_reply,
)


@dataclass(frozen=True, slots=True)
class Grade:
    """A score from 0 to 1, and feedback on it for the proposer and the report."""

    score: float
    feedback: str = ""


@dataclass(frozen=True)
class Metric:
    """How a built-in metric reads and scores an answer.

    Attributes:
        compare: Scores (answer, target) from 0 to 1.
        extract: Finds the answer in a reply, unless the task sets another extractor.
        answer_format: What answers and targets must be, for messages.
        is_valid_target: Whether `compare` can read a target.
        explain: Returns feedback on (answer, target) for a score below 1.
    """

    compare: Callable[[str, str], float]
    extract: Extractor
    answer_format: str = "text"
    is_valid_target: Callable[[str], bool] = bool
    explain: Callable[[str, str], str] | None = None


METRICS = {
    "exact": Metric(text_metrics.score_exact, extract_first_line),
    "contains": Metric(mentions.score_contains, extract_whole_reply),
    "f1": Metric(text_metrics.score_token_f1, extract_body),
    "word_set": Metric(text_metrics.score_word_set, extract_first_line),
    "set": Metric(
        text_metrics.score_item_set, extract_body, explain=text_metrics.explain_item_difference
    ),
    "number": Metric(
        numbers.score_number,
        numbers.extract_number,
        "one number, with a point for decimals",
        lambda target: numbers.parse_target(target) is not None,
    ),
    "choice": Metric(
        choices.score_choice,
        choices.extract_choice,
        "a letter from A to Z",
        lambda target: bool(choices.parse_letter(target)),
    ),
    "json": Metric(
        json_values.score_json,
        json_values.extract_json,
        "one JSON value",
        lambda target: json_values.parse_json(target) is not json_values.INVALID,
        json_values.explain_json_difference,
    ),
    "json_fields": Metric(
        json_values.score_json_fields,
        json_values.extract_json,
        "one JSON object",
        lambda target: isinstance(json_values.parse_json(target), dict),
        json_values.explain_json_difference,
    ),
    "tool_call": Metric(
        tool_calls.score_tool_calls,
        str.strip,
        "text, or tool calls with JSON arguments",
        tool_calls.is_valid_target,
        tool_calls.explain_tool_calls,
    ),
    **{
        variant: Metric(partial(text_metrics.score_rouge, variant), extract_body)
        for variant in ("rouge1", "rouge2", "rougeL")
    },
}
