"""The grading of the papers' released code, faults included, for `protocol=published`."""

import operator
import re
from collections.abc import Callable
from dataclasses import replace

from acing_cli.core.normalization import normalize_as_published
from acing_cli.scoring.grader import Grader
from acing_cli.scoring.metrics import Metric
from acing_cli.scoring.text_metrics import compare_word_sets, compute_token_f1

_COMPARISONS: dict[str, Callable[[str, str], float]] = {
    "exact": operator.eq,
    "contains": lambda answer, target: bool(re.search(rf"\b{re.escape(target)}\b", answer)),
    "f1": compute_token_f1,
    "word_set": compare_word_sets,
}


def build_published_grader(grader: Grader, metric: object) -> Grader:
    """Return the papers' version of `grader`, or `grader` if they have none of `metric`."""
    if not isinstance(metric, str) or metric not in _COMPARISONS:
        return grader

    def compare_normalized(answer: str, target: str) -> float:
        compare = _COMPARISONS[metric]
        return float(compare(normalize_as_published(answer), normalize_as_published(target)))

    published_metric = Metric(compare_normalized, str)
    return replace(
        grader, metric=published_metric, extract=str, reads_reply_prefix=metric == "exact"
    )


def build_first_match_grader(grader: Grader, pattern: str) -> Grader:
    """Return a grader that compares the first match of `pattern` with the target as strings."""

    def extract_first_match(reply: str) -> str:
        return match[0] if (match := re.search(pattern, reply)) else ""

    metric = Metric(lambda answer, target: float(answer == target), extract_first_match)
    return replace(grader, metric=metric, extract=extract_first_match, reads_reply_prefix=False)
