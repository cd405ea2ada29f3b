"""The papers' public tasks, each described by a few lines of YAML."""

import json
from dataclasses import replace
from typing import Any, Literal

from acing_cli.core.errors import AcingError
from acing_cli.core.hashing import derive_rng
from acing_cli.datasets.download import DataSource
from acing_cli.datasets.example import Example, Splits
from acing_cli.datasets.rows import Rows
from acing_cli.datasets.shifts import SurfaceShift
from acing_cli.datasets.splits import split_rows
from acing_cli.scoring.published import build_published_grader
from acing_cli.tasks import published
from acing_cli.tasks.base import Data, Protocol, Task
from acing_cli.tasks.problem import Problem


class BenchmarkTask(Task):
    """A task in the instruction-induction JSON format, with files pinned by their hashes."""

    files: str  # below `data_source`, with {split} for induce or execute
    parts: tuple[str, str] = ("induce", "execute")  # as the files are named
    induce_sha256: str
    execute_sha256: str | None = None  # without one, test rows are held out of the induce file
    layout: Literal["plain", "cause_and_effect", "common_concept", "rated"] = "plain"
    accepted: str | None = None  # a field that lists other right answers
    echo_is_wrong: bool = False
    human_instruction: str | None = None
    licence: str | None = None  # shown before a run, if it restricts the user
    valid_shifts: list[SurfaceShift] = ["padding", "quotes", "uppercase"]  # noqa: RUF012

    def get_surface_shifts(self) -> list[SurfaceShift]:
        """Return the requested shifts, all of which must be among `valid_shifts`."""
        shifts = self.valid_shifts if self.shifts == "all" else self.shifts or []
        if invalid := [name for name in shifts if name not in self.valid_shifts]:
            raise AcingError(f"task.shifts: {invalid[0]} would change the answers of {self.name}.")
        return shifts

    def read_examples(
        self, part: Literal["induce", "execute"], protocol: Protocol, source: DataSource
    ) -> list[Example]:
        """Return every row of one file."""
        is_test = part == "execute"
        sha256 = self.execute_sha256 if is_test else self.induce_sha256
        content = source.fetch_file(self.files.format(split=self.parts[is_test]), sha256 or "")
        rows = json.loads(content)["examples"]
        return [self._parse_row(rows[key], protocol) for key in sorted(rows, key=int)]

    def read(self, seed: int, protocol: Protocol, source: DataSource) -> Data:
        """Read the files. The test rows do not depend on `seed` unless they are sampled."""
        train = self.read_examples("induce", protocol, source)
        if self.execute_sha256:
            test = self.read_examples("execute", protocol, source)
        else:  # the same rows for every seed and protocol, as a test file would have
            order = derive_rng(self.name, "held out").permutation(len(train))
            test_count = min(published.TEST_SIZE, len(train) // 3)
            test = [train[i] for i in order[:test_count]]
            train = [train[i] for i in order[test_count:]]
        hashes = {"induce": self.induce_sha256, "execute": self.execute_sha256}
        return Data(
            self._split_examples(train, test, seed, protocol),
            files={part: sha256 for part, sha256 in hashes.items() if sha256},
            notes=[self.licence] if self.licence else [],
        )

    def load(self, seed: int, protocol: Protocol, source: DataSource, **options: Any) -> Problem:
        """Load the task with its published baseline, and the grading of `protocol`."""
        problem = super().load(seed, protocol, source, **options)
        if protocol.is_published:
            problem = published.apply_templates(problem)
            grader = build_published_grader(problem.grader, self.metric)
        else:
            grader = replace(problem.grader, echo_is_wrong=self.echo_is_wrong)
        human_instruction = self.human_instruction or ""
        return replace(
            problem, grader=grader, human_instruction=human_instruction, is_private=False
        )

    def _split_examples(
        self, train: list[Example], test: list[Example], seed: int, protocol: Protocol
    ) -> Splits:
        if protocol.is_published:
            for key in (
                "split",
                "validation_size",
                "exemplar_size",
                "answer_pattern",
                "json_field",
            ):
                if getattr(self, key):
                    raise AcingError(f"task.{key} cannot be set under protocol=published.")
            return published.split_examples(train, test, self.test_size)
        options = replace(
            self.get_split_options(seed),
            exemplar_size=self.exemplar_size or published.count_exemplars(train),
            method=self.split or "stratified",
            finds_clusters=self.split == "by_row",  # published scores count every row
        )
        return split_rows(Rows.from_examples(train), Rows.from_examples(test), options)[0]

    def _parse_row(self, row: dict[str, Any], protocol: Protocol) -> Example:
        if self.layout == "cause_and_effect":
            pair = [row["cause"], row["effect"]]
            first, second = pair if derive_rng(*pair).random() < 0.5 else reversed(pair)
            return Example(f"Sentence 1: {first} Sentence 2: {second}", (row["cause"],))
        if self.layout == "common_concept":
            items = row["items"][:-1] if protocol.is_published else row["items"]
            return Example(", ".join(items), tuple(row["all_common_concepts"]))
        if protocol.is_published:  # the released loader omits word_in_context's alternatives
            listed = row[self.accepted] if self.accepted not in (None, "possible_outputs") else []
            return Example(row["input"], tuple(filter(None, listed)) or (row["output"],))
        targets = [row["output"], *(row[self.accepted] if self.accepted else [])]
        if self.layout == "rated":  # for "3 - probably", the digit alone is right too
            targets.append(row["output"].split()[0])
        return Example(row["input"].strip(), tuple(dict.fromkeys(filter(None, targets))))
