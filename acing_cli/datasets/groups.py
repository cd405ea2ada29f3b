"""Groups of examples: the user's own, the labels, or bands of input length."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

from acing_cli.core.budget import QUERY_SIZE
from acing_cli.core.normalization import normalize_answer
from acing_cli.datasets.example import Example, Splits

Grouping = Callable[[Example], str]
LENGTH_BANDS = ("short", "medium", "long")
MAX_LABELS_AS_GROUPS = 5


def build_grouping(splits: Splits, prefers_length: bool) -> Grouping:
    """Group by `task.group`; else by label, if there are two to five; else by length tertile."""
    examples = splits.validation or splits.test
    if examples[0].group is not None:
        return lambda example: example.group or ""
    if 2 <= len(splits.labels) <= MAX_LABELS_AS_GROUPS and not prefers_length:
        return lambda example: normalize_answer(example.targets[0])
    lengths = sorted(len(example.input) for example in examples)
    tertiles = [lengths[(len(lengths) - 1) * third // 3] for third in (1, 2)]
    return lambda example: LENGTH_BANDS[bisect_left(tertiles, len(example.input))]


def cover_groups_in_first_query(splits: Splits, get_group: Grouping) -> Splits:
    """Move each group's first example into the first query, which most optimisers use alone."""
    pool = splits.validation
    first_index_by_group = {get_group(pool[i]): i for i in reversed(range(len(pool)))}
    by_priority = dict.fromkeys([*sorted(first_index_by_group.values()), *range(len(pool))])
    query_indices = set(list(by_priority)[:QUERY_SIZE])
    order = sorted(range(len(pool)), key=lambda i: i not in query_indices)
    return replace(splits, validation=[pool[i] for i in order])
