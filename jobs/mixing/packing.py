"""Moves each sample's tokens to its offset in the stream, and writes the sequences. Tokens are shuffled once.

    sorted partitions -OFFSETS-> input shards -SEGMENTS-> output shards

The validation stream follows the training stream, so one offset locates a token of either split.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from corpus.io import filesystem, parquet
from corpus.io.filesystem import FileEntry
from corpus.schema import BATCH_BYTES
from corpus.tokens.packing import SEGMENTS, SEQUENCES, pack_sequences, slice_documents, split_spans
from dedup.keys import get_file_indices, get_row_indices
from jobs.mixing.index import DocumentIndex, allocate_ranges
from jobs.mixing.input_shards import InputShard, SplitGroup
from jobs.mixing.ordering import SortedPartition, order_documents
from jobs.mixing.plan import MixPlan
from jobs.spark.runner import SparkRunner, create_temporary_url
from jobs.spark.shared_list import SharedList
from jobs.spark.task import DRIVER, InputBatches, Message, partition_batch, partition_batches
from jobs.store.cache_keys import compute_cache_key
from jobs.store.checkpoints import Checkpoint, save_checkpoint
from jobs.store.output_directory import OutputDirectory
from jobs.store.run_reader import SPLITS, Split, iter_batches

MAX_SHARD_TOKENS = 1 << 25  # a worker keeps three copies of a shard in memory, at 4 bytes per token
SMALL_MIX_SHARD_COUNT = 8  # for parallelism, if each shard still gets MIN_SHARD_TOKENS
MIN_SHARD_TOKENS = 1 << 21
BATCH_TOKENS = BATCH_BYTES // 4
OFFSETS = pa.schema([("start", pa.int64()), ("key", pa.int64()), ("length", pa.int64())])
_GROUPED_SEGMENTS = SEGMENTS.append(pa.field("group", pa.string()))


@dataclasses.dataclass(frozen=True)
class ShardResult:
    split: Split
    tokens_by_source: dict[str, int]
    tokens_by_group: dict[str, int]
    files: dict[str, FileEntry]


@dataclasses.dataclass(frozen=True)
class _StreamLayout:
    """How the stream is divided into output shards."""

    sequence_length: int
    end_id: int
    shard_paths: list[str]
    shard_boundaries: np.ndarray  # each shard's start offset, then the last shard's stop offset
    split_ranges: dict[Split, range]  # token offsets, excluding each split's last partial sequence


def write_sequence_shards(
    plan: MixPlan,
    runner: SparkRunner,
    output: OutputDirectory,
    index: DocumentIndex,
    quotas: Mapping[SplitGroup, int],
) -> list[ShardResult]:
    """Write the shards that are missing from `output`, and return the results of all shards in order."""
    layout = _create_layout(plan, quotas)

    def write_missing_shards(path_prefixes: Mapping[int, str]) -> list[Checkpoint[ShardResult]]:
        missing_shards = sorted(path_prefixes.items())
        missing_indices = np.array([shard_index for shard_index, _ in missing_shards])
        scratch_directory = create_temporary_url(f"{output.url}/work")
        partitions = order_documents(runner, index, quotas, plan.seed, scratch_directory)
        input_shards = runner.share_items(plan.shards)
        checkpoints = (
            runner.map_partitions(functools.partial(_send_offsets, layout), partitions)
            .shuffle_and_map(len(plan.shards), _send_segments, layout, input_shards, missing_indices)
            .shuffle_and_map(
                len(missing_indices), _write_partition, layout, output.url, runner.share_items(missing_shards)
            )
            .collect_results("Packing")
        )
        filesystem.remove_directory(scratch_directory)
        return checkpoints

    cache_key = compute_cache_key(index, list(quotas.items()), layout)
    checkpoints = output.write_outputs(
        "mix", cache_key, layout.shard_paths, len(layout.shard_paths), ShardResult, write_missing_shards
    )
    return [checkpoint.result for checkpoint in checkpoints]


def _create_layout(plan: MixPlan, quotas: Mapping[SplitGroup, int]) -> _StreamLayout:
    sequence_length = plan.sequence_length
    sequence_counts = {
        split: sum(quota for key, quota in quotas.items() if key.split == split) // sequence_length
        for split in SPLITS
    }
    split_ranges = allocate_ranges(
        {split: count * sequence_length for split, count in sequence_counts.items()}
    )
    shard_paths = []
    shard_boundaries = [0]
    for split, sequence_count in sequence_counts.items():
        shard_count = min(sequence_count, _choose_shard_count(len(split_ranges[split])))
        for shard_index in range(shard_count):
            stop_sequence = sequence_count * (shard_index + 1) // shard_count
            shard_paths.append(f"shards/{split}-{shard_index:05}.parquet")
            shard_boundaries.append(split_ranges[split].start + stop_sequence * sequence_length)
    return _StreamLayout(
        sequence_length, plan.tokenizer.end_id, shard_paths, np.array(shard_boundaries), split_ranges
    )


def _choose_shard_count(token_count: int) -> int:
    count_for_memory = math.ceil(token_count / MAX_SHARD_TOKENS)
    count_for_parallelism = min(SMALL_MIX_SHARD_COUNT, token_count // MIN_SHARD_TOKENS)
    return max(count_for_memory, count_for_parallelism)


def _send_offsets(layout: _StreamLayout, partition: SortedPartition) -> Iterator[Message]:
    """Send each sample's stream offset to the input shard that contains its document."""
    samples = parquet.read_file(partition.url, ["key", "length"])
    keys = samples["key"].to_numpy()
    lengths = samples["length"].to_numpy()
    split_range = layout.split_ranges[partition.split]
    starts = split_range.start + partition.start + lengths.cumsum() - lengths
    is_packed = starts < split_range.stop  # the others are in the last partial sequence
    offsets = pa.record_batch([starts, keys, lengths], OFFSETS).filter(is_packed)
    yield from partition_batch(offsets, get_file_indices(keys[is_packed]))


def _send_segments(
    layout: _StreamLayout,
    shards: SharedList[InputShard],
    missing_indices: np.ndarray,
    shard_index: int,
    input_batches: InputBatches,
) -> Iterator[Message]:
    """Send an input shard's tokens to the output shards. Partition i writes shard `missing_indices[i]`."""
    offsets = parquet.concat_batches(OFFSETS, input_batches).sort_by("key")
    partition_starts = layout.shard_boundaries[missing_indices]
    batches = (
        (partition_starts.searchsorted(segments["start"].to_numpy(), "right") - 1, segments)
        for segments in _iter_segments(layout, shards[shard_index], offsets, missing_indices)
    )
    yield from partition_batches(batches, len(missing_indices))


def _iter_segments(
    layout: _StreamLayout, shard: InputShard, offsets: pa.RecordBatch, missing_indices: np.ndarray
) -> Iterator[pa.RecordBatch]:
    """Yield the SEGMENTS of `shard` that lie in a missing output shard. `offsets` is sorted by key."""
    starts = offsets["start"].to_numpy()
    lengths = offsets["length"].to_numpy()
    packed_lengths = np.minimum(lengths, layout.split_ranges[shard.split].stop - starts)
    spans = split_spans(starts, packed_lengths, layout.shard_boundaries)
    spans = spans.filter_by_mask(np.isin(spans.interval_indices, missing_indices))
    if not len(spans.starts):
        return
    span_rows = get_row_indices(offsets["key"].to_numpy()[spans.parent_indices])
    document_offsets = spans.starts - starts[spans.parent_indices]
    is_document_end = document_offsets + spans.lengths == lengths[spans.parent_indices]
    groups = shard.read_assignments()["group"]
    first_row = 0
    for batch in map(shard.masker.mask_columns, iter_batches(shard.url, ["id", "source", "input_ids"])):
        first_span, stop_span = span_rows.searchsorted([first_row, first_row + len(batch)])
        for span_indices in _split_by_token_count(np.arange(first_span, stop_span), spans.lengths):
            rows = span_rows[span_indices] - first_row
            tokens = slice_documents(
                batch["input_ids"],
                rows,
                document_offsets[span_indices],
                spans.lengths[span_indices],
                is_document_end[span_indices],
                layout.end_id,
            )
            columns = [spans.starts[span_indices], batch["id"].take(rows), batch["source"].take(rows), tokens]
            yield pa.record_batch([*columns, groups.take(span_rows[span_indices])], _GROUPED_SEGMENTS)
        first_row += len(batch)


def _split_by_token_count(span_indices: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    """Return chunks of about BATCH_TOKENS. With many epochs, one batch of documents has unbounded samples."""
    if not len(span_indices):
        return []
    chunk_labels = lengths[span_indices].cumsum() // BATCH_TOKENS
    return np.split(span_indices, np.flatnonzero(np.diff(chunk_labels)) + 1)


def _write_partition(
    layout: _StreamLayout,
    output_directory: str,
    missing_shards: SharedList[tuple[int, str]],
    partition_index: int,
    input_batches: InputBatches,
) -> Iterator[Message]:
    shard_index, path_prefix = missing_shards[partition_index]
    result = _write_shard(layout, output_directory, shard_index, input_batches)
    yield DRIVER, save_checkpoint(path_prefix, result)


def _write_shard(
    layout: _StreamLayout, output_directory: str, shard_index: int, input_batches: InputBatches
) -> ShardResult:
    path = layout.shard_paths[shard_index]
    start, stop = layout.shard_boundaries[shard_index : shard_index + 2].tolist()
    segments = parquet.concat_batches(_GROUPED_SEGMENTS, input_batches)
    tokens_by_source = _count_tokens(segments, "source")
    tokens_by_group = _count_tokens(segments, "group")
    sequences = pack_sequences(segments, start, stop, layout.sequence_length)
    del segments  # one copy of the shard's tokens
    batch_rows = max(1, BATCH_TOKENS // layout.sequence_length)
    batches = (sequences.slice(offset, batch_rows) for offset in range(0, len(sequences), batch_rows))
    entry = parquet.write_batches(f"{output_directory}/{path}", SEQUENCES, batches, published=True)
    entry["tokens"] = stop - start
    return ShardResult(
        split="train" if start in layout.split_ranges["train"] else "validation",
        tokens_by_source=tokens_by_source,
        tokens_by_group=tokens_by_group,
        files={path: entry},
    )


def _count_tokens(segments: pa.RecordBatch, column: str) -> dict[str, int]:
    """Return the number of tokens for each value of `column`."""
    lengths = pa.table({"name": segments[column], "length": segments["tokens"].value_lengths()})
    totals = lengths.group_by("name", use_threads=False).aggregate([("length", "sum")])
    return {row["name"]: row["length_sum"] for row in totals.to_pylist()}
