"""The shuffle steps that compute the exact Jaccard similarity of candidate pairs."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.batching import group_by_size
from corpus.io import parquet
from dedup import jaccard
from dedup.buckets import PAIRS
from dedup.keys import find_key_range
from dedup.originals import to_shingles
from jobs.spark.task import DRIVER, InputBatches
from jobs.stages.dedup.candidates import receive_pairs
from jobs.stages.dedup.context import EDGES, SHINGLES, Messages, RoundCounts, SearchContext

# A group asks for the shingles of each representative of its candidate pairs.
REQUESTS = pa.schema([("key", pa.int64()), ("group", pa.int32())])
MAX_COMPARISON_BYTES = 128 << 20  # verified with one pass over the group's texts


def get_edges_table(round_index: int) -> str:
    """Return the name of the scratch table with a round's EDGES, stored by the duplicate's group."""
    return f"edges-{round_index}"


def request_shingles(
    context: SearchContext, round_index: int, group_index: int, input_batches: InputBatches
) -> Messages:
    """Store the group's pairs that no earlier round compared, and request their representatives' shingles."""
    new_pairs = pa.table(receive_pairs(context, round_index, group_index, input_batches))
    for earlier_round in range(round_index):
        compared_pairs = pa.table(context.read_table(_get_pairs_table(earlier_round), group_index))
        new_pairs = new_pairs.join(compared_pairs, PAIRS.names, join_type="left anti", use_threads=False)
    pairs = parquet.to_record_batch(new_pairs).sort_by("duplicate")
    context.write_table(_get_pairs_table(round_index), group_index, pairs)
    yield DRIVER, RoundCounts(pair_count=len(pairs))
    keys = pairs["representative"].unique()
    yield from context.send_to_groups(
        schema.build_batch(REQUESTS, len(keys), key=keys, group=group_index), "key"
    )


def send_shingles(
    context: SearchContext, round_index: int, group_index: int, input_batches: InputBatches
) -> Messages:
    """Answer each request, in messages of bounded size however many groups ask for one document."""
    requests = parquet.concat_batches(REQUESTS, input_batches).sort_by("key")
    keys = requests["key"].to_numpy()
    destinations = requests["group"].to_numpy()
    for batch in context.iter_shingles(round_index, group_index, np.unique(keys)):
        representatives = batch.to_record_batch()
        key_range = find_key_range(keys, batch.keys[0], batch.keys[-1])
        requests_by_destination = key_range.start + np.argsort(destinations[key_range], kind="stable")
        boundaries = np.flatnonzero(np.diff(destinations[requests_by_destination])) + 1
        for request_indices in np.split(requests_by_destination, boundaries):
            rows = batch.keys.searchsorted(keys[request_indices])
            yield int(destinations[request_indices[0]]), representatives.take(rows)


def verify_pairs(
    context: SearchContext, round_index: int, group_index: int, input_batches: InputBatches
) -> Messages:
    """Store the pairs whose similarity reaches the threshold, as the group's edges of this round."""
    pairs = context.read_table(_get_pairs_table(round_index), group_index)
    edge_batches: list[pa.RecordBatch] = []
    for batches in group_by_size(input_batches, lambda batch: batch.nbytes, MAX_COMPARISON_BYTES):
        representatives = parquet.concat_batches(SHINGLES, batches)
        edge_batches += _compute_edges(context, round_index, group_index, pairs, representatives)
    edges = parquet.concat_batches(EDGES, edge_batches)
    edges = edges.sort_by([("duplicate", "ascending"), ("representative", "ascending")])
    context.write_table(get_edges_table(round_index), group_index, edges)
    yield DRIVER, RoundCounts(edge_counts=Counter({group_index: len(edges)}))


def _get_pairs_table(round_index: int) -> str:
    return f"pairs-{round_index}"


def _compute_edges(
    context: SearchContext,
    round_index: int,
    group_index: int,
    pairs: pa.RecordBatch,
    representatives: pa.RecordBatch,
) -> Iterator[pa.RecordBatch]:
    """Verify the `pairs`, which are sorted by duplicate, whose representative is in `representatives`."""
    representative_shingles = to_shingles(representatives["shingles"])
    pair_rows = pc.index_in(pairs["representative"], representatives["key"])
    all_duplicates = pairs["duplicate"].filter(pair_rows.is_valid()).to_numpy()
    all_representative_rows = pair_rows.drop_null().to_numpy()
    for batch in context.iter_shingles(round_index, group_index, np.unique(all_duplicates)):
        key_range = find_key_range(all_duplicates, batch.keys[0], batch.keys[-1])
        duplicates = all_duplicates[key_range]
        representative_rows = all_representative_rows[key_range]
        similarities = jaccard.compute_similarities(
            batch.shingles, batch.keys.searchsorted(duplicates), representative_shingles, representative_rows
        )
        is_edge = similarities >= context.settings.threshold
        edge_rows = representative_rows[is_edge]
        yield schema.build_batch(
            EDGES,
            len(edge_rows),
            duplicate=duplicates[is_edge],
            representative=representatives["key"].take(edge_rows),
            representative_id=representatives["id"].take(edge_rows),
            similarity=similarities[is_edge],
        )
