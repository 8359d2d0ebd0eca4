"""Lowers the scores of degenerate text: repeated passages, shuffled words and keyword lists.

A regression on word counts cannot detect these, because they consist of the same words as the references.
"""

import dataclasses
import itertools
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from corpus import words
from corpus.jit import HASH_MULTIPLIER, jit_kernel
from filters.quality import features

REPEATED_NGRAM_SIZE = 5
MAX_REPETITION = 0.3  # a text that occurs twice has 0.5
MIN_ORDER_MARGIN = 0.4  # English prose has about 3.5, and its shuffled words less than 0
ORDER_WEIGHTS_PER_NAT = 16  # quantizes a log-likelihood ratio to int8

# Calibration relaxes each limit until at most this fraction of the held-out references exceed it.
MAX_PENALIZED_FRACTION = 0.02
MIN_ORDER_CALIBRATION_TEXTS = 100
MIN_ORDER_RECALL = 0.5  # on shuffled references; if it is lower, the references lack a learnable word order

# The score is multiplied by exp(-rate * excess). A factor of 0.5 lowers the Pareto rule's keep rate to 2.6%.
_REPETITION_PENALTY_RATE = 20.0
_ORDER_PENALTY_RATE = 5.0

_SHUFFLE_COUNT = 2
_PSEUDOCOUNT = 3  # shrinks the weights of rare bigrams
_SLOT_BITS = 13  # the n-gram cache has 64 kB, and detects repeats up to about 20,000 words apart
_SLOT_SHIFT = np.uint64(64 - _SLOT_BITS)


@dataclasses.dataclass(frozen=True, eq=False)
class DegeneracyPenalty:
    max_repetition: float
    min_order_margin: float
    order_weights: np.ndarray  # one int8 per bucket; all zero if word order is not scored

    def compute_factors(self, word_hashes: words.WordHashes, order_margins: np.ndarray) -> np.ndarray:
        """Return the factor of each text's score: exactly 1 within both limits, and near 0 far outside."""
        excess_repetition = np.maximum(measure_repetition(word_hashes) - self.max_repetition, 0)
        order_deficit = np.maximum(self.min_order_margin - order_margins / ORDER_WEIGHTS_PER_NAT, 0)
        return np.exp(-_REPETITION_PENALTY_RATE * excess_repetition - _ORDER_PENALTY_RATE * order_deficit)


def measure_repetition(word_hashes: words.WordHashes) -> np.ndarray:
    """Return the fraction of each text's words that are in an n-gram that repeats an earlier one."""
    repeated_counts = _count_repeated_words(word_hashes.hashes, word_hashes.offsets)
    return repeated_counts / np.maximum(np.diff(word_hashes.offsets), 1)


def fit_penalty(
    passage_batches: Iterable[pa.Array], held_out_texts: pa.Array, keep_fraction: float, seed: int
) -> DegeneracyPenalty:
    """Learn word order from the passages, and calibrate the limits on the held-out references.

    The limits leave enough references unpenalized for the Pareto rule to keep `keep_fraction` of them.
    """
    rng = np.random.default_rng(seed)
    order_weights = _fit_order_weights(passage_batches, rng)
    held_out = words.hash_words(held_out_texts)
    penalized_fraction = min(MAX_PENALIZED_FRACTION, (1 - keep_fraction) / 4)
    repetition_limit = np.quantile(measure_repetition(held_out), 1 - penalized_fraction, method="higher")
    max_repetition = max(MAX_REPETITION, float(repetition_limit))

    def compute_order_margins(word_hashes: words.WordHashes) -> np.ndarray:
        packed_weights = features.pack_weights(order_weights=order_weights)
        return features.compute_packed_margins(word_hashes, packed_weights).order / ORDER_WEIGHTS_PER_NAT

    margin_limit = np.quantile(compute_order_margins(held_out), penalized_fraction, method="lower")
    min_order_margin = min(MIN_ORDER_MARGIN, float(margin_limit))
    recall = (compute_order_margins(shuffle_words(held_out, rng)) < min_order_margin).mean()
    if len(held_out_texts) < MIN_ORDER_CALIBRATION_TEXTS or recall < MIN_ORDER_RECALL:
        return DegeneracyPenalty(max_repetition, 0.0, np.zeros_like(order_weights))
    return DegeneracyPenalty(max_repetition, min_order_margin, order_weights)


def _fit_order_weights(passage_batches: Iterable[pa.Array], rng: np.random.Generator) -> np.ndarray:
    """Return each bigram bucket's log-likelihood ratio of the passages to their shuffled copies."""
    original_counts = np.zeros(features.BUCKET_COUNT)
    shuffled_counts = np.zeros(features.BUCKET_COUNT)
    for passages in passage_batches:
        word_hashes = words.hash_words(passages)
        original_counts += features.count_bigram_buckets(word_hashes)
        for _ in range(_SHUFFLE_COUNT):
            shuffled_counts += features.count_bigram_buckets(shuffle_words(word_hashes, rng))
    shuffled_counts *= original_counts.sum() / max(shuffled_counts.sum(), 1)
    log_ratios = np.log((original_counts + _PSEUDOCOUNT) / (shuffled_counts + _PSEUDOCOUNT))
    limits = np.iinfo(np.int8)
    return np.round(log_ratios * ORDER_WEIGHTS_PER_NAT).clip(limits.min, limits.max).astype(np.int8)


def shuffle_words(word_hashes: words.WordHashes, rng: np.random.Generator) -> words.WordHashes:
    """Return the texts with each one's words in random order."""
    hashes = word_hashes.hashes.copy()
    for start, stop in itertools.pairwise(word_hashes.offsets):
        rng.shuffle(hashes[start:stop])
    return word_hashes._replace(hashes=hashes)


@jit_kernel
def _count_repeated_words(hashes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return each document's count of words in repeated n-grams, found with a direct-mapped cache."""
    cache = np.zeros(1 << _SLOT_BITS, np.uint64)
    repeated_counts = np.zeros(len(offsets) - 1, np.int64)
    for document in range(len(repeated_counts)):
        document_hashes = hashes[offsets[document] : offsets[document + 1]]
        repeated_count = 0
        counted_end = 0
        for start in range(len(document_hashes) - REPEATED_NGRAM_SIZE + 1):
            ngram_hash = np.uint64(0)
            for index in range(REPEATED_NGRAM_SIZE):
                ngram_hash = ngram_hash * HASH_MULTIPLIER + document_hashes[np.uint64(start + index)]
            slot = ngram_hash >> _SLOT_SHIFT
            entry = ngram_hash + np.uint64(document)  # so that earlier documents' entries never match
            if cache[slot] == entry:
                repeated_count += start + REPEATED_NGRAM_SIZE - max(start, counted_end)
                counted_end = start + REPEATED_NGRAM_SIZE
            cache[slot] = entry
        repeated_counts[document] = repeated_count
    return repeated_counts
