import pytest

from corpus.batching import group_by_size
from corpus.errors import CorruptFileError


def test_a_group_ends_with_the_item_that_exceeds_max_size():
    assert list(group_by_size(["aa", "b", "c", "ddddd", "e"], len, 3)) == [["aa", "b", "c"], ["ddddd"], ["e"]]


def test_max_count_limits_a_group_and_no_group_is_empty():
    assert list(group_by_size("abcd", len, 100, max_count=2)) == [["a", "b"], ["c", "d"]]


def test_the_pending_group_is_yielded_before_a_corruption_error():
    def iter_items():
        yield "a"
        raise CorruptFileError("truncated")

    groups = group_by_size(iter_items(), len, 100)
    assert next(groups) == ["a"]
    with pytest.raises(CorruptFileError):
        next(groups)
