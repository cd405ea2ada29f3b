"""Adjust the targets and labels of the splits to the way in which they are graded."""

from collections.abc import Sequence
from dataclasses import replace

from acing_cli.datasets.example import Example, Splits
from acing_cli.scoring.json_values import extract_json_field
from acing_cli.scoring.text_metrics import split_items


def unwrap_json_targets(splits: Splits, json_field: str | None) -> Splits:
    """Replace a target that is a whole object with its `json_field`.

    Exemplars stay whole, to show the decoder what a reply looks like.
    """
    if not json_field:
        return splits

    def extract_value(target: str) -> str:
        return extract_json_field(target, json_field) or target

    def extract_targets(examples: Sequence[Example]) -> list[Example]:
        return [replace(e, targets=tuple(map(extract_value, e.targets))) for e in examples]

    return replace(
        splits,
        validation=extract_targets(splits.validation),
        test=extract_targets(splits.test),
        labels=tuple(sorted(set(map(extract_value, splits.labels)))),
    )


def drop_pseudo_labels(splits: Splits, metric: object) -> tuple[Splits, str]:
    """Remove `labels` if the recurring answers are tool calls or combinations of tags.

    Returns the splits and a sentence for the decoder that lists the tags, or "".
    """
    if metric == "tool_call":
        return replace(splits, labels=()), ""
    tag_sets = list(map(split_items, splits.labels)) if metric == "set" else []
    if all(len(tags) < 2 for tags in tag_sets):
        return splits, ""
    listed_tags = ", ".join(sorted(set().union(*tag_sets)))
    return replace(splits, labels=()), f"The answer lists all that apply of: {listed_tags}."
