"""The initial design of a search: the points that are evaluated before any model is fitted."""

import warnings

import numpy as np

from acing_cli.search.environment import Environment


def sample_sobol(point_count: int, dimensions: int, rng: np.random.Generator | int) -> np.ndarray:
    """Return scrambled Sobol points in [0, 1], of shape (point_count, dimensions)."""
    from scipy.stats import qmc

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # point_count need not be a power of two
        return qmc.Sobol(dimensions, rng=rng).random(point_count)


def get_initial_design_size(requested_count: int, env: Environment) -> int:
    """Limit `requested_count` to a quarter of the remaining queries, or to two if that is more."""
    min_count = 2 if env.queries_left > 1 else 1
    return min(requested_count, max(env.queries_left // 4, min_count))
