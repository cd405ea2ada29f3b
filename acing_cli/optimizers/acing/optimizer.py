"""ACING (Kharrat, Fourati and Canini): a stateless soft actor-critic over latents in [0, 1]^d."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from acing_cli.optimizers.acing.settings import AgentSettings
from acing_cli.optimizers.base import Optimizer, select_best_mean
from acing_cli.search.candidate import Candidate
from acing_cli.search.environment import Environment

if TYPE_CHECKING:
    from acing_cli.optimizers.acing.agent import Agent

Losses = list[tuple[str, dict[str, float]]]  # each instruction, with the losses of its update


class Observation(NamedTuple):
    """A decoded latent and its mean score."""

    action: np.ndarray
    reward: float
    instruction: str


class Acing(AgentSettings, Optimizer):
    """These defaults learn within 165 queries; `acing_paper` has the printed ones.

    With `decode_ahead`, batch k + 1 is sampled from the policy that has learnt from the batches
    before k. Learning and decoding then run while batch k is scored.
    """

    batch_size: PositiveInt = 12  # latents decoded together
    updates_per_draw: PositiveInt = 4
    learn_from_repeats: bool = True
    decode_ahead: bool | None = True
    rerank_top: NonNegativeInt = 0  # the best instructions, scored again at the end
    rerank_queries: PositiveInt = 3  # for each of them

    @property
    def uses_final_selection(self) -> bool:  # type: ignore[override]
        """Re-ranking is the paper's own second stage."""
        return not self.rerank_top

    def get_identity(self) -> dict[str, Any]:
        """Only re-ranking was revised, so runs without it keep their directories."""
        return super().get_identity() | ({"revision": 1} if self.rerank_top else {})

    def search(self, env: Environment) -> None:
        from acing_cli.optimizers.acing.agent import Agent

        agent = Agent(self, seed=int(env.rng.integers(2**63)))
        # A small budget re-ranks fewer instructions, and keeps at least half for exploring.
        half_budget = (env.queries_left + len(env.candidates)) // 2
        finalist_count = min(self.rerank_top, half_budget // self.rerank_queries)
        explore = self._explore_pipelined if self.decode_ahead else self._explore_sequentially
        explore(env, agent, finalist_count * self.rerank_queries)
        if finalist_count:
            best_first = sorted(env.candidates, key=lambda text: -env.candidates[text].mean)
            for _ in range(self.rerank_queries):
                env.rescore(best_first[:finalist_count])

    def choose(self, candidates: Sequence[Candidate]) -> Candidate:
        """Return the finalist with the best mean over its repetitions, as in Appendix F.4.

        The first query selected the finalist, so it is excluded. Without finalists, the best
        mean wins.
        """
        if finalists := [candidate for candidate in candidates if len(candidate.queries) > 1]:
            return max(finalists, key=lambda each: fmean(chain.from_iterable(each.queries[1:])))
        return select_best_mean(candidates)

    def _explore_sequentially(self, env: Environment, agent: "Agent", reserved_count: int) -> None:
        while count := self._get_batch_size(env, reserved_count):
            observations = self._evaluate_actions(env, agent.sample_actions(count))
            _log_losses(env, self._train_agent(agent, observations))

    def _explore_pipelined(self, env: Environment, agent: "Agent", reserved_count: int) -> None:
        """Only the worker thread uses the agent, and only this thread changes `env`."""

        def train_and_sample(
            observations: list[Observation], prefetch: Callable[[np.ndarray], None]
        ) -> tuple[Losses, np.ndarray]:
            losses = self._train_agent(agent, observations)
            prefetch(actions := agent.sample_actions(self.batch_size))
            return losses, actions

        actions = agent.sample_actions(self.batch_size)
        observations: list[Observation] = []
        with ThreadPoolExecutor(1) as worker:
            while count := self._get_batch_size(env, reserved_count):
                future = worker.submit(train_and_sample, observations, env.prepare_prefetch(count))
                observations = self._evaluate_actions(env, actions[:count])
                losses, actions = future.result()
                _log_losses(env, losses)

    def _get_batch_size(self, env: Environment, reserved_count: int) -> int:
        """The size of the next batch, or 0 once only `reserved_count` queries are left."""
        if not env.can_draw() or env.queries_left <= reserved_count:
            return 0
        if reserved_count:
            return min(self.batch_size, env.queries_left - reserved_count)
        return self.batch_size

    def _evaluate_actions(self, env: Environment, actions: np.ndarray) -> list[Observation]:
        actions, instructions = env.decode(actions)
        are_kept = [self.learn_from_repeats or env.is_new(text) for text in instructions]
        rewards = env.score(instructions).mean(axis=1)
        observations = map(Observation, actions, rewards, instructions)
        return [item for item, is_kept in zip(observations, are_kept, strict=True) if is_kept]

    def _train_agent(self, agent: "Agent", observations: list[Observation]) -> Losses:
        losses = []
        for action, reward, instruction in observations:
            agent.add_observation(action, reward)
            updates = [agent.update_networks() for _ in range(self.updates_per_draw)]
            losses.append((instruction, updates[-1]))
        return losses


def _log_losses(env: Environment, losses: Losses) -> None:
    for instruction, values in losses:
        env.log(instruction, **values)
