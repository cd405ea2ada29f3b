"""What is recorded and replayed: the tasks, the projections, the latents and the comparisons."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from acing_cli.core.hashing import derive_rng
from acing_cli.datasets.example import Example

MODEL_OVERRIDES = (
    "decoder.device=cpu",
    "decoder.dtype=int8",
    "decoder.max_new_tokens=32",
    "black_box.dtype=int8",
    "black_box.max_tokens=12",
)
STEP_LENGTHS = (0.0, 0.05, 0.2, 0.6)  # from an anchor, in the unit cube of 10 dimensions


@dataclass(frozen=True)
class Design:
    """One recording. `seed` selects the rows, the exemplars, the projection and the latents.

    Attributes:
        anchor_count: The number of independent uniform latents.
        step_lengths: Each anchor gives one latent at each of these distances from it.
        get_group: Replaces the task's own grouping of rows.
    """

    task: str
    anchor_count: int
    step_lengths: tuple[float, ...] = (0.0,)
    validation_size: int = 20
    test_size: int = 0
    latent_dim: int = 10
    seed: int = 0
    get_group: Callable[[Example], str] | None = None

    def generate_latents(self) -> np.ndarray:
        """Return shape (anchors * steps, latent_dim). A larger `anchor_count` only appends rows."""
        return np.array(
            [
                self._generate_latent(anchor_index, step_length)
                for anchor_index in range(self.anchor_count)
                for step_length in self.step_lengths
            ]
        ).round(3)

    def _generate_latent(self, anchor_index: int, step_length: float) -> np.ndarray:
        rng = derive_rng(self.seed, self.task, "anchor", anchor_index)
        anchor = rng.random(self.latent_dim)
        while True:  # rejection sampling of a direction that stays in the cube
            direction = rng.normal(size=self.latent_dim)
            latent = anchor + step_length * direction / np.linalg.norm(direction)
            if ((latent >= 0) & (latent <= 1)).all():
                return latent


def get_answer_position(example: Example) -> str:
    """Group a row of larger_animal, such as "deer, bee", by the position of its answer."""
    return "first" if example.input.split(", ")[0] == example.targets[0] else "second"


DESIGNS = {
    "locality_antonyms": Design("antonyms", 24, STEP_LENGTHS),
    "locality_default": Design("translation_en-fr", 24, STEP_LENGTHS),
    "locality_dimension": Design("translation_en-fr", 24, (0.0, 0.2), latent_dim=3),
    "larger_animal": Design("larger_animal", 168, test_size=80, get_group=get_answer_position),
    "translation_en-de": Design("translation_en-de", 168, test_size=80),
}


@dataclass(frozen=True)
class Comparison:
    """Two optimiser presets on the recording `name`, with seeds 0 to `seed_count` - 1."""

    name: str
    optimizer: str
    baseline: str
    query_count: int
    seed_count: int


# The primary measure is the winner's test score, and for DRO that of its worst group. The Bayesian
# optimisers take 3 to 16 seconds for a run, so they have fewer queries and seeds.
COMPARISONS = (
    Comparison("larger_animal", "acing", "random", 48, 50),
    Comparison("translation_en-de", "acing", "random", 48, 50),
    Comparison("larger_animal", "instructzero", "random", 24, 20),
    Comparison("translation_en-de", "instructzero", "random", 24, 20),
    Comparison("larger_animal", "dro_instructzero", "instructzero", 24, 20),
)
