"""GEPA on the policy simulator, for `bench_reflection.py`. Results are cached on disk."""

import hashlib
import inspect
import json
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gepa
from gepa.adapters.default_adapter.default_adapter import EvaluationResult

GEPA_SETTINGS = ((15, 8), (25, 3), (25, 8), (50, 3), (50, 8), (100, 8))  # validation, minibatch


class _RequestCounter:
    """GEPA's models, evaluator, logger and callback. Proposals count as requests."""

    def __init__(self, simulator: Any) -> None:
        self._simulator = simulator
        self.request_count = 0
        self.validated: list[tuple[int, float, str]] = []  # requests so far, score, instruction

    def classify(self, messages: Sequence[dict[str, str]]) -> str:
        self.request_count += 1
        return self._simulator.classify("\n".join(message["content"] for message in messages))

    def propose(self, request: str) -> str:
        self.request_count += 1
        return self._simulator.propose(request)

    def grade_reply(self, row: dict[str, Any], reply: str) -> EvaluationResult:
        if reply == row["answer"]:
            return EvaluationResult(1.0, "Correct.")
        return EvaluationResult(0.0, f"Incorrect. The correct answer is '{row['answer']}'.")

    def on_valset_evaluated(self, event: dict[str, Any]) -> None:
        instruction = event["candidate"]["instruction"]
        self.validated.append((self.request_count, event["average_score"], instruction))

    def log(self, message: str) -> None:
        """Discard GEPA's progress messages."""


def run_gepa(
    simulator: Any,
    base_prompt: str,
    row_count: int,
    budgets: Sequence[int],
    validation_size: int,
    minibatch_size: int,
) -> list[float]:
    """Return the true score of GEPA's prompt at each budget.

    GEPA's budget only stops it, so one run gives every budget's result: the candidate with the
    best validation score among those that were validated within that many requests.
    """
    counter = _RequestCounter(simulator)
    rows = [
        {"input": simulator.get_input(row), "answer": simulator.get_label(row)}
        for row in range(row_count)
    ]
    gepa.optimize(
        seed_candidate={"instruction": base_prompt},
        trainset=rows[validation_size:],
        valset=rows[:validation_size],
        task_lm=counter.classify,
        evaluator=counter.grade_reply,
        reflection_lm=counter.propose,
        reflection_minibatch_size=minibatch_size,
        stop_callbacks=lambda state: counter.request_count >= max(budgets),
        logger=counter,
        callbacks=[counter],
        seed=simulator.seed,
    )
    winners = [
        max((entry for entry in counter.validated if entry[0] <= budget), key=lambda e: e[1])[2]
        for budget in budgets
    ]
    true_scores = {winner: simulator.compute_true_score(winner) for winner in set(winners)}
    return [true_scores[winner] for winner in winners]


def run_gepa_cached(cache_directory: Path, simulator: Any, *arguments: Any) -> list[float]:
    """`run_gepa`, stored under a key of GEPA's version, both sources and every argument."""
    sources = [Path(path).read_text() for path in (__file__, inspect.getfile(type(simulator)))]
    key = repr([version("gepa"), sources, simulator, arguments])
    path = cache_directory / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.json"
    if not path.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(run_gepa(simulator, *arguments)))
    return json.loads(path.read_text())
