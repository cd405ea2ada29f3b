"""`optimizer=select`: the best of the user's own prompts."""

from functools import cached_property
from math import inf
from pathlib import Path
from typing import Any

from acing_cli.core.budget import QUERY_SIZE
from acing_cli.core.errors import AcingError
from acing_cli.core.files import read_text
from acing_cli.core.hashing import compute_digest
from acing_cli.core.settings import UserPath
from acing_cli.optimizers.selection.halving import count_entrants
from acing_cli.optimizers.selection.pool import MAX_SAMPLE_SIZE, ScoredPool
from acing_cli.optimizers.selection.replacement import select_against_incumbent
from acing_cli.optimizers.selection.settings import SelectingOptimizer
from acing_cli.prompts.constraints import strip_markers
from acing_cli.search.environment import Environment
from acing_cli.tasks.problem import Problem

CANDIDATE_SUFFIXES = (".txt", ".md")


class Select(SelectingOptimizer):
    """Selects among the text files in `candidates` with item-response halving."""

    draws = "nothing"
    revision = 1
    identity_excluded_fields = frozenset({"candidates"})  # their content is in the identity

    candidates: UserPath

    @cached_property
    def _texts_by_path(self) -> dict[Path, str]:
        if not self.candidates.is_dir():
            raise AcingError(f"optimizer.candidates={self.candidates} is not a directory.")
        paths = [
            path
            for path in sorted(self.candidates.iterdir())
            if path.suffix.lower() in CANDIDATE_SUFFIXES and not path.name.startswith(".")
        ]
        if not paths:
            raise AcingError(
                f"optimizer.candidates={self.candidates} has no .txt or .md file; put one prompt "
                "in each file."
            )
        return {path: strip_markers(read_text(path, "optimizer.candidates")) for path in paths}

    def get_identity(self) -> dict[str, Any]:
        texts = list(self._texts_by_path.values())
        return super().get_identity() | {"candidates_digest": compute_digest(texts)}

    def prepare_problem(self, problem: Problem) -> Problem:
        max_bytes = max(len(text.encode()) for text in self._texts_by_path.values())
        problem = super().prepare_problem(
            problem.with_default_growth(max_bytes - len(problem.instruction.encode()))
        )
        constraints = problem.constraints
        for path, text in self._texts_by_path.items():
            if not text:
                raise AcingError(f"optimizer.candidates: {path} is empty.")
            if constraints.apply(text) != text:
                raise AcingError(
                    f"optimizer.candidates: {path} cannot replace the task's prompt. A candidate "
                    f"has at most task.max_instruction_bytes={constraints.max_bytes} bytes, and "
                    f"must contain {constraints.get_required_parts()}."
                )
        return problem

    def estimate_candidate_count(self, queries: int, draws: float = inf) -> int:
        return min(len(self._texts_by_path), count_entrants(queries * QUERY_SIZE))

    def estimate_converged_queries(self, problem: Problem) -> float:
        prompt_count = len(self._texts_by_path) + bool(problem.instruction)
        return prompt_count * min(len(problem.splits.validation), MAX_SAMPLE_SIZE) / QUERY_SIZE

    def search(self, env: Environment) -> None:
        pool = ScoredPool(env, self.robustness, self.aggregate)
        paths_by_prompt = {
            env.initial_prompt.with_instruction(text): path
            for path, text in self._texts_by_path.items()
        }
        prompts = list(paths_by_prompt)
        if len(prompts) > (entrant_count := count_entrants(env.examples_left)):
            env.notes.append(
                f"The budget compares only {entrant_count} of the {len(prompts)} candidates, "
                "chosen at random; raise it to compare all."
            )
        entrants = [prompts[index] for index in env.rng.permutation(len(prompts))[:entrant_count]]
        winner = (
            select_against_incumbent(pool, entrants, incumbent)
            if (incumbent := pool.get_user_prompt())
            else pool.select_prompt(entrants, env.examples_left)
        )
        if winner in paths_by_prompt:
            env.notes.append(f"The selected prompt is {paths_by_prompt[winner].name}.")
        env.stop("optimizer: the selection is complete")
