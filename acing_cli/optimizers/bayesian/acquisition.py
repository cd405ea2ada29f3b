"""Acquisition functions, and their maximisation by CMA-ES."""

import warnings
from collections.abc import Callable

import numpy as np

# A fraction of the box's width: the published 0.8 on [-1, 1]. cma limits it to a third.
INITIAL_STEP_SIZE = 0.4
POPULATION_SIZE = 50
GENERATION_COUNT = 10
MAX_FULL_COVARIANCE_DIMENSIONS = 100

type Acquisition = Callable[[np.ndarray], np.ndarray]
"""Maps latents of shape (n, d) to values of shape (n,)."""


def compute_ucb_beta(round_number: int) -> float:
    """Return DRO-InstructZero's exploration weight β = 2 √(2 ln(t + 1)), for round t ≥ 1."""
    return 2 * np.sqrt(2 * np.log(round_number + 1))


def compute_expected_improvement(
    mean: np.ndarray, deviation: np.ndarray, best_value: float
) -> np.ndarray:
    """Return EI = σ (z Φ(z) + φ(z)) with z = (μ - best_value) / σ. All arrays have shape (n,)."""
    from scipy.special import ndtr

    z = (mean - best_value) / deviation
    return deviation * (z * ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))


def maximize_acquisition(
    acquisition: Acquisition,
    starts: np.ndarray,
    lower_bound: float,
    rng: np.random.Generator,
    pools_searches: bool = False,
) -> np.ndarray:
    """Run CMA-ES in [lower_bound, 1]^d from each of `starts` (k, d); return the best points (k, d).

    They are the best point of each search or, with `pools_searches`, the k best of all searches.
    The k searches advance together, so `acquisition` gets one batch for each generation.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # cma warns if it cannot import matplotlib
        from cma import CMAEvolutionStrategy
    options = {
        "bounds": [lower_bound, 1],
        "popsize": POPULATION_SIZE,
        "CMA_diagonal": starts.shape[1] > MAX_FULL_COVARIANCE_DIMENSIONS,
        "randn": lambda *shape: rng.standard_normal(shape),
        "seed": np.nan,  # otherwise cma reseeds numpy's global generator
        "verbose": -9,
    }
    step_size = INITIAL_STEP_SIZE * (1 - lower_bound)
    searches = [CMAEvolutionStrategy(x.clip(lower_bound, 1), step_size, options) for x in starts]
    points = np.empty((len(starts), GENERATION_COUNT, POPULATION_SIZE, starts.shape[1]))
    losses = np.empty(points.shape[:-1])
    for generation in range(GENERATION_COUNT):
        populations = [search.ask() for search in searches]
        points[:, generation] = populations
        losses[:, generation] = -acquisition(np.concatenate(populations)).reshape(len(starts), -1)
        for search, population, own_losses in zip(searches, populations, losses, strict=True):
            search.tell(population, own_losses[generation].tolist())
    if pools_searches:
        best_indices = np.argsort(losses, axis=None, kind="stable")[: len(starts)]
        return points.reshape(-1, starts.shape[1])[best_indices]
    return np.array([search.best.x for search in searches])
