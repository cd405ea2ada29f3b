"""The settings, observations and acquisition that InstructZero and DRO-InstructZero share."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field, PositiveInt

from acing_cli.optimizers.base import Optimizer
from acing_cli.optimizers.bayesian.acquisition import (
    Acquisition,
    compute_expected_improvement,
    compute_ucb_beta,
)
from acing_cli.optimizers.initial_design import get_initial_design_size, sample_sobol
from acing_cli.search.environment import Environment

MAX_OBSERVATIONS = 400  # an exact GP takes cubic time


class Observations:
    """One task's latest m `latents` (m, d), their `instructions`, and `scores` (m, examples)."""

    def __init__(self, env: Environment, latents: np.ndarray, soft_tokens: int | None) -> None:
        """Start by evaluating `latents`."""
        self.env = env
        self.soft_tokens = soft_tokens
        self.latents = latents[:0]
        self.scores = np.empty((0, env.spec.query_size))
        self.instructions: list[str] = []
        self.evaluate_latents(latents)

    @property
    def means(self) -> np.ndarray:
        """Each observation's mean score, (m,)."""
        return self.scores.mean(axis=1)

    def evaluate_latents(self, latents: np.ndarray) -> list[str]:
        """Decode, score and add `latents` (n, d), and return their instructions."""
        latents, instructions = self.env.decode(latents, self.soft_tokens)
        latest = slice(-MAX_OBSERVATIONS, None)
        self.scores = np.concatenate([self.scores, self.env.score(instructions)])[latest]
        self.latents = np.concatenate([self.latents, latents])[latest]
        self.instructions = (self.instructions + instructions)[latest]
        return instructions


class BayesianOptimizer(Optimizer):
    """The base of optimisers that fit a Gaussian process (GP) to the scores of latents."""

    uses_final_selection = True

    latent_dim: int = Field(default=10, ge=2)  # d; CMA-ES needs at least two
    initial_points: PositiveInt = 40
    batch_size: PositiveInt = 25
    acquisition: Literal["ei", "ucb"] = "ei"
    kernel: Literal["coupled", "matern"] = "matern"
    soft_tokens: list[PositiveInt] | None = None

    def sample_initial_design(self, env: Environment) -> np.ndarray:
        """Return Sobol latents of shape (n, d)."""
        point_count = get_initial_design_size(self.initial_points, env)
        return sample_sobol(point_count, self.latent_dim, env.rng)

    def evaluate_initial_design(self, env: Environment, design: np.ndarray) -> Observations:
        """Divide `design` among the values of `soft_tokens`, and keep the part that scores best."""
        token_counts: Sequence[int | None] = self.soft_tokens or (None,)
        parts = np.array_split(design, len(token_counts))
        trials = [
            Observations(env, part, token_count)
            for part, token_count in zip(parts, token_counts, strict=True)
            if len(part)
        ]
        return max(trials, key=lambda observations: observations.means.max())

    def fit_acquisition(
        self, observations: Observations, targets: np.ndarray, round_number: int
    ) -> Acquisition:
        """Fit a new GP to `targets` (m,), and return EI or UCB = μ + βσ in the targets' units."""
        from acing_cli.optimizers.bayesian.surrogate import Surrogate

        surrogate = Surrogate(observations.latents, targets, observations.scores, self.kernel)

        def compute_acquisition(latents: np.ndarray) -> np.ndarray:
            mean, deviation = surrogate.predict_posterior(latents)
            if self.acquisition == "ei":
                return compute_expected_improvement(mean, deviation, targets.max())
            return mean + compute_ucb_beta(round_number) * deviation

        return compute_acquisition

    def select_starts(self, latents: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the `batch_size` rows of `latents` (m, d) with the highest `values` (m,)."""
        return latents[np.argsort(-values, kind="stable")[: self.batch_size]]
