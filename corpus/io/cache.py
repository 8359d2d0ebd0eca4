"""The per-user cache directory, for compiled kernels and local copies of models."""

import contextlib
import functools
import os
import warnings
from pathlib import Path

import platformdirs

_APPLICATION_NAME = "crawlmill"


@functools.cache
def get_cache_directory() -> Path:
    """Return the user's cache directory, or a private runtime directory if that is not writable.

    Spark executors often have no home directory. Compiled code is loaded from the cache, so its
    substitute must be one that no other user can write to, which platformdirs verifies.
    """
    with contextlib.suppress(OSError, RuntimeError):
        directory = platformdirs.user_cache_path(_APPLICATION_NAME, ensure_exists=True)
        if os.access(directory, os.W_OK):
            return directory
    with warnings.catch_warnings(action="ignore", category=platformdirs.RuntimeDirWarning):
        return platformdirs.user_runtime_path(_APPLICATION_NAME, ensure_exists=True)
