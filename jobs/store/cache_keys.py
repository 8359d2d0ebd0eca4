"""Cache keys, derived from a task's whole configuration and from the code that runs it."""

import dataclasses
import functools
import hashlib
import json
import re
import types
from importlib import metadata
from pathlib import PurePath

import numpy as np
from pydantic import BaseModel

from corpus.installation import PACKAGES, ROOT_DIRECTORY

# These only move or display data, so upgrading one keeps the checkpoints. The others are in every key.
_UNKEYED_LIBRARIES = {
    *("fsspec", "s3fs", "urllib3", "huggingface-hub", "tenacity", "filelock", "platformdirs"),
    *("typer", "rich", "matplotlib", "joblib", "pandas"),
}
_KEY_LENGTH = 24


@functools.cache
def get_library_versions() -> dict[str, str]:
    """Return the versions of crawlmill and of each dependency that can affect a result."""
    requirements = [line for line in metadata.requires("crawlmill") or () if ";" not in line]
    names = ["crawlmill", *(re.split(r"[^\w.-]", line)[0] for line in requirements)]
    return {name: metadata.version(name) for name in names if name not in _UNKEYED_LIBRARIES}


def compute_cache_key(*values: object) -> str:
    """Return a key that changes with `values`, crawlmill's source code and its libraries' versions."""
    return hash_values(_hash_installation(), *values)


def hash_values(*values: object) -> str:
    """Return a hash of `values` alone, for a name that must outlast an upgrade.

    Dataclasses, settings and `functools.partial` objects are hashed whole. An object whose fields are not its
    identity, such as a reference to a file, defines `get_cache_key`. Any other object raises TypeError.
    """
    serialized = json.dumps(values, default=_to_json_value)  # orjson would write infinity as null
    return hashlib.sha256(serialized.encode()).hexdigest()[:_KEY_LENGTH]


def _to_json_value(value: object) -> object:
    if hasattr(value, "get_cache_key"):
        return [type(value).__qualname__, value.get_cache_key()]
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return [type(value).__qualname__, fields]
    match value:
        case BaseModel():
            return value.model_dump()
        case bytes():
            return hashlib.sha256(value).hexdigest()
        case np.ndarray():
            return [value.dtype.str, value.shape, value.tobytes()]
        case np.generic():
            return value.item()
        case set() | frozenset():
            return sorted(value)
        case range():
            return [value.start, value.stop, value.step]
        case PurePath():
            return str(value)
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case types.MethodType():
            return [value.__func__, value.__self__]
        case types.FunctionType() if "<" not in value.__qualname__:  # a closure or lambda hides what it reads
            return f"{value.__module__}.{value.__qualname__}"
    raise TypeError(f"{value!r} cannot be part of a cache key")


@functools.cache
def _hash_installation() -> str:
    paths = sorted(path for package in PACKAGES for path in (ROOT_DIRECTORY / package).rglob("*.py"))
    return hash_values([path.read_bytes() for path in paths], get_library_versions())
