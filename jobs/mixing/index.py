"""The index of the documents that a mix samples from, partitioned into random blocks by split and group.

[duplicates.py -REMOVALS->] input shards -LENGTHS-> blocks
"""

import dataclasses
import functools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from corpus import schema
from corpus.io import parquet
from corpus.io.filesystem import FileEntry
from dedup.keys import get_row_indices, pack_keys, select_file_rows
from dedup.settings import DedupSettings
from jobs.mixing.duplicates import (
    DROP_REASONS,
    LEAK_CODE,
    REMOVALS,
    REPEAT_ZERO_CODE,
    create_removal_pipeline,
)
from jobs.mixing.input_shards import InputShard, SplitGroup
from jobs.mixing.leaks import find_leaked_documents
from jobs.mixing.plan import MixPlan
from jobs.spark.runner import SparkRunner
from jobs.spark.shared_list import SharedList
from jobs.spark.task import DRIVER, InputBatches, Message, partition_batches
from jobs.store.cache_keys import compute_cache_key
from jobs.store.checkpoints import Checkpoint, save_checkpoint
from jobs.store.output_directory import OutputDirectory
from jobs.store.run_reader import SPLITS, Split, create_token_mismatch_error

BLOCK_DOCUMENTS = 500_000
# One row for each sample of an epoch. `is_repeat` is false for exactly one sample of each document.
LENGTHS = pa.schema([("key", pa.int64()), ("length", pa.int64()), ("is_repeat", pa.bool_())])
_NOT_REMOVED = -1  # in place of a reason code


@dataclasses.dataclass(frozen=True)
class BlockCounts:
    sample_count: int  # with `token_count`, of one epoch
    token_count: int
    document_count: int  # with `document_token_count`, without repeats
    document_token_count: int


@dataclasses.dataclass(frozen=True)
class Block:
    """A file of LENGTHS, sorted by key."""

    index: int  # among the blocks of all groups
    url: str
    counts: BlockCounts


@dataclasses.dataclass(frozen=True)
class DocumentIndex:
    cache_key: str
    blocks: dict[SplitGroup, list[Block]]
    dropped_counts: dict[str, dict[str, int]]  # by split, then by reason
    files: dict[str, FileEntry]  # in dropped/

    def get_cache_key(self) -> str:
        return self.cache_key

    def count_samples(self) -> dict[SplitGroup, int]:
        return {
            key: sum(block.counts.sample_count for block in blocks) for key, blocks in self.blocks.items()
        }

    def count_tokens(self) -> dict[SplitGroup, int]:
        return {key: sum(block.counts.token_count for block in blocks) for key, blocks in self.blocks.items()}


@dataclasses.dataclass(frozen=True)
class _IndexConfig:
    """With the shards, it determines the index. Changing the token budget or a positive weight does not."""

    seed: int
    dedup_settings: DedupSettings | None  # None for a single run, which is not deduplicated again
    block_counts: tuple[tuple[SplitGroup, int], ...]

    @property
    def block_ranges(self) -> dict[SplitGroup, range]:
        return allocate_ranges(dict(self.block_counts))


@dataclasses.dataclass(frozen=True)
class _IndexResult:
    block_counts: list[BlockCounts]
    dropped_counts: dict[str, dict[str, int]]
    files: dict[str, FileEntry]


@dataclasses.dataclass(frozen=True)
class _DroppedFile:
    path: str
    entry: FileEntry
    counts: Counter[tuple[Split, str]]  # by split and reason


def allocate_ranges[Key](counts: dict[Key, int]) -> dict[Key, range]:
    """Return consecutive ranges from 0, whose lengths are `counts`."""
    ranges = {}
    start = 0
    for key, count in counts.items():
        ranges[key] = range(start, start + count)
        start += count
    return ranges


def build_document_index(plan: MixPlan, runner: SparkRunner, output: OutputDirectory) -> DocumentIndex:
    """Return the index, and write the documents that it excludes to dropped/, unless both are cached."""
    config = _IndexConfig(
        seed=plan.seed,
        dedup_settings=plan.dedup_settings if len(plan.runs) > 1 else None,
        block_counts=tuple(
            (key, math.ceil(plan.sample_counts[key] / BLOCK_DOCUMENTS)) for key in plan.list_groups()
        ),
    )
    cache_key = compute_cache_key(config, plan.shards)
    dropped_paths = list(map(_get_dropped_path, plan.shards))

    def write_missing_index(path_prefixes: dict[int, str]) -> list[Checkpoint[_IndexResult]]:
        [path_prefix] = path_prefixes.values()
        result = _run_index_job(runner, config, plan.shards, plan.output_directory, path_prefix)
        return [save_checkpoint(path_prefix, result)]

    [checkpoint] = output.write_outputs(
        "mix-index", cache_key, dropped_paths, 1, _IndexResult, write_missing_index
    )
    result = checkpoint.result
    blocks = {
        key: [
            Block(index, _get_block_url(checkpoint.path_prefix, index), result.block_counts[index])
            for index in block_indices
        ]
        for key, block_indices in config.block_ranges.items()
    }
    return DocumentIndex(cache_key, blocks, result.dropped_counts, result.files)


def _run_index_job(
    runner: SparkRunner,
    config: _IndexConfig,
    shards: Sequence[InputShard],
    output_directory: str,
    path_prefix: str,
) -> _IndexResult:
    leaked_keys = find_leaked_documents(runner, f"{output_directory}/work", shards, list(config.block_ranges))
    send_lengths = functools.partial(
        _send_lengths, config, runner.share_items(shards), leaked_keys, output_directory
    )
    if config.dedup_settings:
        pipeline = create_removal_pipeline(runner, shards, list(config.block_ranges), config.dedup_settings)
        pipeline = pipeline.shuffle_and_map(len(shards), send_lengths)
    else:
        pipeline = runner.map_partitions(send_lengths, range(len(shards)))
    block_count = sum(count for _, count in config.block_counts)
    pipeline = pipeline.shuffle_and_map(block_count, _write_block, path_prefix)
    results = pipeline.collect_results("Indexing documents")
    blocks = sorted(
        (result for result in results if isinstance(result, Block)), key=lambda block: block.index
    )
    dropped_files = [result for result in results if isinstance(result, _DroppedFile)]
    counts = sum((file.counts for file in dropped_files), Counter[tuple[Split, str]]())
    return _IndexResult(
        block_counts=[block.counts for block in blocks],
        dropped_counts={
            split: {reason: counts[split, reason] for reason in DROP_REASONS if counts[split, reason]}
            for split in SPLITS
        },
        files={file.path: file.entry for file in dropped_files},
    )


def _get_dropped_path(shard: InputShard) -> str:
    return f"dropped/part-{shard.index:05}.parquet"


def _get_block_url(path_prefix: str, block_index: int) -> str:
    return f"{path_prefix}-{block_index}.parquet"


def _send_lengths(
    config: _IndexConfig,
    shards: SharedList[InputShard],
    leaked_keys: np.ndarray,
    output_directory: str,
    shard_index: int,
    removal_batches: Iterable[pa.RecordBatch] = (),
) -> Iterator[Message]:
    """Write a shard's removed documents to dropped/, and send the others' LENGTHS to their blocks."""
    shard = shards[shard_index]
    removals = parquet.concat_batches(REMOVALS, removal_batches)
    reason_codes = np.full(shard.row_count, _NOT_REMOVED, np.int8)
    removed_rows = get_row_indices(removals["key"].to_numpy())
    np.maximum.at(reason_codes, removed_rows, removals["reason_code"].to_numpy())
    reason_codes[select_file_rows(leaked_keys, shard.index)] = LEAK_CODE
    assignments = shard.read_assignments()
    reason_codes[assignments["repeat_count"].to_numpy() == 0] = REPEAT_ZERO_CODE
    if (reason_codes != _NOT_REMOVED).any():
        yield DRIVER, _write_dropped_file(output_directory, shard, reason_codes)
    samples = _assign_blocks(config, shard, assignments, reason_codes == _NOT_REMOVED)
    yield from partition_batches(samples, sum(count for _, count in config.block_counts))


def _assign_blocks(
    config: _IndexConfig, shard: InputShard, assignments: pa.RecordBatch, is_kept: np.ndarray
) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
    """Yield a random block of its group for each sample of a kept row, with the samples' LENGTHS."""
    lengths = _read_lengths(shard)
    block_ranges = config.block_ranges
    groups = assignments["group"].dictionary_encode()
    ranges = [
        block_ranges.get(SplitGroup(shard.split, name), range(0)) for name in groups.dictionary.to_pylist()
    ]
    first_blocks = np.array([block_range.start for block_range in ranges])[groups.indices.to_numpy()]
    block_counts = np.array(list(map(len, ranges)))[groups.indices.to_numpy()]  # 0 for the weight 0
    repeat_counts = assignments["repeat_count"].to_numpy() * (is_kept & (block_counts > 0))
    generator = np.random.PCG64([config.seed, 0, shard.index])
    for repeat_index in range(repeat_counts.max()):
        rows = np.flatnonzero(repeat_counts > repeat_index)
        random_values = (generator.random_raw(shard.row_count)[rows] >> 1).astype(np.int64)
        batch = schema.build_batch(
            LENGTHS,
            len(rows),
            key=pack_keys(shard.index, rows),
            length=lengths[rows],
            is_repeat=repeat_index > 0,
        )
        yield first_blocks[rows] + random_values % block_counts[rows], batch


def _read_lengths(shard: InputShard) -> np.ndarray:
    """Return each row's token count."""
    lengths = np.concatenate(
        [
            batch["input_ids"].value_lengths().to_numpy()
            for _, batch in shard.iter_indexed_batches(["input_ids"])
        ],
        dtype=np.int64,
    )
    if lengths.sum() != shard.token_count:
        raise create_token_mismatch_error(shard.url)
    return lengths


def _write_dropped_file(output_directory: str, shard: InputShard, reason_codes: np.ndarray) -> _DroppedFile:
    path = _get_dropped_path(shard)
    batches = _iter_dropped_batches(shard, reason_codes)
    entry = parquet.write_batches(f"{output_directory}/{path}", schema.DROPPED, batches, published=True)
    counts = Counter((shard.split, DROP_REASONS[code]) for code in reason_codes[reason_codes != _NOT_REMOVED])
    return _DroppedFile(path, entry, counts)


def _iter_dropped_batches(shard: InputShard, reason_codes: np.ndarray) -> Iterator[pa.RecordBatch]:
    column_names = [name for name in schema.DROPPED.names if name in schema.DOCUMENTS.names]
    for rows, batch in shard.iter_indexed_batches(column_names):
        is_removed = reason_codes[rows] != _NOT_REMOVED
        removed = shard.masker.mask_columns(batch.filter(is_removed))
        columns = {name: removed[name] for name in column_names}
        reasons = pa.array(DROP_REASONS).take(reason_codes[rows[is_removed]])
        yield schema.build_batch(schema.DROPPED, len(removed), **columns, stage="mix", reason=reasons)


def _write_block(path_prefix: str, block_index: int, input_batches: InputBatches) -> Iterator[Message]:
    samples = parquet.concat_batches(LENGTHS, input_batches).sort_by("key")
    url = _get_block_url(path_prefix, block_index)
    parquet.write_batches(url, LENGTHS, [samples])
    lengths = samples["length"].to_numpy()
    document_lengths = lengths[~schema.to_bool_array(samples["is_repeat"])]
    counts = BlockCounts(len(lengths), int(lengths.sum()), len(document_lengths), int(document_lengths.sum()))
    yield DRIVER, Block(block_index, url, counts)
