import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from corpus.jit import find_first_occurrences


@given(st.lists(st.integers(0, 20) | st.integers(0, 2**64 - 1), max_size=100))
def test_first_occurrences_match_list_index(hashes):
    first_indices = find_first_occurrences(np.array(hashes, np.uint64))
    assert first_indices.tolist() == [hashes.index(value) for value in hashes]
