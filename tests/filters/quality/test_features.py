import collections
import itertools
import math

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corpus import words
from corpus.jit import HASH_MULTIPLIER
from filters.quality import features

WEIGHTS = np.random.default_rng(0).integers(-32767, 32768, features.BUCKET_COUNT).astype(np.int16)
WORD_LISTS = st.lists(st.sampled_from(["a", "B", "née", "字", "7", "-"]), max_size=40)


def hash_words(text):
    return words.hash_words(pa.array([text])).hashes.tolist()


def compute_reference_features(word_hashes):
    bigram_hashes = [
        (left * int(HASH_MULTIPLIER) + right) % 2**64 for left, right in itertools.pairwise(word_hashes)
    ]
    counts = collections.Counter(word_hash >> 45 for word_hash in word_hashes)
    counts.update((bigram_hash >> 45) + 2**19 for bigram_hash in bigram_hashes)
    values = {bucket: 1 + math.log(count) for bucket, count in counts.items()}
    norm = max(math.hypot(*values.values()), 8)
    return {bucket: value / norm for bucket, value in values.items()}


def compute_reference_margin(text):
    word_hashes = hash_words(text)
    passage_count = math.ceil(len(word_hashes) / 255)
    if not passage_count:
        return -math.inf
    offsets = [index * len(word_hashes) // passage_count for index in range(passage_count + 1)]
    margin_sum = sum(
        value * int(WEIGHTS[bucket])
        for start, stop in itertools.pairwise(offsets)
        for bucket, value in compute_reference_features(word_hashes[start:stop]).items()
    )
    return margin_sum / passage_count


@given(st.lists(st.tuples(WORD_LISTS, st.integers(1, 30)), min_size=1, max_size=4))
def test_margins_equal_those_of_the_reference_implementation(repeated_word_lists):
    texts = [" ".join(word_list * repeat_count) for word_list, repeat_count in repeated_word_lists]
    expected = list(map(compute_reference_margin, texts))
    assert features.compute_margins(pa.array(texts), WEIGHTS) == pytest.approx(expected, abs=0.1)


@given(st.lists(WORD_LISTS.map(" ".join), min_size=1, max_size=4))
def test_training_uses_the_same_features_as_scoring(texts):
    values, buckets, row_lengths = features.compute_sparse_rows(pa.array(texts))
    for text, stop, length in zip(texts, row_lengths.cumsum(), row_lengths, strict=True):
        span = slice(stop - length, stop)
        row = dict(zip(buckets[span].tolist(), values[span], strict=True))
        assert row == pytest.approx(compute_reference_features(hash_words(text)), abs=1e-5)


def test_a_word_that_fills_a_passage_does_not_overflow_its_count():
    text = "spam " * 510
    [margin] = features.compute_margins(pa.array([text]), WEIGHTS)
    assert margin == pytest.approx(compute_reference_margin(text), abs=0.1)


def test_word_hashes_equal_those_that_saved_models_were_trained_on():
    # If this changes, increment FEATURE_PARAMETERS["words"] and retrain the bundled models.
    assert hash_words("The café 字") == [0xED7D63FD5DF92A29, 0x246BE09A79420E40, 0xFD161651D82F800F]
