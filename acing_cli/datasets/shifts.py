"""Shifted test sets. The DRO-InstructZero paper defines none, so these definitions are ours."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

from acing_cli.core.errors import AcingError, suggest_name
from acing_cli.core.hashing import derive_rng
from acing_cli.datasets.example import Example, Splits
from acing_cli.datasets.groups import Grouping
from acing_cli.datasets.splits import MIN_ROWS_PER_SPLIT

SurfaceShift = Literal["padding", "quotes", "uppercase", "typos"]

TYPO_PROBABILITY = 1 / 3  # for each word of five letters or more


def _add_typos(text: str) -> str:
    rng = derive_rng(text, "typos")

    def swap_inner_letters(match: re.Match[str]) -> str:
        word = match[0]
        index = int(rng.integers(1, len(word) - 2))
        swapped = word[:index] + word[index + 1] + word[index] + word[index + 2 :]
        return swapped if rng.random() < TYPO_PROBABILITY else word

    return re.sub(r"[^\W\d_]{5,}", swap_inner_letters, text)


_TRANSFORMS: dict[SurfaceShift, Callable[[str], str]] = {
    "padding": lambda text: f"\n\n{text}\n\n",
    "quotes": lambda text: f'"{text}"',
    "uppercase": str.upper,
    "typos": _add_typos,
}


def change_surface(examples: Sequence[Example], shift: SurfaceShift) -> list[Example]:
    """Return `examples` with `shift` applied to every input column and user message."""
    return [_transform_inputs(example, _TRANSFORMS[shift]) for example in examples]


def _transform_inputs(example: Example, transform: Callable[[str], str]) -> Example:
    def transform_value(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [transform_value(item) if isinstance(item, dict) else item for item in value]
        if isinstance(value, dict) and value.get("role") == "user":
            return value | {"content": transform_value(value.get("content"))}
        return transform(value) if isinstance(value, str) else value

    return replace(
        example,
        input=transform(example.input),
        columns={name: transform(text) for name, text in example.columns.items()},
        row={
            name: transform_value(value) if str(name).casefold() in example.columns else value
            for name, value in example.row.items()
        },
        messages=tuple(transform_value(example.messages)),
    )


def hold_out_group(splits: Splits, get_group: Grouping, group: str) -> tuple[Splits, list[Example]]:
    """Return the splits without `group`, and that group's test examples."""
    held_out = [example for example in splits.test if get_group(example) == group]
    if not held_out:
        hint = suggest_name(group, set(map(get_group, splits.test)))
        raise AcingError(f"task.hold_out: no test example is in the group '{group}'. {hint}")
    exemplars, validation, test = (
        [example for example in examples if get_group(example) != group]
        for examples in (splits.exemplars, splits.validation, splits.test)
    )
    if not exemplars or min(len(validation), len(test)) < MIN_ROWS_PER_SPLIT:
        raise AcingError(f"task.hold_out: too few rows are left outside the group '{group}'.")
    return replace(splits, exemplars=exemplars, validation=validation, test=test), held_out
