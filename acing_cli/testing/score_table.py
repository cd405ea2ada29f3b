"""A whole run on a table of scores, to test how an optimiser selects."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import PrivateAttr

from acing_cli.core.budget import Budget
from acing_cli.datasets.download import DataSource
from acing_cli.datasets.example import Example, Splits
from acing_cli.models.base import InProcessModel, Reply, Request
from acing_cli.models.soft_decoder import SoftDecoder, SoftPrompts
from acing_cli.models.stop_rules import FirstSentence, StopRule
from acing_cli.optimizers.base import Optimizer
from acing_cli.runs.run import Run
from acing_cli.tasks.base import Data, Protocol, Task
from acing_cli.testing.synthetic import paid


def build_table_run(
    optimizer: Optimizer,
    scores: np.ndarray,
    queries: int,
    output_directory: Path,
    has_own_prompt: bool = False,
    group_count: int = 1,
    protocol: Protocol | None = None,
) -> Run:
    """Return a run in which the instruction "Row i" scores `scores[i, j]` on example j.

    The decoder writes the rows in order, whatever it is asked, and then repeats them. With
    `has_own_prompt`, the user's prompt is "Row 0". Example j is in group j % `group_count`.
    """
    black_box = _TableBlackBox(model="table")
    black_box._scores = scores
    task = _TableTask(
        name="table",
        example_count=scores.shape[1],
        group_count=group_count,
        metric=paid,
        instruction="Row 0" if has_own_prompt else None,
    )
    return Run(
        task=task,
        decoder=_RowDecoder(model="rows", row_count=len(scores)),
        black_box=black_box,
        optimizer=optimizer,
        budget=Budget(queries=queries),
        protocol=protocol or Protocol(),
        output_dir=output_directory,
        cache_dir=None,
    )


def select_winner(*arguments: Any, **options: Any) -> int:
    """Execute `build_table_run(...)`, and return the index of the row that wins."""
    result = build_table_run(*arguments, **options).execute()
    return int(result["instruction"].removeprefix("Row "))


class _TableTask(Task):
    example_count: int
    group_count: int

    def read(self, seed: int, protocol: Protocol, source: DataSource) -> Data:
        pool = [
            Example(f"column {index}", ("1",), group=str(index % self.group_count))
            for index in range(self.example_count)
        ]
        test = [Example(f"held out {index}", ("1",), group="0") for index in range(2)]
        return Data(Splits(pool[:6], pool, test))


class _RowDecoder(SoftDecoder):
    row_count: int
    _draw_count: int = PrivateAttr(0)

    def sample(self, texts: Sequence[Any], seeds: Sequence[int], stop_rule: StopRule) -> list[str]:
        draws = range(self._draw_count, self._draw_count + len(seeds))
        self._draw_count = draws.stop
        return [f"Row {draw % self.row_count}" for draw in draws]

    def decode(self, prompts: SoftPrompts, seeds: Sequence[int], stop_rule: StopRule) -> list[str]:
        return self.sample([], seeds, stop_rule)

    def generate_chat_replies(
        self, texts: Sequence[str], seeds: Sequence[int], max_tokens: int, temperature: float
    ) -> list[str]:
        return self.sample(texts, seeds, FirstSentence())


class _TableBlackBox(InProcessModel):
    _scores: np.ndarray = PrivateAttr()

    @property
    def address(self) -> str:
        return "table"

    def generate_replies(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        for index, request in enumerate(requests):
            cell = re.match(r"Row (\d+).*column (\d+)", request.messages[-1]["content"], re.DOTALL)
            score = self._scores[int(cell[1]), int(cell[2])] if cell else 0
            yield index, Reply(str(float(score)), "stop", 1, 1, self.model)
