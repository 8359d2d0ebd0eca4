"""The classifier's features: hashed unigram and bigram counts per passage.

A text is split into passages of equal length, and its margin is the mean of theirs. So the score does not
depend on the text's length, and the model cannot learn that references are longer than crawled pages.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from corpus import words
from corpus.jit import HASH_MULTIPLIER, jit_kernel

HASH_BITS = 20
BUCKET_COUNT = 1 << HASH_BITS  # unigrams use the lower half, bigrams the upper half
PASSAGE_WORDS = 255  # so that a count fits in a uint8
MAX_PASSAGE_FEATURES = 2 * PASSAGE_WORDS
MIN_NORM = 8.0  # the norm of about 32 words, so that normalization does not amplify shorter texts

# Stored in each model file. A file with other values is refused.
FEATURE_PARAMETERS = {
    "words": 1,  # the version of the hashes in corpus.words
    "grams": 2,
    "bits": HASH_BITS,
    "passage_words": PASSAGE_WORDS,
    "counts": "1+log",
    "least_norm": MIN_NORM,
}

_BUCKET_SHIFT = np.uint64(64 - (HASH_BITS - 1))
_BIGRAM_BIT = np.uint64(BUCKET_COUNT // 2)
_WEIGHT_SHIFT = 16
_ORDER_WEIGHT_SHIFT = 8
_BYTE_MASK = 0xFF


class SparseRows(NamedTuple):
    """Feature vectors, concatenated: row r has the next `row_lengths[r]` values and buckets."""

    values: np.ndarray
    buckets: np.ndarray
    row_lengths: np.ndarray


class Margins(NamedTuple):
    """Per text, the mean dot product of its passages' features and each weight vector; -inf without words."""

    quality: np.ndarray
    order: np.ndarray


def pack_weights(weights: np.ndarray | int = 0, order_weights: np.ndarray | int = 0) -> np.ndarray:
    """Return one int32 per bucket: its int16 weight, its int8 order weight, and a zero byte for its count.

    Scoring time is dominated by cache misses, and this layout has one per feature.
    """
    table = np.zeros(BUCKET_COUNT, np.int32)
    table |= np.asarray(weights, np.int32) << _WEIGHT_SHIFT
    table |= (np.asarray(order_weights, np.int32) & _BYTE_MASK) << _ORDER_WEIGHT_SHIFT
    return table


def compute_packed_margins(word_hashes: words.WordHashes, packed_weights: np.ndarray) -> Margins:
    """Return the margins under both weight vectors of `packed_weights`, a result of `pack_weights`."""
    table = packed_weights.copy()  # the kernel counts in it, and may run in several threads
    return Margins(*_compute_margins(word_hashes.hashes, word_hashes.offsets, table, _compute_log_counts()))


def compute_margins(texts: pa.Array, weights: np.ndarray) -> np.ndarray:
    """Return each text's margin under `weights`."""
    return compute_packed_margins(words.hash_words(texts), pack_weights(weights)).quality


def count_bigram_buckets(word_hashes: words.WordHashes) -> np.ndarray:
    """Return, for each bigram bucket, the number of passages that have it. Unigram buckets count zero."""
    _, buckets, _ = _compute_sparse_rows(word_hashes.hashes, word_hashes.offsets, _compute_log_counts())
    return np.bincount(buckets[buckets >= _BIGRAM_BIT], minlength=BUCKET_COUNT)


def compute_sparse_rows(passages: pa.Array) -> SparseRows:
    """Return the normalized feature vector of each passage."""
    word_hashes = words.hash_words(passages)
    return SparseRows(*_compute_sparse_rows(word_hashes.hashes, word_hashes.offsets, _compute_log_counts()))


def get_word_buckets(word_hashes: np.ndarray) -> np.ndarray:
    """Return the unigram bucket of each word hash."""
    return word_hashes >> _BUCKET_SHIFT


@jit_kernel
def count_passages(word_count: int) -> int:
    return (word_count + PASSAGE_WORDS - 1) // PASSAGE_WORDS


def _compute_log_counts() -> np.ndarray:
    """Return 1 + log(count) by count, and 0 for 0. Rounded, because the last bit differs between CPUs."""
    counts = np.arange(1, PASSAGE_WORDS + 1)
    return np.append(0, np.round(1 + np.log(counts), 6))


@jit_kernel
def _list_buckets(passage: np.ndarray, buffer: np.ndarray) -> np.ndarray:
    """Return the bucket of each unigram and bigram of the passage, as a prefix of `buffer`."""
    if not len(passage):
        return buffer[:0]
    buffer[0] = passage[0] >> _BUCKET_SHIFT
    for index in range(1, len(passage)):  # unsigned indices avoid Numba's negative index check
        word_hash = passage[np.uint64(index)]
        bigram_hash = passage[np.uint64(index - 1)] * HASH_MULTIPLIER + word_hash
        buffer[np.uint64(2 * index - 1)] = word_hash >> _BUCKET_SHIFT
        buffer[np.uint64(2 * index)] = (bigram_hash >> _BUCKET_SHIFT) | _BIGRAM_BIT
    return buffer[: 2 * len(passage) - 1]


@jit_kernel
def _compute_margins(
    hashes: np.ndarray, offsets: np.ndarray, table: np.ndarray, log_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    buffer = np.empty(MAX_PASSAGE_FEATURES, np.uint32)
    margins = np.empty(len(offsets) - 1)
    order_margins = np.empty(len(offsets) - 1)
    for document in range(len(margins)):
        word_count = offsets[document + 1] - offsets[document]
        passage_count = count_passages(word_count)
        margin_sum = 0.0
        order_margin_sum = 0.0
        for passage_index in range(passage_count):
            start = offsets[document] + passage_index * word_count // passage_count
            stop = offsets[document] + (passage_index + 1) * word_count // passage_count
            buckets = _list_buckets(hashes[start:stop], buffer)
            for bucket in buckets:
                table[bucket] += 1
            dot_product = 0.0
            order_dot_product = 0.0
            squared_norm = 0.0
            for bucket in buckets:
                entry = table[bucket]
                table[bucket] = entry & ~_BYTE_MASK  # so the bucket's later occurrences add zero
                value = log_counts[np.uint8(entry)]
                dot_product += value * (entry >> _WEIGHT_SHIFT)
                order_dot_product += value * np.int8(entry >> _ORDER_WEIGHT_SHIFT)
                squared_norm += value * value
            norm = max(np.sqrt(squared_norm), MIN_NORM)
            margin_sum += dot_product / norm
            order_margin_sum += order_dot_product / norm
        margins[document] = margin_sum / passage_count if passage_count else -np.inf
        order_margins[document] = order_margin_sum / passage_count if passage_count else -np.inf
    return margins, order_margins


@jit_kernel
def _compute_sparse_rows(
    hashes: np.ndarray, offsets: np.ndarray, log_counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    counts = np.zeros(BUCKET_COUNT, np.uint8)
    buffer = np.empty(MAX_PASSAGE_FEATURES, np.uint32)
    values = np.empty(2 * len(hashes), np.float32)
    buckets = np.empty(2 * len(hashes), np.uint32)
    row_lengths = np.empty(len(offsets) - 1, np.int32)
    start = 0
    for row in range(len(row_lengths)):
        passage = hashes[offsets[row] : offsets[row + 1]][:PASSAGE_WORDS]
        stop = start
        for bucket in _list_buckets(passage, buffer):
            buckets[stop] = bucket
            stop += int(counts[bucket] == 0)
            counts[bucket] += np.uint8(1)
        row_lengths[row] = stop - start
        squared_norm = 0.0
        for index in range(start, stop):
            values[index] = log_counts[counts[buckets[index]]]
            counts[buckets[index]] = 0
            squared_norm += values[index] * values[index]
        for index in range(start, stop):
            values[index] /= max(np.sqrt(squared_norm), MIN_NORM)
        start = stop
    return values[:start], buckets[:start], row_lengths
