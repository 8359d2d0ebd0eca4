"""The posting lists that map a removal n-gram to the examples that contain it.

An n-gram with more than MAX_POSTINGS occurrences, such as one in a prompt, is common. Examples that have the
same common n-grams in the same fields form a group, and a common n-gram lists only each group's
representatives: for each field, the example in which that field has the fewest n-grams. If a document shares
only common n-grams with an example and copies it, it also copies a representative, so pruning changes no cut.
"""

from typing import NamedTuple

import numpy as np

from contamination.ngrams.hash_table import NOT_FOUND, NgramTable
from corpus.jit import HASH_MULTIPLIER, jit_kernel, mix_hash

MAX_POSTINGS = 64


class Postings(NamedTuple):
    # int32, by offset: the next listed occurrence of the removal n-gram that starts here, or NOT_FOUND. The
    # head of each list is the n-gram's element of NgramTable.starts.
    next_offsets: np.ndarray
    first_fields: np.ndarray  # by example, followed by the number of fields
    field_bounds: np.ndarray  # in words
    example_bounds: np.ndarray  # in words
    field_ngram_counts: np.ndarray  # by field: the distinct removal n-grams that lie entirely within it


def build_postings(
    table: NgramTable, first_fields: np.ndarray, field_bounds: np.ndarray, removal_length: int
) -> Postings:
    example_bounds = field_bounds[first_fields]
    field_counts = np.diff(first_fields)
    field_examples = np.repeat(np.arange(len(field_counts)), field_counts)
    field_indices = np.arange(len(field_examples)) - first_fields[field_examples]

    is_common = _find_common_ngrams(table.removal_ids, len(table.starts))
    field_ngram_counts, field_hashes = _summarize_fields(
        table.removal_ids, is_common, field_bounds, field_indices, removal_length
    )
    group_hashes = np.zeros(len(field_counts), np.uint64)
    np.add.at(group_hashes, field_examples, field_hashes)
    field_keys = group_hashes[field_examples] + field_indices.astype(np.uint64)
    order = np.argsort(field_ngram_counts, kind="stable")
    _, smallest_fields = np.unique(field_keys[order], return_index=True)
    is_representative = np.zeros(len(field_counts), bool)
    is_representative[field_examples[order[smallest_fields]]] = True

    next_offsets = _link_occurrences(
        table.removal_ids, table.starts, is_common, example_bounds, is_representative
    )
    return Postings(next_offsets, first_fields, field_bounds, example_bounds, field_ngram_counts)


@jit_kernel
def _find_common_ngrams(removal_ids: np.ndarray, ngram_count: int) -> np.ndarray:
    counts = np.zeros(ngram_count, np.uint8)
    for ngram_id in removal_ids:
        if ngram_id != NOT_FOUND and counts[ngram_id] <= MAX_POSTINGS:
            counts[ngram_id] += 1
    return counts > MAX_POSTINGS


@jit_kernel
def _summarize_fields(
    removal_ids: np.ndarray,
    is_common: np.ndarray,
    field_bounds: np.ndarray,
    field_indices: np.ndarray,
    removal_length: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each field's distinct n-gram count, and a hash of the common n-grams that start in it."""
    ngram_counts = np.zeros(len(field_indices), np.int32)
    field_hashes = np.zeros(len(field_indices), np.uint64)
    is_seen = np.zeros(len(is_common), np.bool_)
    for field in range(len(field_indices)):
        start = field_bounds[field]
        stop = field_bounds[field + 1]
        inner_stop = max(start, stop - removal_length + 1)  # later n-grams extend into the next field
        for offset in range(start, stop):
            ngram_id = removal_ids[offset]
            is_inner = offset < inner_stop
            if is_inner and not is_seen[ngram_id]:
                is_seen[ngram_id] = True
                ngram_counts[field] += 1
            if ngram_id != NOT_FOUND and is_common[ngram_id]:
                location = np.uint64(2 * field_indices[field] + is_inner)
                field_hashes[field] += mix_hash(np.uint64(ngram_id + 1) * HASH_MULTIPLIER + location)
        for offset in range(start, inner_stop):
            is_seen[removal_ids[offset]] = False
    return ngram_counts, field_hashes


@jit_kernel
def _link_occurrences(
    removal_ids: np.ndarray,
    heads: np.ndarray,
    is_common: np.ndarray,
    example_bounds: np.ndarray,
    is_representative: np.ndarray,
) -> np.ndarray:
    """Return Postings.next_offsets."""
    next_offsets = np.full(len(removal_ids), NOT_FOUND, np.int32)
    for example in range(len(is_representative)):
        for offset in range(example_bounds[example], example_bounds[example + 1]):
            ngram_id = removal_ids[offset]
            if ngram_id == NOT_FOUND or (is_common[ngram_id] and not is_representative[example]):
                continue
            head = heads[ngram_id]
            if offset != head:
                next_offsets[offset] = next_offsets[head]
                next_offsets[head] = offset
    return next_offsets
