import itertools
from collections import Counter

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from corpus import schema
from dedup import buckets, lsh, prefix
from dedup.minhash import Shingles


def select_prefixes(shingle_sets, threshold, max_rare_frequency=64):
    frequencies = Counter(itertools.chain(*shingle_sets))
    shared_buckets = sorted(bucket for bucket, frequency in frequencies.items() if frequency > 1)
    shared = prefix.SharedShingles(
        np.array(shared_buckets, np.int64),
        np.array([frequencies[bucket] for bucket in shared_buckets], np.int32),
    )
    hashes = np.array(list(itertools.chain(*shingle_sets)), np.uint64) << np.uint64(1)
    shingles = Shingles(hashes, np.cumsum([0, *map(len, shingle_sets)]))
    return prefix.select_prefixes(shingles, shared, threshold, max_rare_frequency)


def find_candidate_pairs(shingle_sets, threshold):
    prefixes = select_prefixes(shingle_sets, threshold)
    members = schema.build_batch(
        buckets.MEMBERS,
        len(prefixes.documents),
        key=prefixes.documents,
        tier=lsh.CRAWLED,
        scope=1,
        quality=0.0,
        id="",
        bucket=prefixes.buckets,
        shingle_count=prefixes.shingle_counts,
        max_overlap=prefixes.max_overlaps,
    )
    pair_batches, _ = buckets.pair_exhaustively(members, threshold)
    rows = pa.Table.from_batches(pair_batches, buckets.PAIRS).to_pylist()
    return {(row["representative"], row["duplicate"]) for row in rows}


@given(
    st.lists(st.sets(st.integers(0, 11), min_size=1), min_size=2, max_size=12),
    st.sampled_from([0.3, 0.5, 0.6, 0.8, 1.0]),
)
def test_every_pair_that_reaches_the_threshold_is_a_candidate(shingle_sets, threshold):
    expected = {
        (left_index, right_index)
        for (left_index, left), (right_index, right) in itertools.combinations(enumerate(shingle_sets), 2)
        if len(left & right) / len(left | right) >= threshold
    }
    assert expected <= find_candidate_pairs(shingle_sets, threshold)


def test_a_template_below_the_threshold_gives_no_candidates():
    template = set(range(88))
    shingle_sets = [template | set(range(100 * index, 100 * index + 12)) for index in range(1, 30)]
    shingle_sets.append(template | {100, 101, *range(5000, 5010)})
    assert find_candidate_pairs(shingle_sets, 0.8) == {(0, 29)}


def test_a_document_has_a_bounded_number_of_prefix_shingles():
    shingle_sets = [set(range(1000))] * 3
    assert len(select_prefixes(shingle_sets, 0.8).buckets) == 3 * prefix.MAX_PREFIX_LENGTH
    assert (
        len(select_prefixes(shingle_sets, 0.8, max_rare_frequency=2).buckets) == 3 * prefix.MAX_FREQUENT_COUNT
    )
