"""Decides which documents are kept, given the verified pairs.

A document is removed only in favor of a kept one, so a chain of similar pairs never merges its ends.
"""

import numpy as np

from corpus.jit import jit_kernel

UNDECIDED, KEPT, REMOVED = range(3)


def resolve_duplicates(
    duplicates: np.ndarray, representatives: np.ndarray, prior_statuses: np.ndarray
) -> np.ndarray:
    """Return the status of each pair's representative.

    The pairs must include all pairs of each document in `duplicates`. `prior_statuses` has the status of
    each pair's representative as determined elsewhere, and is ignored for those that occur in `duplicates`.
    """
    documents, indices = np.unique(np.concatenate([duplicates, representatives]), return_inverse=True)
    duplicate_indices, representative_indices = np.split(indices, [len(duplicates)])
    statuses = np.zeros(len(documents), np.int8)
    statuses[representative_indices] = prior_statuses
    statuses[duplicate_indices] = UNDECIDED
    order = np.argsort(representative_indices, kind="stable")
    offsets = np.searchsorted(representative_indices[order], np.arange(len(documents) + 1))
    pending_counts = np.bincount(duplicate_indices, minlength=len(documents))
    _propagate_statuses(statuses, pending_counts, duplicate_indices[order], offsets)
    return np.asarray(statuses[representative_indices])


def get_statuses(duplicates: np.ndarray, representative_statuses: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the status of each document in `keys`, given all of its pairs. One without a pair is kept."""
    is_removed = np.isin(keys, duplicates[representative_statuses == KEPT])
    is_undecided = np.isin(keys, duplicates[representative_statuses == UNDECIDED])
    return np.select([is_removed, is_undecided], [REMOVED, UNDECIDED], KEPT).astype(np.int8)


def select_removal_pairs(
    duplicates: np.ndarray,
    representatives: np.ndarray,
    similarities: np.ndarray,
    representative_statuses: np.ndarray,
) -> np.ndarray:
    """Return, for each removed document in key order, the index of its most similar kept pair."""
    pairs = np.flatnonzero(representative_statuses == KEPT)
    pairs = pairs[np.lexsort((representatives[pairs], -similarities[pairs], duplicates[pairs]))]
    is_first_of_duplicate = np.diff(duplicates[pairs], prepend=-1) != 0
    return np.asarray(pairs[is_first_of_duplicate])


@jit_kernel
def _propagate_statuses(
    statuses: np.ndarray, pending_counts: np.ndarray, duplicates: np.ndarray, offsets: np.ndarray
) -> None:
    """Update `statuses` in place, in topological order.

    `pending_counts[d]` is the number of document d's representatives that have not been visited.
    `duplicates[offsets[d] : offsets[d + 1]]` are the documents of which d is a representative.
    """
    stack = np.empty(len(statuses), np.int64)
    stack_size = 0
    for document in range(len(statuses)):
        stack[stack_size] = document
        stack_size += statuses[document] != UNDECIDED
    while stack_size:
        stack_size -= 1
        document = stack[stack_size]
        is_kept = statuses[document] == KEPT
        for duplicate in duplicates[offsets[document] : offsets[document + 1]]:
            pending_counts[duplicate] -= 1
            if statuses[duplicate] == UNDECIDED and (is_kept or pending_counts[duplicate] == 0):
                statuses[duplicate] = REMOVED if is_kept else KEPT
                stack[stack_size] = duplicate
                stack_size += 1
