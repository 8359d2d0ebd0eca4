"""Building blocks for Numba kernels: the decorator, hashing, and zero-copy views of Arrow buffers."""

import functools
import hashlib
import os
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
import pyarrow as pa
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from corpus.io.cache import get_cache_directory

if not numba.config.CACHE_DIR and not os.access(os.path.dirname(__file__), os.W_OK):  # type: ignore[attr-defined]
    numba.config.CACHE_DIR = str(get_cache_directory() / "numba")  # type: ignore[attr-defined]

HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, so multiplication modulo 2**64 is a bijection
_EMPTY_SLOT = np.iinfo(np.uint32).max

# In a kernel, int() leaves an unsigned value unsigned, and Numba unifies int64 with uint64 as float64.
to_int64 = cast(Callable[[Any], int], np.int64)


class _KernelCache(FunctionCache):
    """Numba's on-disk cache, with a complete source stamp and a faster load."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Numba inlines other files' kernels and constants, but only checks this file before it reuses code.
        self._cache_file._source_stamp = _hash_kernel_sources(function.__module__)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Omits the compiler's initialization, which takes 0.7 s in each process and imports SciPy's BLAS."""
        rtsys.initialize(target_context)
        return self._load_overload(signature, target_context)


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on its first call. Compilation takes seconds, so the result is cached on disk.

    A kernel should not assign an array to a slice: the message of its shape check takes 3 s to compile.
    """
    return _create_kernel(function)


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Like `jit_kernel`, for a function in an inner loop: it is inlined, and cannot allocate an array."""
    return _create_kernel(function, forceinline=True, _nrt=False)


def _create_kernel[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    options["no_cfunc_wrapper"] = True  # Numba's type annotations omit this option
    kernel: Any = numba.njit(nogil=True, error_model="numpy", **options)(function)
    if kernel is not function:  # it is under NUMBA_DISABLE_JIT
        kernel._cache = _KernelCache(function)
        kernel._compilation_chain_init_hook = lambda: None  # imports extension types, which no kernel takes
    return cast(Function, kernel)


@functools.cache
def _hash_kernel_sources(module_name: str) -> bytes:
    """Return a hash of a module's source, and of the kernels and constants that it has imported."""
    module = sys.modules[module_name]
    digest = hashlib.sha256(Path(module.__file__ or "").read_bytes())
    package_names = ("corpus", module_name.partition(".")[0])
    for value in vars(module).values():
        if numba.extending.is_jitted(value) and value.py_func.__module__ != module_name:
            digest.update(_hash_kernel_sources(value.py_func.__module__))
        elif isinstance(value, types.ModuleType) and value.__name__.partition(".")[0] in package_names:
            digest.update(Path(value.__file__).read_bytes() if value.__file__ else b"")
        elif isinstance(value, np.ndarray | np.generic):
            digest.update(value.tobytes())
        elif isinstance(value, int | float):
            digest.update(repr(value).encode())
    return digest.digest()


@jit_kernel
def mix_hash(value: np.uint64) -> np.uint64:
    """Return SplitMix64's finalizer of `value`: each input bit flips about half of the output bits."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@jit_kernel
def find_first_occurrences(hashes: np.ndarray) -> np.ndarray:
    """Return, for each of the uint64 `hashes`, the int32 index of the first element equal to it."""
    slot_bits = 4
    while 1 << slot_bits < 4 * len(hashes):  # a load factor of at most 1/4
        slot_bits += 1
    slots = np.full(1 << slot_bits, _EMPTY_SLOT, np.uint32)
    slot_mask = np.uint64(len(slots) - 1)
    first_indices = np.empty(len(hashes), np.int32)
    for index in range(len(hashes)):
        slot = hashes[index] * HASH_MULTIPLIER >> np.uint64(64 - slot_bits)
        # An empty slot gives `index` itself, so new and repeated hashes take the same branch.
        first_index = min(slots[slot], np.uint32(index))
        while hashes[first_index] != hashes[index]:
            slot = (slot + np.uint64(1)) & slot_mask
            first_index = min(slots[slot], np.uint32(index))
        slots[slot] = first_index
        first_indices[index] = first_index
    return first_indices


def get_string_buffers(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return a read-only view of the UTF-8 bytes of `texts`, and zero-based int64 offsets into the view."""
    if isinstance(texts, pa.ChunkedArray):
        texts = texts.combine_chunks()
    _, offset_buffer, data_buffer = texts.buffers()
    if len(texts) == 0 or data_buffer is None:
        return np.frombuffer(b"", np.uint8), np.zeros(len(texts) + 1, np.int64)
    offset_dtype = np.int64 if pa.types.is_large_string(texts.type) else np.int32
    all_offsets = np.frombuffer(offset_buffer, offset_dtype)
    offsets = all_offsets[texts.offset : texts.offset + len(texts) + 1].astype(np.int64)
    data = np.frombuffer(data_buffer, np.uint8)[offsets[0] : offsets[-1]]
    data.flags.writeable = False  # Numba would compile separate versions for writable and read-only arrays
    return data, offsets - offsets[0]
