"""Rows that the user's prompt already answers, as an earlier run's few-shot winner does."""

import re
from collections.abc import Iterable
from dataclasses import replace

from acing_cli.core.errors import AcingError
from acing_cli.core.normalization import normalize_answer
from acing_cli.core.text import clip_text, count_bytes
from acing_cli.datasets.example import Example, Splits
from acing_cli.datasets.splits import MIN_ROWS_PER_SPLIT

MIN_DISTINCTIVE_BYTES = 30  # a shorter input can occur by chance, so its answer must follow it


def find_shown_examples(prompt_text: str, examples: Iterable[Example]) -> list[Example]:
    """Return those of `examples` that `prompt_text` shows."""
    text = f" {normalize_answer(prompt_text)} "
    words = set(text.split())

    def is_shown(example: Example) -> bool:
        first_words = normalize_answer(example.input[:MIN_DISTINCTIVE_BYTES]).split()[1:-1]
        if not words.issuperset(first_words):  # a fast test that most rows fail
            return False
        whole_input = normalize_answer(example.input)
        if count_bytes(whole_input) >= MIN_DISTINCTIVE_BYTES and f" {whole_input} " in text:
            return True
        shown_input, answer = map(normalize_answer, example.clipped_pair)
        pair = rf" {re.escape(shown_input)} (\S+ ){{0,3}}\S*(?<!\w){re.escape(answer)}(?!\w)"
        return bool(answer) and shown_input in text and bool(re.search(pair, text))

    return list(filter(is_shown, examples)) if words else []


def exclude_shown_examples(prompt_text: str, splits: Splits) -> tuple[Splits, list[str]]:
    """Move the rows that `prompt_text` shows, and their near-duplicates, to the exemplars.

    Returns the splits and a note on those rows.
    """
    scored = [*splits.validation, *splits.test]
    clusters = {example.cluster_id for example in find_shown_examples(prompt_text, scored)}
    if not clusters:
        return splits, []
    shown = {example.input: example for example in scored if example.cluster_id in clusters}
    validation = [example for example in splits.validation if example.input not in shown]
    test = [example for example in splits.test if example.input not in shown]
    first = next(iter(shown.values()))
    origin = first.origin or clip_text(first.input, 60)
    cause = f"your prompt shows them: {len(shown):,}, such as {origin}."
    if min(len(test), len(validation)) < MIN_ROWS_PER_SPLIT:
        raise AcingError(f"Too few rows can be scored, because {cause}")
    exemplars = [*splits.exemplars, *shown.values()]
    splits = replace(splits, exemplars=exemplars, validation=validation, test=test)
    return splits, [f"Rows that are not scored, because {cause}"]
