"""Construction of a `Grader` from a task's settings."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from acing_cli.core.errors import AcingError, suggest_name
from acing_cli.core.user_code import import_function
from acing_cli.datasets.example import Example
from acing_cli.scoring import choices, extraction, mentions, numbers, tool_calls
from acing_cli.scoring.grader import Grader
from acing_cli.scoring.json_values import extract_json_field
from acing_cli.scoring.judge import DEFAULT_RUBRIC, Judge
from acing_cli.scoring.labels import LabelSet, ToolLabelSet
from acing_cli.scoring.metrics import METRICS, Metric
from acing_cli.scoring.reasoning import strip_reasoning
from acing_cli.scoring.schema import SchemaValidator
from acing_cli.scoring.user_metric import UserMetric

type MetricSetting = str | Callable[..., Any]

METRIC_NAMES = (*METRICS, "judge")

# A revision is part of a run's identity. Raise it when a metric scores some reply differently, so
# that a finished run is graded again. Metrics that are not listed have revision 1.
_REVISIONS = {"contains": 2, "number": 2, "choice": 2, "judge": 2, "set": 2}
_USER_METRIC_REVISION = 1  # of the extraction that precedes a user's function


def validate_metric(metric: MetricSetting) -> MetricSetting:
    """Return a metric's name or function; import a `file.py:name` or `module:name` reference."""
    if not isinstance(metric, str) or metric in METRIC_NAMES:
        return metric
    if ":" in metric:
        return import_function(metric, "task.metric")
    raise ValueError(f"unknown metric '{metric}'. {suggest_name(metric, METRIC_NAMES)}")


def get_metric_revision(metric: MetricSetting) -> int:
    """Return the revision of the grading rules for `metric`."""
    return _REVISIONS.get(metric, 1) if isinstance(metric, str) else _USER_METRIC_REVISION


def build_grader(
    metric: MetricSetting,
    examples: Sequence[Example],
    labels: Sequence[str] = (),
    *,
    extract: str = "auto",
    answer_pattern: str | None = None,
    json_field: str | None = None,
    response_format: Mapping[str, Any] | None = None,
    rubric: str | None = None,
    judge_scale: int | None = None,
    tool_names: Collection[str] = (),
) -> Grader:
    """Return the grader for the `task` settings of the same names.

    Args:
        examples: The rows that will be scored. A task without targets has the target "".
        labels: The classes of a classification task.
        tool_names: The tools that are offered to the black box.

    Raises:
        AcingError: The settings conflict, or the metric cannot read a target.
    """
    targets = {target for example in examples for target in example.targets} - {""}
    _check_settings(metric, bool(targets), rubric, judge_scale)
    is_json = response_format is not None and response_format.get("type") != "text"
    schema = SchemaValidator(response_format) if response_format and is_json else None
    label_set = None
    if labels:
        all_labels = [*labels, *sorted({example.targets[0] for example in examples})]
        label_set = LabelSet(all_labels, searches_answer=metric in ("contains", "judge"))
    scorer: Metric | UserMetric | Judge
    if not isinstance(metric, str):
        scorer = UserMetric(metric)
        default_extractor: extraction.Extractor = extraction.extract_leading_block
    elif metric == "judge":
        scorer = Judge(rubric or DEFAULT_RUBRIC, judge_scale)
        default_extractor = extraction.extract_whole_reply
    else:
        known_tools = frozenset(tool_names or _infer_tool_names(targets))
        scorer = _adapt_metric(metric, targets, labels, known_tools)
        default_extractor = scorer.extract
        label_set = ToolLabelSet(known_tools) if metric == "tool_call" else label_set
    extractor = _select_extractor(extract, answer_pattern, json_field)
    if extractor is None and schema and metric in ("exact", "word_set", "set", "choice"):
        raise AcingError(
            "task.response_format makes replies JSON: name the field that holds the answer "
            "in task.json_field, or set task.metric=json to compare whole objects."
        )
    extractor = extractor or _widen_extractor(default_extractor, targets)
    has_tagged_targets = any(strip_reasoning(target) != target.strip() for target in targets)
    opening_tag = re.search(r"<[\w:]+>", answer_pattern or "")
    grader = Grader(
        scorer,
        extractor,
        schema,
        label_set,
        keeps_reasoning=has_tagged_targets
        or bool(opening_tag and not strip_reasoning(opening_tag[0])),
        reads_reply_prefix=metric == "exact" and extractor is extraction.extract_first_line,
    )
    grader.check_targets(examples)
    return grader


def _check_settings(
    metric: MetricSetting, has_targets: bool, rubric: str | None, judge_scale: int | None
) -> None:
    for key, value in (("rubric", rubric), ("judge_scale", judge_scale)):
        if value and metric != "judge":
            raise AcingError(f"task.{key} is set, but only task.metric=judge would use it.")
    if has_targets or not isinstance(metric, str):
        return
    if metric != "judge":
        raise AcingError(
            f"task.metric={metric} compares with a target, but task.target is null; set "
            "task.target, or use task.metric=judge or your own function."
        )
    if not rubric:
        raise AcingError(
            "task.target is null, so the judge has no reference answer; describe a good answer "
            "in task.rubric or task.rubric_file."
        )


def _adapt_metric(
    name: str, targets: set[str], labels: Sequence[str], tool_names: frozenset[str]
) -> Metric:
    """Return the built-in metric with the parameters that depend on the task."""
    metric = METRICS[name]
    if name == "contains":
        return replace(metric, compare=partial(mentions.score_contains, labels=labels))
    if name == "number":
        scale = numbers.infer_rating_scale(targets)
        return replace(metric, extract=partial(numbers.extract_number, rating_scale=scale))
    if name == "choice":
        last_letter = max([choices.DEFAULT_LAST_LETTER, *map(choices.parse_letter, targets)])
        return replace(metric, extract=partial(choices.extract_choice, last_letter=last_letter))
    if name == "tool_call":
        return replace(
            metric,
            compare=partial(tool_calls.score_tool_calls, tool_names=tool_names),
            explain=partial(tool_calls.explain_tool_calls, tool_names=tool_names),
        )
    return metric


def _infer_tool_names(targets: set[str]) -> set[str]:
    """Without declared tools, the targets are tool names if every one is an identifier."""
    return targets if all(re.fullmatch(r"[\w.-]+", target) for target in targets) else set()


def _select_extractor(
    extract: str, answer_pattern: str | None, json_field: str | None
) -> extraction.Extractor | None:
    """Return the extractor that the user configured, if any."""
    if sum(map(bool, (json_field, answer_pattern, extract != "auto"))) > 1:
        raise AcingError("Set only one of task.json_field, task.answer_pattern, task.extract.")
    if json_field:
        return partial(extract_json_field, path=json_field)
    if answer_pattern:
        return extraction.build_pattern_extractor(answer_pattern)
    return extraction.EXTRACTORS.get(extract)


def _widen_extractor(extractor: extraction.Extractor, targets: set[str]) -> extraction.Extractor:
    """Return an extractor that keeps the prose, tags and lines which the targets have too."""
    text_extractors = (
        extraction.extract_first_line,
        extraction.extract_body,
        extraction.extract_leading_block,
    )
    if extractor not in text_extractors:
        return extractor
    if any(extraction.extract_body(target) != target.strip() for target in targets):
        return str.strip
    if extractor is extraction.extract_first_line and any("\n" in target for target in targets):
        return extraction.extract_body
    return extractor
