"""The adversary of distributionally robust optimisation: min <values, w> over a ball of weights.

For each kind of ball the minimiser has a closed form up to one scalar, which bisection finds for
many rows at once.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat

from acing_cli.core.settings import Settings

BISECTION_COUNT = 48
MAX_LOG_STEP = 30.0


class Ball(Settings):
    """The weights w within `radius` of a reference p.

    The distance is KL(w ‖ p), the Wasserstein distance with 0/1 cost (total variation), or
    ‖w - p‖₂.
    """

    kind: Literal["kl", "wasserstein", "norm"] = "kl"
    radius: NonNegativeFloat = 0.1

    def compute_worst_weights(self, values: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Return the minimising weights, in the shape of `values`.

        Args:
            values: Shape (..., contexts).
            reference: Positive weights that sum to 1, of shape (contexts,).
        """
        if self.radius == 0 or len(reference) == 1:
            return np.broadcast_to(reference, values.shape)
        gaps = values - values.min(axis=-1, keepdims=True)
        gaps = gaps / np.maximum(gaps.max(axis=-1, keepdims=True), 1e-300)
        solvers = {"kl": _solve_kl, "wasserstein": _solve_wasserstein, "norm": _solve_norm}
        return solvers[self.kind](gaps, reference, self.radius)

    def compute_worst_value(self, values: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Return the minimum of <values, w>, with shape (...) for `values` of (..., contexts)."""
        return (self.compute_worst_weights(values, reference) * values).sum(axis=-1)

    def compute_worst_group_value(self, means: np.ndarray) -> np.ndarray:
        """Return the worst value of `means`, of shape (..., groups), around equal weights."""
        return self.compute_worst_value(means, np.full(means.shape[-1], 1 / means.shape[-1]))


WORST_GROUP = Ball(kind="wasserstein", radius=1)  # contains every weighting


def _solve_kl(gaps: np.ndarray, reference: np.ndarray, radius: float) -> np.ndarray:
    """w ∝ p exp(-step · gap)."""

    def compute_weights(step: np.ndarray) -> np.ndarray:
        tilted = reference * np.exp(-step * gaps)
        return tilted / tilted.sum(axis=-1, keepdims=True)

    def compute_divergence(weights: np.ndarray) -> np.ndarray:
        log_ratios = np.log(np.maximum(weights, 1e-300) / reference)
        return (weights * log_ratios).sum(axis=-1, keepdims=True)

    return _bisect_step(compute_weights, compute_divergence, radius, gaps.shape[:-1])


def _solve_norm(gaps: np.ndarray, reference: np.ndarray, radius: float) -> np.ndarray:
    """w is the projection of p - step · gap onto the simplex."""

    def compute_weights(step: np.ndarray) -> np.ndarray:
        point = reference - step * gaps
        excess = np.cumsum(-np.sort(-point, axis=-1), axis=-1) - 1
        shift = (excess / np.arange(1, len(reference) + 1)).max(axis=-1, keepdims=True)
        return np.maximum(point - shift, 0)

    def compute_distance(weights: np.ndarray) -> np.ndarray:
        return np.linalg.norm(weights - reference, axis=-1, keepdims=True)

    return _bisect_step(compute_weights, compute_distance, radius, gaps.shape[:-1])


def _solve_wasserstein(gaps: np.ndarray, reference: np.ndarray, radius: float) -> np.ndarray:
    """Move a mass of `radius` from the best contexts to the worst one."""
    descending_order = np.argsort(-gaps, axis=-1)
    masses = reference[descending_order]
    moved_masses = np.clip(radius - (masses.cumsum(axis=-1) - masses), 0, masses)
    masses = masses - moved_masses
    masses[..., -1] += moved_masses.sum(axis=-1)
    return np.take_along_axis(masses, descending_order.argsort(axis=-1), axis=-1)


def _bisect_step(
    compute_weights: Callable[[np.ndarray], np.ndarray],
    compute_distance: Callable[[np.ndarray], np.ndarray],
    radius: float,
    batch_shape: tuple[int, ...],
) -> np.ndarray:
    """Return the weights at the largest step within the ball. Distance grows with the step."""
    low = np.full((*batch_shape, 1), -MAX_LOG_STEP)
    high = -low
    for _ in range(BISECTION_COUNT):
        middle = (low + high) / 2
        is_inside = compute_distance(compute_weights(np.exp(middle))) <= radius
        low = np.where(is_inside, middle, low)
        high = np.where(is_inside, high, middle)
    return compute_weights(np.exp(low))
