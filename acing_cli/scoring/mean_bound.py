"""A distribution-free confidence bound for the mean of a bounded variable.

For observations x_1..x_n that cannot be below a, the lower bound at level alpha is the
alpha-quantile of

    M = w_0 a + sum_i w_i x_i,    w ~ Dirichlet(1, ..., 1).

That is a Bayesian bootstrap with one extra observation at the worst possible value
(Learned-Miller and Thomas, 2019, arXiv:1905.06208). On 0/1 values it is the Clopper-Pearson
bound. On differences in {-1, 0, 1}, P(M <= 0) is the p-value of the exact one-sided sign test.
"""

import numpy as np

DECIMALS = 6  # of a bound; the quadrature is accurate to about 1e-5 in probability
MAX_DISTINCT_VALUES = 2000
MAX_Z_SCORE = 12  # beyond it the probability is 0 or 1 to the quadrature's accuracy
_LOG_STEP = 0.1
_FREQUENCIES = np.exp(np.arange(-6, 15, _LOG_STEP))
_NEGLIGIBLE_MODULUS = 1e-9
_BLOCK_SIZE = 90


def compute_p_value(values: np.ndarray, minimum: float, threshold: float) -> float:
    """Return the one-sided p-value of the hypothesis that the mean is at most `threshold`."""
    points, counts = _count_values(values, minimum)
    return _compute_probability_below(points - threshold, counts)


def compute_lower_bound(values: np.ndarray, minimum: float, alpha: float) -> float:
    """Return a bound that exceeds the true mean with probability at most `alpha`."""
    from scipy.optimize import brentq

    points, counts = _count_values(values, minimum)
    if len(points) == 1:
        return minimum
    mean = np.average(points, weights=counts)
    deviation = np.sqrt(np.average((points - mean) ** 2, weights=counts) / (counts.sum() + 1))
    bound = brentq(
        lambda threshold: _compute_probability_below(points - threshold, counts) - alpha,
        max(mean - deviation / np.sqrt(alpha), minimum),  # Chebyshev's inequality
        mean,
        xtol=10 ** -(DECIMALS + 1),
    )
    return round(float(bound), DECIMALS)


def _count_values(values: np.ndarray, minimum: float) -> tuple[np.ndarray, np.ndarray]:
    points, counts = np.unique(np.append(values, minimum).round(12), return_counts=True)
    if len(points) > MAX_DISTINCT_VALUES:  # limits time and memory; errors cancel in the mean
        step = (points[-1] - minimum) / MAX_DISTINCT_VALUES
        rounded = minimum + step * np.round((np.append(values, minimum) - minimum) / step)
        return np.unique(rounded, return_counts=True)
    return points, counts


def _compute_probability_below(weights: np.ndarray, counts: np.ndarray) -> float:
    """Return P(T <= 0) for T = sum_j weights[j] G_j, with independent G_j ~ Gamma(counts[j]).

    T has the characteristic function phi(t) = prod_j (1 - i weights[j] t)^(-counts[j]), and
    P(T <= 0) = 1/2 - (1/pi) * integral of Im phi(t) d(log t). The trapezoidal rule in log t
    converges exponentially.
    """
    if weights.max() <= 0 or weights.min() >= 0:
        return float(weights.max() <= 0)
    weights = weights / np.sqrt(counts @ weights**2)
    if abs(z_score := counts @ weights) > MAX_Z_SCORE:
        return float(z_score < 0)
    # Below the first frequency Im phi(t) = z t, whose terms form a geometric series.
    total = z_score * _FREQUENCIES[0] / np.expm1(_LOG_STEP)
    for start in range(0, len(_FREQUENCIES), _BLOCK_SIZE):
        products = np.outer(_FREQUENCIES[start : start + _BLOCK_SIZE], weights)  # (block, values)
        modulus = np.exp(-0.5 * np.log1p(products**2) @ counts)
        total += modulus @ np.sin(np.arctan(products) @ counts)
        if modulus[-1] < _NEGLIGIBLE_MODULUS:
            break
    return min(max(float(0.5 - _LOG_STEP * total / np.pi), 0.0), 1.0)
