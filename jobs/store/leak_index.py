"""Builds the index of dedup/leaks.py on Spark, as files that a machine's workers memory-map and share."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from corpus.artifacts import Artifact
from corpus.io import parquet
from dedup import leaks
from jobs.spark.runner import SparkRunner
from jobs.spark.task import DRIVER, InputBatches, Message, partition_batches
from jobs.store.checkpoints import create_artifact_store

PARTITION_TEXT_BYTES = 16 << 20  # about 3 million windows, which one task sorts in memory


class KeyedTexts(NamedTuple):
    keys: np.ndarray  # int64; the segments of one document share a key
    texts: pa.Array


@dataclasses.dataclass(frozen=True)
class LeakIndex:
    files: tuple[Artifact, ...]

    def find_leaked_keys(self, documents: KeyedTexts) -> list[int]:
        """Return the indexed keys that share a window with one of `documents` that has another key."""
        return list(leaks.find_leaked_keys(_open_partitions(self), documents.keys, documents.texts).tolist())


@dataclasses.dataclass(frozen=True)
class IndexResult:
    index: LeakIndex
    keys: list[int]  # of the indexed documents, sorted


def build_leak_index[Item](
    runner: SparkRunner,
    work_directory: str,
    read_documents: Callable[[Item], Iterator[KeyedTexts]],
    items: Sequence[Item],
    text_bytes: float,
) -> IndexResult:
    """Index the documents of every item. `text_bytes` is an estimate of their total size."""
    partition_count = max(1, math.ceil(text_bytes / PARTITION_TEXT_BYTES))
    results = (
        runner.map_partitions(functools.partial(_send_spans, read_documents, partition_count), items)
        .shuffle_and_map(partition_count, _write_partition, work_directory)
        .collect_results("Indexing validation documents")
    )
    file_by_partition: dict[int, Artifact] = dict(result for result in results if isinstance(result, tuple))
    return IndexResult(
        LeakIndex(tuple(file_by_partition[index] for index in range(partition_count))),
        sorted({key for result in results if isinstance(result, set) for key in result}),
    )


def _send_spans[Item](
    read_documents: Callable[[Item], Iterator[KeyedTexts]], partition_count: int, item: Item
) -> Iterator[Message]:
    """Send the item's spans to their partitions, and the set of its keys to the driver."""
    keys = set[int]()

    def iter_spans() -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        for documents in read_documents(item):
            keys.update(documents.keys.tolist())
            spans = leaks.compute_spans(documents.keys, documents.texts)
            yield leaks.assign_partitions(spans["hash"].to_numpy(), partition_count), spans

    yield from partition_batches(iter_spans(), partition_count)
    yield DRIVER, keys


def _write_partition(work_directory: str, partition_index: int, batches: InputBatches) -> Iterator[Message]:
    artifacts = create_artifact_store(work_directory)
    file = artifacts.add_bytes(leaks.serialize_partition(parquet.concat_batches(leaks.SPANS, batches)))
    artifacts.flush()
    yield DRIVER, (partition_index, file)


@functools.lru_cache(maxsize=1)
def _open_partitions(index: LeakIndex) -> list[leaks.IndexPartition]:
    partitions = []
    for file in index.files:
        with pa.memory_map(file.get_local_path()) as mapped_file:
            partitions.append(leaks.IndexPartition.from_buffer(mapped_file.read_buffer()))
    return partitions
