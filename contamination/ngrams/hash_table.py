"""The hash table of the benchmarks' distinct n-grams, and the kernels that fill and search it.

An n-gram is stored as an offset into the benchmarks' word hashes and a length. Its ID is its insertion order.
The first PREFIX_LENGTH words of every longer n-gram are in the table too. A scan therefore tests only lengths
up to PREFIX_LENGTH at every word, against a Bloom filter. Cache misses in that filter dominate, so for
PREFIX_LENGTH itself a second filter, of shorter n-grams, first rules out several offsets with each probe.
"""

from typing import NamedTuple

import numpy as np

from contamination.ngrams.bloom_filter import (
    add_to_filter,
    allocate_filter,
    hash_ngram,
    is_in_filter,
    reduce_hash,
)
from corpus.jit import HASH_MULTIPLIER, jit_kernel, to_int64

PREFIX_LENGTH = 8  # also the n-gram length of GPT-2's overlap table

# Bit flags for the uses of an n-gram.
ROLE_ANY = 1  # set on every n-gram
ROLE_REMOVAL = 2  # a match is cut from its document
ROLE_STATUS = 4  # a match makes an example dirty
ROLE_RUN_START = 8  # it starts an example, or its occurrences differ in the preceding word

NOT_FOUND = -1

# For 64-bit values that pack two 32-bit values.
HIGH_SHIFT = 32
LOW_MASK = 0xFFFFFFFF

# A slot has a tag, which is the hash's lowest bits, above the n-gram ID + 1. An empty slot is 0.
_ID_BITS = np.uint64(28)
_ID_MASK = np.uint64((1 << 28) - 1)
_TAG_MASK = np.uint64(0xF)

# Each n-gram of PREFIX_LENGTH words contains _SAMPLE_STRIDE consecutive n-grams of _SAMPLE_LENGTH words.
_SAMPLE_LENGTH = 5
_SAMPLE_STRIDE = PREFIX_LENGTH - _SAMPLE_LENGTH + 1


class NgramTable(NamedTuple):
    """The arrays of the hash table. All offsets index `word_hashes`."""

    word_hashes: np.ndarray  # uint64: the words of all examples' fields, then those of their options
    starts: np.ndarray  # int32, by n-gram: the offset of its first inserted occurrence
    lengths: np.ndarray  # uint8, by n-gram
    roles: np.ndarray  # uint8, by n-gram
    removal_ids: (
        np.ndarray
    )  # int32, by offset: the n-gram of the removal length that starts here, or NOT_FOUND
    slots: np.ndarray  # uint32, open addressing
    bloom_filter: np.ndarray  # of the n-grams of up to PREFIX_LENGTH words
    sample_filter: np.ndarray  # of the n-grams of _SAMPLE_LENGTH words within those of PREFIX_LENGTH


class NgramMatches(NamedTuple):
    """Parallel arrays with one element per match, sorted by offset."""

    rows: np.ndarray  # the document
    offsets: np.ndarray  # the match's first word, in the concatenated words of all documents
    lengths: np.ndarray  # in words
    ngram_ids: np.ndarray

    def select_matches(self, selection: np.ndarray) -> NgramMatches:
        """Return the matches at `selection`, a mask or indices."""
        return NgramMatches(*(array[selection] for array in self))


def allocate_table(word_hashes: np.ndarray, max_ngram_count: int, max_short_count: int) -> NgramTable:
    """Return an empty table. `max_short_count` bounds the n-grams of up to PREFIX_LENGTH words."""
    return NgramTable(
        word_hashes=word_hashes,
        starts=np.zeros(max_ngram_count, np.int32),
        lengths=np.zeros(max_ngram_count, np.uint8),
        roles=np.zeros(max_ngram_count, np.uint8),
        removal_ids=np.full(len(word_hashes), NOT_FOUND, np.int32),
        slots=np.zeros(max_ngram_count * 3 // 2 + 1, np.uint32),  # a load factor of at most 2/3
        bloom_filter=allocate_filter(max_short_count),
        sample_filter=allocate_filter(max_short_count),
    )


def restrict_table(table: NgramTable, ngram_ids: np.ndarray, role: int) -> NgramTable:
    """Return a table in which only `ngram_ids`, which include their own prefixes, have `role`."""
    roles = np.zeros(len(table.roles), np.uint8)
    roles[ngram_ids] = role
    bloom_filter = allocate_filter(len(ngram_ids))
    sample_filter = allocate_filter(len(ngram_ids))
    _fill_filters(
        bloom_filter, sample_filter, table.word_hashes, table.starts[ngram_ids], table.lengths[ngram_ids]
    )
    for array in (roles, bloom_filter, sample_filter):
        array.flags.writeable = False
    return table._replace(roles=roles, bloom_filter=bloom_filter, sample_filter=sample_filter)


def find_matches(
    table: NgramTable, lengths: np.ndarray, word_hashes: np.ndarray, document_bounds: np.ndarray, role: int
) -> NgramMatches:
    """Return the matches of the n-grams that have `role` and one of the ascending `lengths`.

    For ROLE_ANY, only the first match of each n-gram in each document is returned.
    """
    # Memory-mapped arrays are read-only, and Numba would compile each kernel again for a writable one.
    word_hashes.flags.writeable = False
    candidate_lengths = np.zeros(len(word_hashes), np.uint8)
    for length in lengths[lengths < PREFIX_LENGTH].tolist():
        _probe_bloom_filter(table.bloom_filter, word_hashes, length, candidate_lengths)
    _probe_sampled_offsets(table.bloom_filter, table.sample_filter, word_hashes, candidate_lengths)
    candidate_offsets = np.flatnonzero(candidate_lengths > 0)
    packed_matches = _verify_candidates(
        table,
        lengths,
        word_hashes,
        candidate_offsets,
        candidate_offsets.searchsorted(document_bounds),
        document_bounds.astype(np.int64),
        candidate_lengths,
        role,
    )
    offsets = (packed_matches >> HIGH_SHIFT).astype(np.int32)
    matches_per_document = np.diff(np.searchsorted(offsets, document_bounds))
    rows = np.repeat(np.arange(len(matches_per_document), dtype=np.int32), matches_per_document)
    ngram_ids = packed_matches.astype(np.int32)
    return NgramMatches(rows, offsets, table.lengths[ngram_ids], ngram_ids)


@jit_kernel
def insert_ngrams(table: NgramTable, ranges: np.ndarray, removal_length: int) -> int:
    """Insert every n-gram of each row (start, stop, length, role) of `ranges`. Return the distinct count."""
    word_hashes = table.word_hashes
    ngram_count = 0
    for row in range(len(ranges)):
        start, stop, length, role = ranges[row]
        for offset in range(start, stop - length + 1):
            ngram_hash = hash_ngram(word_hashes, offset, length)
            slot = _find_slot(table, ngram_hash, word_hashes, offset, length)
            if not table.slots[slot]:
                table.starts[ngram_count] = offset
                table.lengths[ngram_count] = length
                ngram_count += 1
                table.slots[slot] = (ngram_hash & _TAG_MASK) << _ID_BITS | np.uint64(ngram_count)
                _add_to_filters(table.bloom_filter, table.sample_filter, word_hashes, offset, length)
            ngram_id = _unpack_ngram_id(table.slots[slot])
            table.roles[ngram_id] |= role
            if role & ROLE_STATUS:
                first_offset = table.starts[ngram_id]
                if offset == start or word_hashes[offset - 1] != word_hashes[first_offset - 1]:
                    table.roles[ngram_id] |= ROLE_RUN_START
            if length == removal_length:
                table.removal_ids[offset] = ngram_id
    return ngram_count


@jit_kernel
def _add_to_filters(
    bloom_filter: np.ndarray, sample_filter: np.ndarray, word_hashes: np.ndarray, offset: int, length: int
) -> None:
    if length <= PREFIX_LENGTH:
        add_to_filter(bloom_filter, hash_ngram(word_hashes, offset, length))
    if length == PREFIX_LENGTH:
        for sample_offset in range(offset, offset + _SAMPLE_STRIDE):
            add_to_filter(sample_filter, hash_ngram(word_hashes, sample_offset, _SAMPLE_LENGTH))


@jit_kernel
def _fill_filters(
    bloom_filter: np.ndarray,
    sample_filter: np.ndarray,
    word_hashes: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
) -> None:
    for number in range(len(starts)):
        _add_to_filters(
            bloom_filter, sample_filter, word_hashes, to_int64(starts[number]), to_int64(lengths[number])
        )


@jit_kernel
def _unpack_ngram_id(slot_value: np.uint32) -> np.int64:
    """Return the n-gram ID in a slot, or NOT_FOUND for an empty slot."""
    return np.int64(slot_value & _ID_MASK) - 1


@jit_kernel
def _find_slot(
    table: NgramTable, ngram_hash: np.uint64, word_hashes: np.ndarray, offset: int, length: int
) -> np.int64:
    """Return the slot of the n-gram at `offset`, or the empty slot at which linear probing ends."""
    slot = np.int64(reduce_hash(ngram_hash, len(table.slots)))
    while table.slots[slot]:
        if table.slots[slot] >> _ID_BITS == ngram_hash & _TAG_MASK:
            ngram_id = _unpack_ngram_id(table.slots[slot])
            start = table.starts[ngram_id]
            equal_count = 0
            if table.lengths[ngram_id] == length:
                while (
                    equal_count < length
                    and table.word_hashes[start + equal_count] == word_hashes[offset + equal_count]
                ):
                    equal_count += 1
            if equal_count == length:
                break
        slot = slot + 1 if slot + 1 < len(table.slots) else np.int64(0)
    return slot


@jit_kernel
def _probe_bloom_filter(
    bloom_filter: np.ndarray, word_hashes: np.ndarray, length: int, candidate_lengths: np.ndarray
) -> None:
    """Set bit `length - 1` of `candidate_lengths` at each offset where an n-gram of `length` may start."""
    if len(word_hashes) < length:
        return
    first_word_weight = np.uint64(1)
    for _ in range(length - 1):
        first_word_weight *= HASH_MULTIPLIER
    rolling_hash = hash_ngram(word_hashes, 0, length - 1)
    last_words = word_hashes[length - 1 :]
    length_flag = np.uint8(1 << (length - 1))
    for offset in range(len(last_words)):
        rolling_hash = rolling_hash * HASH_MULTIPLIER + last_words[offset]
        if is_in_filter(bloom_filter, rolling_hash):
            candidate_lengths[offset] |= length_flag
        rolling_hash -= word_hashes[offset] * first_word_weight


@jit_kernel
def _probe_sampled_offsets(
    bloom_filter: np.ndarray,
    sample_filter: np.ndarray,
    word_hashes: np.ndarray,
    candidate_lengths: np.ndarray,
) -> None:
    """Do what _probe_bloom_filter does for PREFIX_LENGTH, with one probe for every _SAMPLE_STRIDE offsets."""
    stop = len(word_hashes) - PREFIX_LENGTH + 1
    for start in range(0, stop, _SAMPLE_STRIDE):
        if is_in_filter(sample_filter, hash_ngram(word_hashes, start + _SAMPLE_STRIDE - 1, _SAMPLE_LENGTH)):
            for offset in range(start, min(start + _SAMPLE_STRIDE, stop)):
                if is_in_filter(bloom_filter, hash_ngram(word_hashes, offset, PREFIX_LENGTH)):
                    candidate_lengths[offset] |= 1 << (PREFIX_LENGTH - 1)


@jit_kernel
def _verify_candidates(
    table: NgramTable,
    lengths: np.ndarray,
    word_hashes: np.ndarray,
    candidate_offsets: np.ndarray,
    candidate_bounds: np.ndarray,
    document_bounds: np.ndarray,
    candidate_lengths: np.ndarray,
    role: int,
) -> np.ndarray:
    """Look up the Bloom filter's candidates. Return `offset << HIGH_SHIFT | ngram_id` for each match."""
    matches = [np.int64(0)][:0]  # an empty list whose type Numba can infer
    is_first_match_only = role == ROLE_ANY
    # One bit per n-gram, set if it has matched in the current document.
    matched_bitmap = np.zeros(len(table.starts) // 8 + 1 if is_first_match_only else 0, np.uint8)
    for document in range(len(document_bounds) - 1):
        previous_match_count = len(matches)
        stop = document_bounds[document + 1]
        for offset in candidate_offsets[candidate_bounds[document] : candidate_bounds[document + 1]]:
            for length in lengths:
                if offset + length > stop:
                    break
                ngram_id = np.int64(NOT_FOUND)
                if length > PREFIX_LENGTH or candidate_lengths[offset] >> (length - 1) & 1:
                    ngram_hash = hash_ngram(word_hashes, offset, length)
                    slot = _find_slot(table, ngram_hash, word_hashes, offset, length)
                    ngram_id = _unpack_ngram_id(table.slots[slot])
                if ngram_id == NOT_FOUND:
                    if length == PREFIX_LENGTH:
                        break  # no longer n-gram has this prefix
                elif not is_first_match_only:
                    if table.roles[ngram_id] & role:
                        matches.append(offset << HIGH_SHIFT | ngram_id)
                elif not matched_bitmap[ngram_id >> 3] >> (ngram_id & 7) & 1:
                    matched_bitmap[ngram_id >> 3] |= 1 << (ngram_id & 7)
                    matches.append(offset << HIGH_SHIFT | ngram_id)
        if is_first_match_only:
            for match_index in range(previous_match_count, len(matches)):
                matched_bitmap[(matches[match_index] & LOW_MASK) >> 3] = 0
    return np.array(matches)
