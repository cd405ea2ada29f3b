"""`search_state.json`: what `continue_from` carries over from a finished run."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypedDict

from acing_cli.core.errors import AcingError
from acing_cli.core.files import write_atomically
from acing_cli.core.hashing import compute_digest
from acing_cli.datasets.membership import get_membership
from acing_cli.evaluation.evaluator import Outcome
from acing_cli.evaluation.requests import Case
from acing_cli.prompts.prompt import Prompt
from acing_cli.runs.plan import Plan
from acing_cli.runs.stored_replies import ReplyRecords, StoredReplyClient
from acing_cli.search.candidate import Candidate
from acing_cli.storage.result import RESULT_NAME

FORMAT = 1
STATE_NAME = "search_state.json"

OutcomesByPrompt = dict[Prompt, dict[int, list[Outcome]]]  # by validation index


class CandidateRecord(TypedDict):
    """A prompt, and an index into `example_keys` for each time that it was scored."""

    prompt: dict[str, Any]
    examples: list[int]


class StateRecord(TypedDict):
    """The contents of `search_state.json`."""

    format: int
    winner: dict[str, Any]
    candidates: list[CandidateRecord]
    example_keys: list[str]  # of the validation split
    membership: dict[str, list[str]]
    inherited_replies: ReplyRecords  # those of restored outcomes, which the journal lacks


@dataclass(frozen=True)
class StoredSearch:
    """One task's finished search. It holds no scores, so outcomes follow the current metric."""

    directory: Path
    record: StateRecord

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Read the search of the finished run in `directory`."""
        path = directory / STATE_NAME
        if not (directory / RESULT_NAME).is_file():
            raise AcingError(f"continue_from: {directory} holds no finished run.")
        try:
            record = json.loads(path.read_bytes())
        except FileNotFoundError:
            raise AcingError(
                f"continue_from: {directory} has no {STATE_NAME}, so it is a suite or a run of "
                "release 0.5.0 or earlier. Continue a suite with task=suite; start from an older "
                f"run with task.instruction_file={directory / 'best_prompt.txt'}."
            ) from None
        except ValueError:
            raise AcingError(f"continue_from: {path} is damaged.") from None
        if record["format"] > FORMAT:
            raise AcingError(f"{path} was written by a later release of acing; upgrade to open it.")
        return cls(directory, record)

    @property
    def winner(self) -> Prompt:
        """The prompt that the search chose, whatever its test showed."""
        return Prompt.from_record(self.record["winner"])

    def compute_identity(self) -> str:
        """Return a digest of the search, which does not depend on its directory."""
        return compute_digest(self.record)

    def restore_outcomes(self, plan: Plan, client: StoredReplyClient) -> OutcomesByPrompt:
        """Grade the stored replies again, for the rows and prompts that `plan` still allows.

        An outcome whose request has changed, as with another black box, is left out.
        """
        problem = plan.problem
        indices_by_key = defaultdict(list)
        for index, example in enumerate(problem.splits.validation):
            indices_by_key[example.key].append(index)
        outcomes: OutcomesByPrompt = {}
        for candidate in self.record["candidates"]:
            prompt = Prompt.from_record(candidate["prompt"])
            if problem.apply_constraints(prompt) != prompt:
                continue
            repetition_counts = {
                self.record["example_keys"][index]: count
                for index, count in Counter(candidate["examples"]).items()
            }
            for key, count in repetition_counts.items():
                for index in indices_by_key[key]:
                    example = problem.splits.validation[index]
                    cases = [Case(prompt, example, repetition=number) for number in range(count)]
                    if repeats := client.evaluate_stored(cases):
                        outcomes.setdefault(prompt, {})[index] = repeats
        return outcomes


def write_search_state(
    directory: Path,
    plan: Plan,
    candidates: Iterable[Candidate],
    winner: Prompt,
    previous: StoredSearch | None,
    inherited_replies: ReplyRecords,
) -> None:
    """Store a finished search. It includes all that it used of the `previous` one."""
    candidate_records = [
        CandidateRecord(
            prompt=candidate.prompt.to_record(),
            examples=[index for index, repeats in candidate.outcomes.items() for _ in repeats],
        )
        for candidate in candidates
    ]
    previous_membership = previous.record["membership"] if previous else None
    record = StateRecord(
        format=FORMAT,
        winner=winner.to_record(),
        candidates=candidate_records,
        example_keys=[example.key for example in plan.problem.splits.validation],
        membership=get_membership(plan.loaded_splits, previous_membership),
        inherited_replies=inherited_replies,
    )
    write_atomically(directory / STATE_NAME, json.dumps(record).encode())
