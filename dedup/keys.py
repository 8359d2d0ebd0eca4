"""Document keys: a file's index and a row's index in one int64, so that keys sort in input order."""

import numpy as np
import numpy.typing as npt

ROW_BITS = 32
_ROW_MASK = (1 << ROW_BITS) - 1


def pack_keys(file_indices: npt.ArrayLike, row_indices: npt.ArrayLike) -> np.ndarray:
    """Return `file_index << ROW_BITS | row_index` as int64. Either argument may be a scalar."""
    return np.asarray(file_indices, np.int64) << ROW_BITS | np.asarray(row_indices, np.int64)


def get_file_indices(keys: npt.ArrayLike) -> np.ndarray:
    """Return the index of the file (a partition or a shard) that holds each key's document."""
    return np.asarray(keys, np.int64) >> ROW_BITS


def get_row_indices(keys: npt.ArrayLike) -> np.ndarray:
    """Return the index of each key's document within its file."""
    return np.asarray(keys, np.int64) & _ROW_MASK


def find_key_range(sorted_keys: np.ndarray, first_key: npt.ArrayLike, last_key: npt.ArrayLike) -> slice:
    """Return the slice of `sorted_keys` with values from `first_key` to `last_key`, both inclusive."""
    start = np.searchsorted(sorted_keys, first_key, "left")
    stop = np.searchsorted(sorted_keys, last_key, "right")
    return slice(int(start), int(stop))


def select_file_rows(sorted_keys: np.ndarray, file_index: int) -> np.ndarray:
    """Return the sorted row indices of the keys that belong to the file `file_index`."""
    key_range = find_key_range(sorted_keys, pack_keys(file_index, 0), pack_keys(file_index, _ROW_MASK))
    return get_row_indices(sorted_keys[key_range])


def is_in_sorted(keys: np.ndarray, sorted_keys: np.ndarray) -> np.ndarray:
    """Return a mask of the `keys` that occur in `sorted_keys`."""
    return np.asarray(sorted_keys.searchsorted(keys, "right") > sorted_keys.searchsorted(keys, "left"))
