"""Samples documents from the index, and interleaves the groups by a distributed sort.

blocks -SAMPLES-> sorted partitions, each a range of merge keys in one split
"""

import dataclasses
import math
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from corpus.io import parquet
from corpus.tokens.packing import compute_merge_keys, sample_block_documents
from jobs.mixing.index import DocumentIndex, allocate_ranges
from jobs.mixing.input_shards import SplitGroup
from jobs.spark.runner import SparkRunner
from jobs.spark.task import DRIVER, InputBatches, Message, partition_batch
from jobs.store.run_reader import SPLITS, Split

SAMPLES_PER_PARTITION = 1_000_000
SAMPLES = pa.schema([("merge_key", pa.float64()), ("key", pa.int64()), ("length", pa.int64())])


@dataclasses.dataclass(frozen=True)
class SortedPartition:
    """A file of SAMPLES in stream order."""

    url: str
    split: Split
    start: int  # the token offset of its first sample in the split


@dataclasses.dataclass(frozen=True)
class _SamplingTask:
    block_url: str
    block_token_counts: list[int]  # of every block of the group
    block_index: int  # among those
    quota: int  # of the group
    seed: tuple[int, int]
    partition_range: range  # of the split


def order_documents(
    runner: SparkRunner, index: DocumentIndex, quotas: Mapping[SplitGroup, int], seed: int, directory: str
) -> list[SortedPartition]:
    """Write the samples that fill `quotas` to `directory`, and return the files in stream order."""
    partition_ranges = allocate_ranges(_count_partitions(index, quotas))
    tasks = []
    for split_group, quota in quotas.items():
        blocks = index.blocks[split_group]
        token_counts = [block.counts.token_count for block in blocks]
        group_seed = (seed, 1 + blocks[0].index)  # (seed, 0) assigns documents to blocks
        partition_range = partition_ranges[split_group.split]
        if quota:
            tasks += [
                _SamplingTask(block.url, token_counts, block_index, quota, group_seed, partition_range)
                for block_index, block in enumerate(blocks)
            ]
    partition_count = sum(map(len, partition_ranges.values()))
    pipeline = runner.map_partitions(_send_samples, tasks)
    pipeline = pipeline.shuffle_and_map(partition_count, _write_sorted_partition, directory)
    tokens_by_partition = dict(pipeline.collect_results("Sampling documents"))
    partitions = []
    for split, partition_range in partition_ranges.items():
        start = 0
        for partition_index in partition_range:
            partitions.append(SortedPartition(f"{directory}/{partition_index}", split, start))
            start += tokens_by_partition[partition_index]
    return partitions


def _count_partitions(index: DocumentIndex, quotas: Mapping[SplitGroup, int]) -> dict[Split, int]:
    sample_counts = index.count_samples()
    token_counts = index.count_tokens()
    expected_samples = dict.fromkeys(SPLITS, 0.0)
    for split_group, quota in quotas.items():
        epochs = quota / token_counts[split_group]
        expected_samples[split_group.split] += sample_counts[split_group] * epochs
    return {split: math.ceil(count / SAMPLES_PER_PARTITION) for split, count in expected_samples.items()}


def _send_samples(task: _SamplingTask) -> Iterator[Message]:
    block = parquet.read_file(task.block_url)
    keys = block["key"].to_numpy()
    lengths = block["length"].to_numpy()
    for samples in sample_block_documents(
        lengths, task.block_token_counts, task.block_index, task.quota, task.seed
    ):
        merge_keys = compute_merge_keys(samples, task.quota)
        batch = pa.record_batch([merge_keys, keys[samples.document_indices], samples.lengths], SAMPLES)
        partition_offsets = (merge_keys * len(task.partition_range)).astype(np.int64)
        yield from partition_batch(batch, task.partition_range.start + partition_offsets)


def _write_sorted_partition(
    directory: str, partition_index: int, input_batches: InputBatches
) -> Iterator[Message]:
    """Send the partition's index and token count to the driver."""
    samples = parquet.concat_batches(SAMPLES, input_batches)
    samples = samples.sort_by([("merge_key", "ascending"), ("key", "ascending")])
    parquet.write_batches(f"{directory}/{partition_index}", SAMPLES, [samples])
    yield DRIVER, (partition_index, int(samples["length"].to_numpy().sum()))
