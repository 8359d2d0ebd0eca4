import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dedup import leaks
from tests.support.reference_leaks import find_overlapping_texts

WORDS = [f"w{number}" for number in range(400)]
SPANS = st.builds(
    lambda start, length: WORDS[start : start + length], st.integers(0, 300), st.integers(1, 90)
)
TEXTS = st.lists(SPANS, min_size=1, max_size=3).map(lambda spans: " ".join(map(" ".join, spans)))


def to_keyed_texts(texts):
    return np.arange(len(texts)), pa.array(texts, pa.string())


def build_index(texts, partition_count=1):
    spans = leaks.compute_spans(*to_keyed_texts(texts))
    partition_ids = leaks.assign_partitions(spans["hash"].to_numpy(), partition_count)
    return [
        leaks.IndexPartition.from_buffer(leaks.serialize_partition(spans.filter(partition_ids == index)))
        for index in range(partition_count)
    ]


@settings(max_examples=150)
@given(st.lists(TEXTS, max_size=8), st.integers(0, 8), st.integers(1, 4))
def test_leaked_keys_equal_a_brute_force_search(texts, indexed_count, partition_count):
    index = build_index(texts[:indexed_count], partition_count)
    expected = [
        key
        for key, text in enumerate(texts[:indexed_count])
        if find_overlapping_texts([text], texts[:key] + texts[key + 1 :])
    ]
    assert leaks.find_leaked_keys(index, *to_keyed_texts(texts)).tolist() == expected


@pytest.mark.parametrize(("word_count", "expected"), [(49, []), (50, [0])])
@pytest.mark.parametrize("start", [0, 7, 50])
def test_fifty_shared_words_are_a_leak_whatever_the_case_and_punctuation(start, word_count, expected):
    post = " ".join(WORDS[:100])
    quotation = ",\n".join(WORDS[start : start + word_count]).upper()
    documents = to_keyed_texts([post, f"As she wrote: {quotation}. Indeed."])
    assert leaks.find_leaked_keys(build_index([post]), *documents).tolist() == expected


@pytest.mark.parametrize("suffix_length", [0, 1, 30])
def test_a_window_is_found_at_every_alignment(suffix_length):
    index = build_index([" ".join(WORDS[:50])])
    for prefix_length in range(60):
        copy = [*WORDS[100 : 100 + prefix_length], *WORDS[:50], *WORDS[200 : 200 + suffix_length]]
        documents = to_keyed_texts(["An unrelated text.", " ".join(copy)])
        assert leaks.find_leaked_keys(index, *documents).tolist() == [0], prefix_length


def test_texts_without_words_overlap_only_if_they_are_equal():
    index = build_index(["!!!", "???"])
    assert leaks.find_leaked_keys(index, *to_keyed_texts(["!!!", "???", "...", "???"])).tolist() == [1]


def test_a_partition_does_not_depend_on_the_order_or_repetition_of_spans():
    spans = leaks.compute_spans(*to_keyed_texts([" ".join(WORDS[:100]), " ".join(WORDS[20:120])]))
    shuffled = spans.take(np.random.default_rng(0).permutation(2 * len(spans)) % len(spans))
    assert leaks.serialize_partition(shuffled) == leaks.serialize_partition(spans)
