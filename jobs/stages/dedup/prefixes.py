"""The shuffle steps that start a later round: prefix filtering of the documents in oversized LSH buckets.

Such a document is pending if it is kept, or if the last resolution changed its representative. That
representative may be removed next, and a cluster would then take a round for each of its members.
`removals_tables` has the scratch table of each resolution so far.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.io import parquet
from dedup import lsh, prefix
from dedup.buckets import MAX_EXHAUSTIVE_BUCKET_SIZE, MEMBERS
from dedup.keys import is_in_sorted
from jobs.spark.task import DRIVER, InputBatches, partition_batch, partition_batches
from jobs.stages.dedup.candidates import OVERSIZED_BANDS_TABLE, send_members
from jobs.stages.dedup.context import Messages, SearchContext

# The number of documents that have a shingle: in one batch of `group`, or in a reply the total.
FREQUENCIES = pa.schema([("bucket", pa.int64()), ("frequency", pa.int32()), ("group", pa.int32())])

_ENTRIES = pa.schema([MEMBERS.field(name) for name in ("key", "bucket", "shingle_count", "max_overlap")])


class PendingSize(NamedTuple):
    """The size of a group's pending documents."""

    band_count: int
    shingle_count: int


def store_pending(
    context: SearchContext, removals_tables: Sequence[str], round_index: int, group_index: int
) -> Messages:
    """Store the shingles of the group's pending documents, and send their PendingSize to the driver."""
    band_keys = _read_pending_bands(context, removals_tables, group_index)
    shingle_count = context.store_shingles(round_index, group_index, np.unique(band_keys))
    yield DRIVER, PendingSize(len(band_keys), shingle_count)


def send_frequencies(
    context: SearchContext,
    removals_tables: Sequence[str],
    round_index: int,
    partition_count: int,
    group_index: int,
) -> Messages:
    """Send the FREQUENCIES of each batch of pending documents to `partition_count` shuffle partitions."""
    keys = np.unique(_read_pending_bands(context, removals_tables, group_index))

    def iter_frequencies() -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        for batch in context.iter_shingles(round_index, group_index, keys):
            buckets, counts = np.unique(prefix.get_shingle_buckets(batch.shingles), return_counts=True)
            rows = schema.build_batch(
                FREQUENCIES, len(buckets), bucket=buckets, frequency=counts, group=group_index
            )
            yield buckets % partition_count, rows

    return partition_batches(iter_frequencies(), partition_count)


def sum_frequencies(_: int, input_batches: InputBatches) -> Messages:
    """Send the total frequency of each shingle that documents share, once to each group that has it."""
    frequencies = parquet.concat_batches(FREQUENCIES, input_batches)
    buckets = frequencies["bucket"].to_numpy()
    is_shared = lsh.find_collisions(buckets) | (frequencies["frequency"].to_numpy() > 1)
    shared = pa.table(frequencies.filter(is_shared))
    totals = shared.group_by("bucket", use_threads=False).aggregate([("frequency", "sum")])
    requests = shared.group_by(["bucket", "group"], use_threads=False).aggregate([])
    joined = requests.join(totals, "bucket", join_type="inner", use_threads=False)
    capped_totals = pc.min_element_wise(joined["frequency_sum"], np.iinfo(np.int32).max)
    replies = schema.build_batch(
        FREQUENCIES, len(joined), bucket=joined["bucket"], frequency=capped_totals, group=joined["group"]
    )
    return partition_batch(replies, replies["group"].to_numpy())


def send_prefix_members(
    context: SearchContext,
    removals_tables: Sequence[str],
    round_index: int,
    group_index: int,
    input_batches: InputBatches,
) -> Messages:
    """Make each pending document a member of the buckets of its rarest shared shingles."""
    frequencies = parquet.concat_batches(FREQUENCIES, input_batches).sort_by("bucket")
    shared = prefix.SharedShingles(frequencies["bucket"].to_numpy(), frequencies["frequency"].to_numpy())
    keys = np.unique(_read_pending_bands(context, removals_tables, group_index))
    threshold = context.settings.threshold
    entry_batches = []
    for batch in context.iter_shingles(round_index, group_index, keys):
        prefixes = prefix.select_prefixes(batch.shingles, shared, threshold, MAX_EXHAUSTIVE_BUCKET_SIZE)
        entries = schema.build_batch(
            _ENTRIES,
            len(prefixes.documents),
            key=batch.keys[prefixes.documents],
            bucket=prefixes.buckets,
            shingle_count=prefixes.shingle_counts,
            max_overlap=prefixes.max_overlaps,
        )
        entry_batches.append(entries)
    return send_members(context, round_index, group_index, parquet.concat_batches(_ENTRIES, entry_batches))


def _read_pending_bands(
    context: SearchContext, removals_tables: Sequence[str], group_index: int
) -> np.ndarray:
    """Return the key of each band in an oversized bucket whose document is pending."""
    keys = np.asarray(context.read_table(OVERSIZED_BANDS_TABLE, group_index)["key"].to_numpy())
    if not removals_tables:
        return keys
    edges = context.read_table(removals_tables[-1], group_index)
    is_stable = np.ones(len(edges), bool)
    if len(removals_tables) > 1:
        previous_edges = context.read_table(removals_tables[-2], group_index)
        previous_rows = pc.index_in(edges["duplicate"], previous_edges["duplicate"])
        has_changed = pc.not_equal(
            edges["representative"], previous_edges["representative"].take(previous_rows)
        )
        is_stable = ~schema.to_bool_array(has_changed)
    return keys[~is_in_sorted(keys, edges["duplicate"].to_numpy()[is_stable])]
