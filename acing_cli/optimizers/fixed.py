"""Optimisers that test one given instruction, without a search."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import PositiveInt

from acing_cli.core.errors import AcingError
from acing_cli.core.settings import UserPath
from acing_cli.optimizers.base import GivenInstruction
from acing_cli.prompts.prompt import Prompt
from acing_cli.storage.result import Result
from acing_cli.tasks.problem import Problem


class Fixed(GivenInstruction):
    """Tests `task.instruction` or, without one, the published human instruction."""

    def get_initial_instruction(self, problem: Problem) -> str:
        """Return the baseline instruction."""
        if not problem.baseline[0]:
            raise AcingError("optimizer=fixed scores task.instruction, which is not set.")
        return problem.baseline[0]


class Human(GivenInstruction):
    """Tests a benchmark task's published human instruction."""

    def get_initial_instruction(self, problem: Problem) -> str:
        """Return the human instruction."""
        if not problem.human_instruction:
            raise AcingError(f"The task {problem.name} has no published human instruction.")
        return problem.human_instruction


class Retest(GivenInstruction):
    """Tests a finished run's winner on this run's black box, as in the papers' transfer tables."""

    identity_excluded_fields = frozenset({"run"})

    run: UserPath  # the finished run's directory
    repetition: PositiveInt | None = None  # each value has its own cached test replies

    def get_identity(self) -> dict[str, Any]:
        """Identify the finished run by its settings, not by its path."""
        return super().get_identity() | {"found_with": _read_result(self.run)["settings"]}

    def prepare_problem(self, problem: Problem) -> Problem:
        """Give the test requests the index `repetition`."""
        return replace(super().prepare_problem(problem), test_repetition=self.repetition or 0)

    def get_initial_instruction(self, problem: Problem) -> str | Prompt:
        """Return the winner. Other splits are refused, since they could test on search rows."""
        fields = _read_result(self.run, problem.name).fields
        current_hashes = problem.splits.compute_hashes()
        stored_hashes = fields["data"]["splits"]
        if any(current_hashes[name] != stored_hashes[name] for name in ("exemplars", "validation")):
            settings = fields["settings"]
            raise AcingError(
                f"{self.run} used other data or splits. Give the same task settings, with "
                f"seed={settings['seed']} and protocol={settings['protocol']['name']}."
            )
        if "prompt" in fields:
            prompt = Prompt.from_record(fields["prompt"])
            if not prompt.is_single_instruction:
                return prompt
        if not fields["instruction"]:
            raise AcingError(f"{self.run} found no instruction to test.")
        return fields["instruction"]


def _read_result(run_directory: Path, task_name: str = "") -> Result:
    """Read a run's result or, in a suite, that of its member `task_name`."""
    if not (run_directory / "result.json").is_file():
        raise AcingError(f"optimizer.run: {run_directory} holds no finished run.")
    result = Result.read(run_directory)
    return next((each for each in result.members if each["task"] == task_name), result)
