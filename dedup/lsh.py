"""Ranks documents, and finds equal digests and LSH band hashes."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from corpus import schema

# Tiers; a lower one ranks higher. AGAINST_DUPLICATE is an earlier run's near-duplicate, which has no bands.
AGAINST, AGAINST_DUPLICATE, CURATED, CRAWLED = range(4)
GLOBAL_SCOPE = 0  # of every tier but CRAWLED: such documents are compared with those of every scope

# The columns that rank documents. `key` is unique, and increases in input order.
RANKS = pa.schema(
    [
        ("key", pa.int64()),
        ("tier", pa.int8()),
        ("scope", pa.int64()),
        ("quality", pa.float64()),
        ("id", pa.string()),
    ]
)
# For an AGAINST_DUPLICATE, `id` and `similarity` refer to its representative. Otherwise `similarity` is null.
DIGESTS = pa.schema([*RANKS, ("digest", pa.binary(16)), ("similarity", pa.float64())])
RANK_INPUT_COLUMNS = ["id", "source", "snapshot", "quality"]  # what `build_rank_columns` reads

_RANK_ORDER = [("tier", "ascending"), ("quality", "descending"), ("id", "ascending"), ("key", "ascending")]


class Pairs(NamedTuple):
    """Pairs of indices. In each, the representative ranks higher, so the duplicate is the one to remove."""

    duplicates: np.ndarray
    representatives: np.ndarray


@dataclasses.dataclass(frozen=True)
class Ranking:
    """A batch sorted by group (digest or bucket), scope and rank. Each array has one value per position."""

    rows: np.ndarray  # the row in the unsorted batch
    tiers: np.ndarray
    scopes: np.ndarray
    group_starts: np.ndarray  # the first position of the same group
    scope_starts: np.ndarray  # the first position of the same group and scope


def build_rank_columns(
    signatures: pa.RecordBatch, keys: np.ndarray, is_against: bool, scope_by_snapshot: bool
) -> dict[str, pa.Array]:
    """Return the columns of RANKS for a batch of signatures."""
    is_crawled = pc.equal(signatures["source"], schema.CRAWL_SOURCE).fill_null(True)
    if is_against:
        tiers = np.full(len(keys), AGAINST)
    else:
        tiers = np.where(is_crawled.to_numpy(zero_copy_only=False), CRAWLED, CURATED)
    snapshots = signatures["snapshot"].fill_null("").dictionary_encode()
    scope_names = [name if scope_by_snapshot else "" for name in snapshots.dictionary.to_pylist()]
    scope_ids = np.array([_hash_scope_name(name) for name in scope_names], np.int64)
    scopes = np.where(tiers == CRAWLED, scope_ids[snapshots.indices.to_numpy()], GLOBAL_SCOPE)
    return {
        "key": pa.array(keys),
        "tier": pa.array(tiers, pa.int8()),
        "scope": pa.array(scopes),
        "quality": signatures["quality"].fill_null(-np.inf),
        "id": signatures["id"],
    }


def find_collisions(hashes: np.ndarray) -> np.ndarray:
    """Return a mask of the values that occur more than once in `hashes`."""
    sorted_hashes = np.sort(hashes)
    repeated_hashes = sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]
    is_repeated = pc.is_in(pa.array(hashes), pa.array(repeated_hashes))
    return np.asarray(is_repeated.to_numpy(zero_copy_only=False))


def get_digest_prefixes(batch: pa.RecordBatch) -> np.ndarray:
    """Return the first 64 bits of each value in the `digest` column, as int64."""
    digests = batch["digest"]
    data = digests.buffers()[1] or b""
    halves = np.frombuffer(data, np.int64, 2 * len(batch), digests.type.byte_width * digests.offset)
    return halves[::2]


def find_exact_duplicates(digests: pa.RecordBatch) -> Pairs:
    """Pair each exact duplicate's row with the top-ranked row of equal digest, in its or the global scope."""
    colliding_rows = np.flatnonzero(find_collisions(get_digest_prefixes(digests)))
    ranking = rank_rows(digests.take(colliding_rows), "digest")
    rows = colliding_rows[ranking.rows]
    has_global_member = ranking.scopes[ranking.group_starts] == GLOBAL_SCOPE
    top_positions = np.where(has_global_member, ranking.group_starts, ranking.scope_starts)
    is_duplicate = top_positions != np.arange(len(rows))
    return Pairs(rows[is_duplicate], rows[top_positions[is_duplicate]])


def rank_rows(batch: pa.RecordBatch, group_column: str) -> Ranking:
    sort_keys = [(group_column, "ascending"), ("scope", "ascending"), *_RANK_ORDER]
    rows = pc.sort_indices(batch, sort_keys).to_numpy().astype(np.int64)
    groups = batch[group_column].take(rows)
    scopes = batch["scope"].to_numpy()[rows]
    is_group_start = np.ones(len(rows), bool)
    is_group_start[1:] = pc.not_equal(groups[1:], groups[:-1]).to_numpy(zero_copy_only=False)
    is_scope_start = is_group_start | (scopes != np.roll(scopes, 1))
    positions = np.arange(len(rows))
    return Ranking(
        rows=rows,
        tiers=batch["tier"].to_numpy()[rows],
        scopes=scopes,
        group_starts=np.maximum.accumulate(positions * is_group_start),
        scope_starts=np.maximum.accumulate(positions * is_scope_start),
    )


def _hash_scope_name(name: str) -> int:
    """Return a positive int64, which differs from GLOBAL_SCOPE and sorts after it."""
    return xxhash.xxh3_64_intdigest(name.encode()) >> 1 | 1
