"""The hash of an n-gram, and a blocked Bloom filter of such hashes. A probe reads one 64-bit block."""

import numpy as np

from corpus.jit import HASH_MULTIPLIER, jit_kernel

_UNSIGNED_HIGH_SHIFT = np.uint64(32)
_BIT_INDEX_MASK = np.uint64(63)  # selects one bit of a 64-bit Bloom filter block
_NGRAMS_PER_BLOOM_BLOCK = 4  # 16 bits per n-gram give a false positive rate below 1%


def allocate_filter(ngram_count: int) -> np.ndarray:
    return np.zeros(ngram_count // _NGRAMS_PER_BLOOM_BLOCK + 1, np.uint64)


@jit_kernel
def hash_ngram(word_hashes: np.ndarray, start: int, length: int) -> np.uint64:
    """Return the polynomial hash of `length` words, which can be updated as a rolling hash."""
    ngram_hash = np.uint64(0)
    for offset in range(start, start + length):
        ngram_hash = ngram_hash * HASH_MULTIPLIER + word_hashes[np.uint64(offset)]
    return ngram_hash


@jit_kernel
def reduce_hash(ngram_hash: np.uint64, size: int) -> np.uint64:
    """Map the hash's high 32 bits to an index below `size`, without a division."""
    return (ngram_hash >> _UNSIGNED_HIGH_SHIFT) * np.uint64(size) >> _UNSIGNED_HIGH_SHIFT


@jit_kernel
def _compute_bloom_bits(ngram_hash: np.uint64) -> np.uint64:
    """Return a mask of up to three bits, selected by three 6-bit fields of the hash."""
    first_bit = np.uint64(1) << (ngram_hash >> np.uint64(8) & _BIT_INDEX_MASK)
    second_bit = np.uint64(1) << (ngram_hash >> np.uint64(14) & _BIT_INDEX_MASK)
    third_bit = np.uint64(1) << (ngram_hash >> np.uint64(20) & _BIT_INDEX_MASK)
    return first_bit | second_bit | third_bit


@jit_kernel
def add_to_filter(bloom_filter: np.ndarray, ngram_hash: np.uint64) -> None:
    bloom_filter[reduce_hash(ngram_hash, len(bloom_filter))] |= _compute_bloom_bits(ngram_hash)


@jit_kernel
def is_in_filter(bloom_filter: np.ndarray, ngram_hash: np.uint64) -> np.bool_:
    required_bits = _compute_bloom_bits(ngram_hash)
    return bloom_filter[reduce_hash(ngram_hash, len(bloom_filter))] & required_bits == required_bits
