"""InstructZero.

Chen et al. (2024), "InstructZero: Efficient Instruction Optimization for Black-Box Large Language
Models".
"""

from itertools import count

from acing_cli.optimizers.bayesian.acquisition import maximize_acquisition
from acing_cli.optimizers.bayesian.base import BayesianOptimizer
from acing_cli.search.environment import Environment


class Instructzero(BayesianOptimizer):
    """Bayesian optimisation of the latent: z ← argmax EI(z), under a GP of the mean score."""

    def search(self, env: Environment) -> None:
        """Each round, evaluate the maximisers that CMA-ES finds from the best latents so far."""
        observations = self.evaluate_initial_design(env, self.sample_initial_design(env))
        for round_number in count(1):
            if not env.can_draw():  # skips a fit whose result could not be evaluated
                return
            acquisition = self.fit_acquisition(observations, observations.means, round_number)
            starts = self.select_starts(observations.latents, observations.means)
            latents = maximize_acquisition(
                acquisition, starts, env.spec.latent_lower_bound, env.rng
            )
            observations.evaluate_latents(latents)
