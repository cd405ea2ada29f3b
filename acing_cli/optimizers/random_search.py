"""Random search, the baseline of every latent method."""

from pydantic import PositiveInt

from acing_cli.optimizers.base import Optimizer
from acing_cli.search.environment import Environment


class RandomSearch(Optimizer):
    """Scores latents a ~ Uniform[0, 1]^d: the "Uniform" baseline of Chen et al. (2024)."""

    uses_final_selection = True

    latent_dim: PositiveInt = 10  # d
    batch_size: PositiveInt = 12

    def search(self, env: Environment) -> None:
        """Decode and score batches of shape (batch_size, d) until the budget ends."""
        while True:
            _, instructions = env.decode(env.rng.random((self.batch_size, self.latent_dim)))
            env.score(instructions)
