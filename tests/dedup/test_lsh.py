import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dedup import buckets, lsh
from dedup.buckets import MEMBERS
from dedup.lsh import AGAINST, CRAWLED, CURATED, DIGESTS, GLOBAL_SCOPE


@st.composite
def generate_rows(draw):
    """Return rows with the columns of both DIGESTS and MEMBERS. Equal buckets have equal digests."""
    rows = []
    for key in range(draw(st.integers(0, 14))):
        tier = draw(st.sampled_from([AGAINST, CURATED, CRAWLED]))
        bucket = draw(st.integers(0, 2))
        rows.append(
            {
                "key": key,
                "tier": tier,
                "scope": draw(st.integers(1, 2)) if tier == CRAWLED else GLOBAL_SCOPE,
                "quality": draw(st.sampled_from([0.1, 0.9])),
                "id": draw(st.sampled_from("ab")),
                "bucket": bucket,
                "digest": bytes([bucket] * 16),
                "shingle_count": 0,
                "max_overlap": 0,
            }
        )
    return rows


def get_rank(row):
    return row["tier"], -row["quality"], row["id"], row["key"]


def can_represent(representative, duplicate):
    return (
        representative["bucket"] == duplicate["bucket"]
        and representative["scope"] in (GLOBAL_SCOPE, duplicate["scope"])
        and get_rank(representative) < get_rank(duplicate)
    )


def to_set(pairs):
    return set(zip(pairs.duplicates.tolist(), pairs.representatives.tolist(), strict=True))


def collect_pairs(batches):
    return {(row["duplicate"], row["representative"]) for batch in batches for row in batch.to_pylist()}


@given(generate_rows())
def test_a_small_bucket_pairs_each_document_with_every_higher_ranked_one_in_its_scope(rows):
    members = pa.RecordBatch.from_pylist(rows, MEMBERS)
    pairs, oversized_members = buckets.pair_exhaustively(members, 0.8)
    assert collect_pairs(pairs) == {
        (duplicate["key"], representative["key"])
        for duplicate in rows
        for representative in rows
        if can_represent(representative, duplicate) and duplicate["tier"] != AGAINST
    }
    assert not len(oversized_members)


@given(generate_rows())
def test_an_exact_duplicate_is_paired_with_the_top_ranked_document_in_its_scope(rows):
    expected = set()
    for row in rows:
        if representatives := [other for other in rows if can_represent(other, row)]:
            expected.add((row["key"], min(representatives, key=get_rank)["key"]))
    assert to_set(lsh.find_exact_duplicates(pa.RecordBatch.from_pylist(rows, DIGESTS))) == expected


def generate_oversized_bucket(bucket_size):
    """Return MEMBERS rows in three scopes. One in 501 is a core member."""
    return [
        {
            "key": key,
            "tier": CURATED if key < 100 else CRAWLED,
            "scope": GLOBAL_SCOPE if key < 100 else 1 + key % 2,
            "quality": key % 7,
            "id": "",
            "bucket": 1,
            "shingle_count": 100,
            "max_overlap": 85 if key % 501 else 95,
        }
        for key in range(bucket_size)
    ]


@pytest.mark.parametrize("pivot_count", [1, 8])
def test_the_pair_count_of_an_oversized_bucket_is_linear_in_its_size(pivot_count):
    bucket_size = 100 * buckets.MAX_EXHAUSTIVE_BUCKET_SIZE
    rows = [row | {"shingle_count": 0, "max_overlap": 0} for row in generate_oversized_bucket(bucket_size)]
    members = pa.RecordBatch.from_pylist(rows, MEMBERS)
    exhaustive_pairs, oversized_members = buckets.pair_exhaustively(members, 0.8)
    assert not collect_pairs(exhaustive_pairs)
    assert len(oversized_members) == bucket_size
    pivots = buckets.select_pivots(members, pivot_count, 0.8)
    pairs = collect_pairs(buckets.pair_with_pivots(members, pivots, 0.8))
    assert bucket_size - 1 <= len(pairs) <= 2 * pivot_count * bucket_size
    for duplicate, representative in pairs:
        assert can_represent(rows[representative], rows[duplicate])


def test_truncated_subsets_of_a_bucket_have_bounded_size_and_the_same_pivots():
    members = pa.RecordBatch.from_pylist(generate_oversized_bucket(20_000), MEMBERS)
    subsets = [
        buckets.truncate_buckets(members[offset : offset + 5000], 0.8) for offset in range(0, 20_000, 5000)
    ]
    assert all(len(subset) < 4 * buckets.MAX_EXHAUSTIVE_BUCKET_SIZE for subset in subsets)
    _, oversized_members = buckets.pair_exhaustively(pa.concat_batches(subsets), 0.8)
    pivots = buckets.select_pivots(oversized_members, 8, 0.8)
    assert pivots == buckets.select_pivots(members, 8, 0.8)
    assert pivots["max_overlap"].to_pylist().count(95) == 1 + 8 + 8
