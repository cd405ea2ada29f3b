from acing_cli import Environment, Optimizer


class HillClimb(Optimizer):
    """Try neighbours of the best latent so far."""

    step: float = 0.3
    batch_size: int = 4

    def search(self, env: Environment) -> None:
        best, best_score = env.rng.random(10), 0.0
        while True:  # the environment raises when the budget ends
            tries = best + self.step * env.rng.normal(size=(self.batch_size, 10))
            latents, instructions = env.decode(tries.clip(0, 1))
            scores = env.score(instructions).mean(axis=1)
            if scores.max() >= best_score:
                best, best_score = latents[scores.argmax()], scores.max()
