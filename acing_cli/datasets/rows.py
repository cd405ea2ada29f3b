"""Rows before they are split: removing repeats, finding labels, and stratified ordering."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from acing_cli.core.normalization import normalize_answer
from acing_cli.datasets.example import Example

MAX_LABELS = 200
MAX_SPELLINGS_PER_LABEL = 5  # on average
MIN_ROWS_PER_LABEL = 4  # on average


@dataclass(frozen=True)
class Rows:
    """Examples by index. Of a large file, only those that a split takes are ever built."""

    inputs: Sequence[str]
    answers: Sequence[str]  # the first target, or what stands for it as a label
    build_examples: Callable[[Sequence[int]], list[Example]]
    groups: Sequence[str] | None = None
    # What decides a row's split, if not `inputs`: a conversation without its system message.
    split_texts: Sequence[str] | None = None

    @classmethod
    def from_examples(cls, examples: Sequence[Example]) -> Self:
        """Return the rows of examples that are already built."""
        return cls(
            inputs=[example.input for example in examples],
            answers=[example.targets[0] for example in examples],
            build_examples=lambda indices: [examples[index] for index in indices],
            groups=[example.group or "" for example in examples],
        )


def remove_repeats(row_sets: Sequence[Rows]) -> tuple[list[list[int]], list[str]]:
    """Return, for each set, the indices of the inputs that are new; and a note on the rest.

    Inputs that differ only in case or spacing are the same.
    """
    first_by_input: dict[str, tuple[Rows, int]] = {}
    kept_indices: list[list[int]] = []
    conflicts: list[tuple[tuple[Rows, int], ...]] = []
    for rows in row_sets:
        kept_indices.append([])
        for index, text in enumerate(rows.inputs):
            current = (rows, index)
            first = first_by_input.setdefault(" ".join(text.casefold().split()), current)
            if first is current:
                kept_indices[-1].append(index)
            elif _are_different_answers(first[0].answers[first[1]], rows.answers[index]):
                conflicts.append((first, current))
    repeat_count = sum(len(rows.inputs) for rows in row_sets) - len(first_by_input)
    if not repeat_count:
        return kept_indices, []
    note = f"Rows left out because they repeat an input: {repeat_count:,}."
    origins = [rows.build_examples([i])[0].origin for rows, i in conflicts[0]] if conflicts else []
    if origins and all(origins):
        note += (
            f" Those with different answers: {len(conflicts):,}, such as {' and '.join(origins)}."
        )
    return kept_indices, [note]


def _are_different_answers(first: str, second: str) -> bool:
    return first != second and normalize_answer(first) != normalize_answer(second)


@dataclass(frozen=True)
class Strata:
    """The label and group of each row, as integers; all zero where there are no categories."""

    label_ids: np.ndarray  # (row count,)
    group_ids: np.ndarray  # (row count,)
    has_labels: bool  # the task is a classification

    @classmethod
    def from_rows(cls, rows: Rows, indices: Sequence[int]) -> Self:
        """Find the categories among the rows at `indices`."""
        label_ids = _encode_categories(rows.answers, indices, normalize_answer)
        group_ids = _encode_categories(rows.groups, indices, str) if rows.groups else None
        zeros = np.zeros(len(rows.inputs), dtype=int)
        return cls(
            zeros if label_ids is None else label_ids,
            zeros if group_ids is None else group_ids,
            has_labels=label_ids is not None and any(rows.answers),
        )

    def interleave_rows(self, indices: Sequence[int], rng: np.random.Generator) -> list[int]:
        """Reorder `indices` so that every contiguous part has the strata in proportion.

        The k-th of a stratum's n rows gets the sort key (k + u) / n, with one uniform u for the
        stratum: systematic sampling.
        """
        index_array = np.array(indices, dtype=int)
        strata = self.label_ids[index_array] * MAX_LABELS + self.group_ids[index_array]
        if not strata.any():
            return list(indices)
        sort_keys = np.empty(len(indices))
        boundaries = np.cumsum(np.unique(strata, return_counts=True)[1])[:-1]
        for members in np.split(strata.argsort(kind="stable"), boundaries):
            sort_keys[members] = (np.arange(len(members)) + rng.random()) / len(members)
        return index_array[sort_keys.argsort(kind="stable")].tolist()


def _encode_categories(
    column: Sequence[str], indices: Sequence[int], normalize: Callable[[str], str]
) -> np.ndarray | None:
    """Return an integer for each row, or None if the values are too many to be categories."""
    values = [column[index] for index in indices]
    spellings = set(values)
    if len(spellings) > MAX_SPELLINGS_PER_LABEL * MAX_LABELS:
        return None
    names = sorted(set(map(normalize, spellings)))
    if len(names) > min(MAX_LABELS, len(values) // MIN_ROWS_PER_LABEL):
        return None
    id_by_spelling = {spelling: names.index(normalize(spelling)) for spelling in spellings}
    ids = np.zeros(len(column), dtype=int)
    ids[indices] = [id_by_spelling[value] for value in values]
    return ids


def collect_labels(answers: Iterable[str]) -> tuple[str, ...]:
    """Return the sorted labels, each in its commonest spelling."""
    by_frequency = reversed(Counter(answers).most_common())
    return tuple(sorted({normalize_answer(label): label for label, _ in by_frequency}.values()))
