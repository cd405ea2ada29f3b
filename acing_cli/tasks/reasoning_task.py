"""Zero-shot chain of thought: the instruction opens the reasoning, and a second request ends it."""

from dataclasses import replace
from typing import Any

from acing_cli.datasets.download import DataSource
from acing_cli.scoring.published import build_first_match_grader
from acing_cli.tasks.base import Protocol
from acing_cli.tasks.benchmark_task import BenchmarkTask
from acing_cli.tasks.problem import Problem

TEMPLATE = "Q: {input}\nA: {instruction}"
SEED_INSTRUCTIONS = ("Let's figure it out!", "Let's solve the problem.")
HUMAN_INSTRUCTION = "Let's think step by step."  # the baseline; only the papers' decoder sees it


class ReasoningTask(BenchmarkTask):
    """A benchmark task whose answer takes two requests (Kojima et al., 2022)."""

    parts: tuple[str, str] = ("train", "test")
    follow_up: str  # appended to the reasoning, to ask for the answer
    released_pattern: str  # the released code takes its first match, and compares strings

    @property
    def default_template(self) -> str:
        """The question, then the instruction as the start of the answer."""
        return TEMPLATE

    def load(self, seed: int, protocol: Protocol, source: DataSource, **options: Any) -> Problem:
        """Load the task with its follow-up cue and the decoder's example instructions."""
        problem = replace(
            super().load(seed, protocol, source, **options),
            follow_up_cue=self.follow_up,
            seed_instructions=SEED_INSTRUCTIONS,
        )
        if not protocol.is_published:
            return problem
        return replace(
            problem,
            seed_instructions=(*SEED_INSTRUCTIONS, HUMAN_INSTRUCTION),
            grader=build_first_match_grader(problem.grader, self.released_pattern),
        )
