"""DRO-InstructZero.

Algorithm 2 of "DRO-InstructZero: Distributionally Robust Prompt Optimization for Large Language
Models".
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from acing_cli.core.errors import Exhausted
from acing_cli.optimizers.base import JointOptimizer
from acing_cli.optimizers.bayesian.acquisition import maximize_acquisition
from acing_cli.optimizers.bayesian.base import BayesianOptimizer, Observations
from acing_cli.optimizers.initial_design import get_initial_design_size
from acing_cli.scoring.objectives import Ball
from acing_cli.search.environment import Environment


class DroInstructzero(BayesianOptimizer, JointOptimizer):
    """Selects argmax_z min_w Σₜ wₜ ucbₜ(z), with w in `ball` around reference weights w_ref.

    Each context t has its own GP. The contexts are a suite's tasks, as in the paper, or else the
    groups of one task. w_ref, of shape (contexts,), moves towards the contexts with low scores.

    Under `protocol=published`, as in the paper, the initial latents are uniform in [-1, 1]^d and a
    batch is the points with the highest acquisition values. Otherwise both are InstructZero's.
    """

    revision = 1

    ball: Ball = Ball()
    acquisition: Literal["ei", "ucb"] = "ucb"
    kernel: Literal["coupled", "matern"] = "coupled"
    tasks_per_round: PositiveInt = 2
    reference_rate: float = Field(default=0.1, ge=0, le=1)  # γ
    reference_floor: PositiveFloat = 0.05  # δ

    @property
    def robustness(self) -> Ball:
        """The weightings over which the worst case is taken."""
        return self.ball

    def sample_initial_design(self, env: Environment) -> np.ndarray:
        """Return the initial latents, of shape (n, d)."""
        if not _is_published(env):
            return super().sample_initial_design(env)
        point_count = get_initial_design_size(self.initial_points, env)
        return env.rng.uniform(-1, 1, (point_count, self.latent_dim))

    def search_jointly(self, envs: Sequence[Environment]) -> None:
        """Each round, sample `tasks_per_round` tasks and evaluate the same latents on them."""
        design = self.sample_initial_design(envs[0])
        tasks = []
        for env in envs:
            with suppress(Exhausted):
                tasks.append(self.evaluate_initial_design(env, design))
        reference = np.full(len(tasks), 1 / max(len(tasks), 1))
        for round_number in count(1):
            active_indices = [index for index, task in enumerate(tasks) if task.env.can_draw()]
            if not active_indices:
                return
            indices = envs[0].rng.permutation(active_indices)[: self.tasks_per_round]
            contexts = [(tasks[index], tasks[index].means) for index in indices]
            # Scores are centred by task, so that an easy task does not supply every start.
            starts = self.select_starts(
                np.concatenate([task.latents for task, _ in contexts]),
                np.concatenate([means - means.mean() for _, means in contexts]),
            )
            weights = reference[indices] / reference[indices].sum()
            latents = self._propose_latents(contexts, weights, starts, round_number, envs[0])
            for task, _ in contexts:
                with suppress(Exhausted):
                    task.evaluate_latents(latents)
            task_means = np.array([task.means.mean() for task in tasks])
            reference = self._update_reference(reference, task_means)

    def search(self, env: Environment) -> None:
        """Run the same algorithm on one task, with its groups as the contexts."""
        observations = self.evaluate_initial_design(env, self.sample_initial_design(env))
        reference = np.full(env.spec.group_count, 1 / env.spec.group_count)
        for round_number in count(1):
            if not env.can_draw():
                return
            group_means = env.group_means(observations.instructions)  # (m, groups)
            contexts = [(observations, targets) for targets in group_means.T]
            worst_values = self.ball.compute_worst_value(group_means, reference)
            starts = self.select_starts(observations.latents, worst_values)
            latents = self._propose_latents(contexts, reference, starts, round_number, env)
            instructions = observations.evaluate_latents(latents)
            reference = self._update_reference(
                reference, env.group_means(instructions).mean(axis=0)
            )

    def _propose_latents(
        self,
        contexts: list[tuple[Observations, np.ndarray]],
        reference: np.ndarray,
        starts: np.ndarray,
        round_number: int,
        env: Environment,
    ) -> np.ndarray:
        """Maximise the robust acquisition from `starts` (k, d). w is solved for each latent."""
        acquisitions = [self.fit_acquisition(*context, round_number) for context in contexts]

        def compute_robust_value(latents: np.ndarray) -> np.ndarray:
            values = np.stack([acquisition(latents) for acquisition in acquisitions], axis=1)
            return self.ball.compute_worst_value(values, reference)  # (n, contexts) -> (n,)

        lower_bound = env.spec.latent_lower_bound
        return maximize_acquisition(
            compute_robust_value, starts, lower_bound, env.rng, pools_searches=_is_published(env)
        )

    def _update_reference(self, reference: np.ndarray, mean_scores: np.ndarray) -> np.ndarray:
        """Return (1 - γ) w_ref + γ q, with q ∝ 1 / (mean score + δ)."""
        inverse = 1 / (mean_scores + self.reference_floor)
        return (1 - self.reference_rate) * reference + self.reference_rate * inverse / inverse.sum()


def _is_published(env: Environment) -> bool:
    """Only `protocol=published` searches negative latents."""
    return env.spec.latent_lower_bound < 0
