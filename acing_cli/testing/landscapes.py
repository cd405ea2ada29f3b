"""Synthetic reward functions, from latents a (n, d) in [0, 1]^d to rewards (n, groups) in [0, 1].

`rng` determines the optimum c. The optimisers' defaults were tuned on "bump" alone.
"""

from collections.abc import Callable

import numpy as np

type Landscape = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def _sample_center(latents: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(0.2, 0.8, size=(latents.shape[1],))


def _compute_gaussian(latents: np.ndarray, center: np.ndarray, width: float) -> np.ndarray:
    return np.exp(-((latents - center) ** 2).sum(axis=1, keepdims=True) / width)


def _compute_bump(latents: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """exp(-‖a - c‖² / 0.8)."""
    return _compute_gaussian(latents, _sample_center(latents, rng), 0.8)


def _compute_wide_bump(latents: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The bump, with c nearer the boundary, where random search does worse."""
    return _compute_gaussian(latents, rng.uniform(0.1, 0.9, size=(latents.shape[1],)), 0.8)


def _compute_two_peaks(latents: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A broad peak of height 0.6, and a narrow one of height 1."""
    broad_peak = 0.6 * _compute_gaussian(latents, _sample_center(latents, rng), 1.2)
    narrow_peak = _compute_gaussian(latents, _sample_center(latents, rng), 0.5)
    return np.maximum(broad_peak, narrow_peak)


def _compute_ridge(latents: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """exp(-2 ‖Qᵀ(a - c)‖₁), where Q holds four random orthonormal directions."""
    directions = np.linalg.qr(rng.normal(size=(latents.shape[1], 4)))[0]
    offsets = (latents - _sample_center(latents, rng)) @ directions
    return np.exp(-2 * np.abs(offsets).sum(axis=1, keepdims=True))


def _compute_terraces(latents: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The fraction of coordinates within 0.2 of c: piecewise constant, like a real decoder."""
    return (np.abs(latents - _sample_center(latents, rng)) < 0.2).mean(axis=1, keepdims=True)


def _compute_trade_off(latents: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Two groups. The first coordinate raises their mean and lowers their minimum."""
    quality = _compute_gaussian(latents[:, 1:], _sample_center(latents[:, 1:], rng), 1.6)
    imbalance = latents[:, :1].clip(0, 1)
    return quality * (0.55 + imbalance * np.array([0.45, -0.25]))


LANDSCAPES: dict[str, Landscape] = {
    "bump": _compute_bump,
    "wide_bump": _compute_wide_bump,
    "two_peaks": _compute_two_peaks,
    "ridge": _compute_ridge,
    "terraces": _compute_terraces,
    "trade_off": _compute_trade_off,
}
