"""Deterministic pseudo-random values that depend only on a seed, a purpose and a string."""

import numpy as np
import pyarrow as pa
import xxhash

_FLOAT64_PRECISION_BITS = 53


def hash_strings(values: pa.Array, seed: int, purpose: str) -> np.ndarray:
    """Return a uint64 hash of each string, the same on any machine and in any batch."""
    salt = xxhash.xxh3_64_intdigest(f"{seed}:{purpose}".encode())
    encoded_values = values.cast(pa.large_binary()).to_pylist()
    return np.array([xxhash.xxh3_64_intdigest(value or b"", salt) for value in encoded_values], np.uint64)


def hash_to_unit_interval(values: pa.Array, seed: int, purpose: str) -> np.ndarray:
    """Return a uniformly distributed float in [0, 1) for each string."""
    high_bits = hash_strings(values, seed, purpose) >> np.uint64(64 - _FLOAT64_PRECISION_BITS)
    return high_bits / float(1 << _FLOAT64_PRECISION_BITS)
