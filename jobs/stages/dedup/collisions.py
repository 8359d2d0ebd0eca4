"""The shuffle steps that find equal digests and equal LSH bands, in the order in which they run.

Bands, 16 rows for each document, travel as Arrow batches. With a DataFrame window in place of
`find_collisions`, the search took 22 CPU seconds instead of 5 on 308,000 documents: 40% of the command.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from corpus import schema
from corpus.io import parquet
from dedup import lsh, minhash
from dedup.keys import is_in_sorted, pack_keys
from dedup.lsh import DIGESTS, RANK_INPUT_COLUMNS
from jobs.spark.task import InputBatches, partition_batch
from jobs.stages.dedup.context import EDGES, Messages, SearchContext, SignatureBatch

BANDS = pa.schema([("bucket", pa.int64()), ("key", pa.int64())])

# Scratch tables, one file per group.
LOCAL_EXACT_EDGES_TABLE = "local-exact-edges"  # EDGES within the group
EXACT_EDGES_TABLE = "exact-edges"  # EDGES among the other documents, whose representative is in the group
_LOCAL_COLLISIONS_TABLE = "local-collisions"  # BANDS that share their bucket within the group

_DIGEST_INPUT_COLUMNS = [*RANK_INPUT_COLUMNS, "digest"]


def send_digests(context: SearchContext, group_index: int) -> Messages:
    """Store the exact duplicates within the group, and send every other digest to its shuffle partition."""
    digests = parquet.concat_batches(DIGESTS, _iter_digests(context, group_index))
    pairs = lsh.find_exact_duplicates(digests)
    context.write_table(LOCAL_EXACT_EDGES_TABLE, group_index, _build_exact_edges(digests, pairs))
    digests = digests.take(np.delete(np.arange(len(digests)), pairs.duplicates))
    yield from partition_batch(digests, lsh.get_digest_prefixes(digests) % context.shuffle_partition_count)


def find_exact_duplicates(context: SearchContext, _: int, input_batches: InputBatches) -> Messages:
    """Send an edge for each exact duplicate to the groups of both of its documents."""
    digests = parquet.concat_batches(DIGESTS, input_batches)
    edges = _build_exact_edges(digests, lsh.find_exact_duplicates(digests))
    duplicate_groups = context.get_group_indices(edges["duplicate"])
    crosses_groups = duplicate_groups != context.get_group_indices(edges["representative"])
    yield from context.send_to_groups(edges, "duplicate")
    yield from context.send_to_groups(edges.filter(crosses_groups), "representative")


def send_distinct_bands(context: SearchContext, group_index: int, input_batches: InputBatches) -> Messages:
    """Store the exact duplicates' edges, and send every other document's bands."""
    edges = parquet.concat_batches(EDGES, input_batches)
    has_local_representative = context.get_group_indices(edges["representative"]) == group_index
    context.write_table(EXACT_EDGES_TABLE, group_index, edges.filter(has_local_representative))
    local_edges = context.read_table(LOCAL_EXACT_EDGES_TABLE, group_index)
    removed_keys = np.sort(np.concatenate([edges["duplicate"], local_edges["duplicate"]]))
    yield from send_bands(context, removed_keys, group_index)


def send_bands(context: SearchContext, sorted_excluded_keys: np.ndarray, group_index: int) -> Messages:
    """Store the collisions within the group, and send one of the group's bands for each distinct bucket."""
    band_count, rows_per_band = minhash.choose_lsh_parameters(context.settings)
    band_batches = []
    for batch in context.iter_signatures(group_index, ["signature"]):
        is_included = ~is_in_sorted(batch.keys, sorted_excluded_keys)
        signatures = minhash.to_signature_matrix(batch.signatures["signature"])
        buckets = minhash.compute_band_hashes(signatures, band_count, rows_per_band)[is_included].ravel()
        band_batches.append(pa.record_batch([buckets, batch.keys[is_included].repeat(band_count)], BANDS))
    bands = parquet.concat_batches(BANDS, band_batches)
    is_colliding = lsh.find_collisions(bands["bucket"].to_numpy())
    collisions = bands.filter(is_colliding)
    context.write_table(_LOCAL_COLLISIONS_TABLE, group_index, collisions)
    _, first_rows = np.unique(collisions["bucket"].to_numpy(), return_index=True)
    distinct_bands = [bands.filter(~is_colliding), collisions.take(first_rows)]
    yield from context.send_to_buckets(parquet.concat_batches(BANDS, distinct_bands))


def find_collisions(context: SearchContext, _: int, input_batches: InputBatches) -> Messages:
    """Send the bands that share their bucket with another group back to their groups."""
    bands = parquet.concat_batches(BANDS, input_batches)
    yield from context.send_to_groups(bands.filter(lsh.find_collisions(bands["bucket"].to_numpy())), "key")


def receive_collisions(
    context: SearchContext, group_index: int, input_batches: InputBatches
) -> pa.RecordBatch:
    """Return the group's BANDS that share their bucket with any other document, sorted by key."""
    local_bands = context.read_table(_LOCAL_COLLISIONS_TABLE, group_index)
    remote_bands = parquet.concat_batches(BANDS, input_batches)
    is_local = is_in_sorted(remote_bands["bucket"].to_numpy(), np.sort(local_bands["bucket"].to_numpy()))
    return parquet.concat_batches(BANDS, [local_bands, remote_bands.filter(~is_local)]).sort_by("key")


def _iter_digests(context: SearchContext, group_index: int) -> Iterator[pa.RecordBatch]:
    for batch in context.iter_signatures(group_index, _DIGEST_INPUT_COLUMNS):
        columns = context.build_rank_columns(batch)
        yield schema.build_batch(DIGESTS, len(batch.keys), **columns, digest=batch.signatures["digest"])
    input_columns = [*_DIGEST_INPUT_COLUMNS, "duplicate_of"]
    for partition_index, signed in context.read_group(group_index).items():
        for rows in signed.iter_near_duplicates(input_columns, context.settings.threshold):
            batch = SignatureBatch(pack_keys(partition_index, rows["row"]), rows, is_against=True)
            columns = context.build_rank_columns(batch) | {
                "tier": lsh.AGAINST_DUPLICATE,
                "id": rows["duplicate_of"],
                "digest": rows["digest"],
                "similarity": rows["similarity"],
            }
            yield schema.build_batch(DIGESTS, len(rows), **columns)


def _build_exact_edges(digests: pa.RecordBatch, pairs: lsh.Pairs) -> pa.RecordBatch:
    representatives = digests.take(pairs.representatives)
    return schema.build_batch(
        EDGES,
        len(representatives),
        duplicate=digests["key"].take(pairs.duplicates),
        representative=representatives["key"],
        representative_id=representatives["id"],
        similarity=representatives["similarity"],
    )
