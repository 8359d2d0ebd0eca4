import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from dedup import keys

LOCATIONS = st.lists(
    st.tuples(st.sampled_from([0, 1, 2, 2**31 - 1]), st.sampled_from([0, 1, 2**31, 2**32 - 1])), min_size=1
)


@given(LOCATIONS)
def test_keys_sort_by_file_then_row_and_unpack_to_both(locations):
    file_indices, row_indices = zip(*locations, strict=True)
    packed = pa.array(np.sort(keys.pack_keys(file_indices, row_indices)))
    unpacked = zip(keys.get_file_indices(packed), keys.get_row_indices(packed), strict=True)
    assert list(unpacked) == sorted(locations)


@given(LOCATIONS, st.integers(0, 3))
def test_select_file_rows_returns_the_rows_of_one_file(locations, file_index):
    packed = np.sort(keys.pack_keys(*zip(*locations, strict=True)))
    expected = sorted(row for file, row in locations if file == file_index)
    assert keys.select_file_rows(packed, file_index).tolist() == expected


def test_int32_indices_do_not_overflow():
    indices = np.array([3], np.int32)
    assert keys.pack_keys(indices, indices).tolist() == [3 * 2**32 + 3]
