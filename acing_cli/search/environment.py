"""The interface that an optimiser acts on. Every method is charged here, by the same rules.

An optimiser needs no test for the end of its budget. If the budget ends within a batch, the rest
of the batch scores zero and the next method raises `Exhausted`. A decoder that has collapsed
raises `Collapsed`. The run catches both.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NoReturn, TypeVar

import numpy as np

from acing_cli.core.budget import ZERO_USAGE, Usage
from acing_cli.core.errors import AcingError, Exhausted
from acing_cli.core.hashing import derive_rng
from acing_cli.core.normalization import normalize_answer
from acing_cli.datasets.example import Example
from acing_cli.evaluation.outcome import Outcome
from acing_cli.prompts.constraints import InstructionConstraints
from acing_cli.prompts.prompt import Prompt
from acing_cli.search.candidate import Candidate
from acing_cli.search.proposal_prompts import build_briefing, choose_exemplars
from acing_cli.search.proposer import ProposalParser, Proposer
from acing_cli.search.state import Pair, SearchState
from acing_cli.tasks.base import Protocol
from acing_cli.tasks.problem import Problem

MAX_IDLE_CALLS = 1000  # consecutive calls that cost nothing

Proposal = TypeVar("Proposal")


class Collapsed(BaseException):
    """Draws have stopped giving new instructions, so the search restarts in a new epoch."""


@dataclass(frozen=True)
class SearchSpec:
    """Properties of the task and the protocol that are constant during a search."""

    constraints: InstructionConstraints  # of the primary component
    constraints_by_component: Mapping[str, InstructionConstraints]
    requires_reasoning: bool
    latent_lower_bound: float
    query_size: int
    group_indices: Sequence[int]  # the group of each validation example
    group_count: int
    label_indices: Sequence[int]  # each validation example's index in `labels`; empty without any
    rubric: str  # the judge's; "" without a judge
    example_bytes: int  # how much of one prompt to the decoder may be quoted examples


class Environment:
    """Proposes, scores and inspects candidates for one task. It never exposes a test example.

    Methods that take an instruction as text replace the primary component of `initial_prompt`.
    """

    def __init__(
        self,
        state: SearchState,
        proposer: Proposer,
        problem: Problem,
        protocol: Protocol,
        seed: int,
    ) -> None:
        self._state = state
        self._allowance = state.allowance
        self._proposer = proposer
        self._problem = problem
        self._has_epochs = not protocol.is_published
        self._idle_call_count = 0
        self.own_prompt = problem.instruction  # "" if there is none
        self.initial_prompt = problem.initial_prompt
        self.description = problem.description
        self.briefing = build_briefing(problem)
        self.labels = problem.splits.labels
        self.has_soft_prompts = proposer.has_soft_prompts
        self.has_likelihoods = proposer.has_likelihoods
        self.pool_size = len(state.group_indices)
        self.spec = SearchSpec(
            constraints=problem.constraints,
            constraints_by_component=problem.constraints_by_component,
            requires_reasoning=bool(problem.seed_instructions),
            # The papers project [-1, 1]^d as it is. The sound protocol reaches it from [0, 1]^d.
            latent_lower_bound=-1.0 if protocol.is_published else 0.0,
            query_size=state.query_size,
            group_indices=state.group_indices,
            group_count=max(state.group_indices, default=0) + 1,
            label_indices=_find_label_indices(problem),
            rubric=problem.grader.rubric,
            example_bytes=proposer.example_bytes,
        )
        self.candidates: Mapping[str, Candidate] = state.candidates_by_text
        self.prompt_candidates: Mapping[Prompt, Candidate] = state.candidates
        self.notes: list[str] = []  # the optimiser's remarks for the result
        self.rng = derive_rng(seed, "optimizer")  # the optimiser's only source of randomness

    @property
    def queries_left(self) -> int:
        """Under a cap this is the task's share and, for tokens or money, an estimate."""
        return self._state.count_affordable_queries(task_count=len(self._state.peers))[0]

    @property
    def examples_left(self) -> int:
        """How many pairs can still be scored; under a cap on tokens or money, an estimate."""
        return self._state.examples_left

    @property
    def proposals_left(self) -> int:
        """The most that one call of `sample`, `complete` or `rewrite` could give now."""
        return self._state.count_affordable_queries(self._proposer.max_draw_usage)[0]

    @property
    def incumbent(self) -> Prompt | None:
        """The nominated prompt. Under `continue_from` it starts as the earlier run's winner."""
        return self._state.incumbent.prompt if self._state.incumbent else None

    def can_draw(self) -> bool:
        """Return whether a draw and its query are still within the budget."""
        try:
            self._require_query(self._proposer.max_draw_usage)
            self._take_draws(0)
        except Exhausted:
            return False
        return True

    def decode(
        self, latents: np.ndarray, soft_tokens: int | None = None
    ) -> tuple[np.ndarray, list[str]]:
        """Decode latents of shape (n, d) in [0, 1] to instructions, with "" for an unusable draw.

        Continue with the returned latents: there may be fewer, and in a resumed run they are the
        recorded ones.
        """
        latents = np.asarray(latents, dtype=float)
        if latents.ndim != 2 or not np.isfinite(latents).all():
            raise AcingError(f"decode needs finite latents of shape (n, d), not {latents!r:.80}.")
        self._require_query(self._proposer.max_draw_usage)
        has_collapsed = all(peer.has_collapsed or peer.stop_reason for peer in self._state.peers)
        if self._has_epochs and has_collapsed and self._allowance.draws_left > 0:
            raise Collapsed
        draws = self._take_draws(
            self._state.limit_draw_count(len(latents), self._proposer.max_draw_usage)
        )
        with self._record_exhaustion():
            latents, proposals = self._proposer.decode_latents(
                latents[: len(draws)], draws, self._allowance.epoch, soft_tokens
            )
        return latents, self._admit_draws(proposals)

    def prepare_prefetch(self, next_count: int) -> Callable[[np.ndarray], None]:
        """Return a thread-safe function that starts the `decode` call after the next one.

        `next_count` is the number of latents in the next call. Prefetching changes no result.
        """
        draw_count = self._allowance.draws_left - next_count
        if self.queries_left <= next_count or draw_count <= 0:  # that call may never be made
            return lambda latents: None
        first_draw = self._allowance.draws + next_count
        draws = range(first_draw, first_draw + draw_count)
        return self._proposer.prepare_prefetch(draws, self._allowance.epoch)

    def hidden_states(self, latents: np.ndarray) -> np.ndarray:
        """Return the decoder's last hidden state for each latent, (n, hidden). It takes no draw."""
        self._require_query()
        return self._proposer.compute_hidden_states(latents, self._allowance.epoch)

    def likelihoods(self, instructions: Sequence[str], examples: Sequence[Example]) -> list[float]:
        """Return the log probability of the answers under each instruction (`has_likelihoods`)."""
        return self._proposer.compute_likelihoods(_reject_single_string(instructions), examples)

    def sample(self, count: int) -> list[str]:
        """Return up to `count` instructions written from exemplars, as many as could be scored."""
        draws = self._take_affordable_draws(count)
        with self._record_exhaustion():
            return self._admit_draws(self._proposer.sample_instructions(draws))

    def complete(self, texts: Sequence[str]) -> list[str]:
        """Return the sentence with which a decoder that `has_soft_prompts` continues each text."""
        draws = self._take_affordable_draws(len(_reject_single_string(texts)))
        with self._record_exhaustion():
            return self._admit_draws(self._proposer.complete_texts(texts[: len(draws)], draws))

    def rewrite(self, prompts: Sequence[str], read: ProposalParser | None = None) -> list[str]:
        """Return the decoder's instruction for the first prompts, limited as `sample` is."""
        draws = self._take_affordable_draws(len(_reject_single_string(prompts)))
        with self._record_exhaustion():
            proposals = self._proposer.answer_prompts(prompts[: len(draws)], draws, read)
        return self._admit_draws(proposals)

    def request_proposals(
        self, texts: Sequence[str], parse: Callable[[int, str], Sequence[Proposal]]
    ) -> list[Sequence[Proposal]]:
        """Send the first of these chat prompts; return `parse(index, reply)` of each.

        Unlike `rewrite`, one reply may give any number of proposals of any type. A reply that is
        truncated or gives none counts as an unusable draw.
        """
        draw_usage = self._proposer.max_draw_usage
        self._require_query(draw_usage)
        requested_count = len(_reject_single_string(texts))
        draws = self._take_draws(self._state.limit_draw_count(requested_count, draw_usage))
        with self._record_exhaustion():
            replies = self._proposer.answer_prompts(
                texts[: len(draws)], draws, lambda _, text: text
            )
        proposals = [parse(index, reply) if reply else () for index, reply in enumerate(replies)]
        self._state.unusable_draw_count += sum(not each for each in proposals)
        return proposals

    def score(self, instructions: Sequence[str]) -> np.ndarray:
        """Return scores of shape (instructions, query_size). A repeat is free; "" scores zero."""
        admitted = self._admit_instructions(instructions)
        new_instructions = [text for text in dict.fromkeys(admitted) if self.is_new(text)]
        self._begin_call(is_idle=not new_instructions)
        self._state.run_queries(list(map(self._problem.to_prompt, new_instructions)))
        scores = np.zeros((len(admitted), self.spec.query_size))
        for row, text in zip(scores, admitted, strict=True):
            if text and not self.is_new(text):
                row[:] = self.candidates[text].queries[0]
        return scores

    def rescore(self, instructions: Sequence[str]) -> None:
        """Spend another query on each instruction, with other examples while the pool has any."""
        admitted = list(dict.fromkeys(filter(None, self._admit_instructions(instructions))))
        self._begin_call(is_idle=not admitted)
        self._state.run_queries(list(map(self._problem.to_prompt, admitted)))

    def score_examples(self, pairs: Sequence[tuple[str, int]]) -> list[float]:
        """Return the score of each (instruction, pool index) pair. Twenty new ones are a query."""
        outcomes = self.evaluate_prompts(
            [(self._problem.to_prompt(text), index) for text, index in pairs]
        )
        return [outcome.score if outcome else 0.0 for outcome in outcomes]

    def evaluate_prompts(self, pairs: Sequence[Pair]) -> list[Outcome | None]:
        """Return the outcome of each (prompt, pool index) pair. Twenty new ones are a query.

        The outcome is None if `apply_constraints` refuses the prompt, or if the budget ended.
        """
        admitted = {
            prompt: self.apply_constraints(prompt) for prompt in {pair[0] for pair in pairs}
        }
        admitted_pairs = [
            (admitted[prompt], self._validate_index(index)) for prompt, index in pairs
        ]
        new_pairs = [
            (prompt, index)
            for prompt, index in dict.fromkeys(admitted_pairs)
            if prompt and not self._get_outcome(prompt, index)
        ]
        self._begin_call(is_idle=not new_pairs)
        self._state.score_pairs(new_pairs)
        return [self._get_outcome(*pair) for pair in admitted_pairs]

    def apply_constraints(self, prompt: Prompt) -> Prompt | None:
        """Return `prompt` with its required parts restored, or None if it cannot be used."""
        if prompt in self.prompt_candidates:
            return prompt
        return self._problem.apply_constraints(prompt)

    def is_new(self, instruction: str) -> bool:
        """Return whether `score` would spend a query on `instruction`."""
        instruction = self.spec.constraints.apply(instruction)
        candidate = self.candidates.get(instruction)
        return bool(instruction) and not (candidate and candidate.queries)

    def group_means(self, instructions: Sequence[str]) -> np.ndarray:
        """Return mean scores of shape (instructions, group_count); zeros if never scored."""
        zeros = np.zeros(self.spec.group_count)
        candidates = map(self.candidates.get, self._admit_instructions(instructions))
        return np.array([candidate.group_means if candidate else zeros for candidate in candidates])

    def example(self, position: int) -> Example:
        """Return the validation example at this pool index, to show to the decoder."""
        if not self._problem.shows_validation:
            raise AcingError(
                "env.example needs an optimiser whose `rewriting` sets shows_validation=True."
            )
        return self._problem.splits.validation[self._validate_index(position)]

    def exemplars(self, count: int | None = None) -> list[Example]:
        """Return random rows that are never scored; by default `task.exemplars` of them."""
        problem = replace(self._problem, exemplar_count=count or self._problem.exemplar_count)
        return choose_exemplars(problem, int(self.rng.integers(2**63)))

    def nominate(self, instruction: str | Prompt, challenger: str | Prompt | None = None) -> None:
        """Name the scored prompt that wins if the search ends now, in place of `choose`.

        A `challenger` leads without enough evidence yet. Its score shows in the progress.
        """
        self._state.incumbent = self._get_candidate(instruction)
        self._state.challenger = self._get_candidate(challenger) if challenger else None

    def set_estimates(self, estimates: Mapping[Prompt, float]) -> None:
        """Give scored prompts' estimated mean scores on the whole pool, for the result.

        An optimiser that chooses examples by their outcomes needs this: its raw means are biased.
        The estimates replace all earlier ones.
        """
        for candidate in self.prompt_candidates.values():
            candidate.estimated_score = None
        for prompt, estimate in estimates.items():
            self._get_candidate(prompt).estimated_score = float(estimate)

    def report_label_errors(self, indices: Iterable[int]) -> None:
        """List these validation examples in the result as suspected label errors."""
        self._state.suspected_label_errors = list(map(self._validate_index, indices))

    def log(self, instruction: str, **metrics: float) -> None:
        """Add the optimiser's own metrics, such as losses, to an instruction's latest query."""
        admitted = self.spec.constraints.apply(instruction)
        values = {name: float(value) for name, value in metrics.items()}
        for row in reversed(self._state.history):
            if row["instruction"] == admitted:
                row["metrics"] = values | row.get("metrics", {})  # a metric keeps its first value
                return

    def next_epoch(self) -> None:
        """Start a new projection and new exemplars for `decode`. The candidates carry over."""
        self._state.start_epoch()

    def stop(self, reason: str) -> NoReturn:
        """End the search. Unless a limit has been reached, this is the result's `stop_reason`."""
        self._state.raise_exhausted(Exhausted(reason))

    def _get_candidate(self, prompt: str | Prompt) -> Candidate:
        admitted = self.apply_constraints(self._problem.to_prompt(prompt))
        if not (admitted and admitted in self.prompt_candidates):
            raise AcingError(f"The optimiser nominated {prompt!r:.80}, which it never scored.")
        return self.prompt_candidates[admitted]

    def _get_outcome(self, prompt: Prompt | None, index: int) -> Outcome | None:
        candidate = self.prompt_candidates.get(prompt) if prompt else None
        return candidate.outcomes[index][0] if candidate and index in candidate.outcomes else None

    def _validate_index(self, index: int) -> int:
        if not 0 <= index < self.pool_size:
            raise AcingError(
                f"Example index {index} is out of range for pool_size={self.pool_size}."
            )
        return int(index)

    def _admit_instructions(self, instructions: Sequence[str]) -> list[str]:
        return list(map(self.spec.constraints.apply, _reject_single_string(instructions)))

    def _admit_draws(self, proposals: list[str]) -> list[str]:
        instructions = self._admit_instructions(proposals)
        self._state.record_draws(instructions)
        return instructions

    def _take_affordable_draws(self, requested_count: int) -> range:
        affordable_count = self._require_query(self._proposer.max_draw_usage)
        return self._take_draws(min(requested_count, affordable_count))

    def _take_draws(self, requested_count: int) -> range:
        self._begin_call(is_idle=not requested_count)
        if self._allowance.draws_left <= 0:
            self._state.raise_exhausted(self._allowance.build_draws_exhausted())
        return self._allowance.take_draws(requested_count)

    def _require_query(self, draw_usage: Usage = ZERO_USAGE) -> int:
        """Return how many more proposals could be both drawn and scored; raise if none."""
        query_count, limit = self._state.count_affordable_queries(draw_usage)
        if not query_count:
            self._state.raise_exhausted(limit)
        return query_count

    def _begin_call(self, is_idle: bool) -> None:
        if self._state.exhaustion:
            self._state.raise_exhausted(self._state.exhaustion)
        self._idle_call_count = self._idle_call_count + 1 if is_idle else 0
        if self._idle_call_count > MAX_IDLE_CALLS:
            self.stop("optimizer: it kept asking for scores that it already had")

    @contextmanager
    def _record_exhaustion(self) -> Iterator[None]:
        """End the search if failed attempts use up a cap during a request to the decoder."""
        try:
            yield
        except Exhausted as error:
            self._state.exhaustion = error
            raise


def _find_label_indices(problem: Problem) -> list[int]:
    if not (labels := problem.splits.labels):
        return []
    index_by_label = {normalize_answer(label): index for index, label in enumerate(labels)}
    targets = [example.targets[0] for example in problem.splits.validation]
    index_by_target = {
        target: index_by_label.setdefault(normalize_answer(target), len(index_by_label))
        for target in dict.fromkeys(targets)
    }
    return [index_by_target[target] for target in targets]


def _reject_single_string(texts: Sequence[str]) -> Sequence[str]:
    if isinstance(texts, str):  # each character would be charged as a text
        raise AcingError(f"The optimiser passed the string {texts!r:.80} for a list of texts.")
    return texts
