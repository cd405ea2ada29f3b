"""Split rows into exemplars, validation rows and test rows, with no input in two splits.

Under `by_row`, a hash of the seed and a row's canonical input gives it a position in [0, 1). The
test split is the rows below a fixed threshold, so other rows have no influence on whether a row
is tested. Under `stratified`, and with given test rows, the splits are parts of one shuffle.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt

from acing_cli.core.errors import AcingError
from acing_cli.core.hashing import compute_digest, derive_rng
from acing_cli.core.normalization import normalize_answer
from acing_cli.datasets.example import Example, Splits
from acing_cli.datasets.near_duplicates import canonicalize_input, compute_checksum, find_clusters
from acing_cli.datasets.rows import Rows, Strata, collect_labels, remove_repeats

Size = PositiveInt | Annotated[float, Field(gt=0, le=1)] | None
"""A number of rows, a fraction of them, or None for the default."""

SplitMethod = Literal["by_row", "stratified"]

MIN_ROWS_PER_SPLIT = 2
MIN_ROWS = 3 * MIN_ROWS_PER_SPLIT
DEFAULT_TEST_FRACTION = 1 / 3
DEFAULT_EXEMPLAR_FRACTION = 1 / 4  # of the rows outside the test split
DEFAULT_MAX_TEST_ROWS = 1000
DEFAULT_MAX_EXEMPLARS = 100
DEFAULT_MAX_VALIDATION_ROWS = 10_000


@dataclass(frozen=True)
class SplitOptions:
    """The task settings of the same names, and the run's seed."""

    seed: int
    test_size: Size = None
    validation_size: Size = None
    exemplar_size: Size = None
    method: SplitMethod = "by_row"
    finds_clusters: bool = True  # if False, each row counts alone; only under `stratified`


@dataclass
class _Assignment:
    """Row indices by split. `test` indexes the given test rows, if there are any."""

    exemplars: list[int]
    validation: list[int]
    test: list[int]
    unused: list[int]  # outside the test split, and beyond the other splits' sizes
    notes: list[str] = field(default_factory=list)


def split_rows(
    rows: Rows, test_rows: Rows | None, options: SplitOptions
) -> tuple[Splits, list[str]]:
    """Return the splits, and notes on the rows that were left out.

    An input that is in both `rows` and `test_rows` stays only in the test split.
    """
    rng = derive_rng(options.seed, "split")
    kept_indices, notes = remove_repeats([test_rows, rows] if test_rows else [rows])
    indices = kept_indices[-1]
    strata = Strata.from_rows(rows, indices)
    is_hashed = options.method == "by_row" and not test_rows
    if is_hashed:
        assignment = _assign_by_hash(rows, indices, options)
    else:
        order = _shuffle_rows(indices, strata, rng)
        test_order = None
        if test_rows:
            test_strata = Strata.from_rows(test_rows, kept_indices[0])
            test_order = _shuffle_rows(kept_indices[0], test_strata, rng)
        assignment = _assign_in_order(order, test_order, options)

    clusters, test_clusters = (
        _cluster_rows(rows, test_rows or rows, assignment) if options.finds_clusters else ({}, {})
    )
    if options.method == "by_row":
        _separate_clusters(rows, assignment, clusters, test_clusters, is_test_given=not is_hashed)
        if strata.has_labels:
            _cover_labels(assignment, strata, clusters, options.exemplar_size)
    if is_hashed:
        assignment.validation = _order_rows(assignment.validation, strata, clusters, rng)
        assignment.test = _order_rows(assignment.test, strata, test_clusters, rng)
    if min(len(assignment.test), len(assignment.validation)) < MIN_ROWS_PER_SPLIT:
        raise AcingError(
            f"Too few rows: {len(indices)} distinct inputs leave {len(assignment.validation)} to "
            f"validate on and {len(assignment.test)} to test on. A meaningful test needs about "
            "100 rows in all."
        )

    search_indices = assignment.exemplars + assignment.validation
    search_examples = _build_examples(rows, search_indices, clusters)
    splits = Splits(
        exemplars=search_examples[: len(assignment.exemplars)],
        validation=search_examples[len(assignment.exemplars) :],
        test=_build_examples(test_rows or rows, assignment.test, test_clusters),
        labels=collect_labels(rows.answers[i] for i in search_indices if strata.has_labels),
    )
    return splits, notes + assignment.notes + _describe_clusters(splits.test)


def select_test_rows(rows: Rows, options: SplitOptions) -> tuple[Splits, list[str]]:
    """Return every row as a test row, in order; or, with `test_size`, a seeded sample."""
    indices = list(range(len(rows.inputs)))
    strata = Strata.from_rows(rows, indices)
    if options.test_size is not None:
        count = _resolve_size("test_size", options.test_size, len(indices), len(indices))
        indices = sorted(_sort_by_hash(rows, indices, options.seed)[0][:count])
    _, clusters = _cluster_rows(rows, rows, _Assignment([], [], indices, []))
    test = _build_examples(rows, indices, clusters)
    labels = collect_labels(rows.answers) if strata.has_labels else ()
    return Splits([], [], test, labels), _describe_clusters(test)


def count_rows(size: Size, total: int, default: int) -> int:
    """Return the number of rows that `size` stands for; a fraction is at least one row."""
    if size is None:
        return default
    return size if isinstance(size, int) else max(round(size * total), 1)


def _resolve_size(key: str, size: Size, total: int, available: int, default: int = 0) -> int:
    count = count_rows(size, total, default)
    if size is not None and count > available:
        raise AcingError(
            f"task.{key} asks for {count:,} rows, but {max(available, 0):,} are left for it."
        )
    return count


def _resolve_test_size(size: Size, total: int) -> int:
    """Return the size of a test split that is taken from `total` rows."""
    if isinstance(size, float) and size == 1:
        raise AcingError(
            "task.test_size=1.0 is every row, which leaves none for the search. Use a smaller "
            "fraction or task.test_path; acing-eval tests prompts on every row."
        )
    return _resolve_size("test_size", size, total, total, min(total // 3, DEFAULT_MAX_TEST_ROWS))


def _shuffle_rows(indices: list[int], strata: Strata, rng: np.random.Generator) -> list[int]:
    return strata.interleave_rows(rng.permutation(np.array(indices, dtype=int)).tolist(), rng)


def _assign_in_order(
    order: list[int], test_order: list[int] | None, options: SplitOptions
) -> _Assignment:
    total = len(order)
    if test_order is None:
        test_count = _resolve_test_size(options.test_size, total)
        test = order[:test_count]
        order = order[test_count:]
    else:
        size = len(test_order)
        test_count = _resolve_size(
            "test_size", options.test_size, size, size, DEFAULT_MAX_TEST_ROWS
        )
        test = test_order[:test_count]
    exemplar_count = int(len(order) * DEFAULT_EXEMPLAR_FRACTION)
    return _assign_search_rows(order, test, total, exemplar_count, options)


def _assign_search_rows(
    order: list[int], test: list[int], total: int, exemplar_count: int, options: SplitOptions
) -> _Assignment:
    default = min(max(exemplar_count, 1), DEFAULT_MAX_EXEMPLARS)
    start = _resolve_size("exemplar_size", options.exemplar_size, total, len(order), default)
    available = len(order) - start
    end = start + _resolve_size(
        "validation_size", options.validation_size, total, available, DEFAULT_MAX_VALIDATION_ROWS
    )
    return _Assignment(order[:start], order[start:end], test, order[end:])


def _sort_by_hash(rows: Rows, indices: list[int], seed: int) -> tuple[list[int], np.ndarray]:
    """Return `indices` in the order of their positions in [0, 1), and those positions."""
    texts = rows.split_texts or rows.inputs
    prefix = f"{seed}\0"
    digests = b"".join(
        hashlib.sha256((prefix + canonicalize_input(texts[i])).encode()).digest()[:8]
        for i in indices
    )
    positions = np.frombuffer(digests, dtype=">u8") / 2.0**64
    order = np.lexsort(([compute_checksum(rows.inputs[i]) for i in indices], positions))
    return np.array(indices, dtype=int)[order].tolist(), positions[order]


def _assign_by_hash(rows: Rows, indices: list[int], options: SplitOptions) -> _Assignment:
    order, positions = _sort_by_hash(rows, indices, options.seed)
    total = len(order)
    requested_count = _resolve_test_size(options.test_size, total)
    is_count = isinstance(options.test_size, int)
    threshold = DEFAULT_TEST_FRACTION if is_count else options.test_size or DEFAULT_TEST_FRACTION
    stable_boundary = int(positions.searchsorted(threshold))

    # The boundary moves only if the requested sizes cannot be met otherwise.
    min_test_count = requested_count if is_count else MIN_ROWS_PER_SPLIT
    min_search_count = count_rows(options.exemplar_size, total, 1) + count_rows(
        options.validation_size, total, MIN_ROWS_PER_SPLIT
    )
    boundary = max(min(stable_boundary, total - min_search_count), min_test_count)
    if total < MIN_ROWS:
        boundary = requested_count
    if is_count:
        test_count = requested_count
    else:
        test_count = boundary if options.test_size else min(boundary, DEFAULT_MAX_TEST_ROWS)

    exemplar_threshold = threshold + (1 - threshold) * DEFAULT_EXEMPLAR_FRACTION
    exemplar_count = int(positions.searchsorted(exemplar_threshold)) - stable_boundary
    spare_count = total - boundary - count_rows(options.validation_size, total, MIN_ROWS_PER_SPLIT)
    exemplar_count = min(exemplar_count, spare_count)
    assignment = _assign_search_rows(
        order[boundary:], order[:test_count], total, exemplar_count, options
    )
    if boundary != stable_boundary:
        assignment.notes.append(
            f"Rows moved to or from the test split to meet the sizes: "
            f"{abs(boundary - stable_boundary):,}. Their split can change when the rows do."
        )
    elif is_count and boundary > test_count and options.validation_size is None:
        assignment.notes.append(
            f"Rows reserved for testing beyond task.test_size={test_count}, and not used: "
            f"{boundary - test_count:,}. A fraction as task.test_size reserves none."
        )
    return assignment


def _cluster_rows(
    rows: Rows, test_rows: Rows, assignment: _Assignment
) -> tuple[dict[int, str], dict[int, str]]:
    """Return the cluster of each search row and of each test row, by index."""
    search_indices = assignment.exemplars + assignment.validation
    located = [(rows, i) for i in search_indices] + [(test_rows, i) for i in assignment.test]
    normalized = {a: normalize_answer(a) for a in {source.answers[i] for source, i in located}}
    clusters = find_clusters(
        [_get_canonical_input(source, index) for source, index in located],
        [normalized[source.answers[index]] for source, index in located],
    )
    return (
        dict(zip(search_indices, clusters, strict=False)),
        dict(zip(assignment.test, clusters[len(search_indices) :], strict=True)),
    )


def _get_canonical_input(rows: Rows, index: int) -> str:
    return canonicalize_input((rows.split_texts or rows.inputs)[index])


def _separate_clusters(
    rows: Rows,
    assignment: _Assignment,
    clusters: dict[int, str],
    test_clusters: dict[int, str],
    is_test_given: bool,
) -> None:
    """Keep each cluster in one split, and leave out its rows in the others.

    The split is that of the cluster's representative, so each gets its share of the clusters.
    No row changes its split. A given test row always stays.
    """
    parts = {
        "exemplars": (assignment.exemplars, clusters),
        "validation": (assignment.validation, clusters),
        "test": (assignment.test, test_clusters),
    }
    split_by_cluster = dict.fromkeys(test_clusters.values(), "test") if is_test_given else {}
    for name, (indices, cluster_by_index) in parts.items():
        for index in indices:
            cluster = cluster_by_index[index]
            if cluster not in split_by_cluster and _get_canonical_input(rows, index) == cluster:
                split_by_cluster[cluster] = name
    removed_count = 0
    for name, (indices, cluster_by_index) in parts.items():
        kept = [index for index in indices if split_by_cluster[cluster_by_index[index]] == name]
        removed_count += len(indices) - len(kept)
        indices[:] = kept
    if not assignment.exemplars and assignment.validation:
        _move_to_exemplars(assignment, clusters, assignment.validation[0])
    if removed_count:
        assignment.notes.append(
            f"Rows left out as near-duplicates of a row in another split: {removed_count:,}."
        )


def _move_to_exemplars(assignment: _Assignment, clusters: dict[int, str], index: int) -> None:
    """Move a validation row with its cluster, or an unused row alone."""
    members = [i for i in assignment.validation if clusters[i] == clusters.get(index)]
    assignment.exemplars += members or [index]
    assignment.validation = [i for i in assignment.validation if i not in members]


def _cover_labels(
    assignment: _Assignment, strata: Strata, clusters: dict[int, str], exemplar_size: Size
) -> None:
    """Give the exemplars a row of each label that occurs outside the test split."""
    label_ids = strata.label_ids
    size = len(assignment.exemplars)
    candidates = np.array(assignment.validation + assignment.unused, dtype=int)
    found_labels, first_offsets = np.unique(label_ids[candidates], return_index=True)
    is_missing = ~np.isin(found_labels, label_ids[assignment.exemplars])
    additions = candidates[np.sort(first_offsets[is_missing])].tolist()
    if exemplar_size is None:
        for index in additions:
            _move_to_exemplars(assignment, clusters, index)
        return
    # The size is fixed, so each addition replaces an exemplar whose label has another one.
    label_counts = Counter(label_ids[assignment.exemplars].tolist())
    cluster_sizes = Counter(clusters.values())
    for offset in reversed(range(size)):
        replaced = assignment.exemplars[offset]
        if additions and label_counts[label_ids[replaced]] > 1:
            label_counts[label_ids[replaced]] -= 1
            added = additions.pop(0)
            _move_to_exemplars(assignment, clusters, added)
            del assignment.exemplars[offset]
            if added in clusters and cluster_sizes[clusters[replaced]] == 1:
                assignment.validation.append(replaced)


def _order_rows(
    indices: list[int], strata: Strata, clusters: dict[int, str], rng: np.random.Generator
) -> list[int]:
    """Order a split so that a prefix has the strata in proportion and few near-duplicates."""
    counts: Counter[str] = Counter()
    indices_by_occurrence: dict[int, list[int]] = {}
    for index in indices:
        counts[clusters[index]] += 1
        indices_by_occurrence.setdefault(counts[clusters[index]], []).append(index)
    return [i for part in indices_by_occurrence.values() for i in strata.interleave_rows(part, rng)]


def _build_examples(rows: Rows, indices: Sequence[int], clusters: dict[int, str]) -> list[Example]:
    return [
        replace(example, cluster=compute_digest(clusters[index])) if index in clusters else example
        for index, example in zip(indices, rows.build_examples(indices), strict=True)
    ]


def _describe_clusters(test: Sequence[Example]) -> list[str]:
    cluster_count = len({example.cluster_id for example in test})
    if cluster_count == len(test):
        return []
    return [
        f"The {len(test):,} test rows are {cluster_count:,} distinct cases; near-duplicates count "
        "once in the intervals."
    ]
