"""The shuffle steps that turn buckets into candidate pairs, in the order in which they run."""

import numpy as np
import pyarrow as pa

from corpus import schema
from corpus.io import parquet
from dedup import buckets
from dedup.buckets import MEMBERS, PAIRS
from dedup.keys import find_key_range, is_in_sorted
from dedup.lsh import GLOBAL_SCOPE, RANK_INPUT_COLUMNS
from jobs.spark.task import DRIVER, InputBatches, partition_batch
from jobs.stages.dedup.collisions import receive_collisions
from jobs.stages.dedup.context import Messages, RoundCounts, SearchContext, split_by_schema

# Most oversized LSH buckets hold duplicates of one page, which a single pivot removes.
BAND_PIVOT_COUNT = 1
SHINGLE_PIVOT_COUNT = buckets.MAX_EXHAUSTIVE_BUCKET_SIZE

# Scratch tables, one file per group.
COLLIDING_KEYS_TABLE = "colliding-keys"  # the `key` of each document that shares a band, sorted
OVERSIZED_BANDS_TABLE = "oversized-bands"  # the `key` of each band in an oversized bucket, sorted


def send_band_members(context: SearchContext, group_index: int, input_batches: InputBatches) -> Messages:
    """Start the first round, whose buckets are those of the colliding LSH bands."""
    bands = receive_collisions(context, group_index, input_batches)
    context.write_table(COLLIDING_KEYS_TABLE, group_index, pa.record_batch({"key": bands["key"].unique()}))
    zeros = pa.repeat(0, len(bands))
    entries = bands.append_column("shingle_count", zeros).append_column("max_overlap", zeros)
    yield from send_members(context, 0, group_index, entries)


def send_members(
    context: SearchContext, round_index: int, group_index: int, entries: pa.RecordBatch
) -> Messages:
    """Store the group's MEMBERS, and send a bounded number of them to each bucket.

    `entries` has `key`, by which it is sorted, and the columns of MEMBERS that are not ranks.
    """
    entry_keys = entries["key"].to_numpy()
    member_batches = []
    for batch in context.iter_signatures(group_index, RANK_INPUT_COLUMNS) if len(entries) else ():
        key_range = find_key_range(entry_keys, batch.keys[0], batch.keys[-1])
        rows = batch.keys.searchsorted(entry_keys[key_range])
        columns = {name: column.take(rows) for name, column in context.build_rank_columns(batch).items()}
        columns |= {name: entries[name][key_range] for name in entries.schema.names}
        member_batches.append(schema.build_batch(MEMBERS, len(rows), **columns))
    members = parquet.concat_batches(MEMBERS, member_batches)
    context.write_table(_get_members_table(round_index), group_index, members)
    yield from context.send_to_buckets(buckets.truncate_buckets(members, context.settings.threshold))


def generate_pairs(context: SearchContext, round_index: int, _: int, input_batches: InputBatches) -> Messages:
    """Send small buckets' PAIRS to the duplicates' groups, and oversized buckets' pivots to the members'."""
    threshold = context.settings.threshold
    members = parquet.concat_batches(MEMBERS, input_batches)
    pair_batches, oversized_members = buckets.pair_exhaustively(members, threshold)
    for pairs in pair_batches:
        yield from context.send_to_groups(pairs, "duplicate")
    if len(oversized_members):
        pivot_count = SHINGLE_PIVOT_COUNT if round_index else BAND_PIVOT_COUNT
        pivots = buckets.select_pivots(oversized_members, pivot_count, threshold)
        yield from _send_pivots(context, pivots, oversized_members)
        yield DRIVER, RoundCounts(has_oversized_bucket=True)


def receive_pairs(
    context: SearchContext, round_index: int, group_index: int, input_batches: InputBatches
) -> pa.RecordBatch:
    """Return the distinct PAIRS whose duplicate is in the group, including those with the received pivots."""
    pairs, pivots = split_by_schema(input_batches, PAIRS, MEMBERS)
    members = schema.build_batch(MEMBERS, 0)
    if len(pivots):
        members = context.read_table(_get_members_table(round_index), group_index)
        members = members.filter(is_in_sorted(members["bucket"].to_numpy(), np.unique(pivots["bucket"])))
    if round_index == 0:
        context.write_table(OVERSIZED_BANDS_TABLE, group_index, members.select(["key"]))
    pivot_pairs = buckets.pair_with_pivots(members, pivots, context.settings.threshold)
    return buckets.deduplicate_pairs(parquet.concat_batches(PAIRS, [pairs, *pivot_pairs]))


def _get_members_table(round_index: int) -> str:
    return f"members-{round_index}"


def _send_pivots(context: SearchContext, pivots: pa.RecordBatch, members: pa.RecordBatch) -> Messages:
    """Send each pivot to the groups with a member in its bucket and scope. A global pivot has all scopes."""
    group_indices = pa.array(context.get_group_indices(members["key"]))
    scope_requests = members.select(["bucket", "scope"]).append_column("group", group_indices)
    global_requests = schema.replace_columns(scope_requests, scope=GLOBAL_SCOPE)
    requests = pa.Table.from_batches([scope_requests, global_requests])
    requests = requests.group_by(requests.column_names, use_threads=False).aggregate([])
    joined = pa.table(pivots).join(requests, ["bucket", "scope"], join_type="inner", use_threads=False)
    return partition_batch(parquet.to_record_batch(joined.select(MEMBERS.names)), joined["group"].to_numpy())
