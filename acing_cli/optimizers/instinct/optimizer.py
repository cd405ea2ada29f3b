"""INSTINCT.

Lin et al. (2024), "Use Your INSTINCT: INSTruction optimization for LLMs usIng Neural bandits
Coupled with Transformers".
"""

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from acing_cli.core.budget import DRAWS_PER_QUERY
from acing_cli.optimizers.base import Optimizer
from acing_cli.optimizers.initial_design import get_initial_design_size, sample_sobol
from acing_cli.search.environment import Environment

MAX_DOMAIN_SIZE = 10_000


class Instinct(Optimizer):
    """NeuralUCB over a Sobol domain (points, d), on the decoder's hidden states (points, width).

    Each round selects the maximisers of f(x) + √(λν Σⱼ gⱼ(x)² / Uⱼ); see `NeuralUcb`.
    """

    needs_hidden_states = True
    uses_final_selection = True

    latent_dim: PositiveInt = 10  # d
    domain_size: PositiveInt | None = None
    initial_points: PositiveInt = 40
    batch_size: PositiveInt = 5
    considered: PositiveInt = 1000
    training_steps: PositiveInt = 100
    warm_start: bool = True
    revisit: bool = False
    unit_initialisation: bool = False
    regularisation: PositiveFloat = 0.1  # λ
    exploration: NonNegativeFloat = 0.1  # ν

    def search(self, env: Environment) -> None:
        """Evaluate random points, then alternate fitting and selection until the budget ends."""
        from acing_cli.optimizers.instinct.neural_ucb import NeuralUcb

        size = self.domain_size or min(DRAWS_PER_QUERY * max(env.queries_left, 1), MAX_DOMAIN_SIZE)
        domain = sample_sobol(size, self.latent_dim, rng=0)
        features = env.hidden_states(domain)
        bandit = NeuralUcb(features, self.regularisation, self.unit_initialisation, env.rng)
        is_selectable = np.ones(size, dtype=bool)
        selected = env.rng.permutation(size)[: get_initial_design_size(self.initial_points, env)]
        while True:
            latents, instructions = env.decode(domain[selected])
            # A replay returns the recorded latents, which may differ from `selected`.
            indices = [int(np.abs(domain - latent).sum(axis=1).argmin()) for latent in latents]
            bandit.add_observations(indices, env.score(instructions).mean(axis=1))
            if not self.revisit:
                is_selectable[indices] = False
            if not (env.can_draw() and is_selectable.any()):
                return
            bandit.fit_network(self.training_steps, from_scratch=not self.warm_start)
            considered = env.rng.permutation(np.flatnonzero(is_selectable))[: self.considered]
            selected = bandit.select_points(considered, self.batch_size, self.exploration)
