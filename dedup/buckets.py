"""Selects the pairs to compare within buckets. A bucket has the documents that share a band or a shingle.

A small bucket is compared exhaustively. In an oversized one, each member is compared with the bucket's
pivots. That work can be split: the pivots of a bucket are among the pivots of any subsets that cover it.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.io import parquet
from dedup.lsh import AGAINST, GLOBAL_SCOPE, RANKS, Pairs, Ranking, rank_rows
from dedup.prefix import get_min_overlaps

MAX_EXHAUSTIVE_BUCKET_SIZE = 64  # within one scope, global members included

# The last two columns are those of dedup.prefix.Prefixes. For an LSH band they are 0, which excludes no pair.
MEMBERS = pa.schema(
    [*RANKS, ("bucket", pa.int64()), ("shingle_count", pa.int32()), ("max_overlap", pa.int32())]
)
PAIRS = pa.schema([("duplicate", pa.int64()), ("representative", pa.int64())])  # of document keys

_CHUNK_SIZE = 16_384  # members whose pairs are in memory at once


def select_pivots(members: pa.RecordBatch, pivot_count: int, threshold: float) -> pa.RecordBatch:
    """Return the `pivot_count` top-ranked members of each bucket and scope, and as many of its core members.

    A core member overlaps enough to match a document of its own size. Every matching pair includes one.
    """
    ranking = rank_rows(members, "bucket")
    is_core = _is_core(members, threshold)[ranking.rows]
    core_offsets = np.cumsum(is_core) - is_core
    core_ranks = core_offsets - core_offsets[ranking.scope_starts]
    ranks = np.arange(len(members)) - ranking.scope_starts
    return members.take(ranking.rows[(ranks < pivot_count) | (is_core & (core_ranks < pivot_count))])


def truncate_buckets(members: pa.RecordBatch, threshold: float) -> pa.RecordBatch:
    """Return all members of small buckets, and enough of an oversized one to find it and its pivots."""
    return select_pivots(members, MAX_EXHAUSTIVE_BUCKET_SIZE + 1, threshold)


def pair_exhaustively(
    members: pa.RecordBatch, threshold: float
) -> tuple[Iterator[pa.RecordBatch], pa.RecordBatch]:
    """Return the PAIRS of every scope that is small in its bucket, and the members of oversized buckets."""
    ranking = rank_rows(members, "bucket")
    same_scope_counts = _count_per_group(ranking.scope_starts, np.ones(len(members), bool))
    exceeds_limit = _count_other_scope_members(ranking) + same_scope_counts > MAX_EXHAUSTIVE_BUCKET_SIZE
    in_oversized_bucket = _count_per_group(ranking.group_starts, exceeds_limit) > 0
    pairs = _iter_pairs(members, ranking, ~exceeds_limit, np.ones(len(members), bool), threshold)
    return pairs, members.take(ranking.rows[in_oversized_bucket])


def pair_with_pivots(
    members: pa.RecordBatch, pivots: pa.RecordBatch, threshold: float
) -> Iterator[pa.RecordBatch]:
    """Yield the PAIRS of each member with the higher-ranked pivots of its bucket.

    A document's buckets mostly have the same pivots. If `members` is sorted by key, such pairs occur once.
    """
    for offset in range(0, len(members), _CHUNK_SIZE):
        chunk = members[offset : offset + _CHUNK_SIZE]
        chunk_pivots = pivots.filter(pc.is_in(pivots["bucket"], chunk["bucket"]))
        combined = parquet.concat_batches(MEMBERS, [chunk, chunk_pivots])
        ranking = rank_rows(combined, "bucket")  # stable, so a member precedes its own copy in `pivots`
        is_pivot = ranking.rows >= len(chunk)
        is_core = _is_core(combined, threshold)[ranking.rows]
        yield from _iter_pairs(combined, ranking, ~is_pivot & is_core, is_pivot, threshold)
        yield from _iter_pairs(combined, ranking, ~is_pivot & ~is_core, is_pivot & is_core, threshold)


def deduplicate_pairs(pairs: pa.RecordBatch) -> pa.RecordBatch:
    """Return the distinct pairs. Two documents that share several buckets are paired once per bucket."""
    return parquet.to_record_batch(pa.table(pairs).group_by(PAIRS.names, use_threads=False).aggregate([]))


def _is_core(members: pa.RecordBatch, threshold: float) -> np.ndarray:
    sizes = members["shingle_count"].to_numpy()
    return np.asarray(members["max_overlap"].to_numpy() >= get_min_overlaps(sizes, sizes, threshold))


def _iter_pairs(
    members: pa.RecordBatch,
    ranking: Ranking,
    can_be_duplicate: np.ndarray,
    can_represent: np.ndarray,
    threshold: float,
) -> Iterator[pa.RecordBatch]:
    """Yield PAIRS within a scope, or with a global member, unless their overlap cannot reach `threshold`.

    The two masks have one value per position of `ranking`.
    """
    keys = members["key"].to_numpy()[ranking.rows]
    sizes = members["shingle_count"].to_numpy()[ranking.rows]
    max_overlaps = members["max_overlap"].to_numpy()[ranking.rows]
    global_stops = ranking.group_starts + _count_other_scope_members(ranking)
    all_positions = np.flatnonzero(can_be_duplicate & (ranking.tiers != AGAINST))
    candidates = np.flatnonzero(can_represent)
    for offset in range(0, len(all_positions), _CHUNK_SIZE):
        positions = all_positions[offset : offset + _CHUNK_SIZE]
        starts = np.concatenate([ranking.scope_starts[positions], ranking.group_starts[positions]])
        stops = np.concatenate([positions, global_stops[positions]])
        duplicates, representatives = _pair_with_ranges(np.tile(positions, 2), candidates, starts, stops)
        min_overlaps = get_min_overlaps(sizes[duplicates], sizes[representatives], threshold)
        can_match = np.minimum(max_overlaps[duplicates], max_overlaps[representatives]) >= min_overlaps
        columns = [keys[duplicates[can_match]], keys[representatives[can_match]]]
        yield deduplicate_pairs(pa.record_batch(columns, PAIRS))


def _pair_with_ranges(
    positions: np.ndarray, candidates: np.ndarray, starts: np.ndarray, stops: np.ndarray
) -> Pairs:
    """Pair `positions[i]` with each of the sorted `candidates` that is in range(starts[i], stops[i])."""
    first_indices = candidates.searchsorted(starts)
    lengths = candidates.searchsorted(stops) - first_indices
    first_pair_indices = np.cumsum(lengths) - lengths
    indices = np.arange(lengths.sum()) + np.repeat(first_indices - first_pair_indices, lengths)
    return Pairs(np.repeat(positions, lengths), candidates[indices])


def _count_other_scope_members(ranking: Ranking) -> np.ndarray:
    """Return the number of global members in each position's bucket, or 0 for a global member."""
    is_global = ranking.scopes == GLOBAL_SCOPE
    return np.where(is_global, 0, _count_per_group(ranking.group_starts, is_global))


def _count_per_group(starts: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return, for each position, how many positions with the same start are in `mask`."""
    return np.asarray(np.bincount(starts[mask], minlength=len(starts))[starts])
