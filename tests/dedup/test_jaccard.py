import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from dedup import jaccard, minhash
from tests.support.reference_words import compute_shingles, compute_similarity

TEXT = st.lists(st.sampled_from(["a", "b", "C", "中", "é", "!", "👍"]), max_size=14).map(" ".join)
TEXTS = st.lists(TEXT, min_size=1, max_size=5)


def compute_shingle_sets(texts, length):
    return jaccard.deduplicate_shingles(minhash.shingles(pa.array(texts, pa.string()), length))


@given(TEXTS, st.integers(1, 6))
def test_distinct_shingle_counts_equal_those_of_the_reference_implementation(texts, length):
    shingle_counts = np.diff(compute_shingle_sets(texts, length).offsets)
    assert shingle_counts.tolist() == [len(compute_shingles(text, length)) for text in texts]


@given(TEXTS, st.integers(1, 6))
def test_similarity_is_the_exact_jaccard_index(texts, length):
    shingle_sets = compute_shingle_sets(texts, length)
    left_indices, right_indices = np.divmod(np.arange(len(texts) ** 2), len(texts))
    similarities = jaccard.compute_similarities(shingle_sets, left_indices, shingle_sets, right_indices)
    expected = [compute_similarity(left, right, length) for left in texts for right in texts]
    assert similarities.tolist() == expected
