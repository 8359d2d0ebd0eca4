"""Passes a shuffle's large batches through local files, so that the JVM moves only their byte ranges.

Each task attempt writes its own file, and sends the ranges after it has closed that file. Spark delivers the
messages of only one attempt, so the file of a failed or speculative attempt is never read.
"""

import contextlib
import functools
import itertools
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from jobs.spark import session
from jobs.spark.shuffle import PartitionedStep
from jobs.spark.task import DRIVER, InputBatches, Message, ShuffleStep, partition_batch, split_by_destination

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# Smaller batches stay in Spark's shuffle, which merges them into one disk read for each pair of tasks.
MIN_STORED_BYTES = 16 << 10

_RANGES = pa.schema([("__path", pa.string()), ("__start", pa.int64()), ("__stop", pa.int64())])
_WRITE_BUFFER_BYTES = 64 << 10


@contextlib.contextmanager
def exchange_through_files(
    spark: SparkSession, steps: Sequence[PartitionedStep]
) -> Iterator[Sequence[PartitionedStep]]:
    """Yield steps that deliver the same rows as `steps`. Their files are deleted when the block exits."""
    from pyspark import SparkFiles

    if len(steps) == 1 or not _has_plain_local_shuffle(spark):
        yield steps
        return
    # The root directory is inside `spark.local.dir`, which also holds Spark's own shuffle files.
    with tempfile.TemporaryDirectory(dir=SparkFiles.getRootDirectory(), ignore_cleanup_errors=True) as path:
        yield _wrap_steps(steps, path)


def _has_plain_local_shuffle(spark: SparkSession) -> bool:
    """Return whether all tasks run on this machine, with neither compressed nor encrypted shuffle files."""
    context = session.get_spark_context(spark)
    if context is None or str(context.master).partition("[")[0] != "local":
        return False
    defaults = {"spark.shuffle.compress": "true", "spark.io.encryption.enabled": "false"}
    return all(str(spark.conf.get(name, default)).lower() == "false" for name, default in defaults.items())


def _wrap_steps(steps: Sequence[PartitionedStep], directory: str) -> list[PartitionedStep]:
    functions = [step.function for step in steps]
    for sender, receiver in itertools.pairwise(range(len(steps))):
        if not steps[receiver].query:  # a query's operators read the rows in the JVM
            functions[sender] = functools.partial(_store_output, functions[sender], directory)
            functions[receiver] = functools.partial(_load_input, functions[receiver])
    return [step._replace(function=function) for step, function in zip(steps, functions, strict=True)]


def _store_output(
    step: ShuffleStep, directory: str, partition_index: int, batches: InputBatches
) -> Iterator[Message]:
    """Yield the messages of `step`, with _RANGES in place of its batches of at least MIN_STORED_BYTES."""
    path = f"{directory}/{uuid.uuid4().hex}"
    destinations = []
    offsets = [0]
    with pa.output_stream(path, buffer_size=_WRITE_BUFFER_BYTES) as file:
        for destination, value in split_by_destination(step(partition_index, batches)):
            if destination == DRIVER or value.nbytes < MIN_STORED_BYTES:
                yield destination, value
                continue
            with pa.ipc.new_stream(file, value.schema) as writer:
                writer.write_batch(value)
            destinations.append(destination)
            offsets.append(file.tell())
    ranges = pa.record_batch([[path] * len(destinations), offsets[:-1], offsets[1:]], _RANGES)
    yield from partition_batch(ranges, np.array(destinations))


def _load_input(step: ShuffleStep, partition_index: int, batches: InputBatches) -> Iterator[Message]:
    yield from step(partition_index, itertools.chain.from_iterable(map(_load_batches, batches)))


def _load_batches(batch: pa.RecordBatch) -> InputBatches:
    """Yield the stored batches if `batch` has one file's _RANGES, and otherwise `batch` itself."""
    if batch.schema != _RANGES:
        yield batch
        return
    with pa.OSFile(batch["__path"][0].as_py()) as file:
        for start, stop in zip(batch["__start"].to_pylist(), batch["__stop"].to_pylist(), strict=True):
            file.seek(start)
            yield pa.ipc.open_stream(file.read_buffer(stop - start)).read_next_batch()
