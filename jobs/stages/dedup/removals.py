"""The shuffle steps that write removals as overlays, and summarize the duplicate clusters."""

import dataclasses
import itertools
from collections import Counter
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.io import parquet
from dedup.keys import (
    find_key_range,
    get_file_indices,
    get_row_indices,
    is_in_sorted,
    pack_keys,
    select_file_rows,
)
from jobs.spark.task import DRIVER, InputBatches
from jobs.stages.dedup.candidates import COLLIDING_KEYS_TABLE
from jobs.stages.dedup.collisions import EXACT_EDGES_TABLE, LOCAL_EXACT_EDGES_TABLE, receive_collisions
from jobs.stages.dedup.context import EDGES, Messages, SearchContext, map_concurrently
from jobs.store.partitions import build_overlay, write_overlay

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

STAGE_NAME = "dedup"
EXACT_DUPLICATE = "exact_duplicate"
NEAR_DUPLICATE = "near_duplicate"
LARGEST_CLUSTER_COUNT = 5  # shown in the report

# The documents that are removed in favor of each representative.
CLUSTERS = pa.schema(
    [
        ("representative", pa.int64()),
        ("removed_count", pa.int64()),
        ("duplicate_count", pa.int64()),  # the sum of theirs
        ("first_duplicate", pa.int64()),
    ]
)
_DUPLICATE_COUNTS = pa.schema([("key", pa.int64()), ("duplicate_count", pa.int64())])

# Scratch tables, one file per group, in key order.
_FINAL_EDGES_TABLE = "final-edges"  # one for each removed input document
_DUPLICATE_COUNTS_TABLE = "duplicate-counts"  # of the input documents, before this search


class Cluster(NamedTuple):
    size: int  # including the representative
    representative_key: int
    first_duplicate_key: int


@dataclasses.dataclass(frozen=True)
class GroupSummary:
    changed_partitions: list[int]  # the indices of those that have an overlay
    cluster_sizes: Counter[int]  # the number of clusters, by size
    largest_clusters: list[Cluster]


def get_overlay_url(path_prefix: str, partition_index: int) -> str:
    return f"{path_prefix}-{partition_index}.parquet"


def send_removals(context: SearchContext, removals_table: str | None, group_index: int) -> Messages:
    """Send an edge to a kept document to the group of each near-duplicate and each remote exact duplicate."""
    near_edges = (
        context.read_table(removals_table, group_index) if removals_table else schema.build_batch(EDGES, 0)
    )
    edges = _add_exact_edges(near_edges, context.read_table(EXACT_EDGES_TABLE, group_index))
    yield from context.send_to_groups(edges, "duplicate")


def send_clusters(context: SearchContext, group_index: int, input_batches: InputBatches) -> Messages:
    """Store all of the group's removals, and send their CLUSTERS to the representatives' groups."""
    edges = parquet.concat_batches(EDGES, input_batches).sort_by("duplicate")
    edges = _add_exact_edges(edges, context.read_table(LOCAL_EXACT_EDGES_TABLE, group_index))
    edges = edges.filter(~context.is_against(edges["duplicate"])).sort_by("duplicate")
    context.write_table(_FINAL_EDGES_TABLE, group_index, edges)

    counts = _read_duplicate_counts(context, group_index)
    context.write_table(_DUPLICATE_COUNTS_TABLE, group_index, counts)
    removed_rows = counts["key"].to_numpy().searchsorted(edges["duplicate"].to_numpy())
    partial_clusters = schema.build_batch(
        CLUSTERS,
        len(edges),
        representative=edges["representative"],
        removed_count=1,
        duplicate_count=counts["duplicate_count"].take(removed_rows),
        first_duplicate=edges["duplicate"],
    )
    yield from context.send_to_groups(partial_clusters, "representative")


def merge_clusters(clusters: DataFrame) -> DataFrame:
    """Return one CLUSTERS row per representative."""
    from pyspark.sql import functions

    return clusters.groupBy("representative", "destination").agg(
        functions.sum("removed_count").alias("removed_count"),
        functions.sum("duplicate_count").alias("duplicate_count"),
        functions.min("first_duplicate").alias("first_duplicate"),
    )


def write_removals(
    context: SearchContext, path_prefix: str, group_index: int, input_batches: InputBatches
) -> Messages:
    """Write the group's overlays, and send its GroupSummary to the driver."""
    clusters = parquet.concat_batches(CLUSTERS, input_batches)
    changed_partitions = _write_overlays(context, path_prefix, group_index, clusters)

    sizes = clusters["removed_count"].to_numpy() + 1
    representatives = clusters["representative"].to_numpy()
    first_duplicates = clusters["first_duplicate"].to_numpy()
    text_partitions = [
        index for index, signed in context.read_group(group_index).items() if not signed.is_originals
    ]
    has_text = np.isin(get_file_indices(representatives), text_partitions)
    rows = np.lexsort((representatives, -sizes))
    largest_clusters = [
        Cluster(int(sizes[row]), int(representatives[row]), int(first_duplicates[row]))
        for row in rows[has_text[rows]][:LARGEST_CLUSTER_COUNT]
    ]
    yield DRIVER, GroupSummary(changed_partitions, Counter(sizes.tolist()), largest_clusters)


def write_band_marks(
    context: SearchContext, path_prefix: str, group_index: int, input_batches: InputBatches
) -> Messages:
    """Write overlays that only set `shares_band`, and send each changed partition's index to the driver."""
    colliding_keys = receive_collisions(context, group_index, input_batches)["key"].unique().to_numpy()
    for partition_index in context.read_input_group(group_index):
        overlay = build_overlay(
            STAGE_NAME, select_file_rows(colliding_keys, partition_index), shares_band=True
        )
        if write_overlay(get_overlay_url(path_prefix, partition_index), [overlay]):
            yield DRIVER, partition_index


def _add_exact_edges(sorted_edges: pa.RecordBatch, exact_edges: pa.RecordBatch) -> pa.RecordBatch:
    """Return both sets of EDGES. An exact duplicate of a removed document takes over that document's edge."""
    removed_keys = sorted_edges["duplicate"].to_numpy()
    exact_representatives = exact_edges["representative"].to_numpy()
    is_redirected = is_in_sorted(exact_representatives, removed_keys)
    redirected_edges = schema.replace_columns(
        sorted_edges.take(removed_keys.searchsorted(exact_representatives[is_redirected])),
        duplicate=exact_edges["duplicate"].filter(is_redirected),
    )
    return parquet.concat_batches(EDGES, [sorted_edges, redirected_edges, exact_edges.filter(~is_redirected)])


def _read_duplicate_counts(context: SearchContext, group_index: int) -> pa.RecordBatch:
    """Return each input document's count from an earlier command, or else 1."""
    group = context.read_input_group(group_index)

    def read_counts(index: int) -> pa.RecordBatch:
        batches = (
            pa.record_batch(
                [pack_keys(index, rows), batch["duplicate_count"].fill_null(1)], _DUPLICATE_COUNTS
            )
            for rows, batch in group[index].partition.iter_kept_rows(["duplicate_count"])
        )
        return parquet.concat_batches(_DUPLICATE_COUNTS, batches)

    return parquet.concat_batches(_DUPLICATE_COUNTS, map_concurrently(read_counts, group))


def _write_overlays(
    context: SearchContext, path_prefix: str, group_index: int, clusters: pa.RecordBatch
) -> list[int]:
    """Drop the removed documents, and set `duplicate_count` and `shares_band` on the others.

    Returns the indices of the partitions that got an overlay.
    """
    edges = context.read_table(_FINAL_EDGES_TABLE, group_index)
    removed_keys = edges["duplicate"].to_numpy()
    removal_overlay = build_overlay(
        STAGE_NAME,
        get_row_indices(removed_keys),
        reason=pc.if_else(edges["similarity"].is_null(), EXACT_DUPLICATE, NEAR_DUPLICATE),
        duplicate_of=edges["representative_id"],
        similarity=edges["similarity"].fill_null(1.0),
        matches_against=context.is_against(edges["representative"]),
    )

    counts = context.read_table(_DUPLICATE_COUNTS_TABLE, group_index)
    counts = counts.filter(~is_in_sorted(counts["key"].to_numpy(), removed_keys))
    kept_keys = counts["key"].to_numpy()
    added_counts = clusters["duplicate_count"].take(pc.index_in(counts["key"], clusters["representative"]))
    colliding_keys = context.read_table(COLLIDING_KEYS_TABLE, group_index)["key"].to_numpy()
    kept_overlay = build_overlay(
        STAGE_NAME,
        get_row_indices(kept_keys),
        duplicate_count=pc.add(counts["duplicate_count"], added_counts.fill_null(0)),
        shares_band=pc.if_else(is_in_sorted(kept_keys, colliding_keys), True, None),
    )

    removed_partitions = get_file_indices(removed_keys)
    kept_partitions = get_file_indices(kept_keys)

    def write_partition(index: int) -> bool:
        overlays = [
            removal_overlay[find_key_range(removed_partitions, index, index)],
            kept_overlay[find_key_range(kept_partitions, index, index)],
        ]
        return write_overlay(get_overlay_url(path_prefix, index), overlays)

    indices = list(context.read_input_group(group_index))
    return list(itertools.compress(indices, map_concurrently(write_partition, indices)))
