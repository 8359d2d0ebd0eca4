"""Plans shuffles: one with too many blocks goes through an intermediate level of router tasks."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from corpus.batching import group_by_size
from corpus.io.parquet import concat_batches
from jobs.spark.query import Query
from jobs.spark.task import DRIVER, InputBatches, Message, ShuffleStep

# Spark tracks a block for each pair of map and reduce task, and fetches each with its own disk read.
MAX_SHUFFLE_BLOCKS = 25_000_000

_BUFFER_BYTES = 32 << 20
_DESTINATION_COLUMN = "__destination"


class PartitionedStep(NamedTuple):
    partition_count: int
    function: ShuffleStep
    query: Query | None = None  # is applied to the rows that the step receives


def plan_task_counts(map_task_count: int, reduce_task_count: int) -> list[int]:
    """Return the task count of each level. A shuffle has a block for each pair in adjacent levels."""
    if map_task_count * reduce_task_count <= MAX_SHUFFLE_BLOCKS:
        return [map_task_count, reduce_task_count]
    return [map_task_count, choose_intermediate_count(map_task_count, reduce_task_count), reduce_task_count]


def choose_intermediate_count(map_task_count: int, reduce_task_count: int) -> int:
    """Return the task count of a level between the two: of routers, or of a Query's operators."""
    larger_count = max(map_task_count, reduce_task_count)
    return max(1, min(larger_count, MAX_SHUFFLE_BLOCKS // larger_count))


def insert_routers(steps: Sequence[PartitionedStep]) -> list[PartitionedStep]:
    """Return steps that deliver the same rows, with no shuffle of over MAX_SHUFFLE_BLOCKS blocks."""
    routed_steps = []
    for step, next_step in itertools.pairwise(steps):
        match plan_task_counts(step.partition_count, next_step.partition_count):
            case [_, router_count, _] if not next_step.query:
                send = functools.partial(_send_to_routers, step.function, router_count)
                routed_steps.append(step._replace(function=send))
                routed_steps.append(PartitionedStep(router_count, _forward_rows))
            case _:
                routed_steps.append(step)
    return [*routed_steps, steps[-1]]


def _send_to_routers(
    step: ShuffleStep, router_count: int, partition_index: int, batches: InputBatches
) -> Iterator[Message]:
    driver_messages = []

    def iter_addressed_batches() -> Iterator[pa.RecordBatch]:
        for destination, value in step(partition_index, batches):
            if isinstance(destination, int) and destination == DRIVER:
                driver_messages.append((destination, value))
            else:
                destinations = np.broadcast_to(destination, len(value)).astype(np.int32)
                yield value.append_column(_DESTINATION_COLUMN, pa.array(destinations))

    for batch in _merge_batches(iter_addressed_batches()):
        yield batch[_DESTINATION_COLUMN].to_numpy() % router_count, batch
    yield from driver_messages


def _forward_rows(_partition_index: int, batches: InputBatches) -> Iterator[Message]:
    for batch in _merge_batches(batches):
        yield batch[_DESTINATION_COLUMN].to_numpy(), batch.drop_columns([_DESTINATION_COLUMN])


def _merge_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield large batches of one schema each, since every message repeats its schema."""
    for group in group_by_size(batches, lambda batch: batch.nbytes, _BUFFER_BYTES):
        batches_by_schema = defaultdict(list)
        for batch in group:
            batches_by_schema[batch.schema].append(batch)
        for schema, members in batches_by_schema.items():
            yield concat_batches(schema, members)
