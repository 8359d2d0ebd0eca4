"""Stores arrays that are slow to build in the user's cache directory."""

import io
from collections.abc import Callable

import numpy as np

from corpus.io import filesystem
from corpus.io.cache import get_cache_directory


def load_cached_array(key: str, build_array: Callable[[], np.ndarray]) -> np.ndarray:
    """Return `build_array()`, which is called only once for a `key`. The key must cover all that it reads."""
    path = get_cache_directory() / f"{key}.npy"
    if not path.exists():
        buffer = io.BytesIO()
        np.save(buffer, build_array())
        filesystem.write_bytes(str(path), buffer.getvalue())
    return np.asarray(np.load(path))
