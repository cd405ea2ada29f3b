"""Stable hashes, and the random streams that are derived from them."""

import hashlib
import json
from typing import Any

import numpy as np


def compute_digest(value: Any) -> str:
    """Return 128 bits of the SHA-256 of a JSON value. Stored keys depend on this encoding."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def derive_seed(*labels: str | int) -> int:
    """Return a 60-bit seed for the stream that `labels` name, independent of all other streams."""
    return int(compute_digest(labels)[:15], 16)


def derive_rng(*labels: str | int) -> np.random.Generator:
    """Return a generator seeded with `derive_seed(*labels)`."""
    return np.random.default_rng(derive_seed(*labels))
