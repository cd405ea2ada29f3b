"""The mutable state of one task's search: allowance, candidates, history and stop reason."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from acing_cli.core.budget import (
    DRAWS_PER_QUERY,
    QUERY_SIZE,
    ZERO_USAGE,
    Allowance,
    Usage,
    build_cap_exhausted,
)
from acing_cli.core.errors import Exhausted
from acing_cli.core.hashing import derive_rng
from acing_cli.evaluation.evaluator import Evaluator, Outcome
from acing_cli.evaluation.requests import Case
from acing_cli.inference.client import ModelClient
from acing_cli.prompts.prompt import Prompt
from acing_cli.scoring.intervals import compute_mean_interval
from acing_cli.search.candidate import Candidate
from acing_cli.tasks.problem import Problem

COLLAPSE_WINDOW = 32  # draws

Pair = tuple[Prompt, int]
"""A prompt, and the index of a validation example."""


class SearchState:
    """Charges scores against the allowance and records them. The run owns it.

    With a `redraw_seed`, each query samples its own examples, as the papers' code does.
    `on_query` receives each new row of `history`.
    """

    def __init__(
        self,
        problem: Problem,
        evaluator: Evaluator,
        client: ModelClient,
        allowance: Allowance,
        redraw_seed: int | None,
        on_query: Callable[[dict[str, Any]], None],
    ) -> None:
        self._problem = problem
        self._evaluator = evaluator
        self._client = client
        self._pool = problem.splits.validation
        self._redraw_seed = redraw_seed
        self._on_query = on_query
        self.allowance = allowance
        group_names = [problem.get_group(example) for example in self._pool]
        index_by_name = {name: index for index, name in enumerate(sorted(set(group_names)))}
        self.group_indices = [index_by_name[name] for name in group_names]
        self.query_size = min(QUERY_SIZE, len(self._pool))

        self.candidates: dict[Prompt, Candidate] = {}  # in the order of their first scoring
        self.candidates_by_text: dict[str, Candidate] = {}  # those that one text describes
        self.history: list[dict[str, Any]] = []  # one row for each query
        self.incumbent: Candidate | None = None
        self.challenger: Candidate | None = None
        self.suspected_label_errors: list[int] = []  # pool indices
        self.unusable_draw_count = 0
        self.peers = [self]  # the states of jointly searched tasks, which share their epochs
        self.default_stop_reason: str | None = None
        self.exhaustion: Exhausted | None = None  # set when nothing more can be scored

        self._reusable_pairs: set[Pair] = set()  # scored outside a query; a query may count them
        self._drawn_instructions = {"", problem.instruction}
        self._draw_novelty: deque[bool] = deque(maxlen=COLLAPSE_WINDOW)
        self._last_refusal: Exhausted | None = None
        self._is_closed = False
        self._final_stop_reason: str | None = None

    @property
    def examples_left(self) -> int:
        """How many more pairs can be scored; an estimate under a cap on tokens or money."""
        if self.exhaustion:
            return 0
        mean_usage = self._evaluator.mean_case_usage
        # The last case is sent only if its maximum usage fits.
        margin = self._evaluator.max_case_usage.maximum(mean_usage) - mean_usage
        count_by_cap = mean_usage.count_affordable(self._client.remaining_budget - margin)[0]
        return int(min(self.allowance.examples_left, count_by_cap))

    @property
    def stop_reason(self) -> str | None:
        """The limit that was reached or the optimiser's own reason, if there is either."""
        if self._is_closed:
            return self._final_stop_reason
        query_count, limit = self.count_affordable_queries()
        reason = self._last_refusal if query_count else limit
        return str(reason) if reason else self.default_stop_reason

    @property
    def has_collapsed(self) -> bool:
        """Whether recent draws gave fewer than one new instruction in DRAWS_PER_QUERY."""
        is_window_full = len(self._draw_novelty) == COLLAPSE_WINDOW
        return is_window_full and sum(self._draw_novelty) < COLLAPSE_WINDOW / DRAWS_PER_QUERY

    def count_affordable_queries(
        self, draw_usage: Usage = ZERO_USAGE, task_count: int = 1
    ) -> tuple[int, Exhausted]:
        """Return how many more queries, each with a draw, are likely to fit, and the limit."""
        if self.exhaustion:
            return 0, self.exhaustion
        usage = (self._evaluator.mean_case_usage * self.query_size + draw_usage) * task_count
        count_by_cap, cap_name = usage.count_affordable(self._client.remaining_budget)
        count_by_allowance = self.allowance.examples_left // QUERY_SIZE
        if count_by_allowance <= count_by_cap:
            return count_by_allowance, self.allowance.build_queries_exhausted()
        return int(count_by_cap), build_cap_exhausted(cap_name)

    def limit_draw_count(self, requested_count: int, draw_usage: Usage) -> int:
        """Return how many of the draws fit the caps beside one query; at least one of any."""
        query_usage = self._evaluator.mean_case_usage * self.query_size
        count_by_cap = draw_usage.count_affordable(self._client.remaining_budget - query_usage)[0]
        return int(min(requested_count, max(count_by_cap, 1)))

    def run_queries(self, prompts: Sequence[Prompt]) -> None:
        """Spend one query on each of these distinct prompts, as far as the budget allows."""
        # The request count is known in advance, so no query starts that its cap would cut short.
        query_requests = Usage(self._evaluator.mean_case_usage.requests * self.query_size)
        count_by_cap = query_requests.count_affordable(self._client.remaining_budget)[0]
        count_by_allowance = self.allowance.examples_left // QUERY_SIZE
        taken = prompts[: int(min(count_by_allowance, count_by_cap))]
        pairs = [(prompt, index) for prompt in taken for index in self._choose_examples(prompt)]
        usage = self._client.logical_usage
        outcomes = self._evaluate_pairs(pairs)
        # A query that a cap on tokens or money cut short is dropped.
        for start in range(0, len(outcomes) - self.query_size + 1, self.query_size):
            query_outcomes = outcomes[start : start + self.query_size]
            for pair, outcome in zip(pairs[start:], query_outcomes, strict=False):
                self._record_outcome(pair, outcome)
            candidate = self.candidates[pairs[start][0]]
            candidate.queries.append([outcome.score for outcome in query_outcomes])
            self.allowance.examples_scored += QUERY_SIZE
            usage = sum((outcome.usage for outcome in query_outcomes), usage)
            usage = usage.minimum(self._client.logical_usage)
            self._append_history_row(candidate, usage)
        if not self.exhaustion and len(taken) < len(prompts):
            self.exhaustion = (
                self.allowance.build_queries_exhausted()
                if len(taken) == count_by_allowance
                else build_cap_exhausted("budget.requests")
            )

    def score_pairs(self, pairs: Sequence[Pair]) -> None:
        """Score these distinct new pairs as far as the budget allows. Twenty count as a query."""
        taken = pairs[: self.allowance.examples_left]
        for pair, outcome in zip(taken, self._evaluate_pairs(taken), strict=False):
            self._record_outcome(pair, outcome)
            self._reusable_pairs.add(pair)
            self.allowance.examples_scored += 1
            if self.allowance.examples_scored % QUERY_SIZE == 0:
                candidate = self.incumbent or self.candidates[pair[0]]
                self._append_history_row(candidate, self._client.logical_usage)
        if not self.exhaustion and len(taken) < len(pairs):
            self.exhaustion = self.allowance.build_queries_exhausted()

    def restore(
        self, outcomes: Mapping[Prompt, Mapping[int, Sequence[Outcome]]], incumbent: Prompt
    ) -> None:
        """Add an earlier run's outcomes, by prompt and pool index, free of charge.

        `incumbent`, the earlier winner, is nominated if it has an outcome.
        """
        for prompt, outcomes_by_index in outcomes.items():
            for index, repeats in outcomes_by_index.items():
                for outcome in repeats:
                    self._record_outcome((prompt, index), outcome)
                self._reusable_pairs.add((prompt, index))
        self.incumbent = self.candidates.get(incumbent)

    def record_draws(self, instructions: Sequence[str]) -> None:
        """Count the unusable draws (""), and track how many are new."""
        self.unusable_draw_count += instructions.count("")
        for instruction in instructions:
            self._draw_novelty.append(instruction not in self._drawn_instructions)
            self._drawn_instructions.add(instruction)

    def start_epoch(self) -> None:
        """Advance to the next projection and exemplars."""
        self.allowance.epoch += 1
        self._draw_novelty.clear()
        self._last_refusal = None

    def raise_exhausted(self, reason: Exhausted) -> NoReturn:
        """Raise `reason`, and remember it for `stop_reason`."""
        self._last_refusal = reason
        raise reason

    @contextmanager
    def reserve_budget(self, share: float) -> Iterator[None]:
        """Within the block, withhold `share` of the remaining queries and of the caps."""
        reserved_queries = int(share * (self.allowance.examples_left // QUERY_SIZE))
        self.allowance.query_limit -= reserved_queries
        try:
            with self._client.ledger.limit_usage(self._client.remaining_budget * (1 - share)):
                yield
                has_reached_limit = not self.count_affordable_queries()[0]
        finally:
            self.allowance.query_limit += reserved_queries
        if has_reached_limit:
            self.exhaustion = None
            self._last_refusal = None

    def close(self) -> None:
        """Fix the stop reason, before tests and other tasks use the remaining budget."""
        self._final_stop_reason = self.stop_reason
        self._is_closed = True
        if self.history and self.incumbent and self.incumbent.estimated_score is not None:
            self.history[-1] |= {
                "instruction": self.incumbent.instruction,
                "reward": self.incumbent.score,
                "best_reward": self.incumbent.score,
            }

    def get_leaders(self, winner: Candidate, count: int) -> list[Candidate]:
        """Return `winner` and the next best candidates, `count` at most.

        If the optimiser gave estimates, only those candidates are listed, since the others' means
        are not comparable. Otherwise the lower end of each mean's interval decides.
        """
        candidates = list(self.candidates.values())
        if estimated := [each for each in candidates if each.estimated_score is not None]:
            ranked = sorted(estimated, key=lambda candidate: -candidate.score)
        else:
            ranked = sorted(candidates, key=lambda each: -compute_mean_interval(each.scores)[0])
        others = [candidate for candidate in ranked if candidate is not winner]
        return ([winner, *others] if winner.outcomes else others)[:count]

    def _evaluate_pairs(self, pairs: Sequence[Pair]) -> list[Outcome]:
        cases = []
        for prompt, index in pairs:
            candidate = self.candidates.get(prompt)
            repetition = len(candidate.outcomes.get(index, ())) if candidate else 0
            repetition -= (prompt, index) in self._reusable_pairs
            cases.append(Case(prompt, self._pool[index], repetition=repetition))
        if cases:
            self._client.set_status("scoring")
        outcomes, self.exhaustion = self._evaluator.evaluate_within_caps(cases)
        return outcomes

    def _choose_examples(self, prompt: Prompt) -> list[int]:
        candidate = self.candidates.get(prompt)
        query_count = len(candidate.queries) if candidate else 0
        if self._redraw_seed is not None:
            rng = derive_rng(self._redraw_seed, "validation", prompt.instruction, query_count)
            return rng.choice(len(self._pool), self.query_size, replace=False).tolist()
        start = query_count * self.query_size
        return [index % len(self._pool) for index in range(start, start + self.query_size)]

    def _record_outcome(self, pair: Pair, outcome: Outcome) -> None:
        prompt, index = pair
        if not (candidate := self.candidates.get(prompt)):
            text = self._problem.template.render_text(prompt)
            candidate = Candidate(prompt, text, self.group_indices)
            self.candidates[prompt] = candidate
            if prompt == self._problem.to_prompt(prompt.instruction):
                self.candidates_by_text[text] = candidate
        if pair in self._reusable_pairs:
            self._reusable_pairs.remove(pair)
        else:
            candidate.outcomes.setdefault(index, []).append(outcome)

    def _append_history_row(self, candidate: Candidate, usage: Usage) -> None:
        if self.incumbent:  # other candidates may have had only an example or two
            best_reward = self.incumbent.score
        else:
            best_reward = max(
                self.history[-1]["best_reward"] if self.history else 0.0, candidate.score
            )
        row = {
            "query": self.allowance.queries,
            "instruction": candidate.instruction,
            "reward": candidate.score,
            "best_reward": best_reward,
            "epoch": self.allowance.epoch,
            "draws": self.allowance.draws,
            "requests": usage.requests,
            "tokens": usage.tokens,
            "usd": usage.usd,
        }
        if self.challenger:
            row["challenger"] = self.challenger.score
        self.history.append(row)
        self._on_query(row)
