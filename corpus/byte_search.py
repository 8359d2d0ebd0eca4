"""The C library's memchr and memcpy, for kernels. They use SIMD, which Numba's search loops do not."""

from typing import Any

import numpy as np
from numba import types

from corpus.jit import inline_kernel, jit_kernel, to_int64

_memchr: Any = types.ExternalFunction("memchr", types.intp(types.intp, types.intc, types.intp))
_memcpy: Any = types.ExternalFunction("memcpy", types.intp(types.intp, types.intp, types.intp))


@inline_kernel
def find_byte(data: np.ndarray, byte: int, start: int) -> int:
    """Return the offset of the first `byte` in the contiguous data[start:], or the length of `data`."""
    address = to_int64(data.ctypes.data)
    match_address = _memchr(address + start, byte, max(len(data) - start, 0))
    return match_address - address if match_address else len(data)


@inline_kernel
def copy_bytes(source: np.ndarray, start: int, end: int, destination: np.ndarray, offset: int) -> int:
    """Copy source[start:end] to `offset` in `destination`, and return the offset after the copy."""
    _memcpy(to_int64(destination.ctypes.data) + offset, to_int64(source.ctypes.data) + start, end - start)
    return offset + end - start


@jit_kernel
def find_all_bytes(data: np.ndarray, byte: int) -> np.ndarray:
    """Return the offset of every `byte` in the contiguous `data`."""
    offsets = [find_byte(data, byte, 0)]
    while offsets[-1] < len(data):
        offsets.append(find_byte(data, byte, offsets[-1] + 1))
    return np.array(offsets)[:-1]


def find_rare_true_values(mask: np.ndarray) -> np.ndarray:
    """Return `np.flatnonzero(mask)`, several times as fast if less than one value in a hundred is true."""
    data = mask.view(np.uint8)
    data.flags.writeable = False  # as for text, so that one compiled version serves both
    return find_all_bytes(data, 1)
