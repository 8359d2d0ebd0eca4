import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from corpus.byte_search import find_rare_true_values


@settings(deadline=None, derandomize=True)
@given(st.lists(st.booleans()))
def test_the_indices_of_true_values_equal_those_of_numpy(values):
    mask = np.array(values, bool)
    assert find_rare_true_values(mask).tolist() == np.flatnonzero(mask).tolist()
