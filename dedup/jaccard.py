"""The exact Jaccard similarity of two documents' shingle sets."""

import numpy as np

from corpus.jit import jit_kernel
from dedup.minhash import Shingles

_MIN_TABLE_SIZE = 16
_SLOTS_PER_VALUE = 4
_OCCUPIED_BIT = np.uint64(1)  # set in every stored hash, so that 0 marks an empty slot


def deduplicate_shingles(shingles: Shingles) -> Shingles:
    """Return each document's distinct shingles, as `compute_similarities` requires."""
    return Shingles(*_deduplicate_hashes(shingles.hashes, shingles.offsets))


def compute_similarities(
    left: Shingles, left_indices: np.ndarray, right: Shingles, right_indices: np.ndarray
) -> np.ndarray:
    """Return, for each i, the similarity of documents `left_indices[i]` and `right_indices[i]`.

    Consecutive pairs with the same left document reuse one hash table, so sort by `left_indices`.
    """
    return _compute_similarities(*left, left_indices.astype(np.int64), *right, right_indices.astype(np.int64))


@jit_kernel
def _create_table(value_count: int) -> np.ndarray:
    """Return an empty open-addressing hash table whose size is a power of two."""
    size = _MIN_TABLE_SIZE
    while size < _SLOTS_PER_VALUE * value_count:
        size *= 2
    return np.zeros(size, np.uint64)


@jit_kernel
def _find_slot(table: np.ndarray, value: np.uint64) -> np.uint64:
    """Return the slot that holds `value`, or else the empty slot where linear probing ends."""
    mask = np.uint64(len(table) - 1)
    slot = (value >> np.uint64(1)) & mask
    while table[slot] != 0 and table[slot] != value | _OCCUPIED_BIT:
        slot = (slot + np.uint64(1)) & mask
    return slot


@jit_kernel
def _deduplicate_hashes(hashes: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct_hashes = np.empty_like(hashes)
    distinct_offsets = np.zeros_like(offsets)
    distinct_count = 0
    for document in range(len(offsets) - 1):
        document_hashes = hashes[offsets[document] : offsets[document + 1]]
        table = _create_table(len(document_hashes))
        for value in document_hashes:
            slot = _find_slot(table, value)
            distinct_hashes[distinct_count] = value
            distinct_count += table[slot] == 0
            table[slot] = value | _OCCUPIED_BIT
        distinct_offsets[document + 1] = distinct_count
    return distinct_hashes[:distinct_count], distinct_offsets


@jit_kernel
def _compute_similarities(
    left_hashes: np.ndarray,
    left_offsets: np.ndarray,
    left_indices: np.ndarray,
    right_hashes: np.ndarray,
    right_offsets: np.ndarray,
    right_indices: np.ndarray,
) -> np.ndarray:
    similarities = np.empty(len(left_indices))
    table = _create_table(0)
    for pair in range(len(left_indices)):
        left_index = left_indices[pair]
        right_index = right_indices[pair]
        left_set = left_hashes[left_offsets[left_index] : left_offsets[left_index + 1]]
        right_set = right_hashes[right_offsets[right_index] : right_offsets[right_index + 1]]
        if pair == 0 or left_index != left_indices[pair - 1]:
            table = _create_table(len(left_set))
            for value in left_set:
                table[_find_slot(table, value)] = value | _OCCUPIED_BIT
        intersection_size = 0
        for value in right_set:
            intersection_size += table[_find_slot(table, value)] != 0
        similarities[pair] = intersection_size / (len(left_set) + len(right_set) - intersection_size)
    return similarities
