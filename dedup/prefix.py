"""Prefix filtering: finds candidate pairs by their rarest shingles, when a template dominates signatures.

Sort each document's shingles by document frequency. Two documents whose similarity reaches a threshold t
share a shingle within the first 1 - t of each, and the position of the first shared one bounds their overlap.
"""

from typing import NamedTuple

import numpy as np

from corpus.jit import jit_kernel
from dedup.minhash import Shingles

# Of the shingles in a prefix that another document has too, at most this many are used,
MAX_PREFIX_LENGTH = 16
MAX_FREQUENT_COUNT = 4  # and at most this many that are too frequent for all their documents to be paired

_TOLERANCE = 1e-6  # so that rounding never excludes a pair that is exactly at the threshold
_INDEX_BITS = 32
_INDEX_MASK = (1 << _INDEX_BITS) - 1


class SharedShingles(NamedTuple):
    """The shingles that occur in more than one document."""

    buckets: np.ndarray  # sorted
    frequencies: np.ndarray  # int32: the number of documents


class Prefixes(NamedTuple):
    """Each array has one value per selected shingle."""

    documents: np.ndarray  # the index in the batch
    buckets: np.ndarray
    shingle_counts: np.ndarray  # of the document
    max_overlaps: np.ndarray  # with any document that shares no rarer shingle


def get_shingle_buckets(shingles: Shingles) -> np.ndarray:
    """Return a non-negative int64 bucket id for each shingle."""
    return np.asarray((shingles.hashes >> np.uint64(1)).view(np.int64))


def get_min_overlaps(left_sizes: np.ndarray, right_sizes: np.ndarray, threshold: float) -> np.ndarray:
    """Return the intersection size at which sets of these sizes have the Jaccard similarity `threshold`."""
    return np.asarray((left_sizes + right_sizes) * (threshold / (1 + threshold)) - _TOLERANCE)


def select_prefixes(
    shingles: Shingles, shared: SharedShingles, threshold: float, max_rare_frequency: int
) -> Prefixes:
    """Return the rarest shared shingles of each document's prefix. `shingles` must be distinct."""
    documents, indices, max_overlaps = _select_prefixes(
        get_shingle_buckets(shingles), shingles.offsets, *shared, threshold, max_rare_frequency
    )
    return Prefixes(documents, shared.buckets[indices], np.diff(shingles.offsets)[documents], max_overlaps)


@jit_kernel
def _select_prefixes(
    buckets: np.ndarray,
    offsets: np.ndarray,
    shared_buckets: np.ndarray,
    frequencies: np.ndarray,
    threshold: float,
    max_rare_frequency: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each selected shingle's document, its index in `shared_buckets`, and its maximum overlap."""
    capacity = min(len(buckets), (len(offsets) - 1) * MAX_PREFIX_LENGTH)
    documents = np.empty(capacity, np.int64)
    indices = np.empty(capacity, np.int64)
    max_overlaps = np.empty(capacity, np.int64)
    sort_keys = np.empty(len(buckets), np.int64)
    selected_count = 0
    for document in range(len(offsets) - 1):
        document_buckets = buckets[offsets[document] : offsets[document + 1]]
        shared_count = 0
        for bucket in document_buckets:
            index = np.searchsorted(shared_buckets, bucket)
            if index < len(shared_buckets) and shared_buckets[index] == bucket:
                sort_keys[shared_count] = np.int64(frequencies[index]) << _INDEX_BITS | index
                shared_count += 1
        frequent_count = 0
        for rank, sort_key in enumerate(np.sort(sort_keys[:shared_count])[:MAX_PREFIX_LENGTH]):
            max_overlap = shared_count - rank
            frequent_count += sort_key >> _INDEX_BITS > max_rare_frequency
            is_in_prefix = max_overlap >= threshold * len(document_buckets) - _TOLERANCE
            if not is_in_prefix or frequent_count > MAX_FREQUENT_COUNT:
                break
            documents[selected_count] = document
            indices[selected_count] = sort_key & _INDEX_MASK
            max_overlaps[selected_count] = max_overlap
            selected_count += 1
    return documents[:selected_count], indices[:selected_count], max_overlaps[:selected_count]
