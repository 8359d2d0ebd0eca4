"""The inside of a Spark task: it deserializes messages, calls a plain function and serializes its output."""

import contextlib
import gc
import itertools
import os
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from corpus.batching import group_by_size
from corpus.io.parquet import concat_batches
from jobs.spark.errors import abort_job_on_error

# A batch with its shuffle partition's index, or an index for each row; or a small value for the DRIVER.
Message = tuple[int | np.ndarray, Any]
InputBatches = Iterator[pa.RecordBatch]
# Takes a shuffle partition's index and the batches that were sent to it.
ShuffleStep = Callable[[int, InputBatches], Iterable[Message]]

DRIVER = -1
MESSAGES = pa.schema([("destination", pa.int32()), ("body", pa.binary())])
MAX_MESSAGE_BYTES = 4 << 20

_MAX_SEND_BUFFER_BYTES = 32 << 20
_TARGET_MESSAGE_BYTES = 32 << 10
_ARROW_ALIGNMENT = 8
_PROGRESS_INTERVAL_SECONDS = 0.3
_GC_FREEZE_TASK_COUNT = 50  # by then a worker has imported and compiled everything

_progress_file: _ProgressFile | None = None
_task_counter = itertools.count()


def partition_batch(batch: pa.RecordBatch, destinations: np.ndarray) -> Iterator[Message]:
    """Yield the message that sends each row of `batch` to its destination, unless there are no rows."""
    if len(batch):
        yield destinations, batch


def partition_batches(
    batches: Iterable[tuple[np.ndarray, pa.RecordBatch]], partition_count: int
) -> Iterator[Message]:
    """Like `partition_batch` for pairs of destinations and rows, buffered so that messages are not tiny."""
    buffer_bytes = min(_MAX_SEND_BUFFER_BYTES, partition_count * _TARGET_MESSAGE_BYTES)
    for group in group_by_size(batches, lambda pair: pair[1].nbytes, buffer_bytes):
        destinations, rows = zip(*group, strict=True)
        yield from partition_batch(concat_batches(rows[0].schema, rows), np.concatenate(destinations))


def report_progress(weight: float) -> None:
    """Tell the progress bar that `weight` more of the job's total weight is done."""
    if _progress_file:
        _progress_file.add_weight(weight)


def get_attempt_number() -> int:
    """Return how often the current task has failed before."""
    from pyspark import TaskContext

    context = TaskContext.get()
    return context.attemptNumber() if context else 0


def run_task(
    step: ShuffleStep,
    next_partition_count: int,
    progress_directory: str,
    abort_marker: str,
    batches: Iterator[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    """Apply `step` to one shuffle partition, and yield its messages in the MESSAGES schema.

    Messages for the driver from earlier steps pass through. Spark gives an empty partition no index, so
    partition 0 sends an empty message to each of the `next_partition_count` partitions of the next step.
    """
    driver_messages: list[tuple[int, bytes]] = []
    messages = _iter_partition_messages(batches, driver_messages)
    if first_message := next(messages, None):
        partition_index = first_message[0]
        bodies = (body for _, body in itertools.chain([first_message], messages) if body.size)
        input_batches = (pa.ipc.open_stream(body).read_next_batch() for body in bodies)
        with abort_job_on_error(abort_marker), _record_progress(progress_directory):
            yield from encode_messages(step(partition_index, input_batches))
        if partition_index == 0:
            yield from _batch_messages((destination, b"") for destination in range(next_partition_count))
        for _ in messages:  # unread input may still contain messages for the driver
            pass
    yield from _batch_messages(driver_messages)
    if next(_task_counter) < _GC_FREEZE_TASK_COUNT:
        gc.freeze()  # Spark collects garbage after each task, which takes 0.1 s with Numba's objects tracked


def encode_messages(messages: Iterable[Message]) -> Iterator[pa.RecordBatch]:
    """Return `messages` as batches of the MESSAGES schema."""
    return _batch_messages(map(_serialize_message, split_by_destination(messages)))


def _iter_partition_messages(
    batches: Iterator[pa.RecordBatch], driver_messages: list[tuple[int, bytes]]
) -> Iterator[tuple[int, pa.Buffer]]:
    """Yield the messages for this partition, and append those for the driver to `driver_messages`."""
    for batch in batches:
        for destination, body in zip(batch["destination"].to_pylist(), batch["body"], strict=True):
            if destination == DRIVER:
                driver_messages.append((destination, body.as_py()))
            else:
                yield destination, body.as_buffer()


def split_by_destination(messages: Iterable[Message]) -> Iterator[tuple[int, Any]]:
    """Yield `messages` with a single destination each."""
    for destination, value in messages:
        if not isinstance(destination, np.ndarray):
            yield destination, value
        elif len(value):
            yield from _split_batch(value, destination)


def _split_batch(batch: pa.RecordBatch, destinations: np.ndarray) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Yield the rows of each destination, in slices of about MAX_MESSAGE_BYTES at most."""
    fits_uint16 = destinations.max() <= np.iinfo(np.uint16).max  # for which NumPy uses a radix sort
    order = np.argsort(destinations.astype(np.uint16) if fits_uint16 else destinations, kind="stable")
    batch = batch.take(order)
    destinations = destinations[order]
    max_rows = max(1, len(batch) * MAX_MESSAGE_BYTES // max(batch.nbytes, 1))
    boundaries = [0, *(np.flatnonzero(np.diff(destinations)) + 1).tolist(), len(batch)]
    for start, stop in itertools.pairwise(boundaries):
        for offset in range(start, stop, max_rows):
            yield int(destinations[start]), batch[offset : min(offset + max_rows, stop)]


def _serialize_message(message: tuple[int, Any]) -> tuple[int, bytes]:
    destination, value = message
    if destination == DRIVER:
        return destination, pickle.dumps(value)
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, value.schema) as writer:
        writer.write_batch(value)
    # A copy, because pyarrow never releases a memoryview that it has put into an array.
    return destination, bytes(sink.getvalue())


def _batch_messages(messages: Iterable[tuple[int, bytes]]) -> Iterator[pa.RecordBatch]:
    padded = ((destination, body + bytes(-len(body) % _ARROW_ALIGNMENT)) for destination, body in messages)
    for group in group_by_size(padded, lambda message: len(message[1]) + _ARROW_ALIGNMENT, MAX_MESSAGE_BYTES):
        yield pa.record_batch(list(zip(*group, strict=True)), MESSAGES)


class _ProgressFile:
    """A task's finished weight, in a file that the driver polls. Spark itself only counts whole tasks."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._weight = 0.0
        self._next_write_time = 0.0

    def add_weight(self, weight: float) -> None:
        self._weight += weight
        if time.monotonic() > self._next_write_time:
            self._next_write_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS
            self.flush()

    def flush(self) -> None:
        if self._weight:
            with contextlib.suppress(OSError), open(self._path, "w") as file:
                file.write(str(self._weight))


@contextlib.contextmanager
def _record_progress(directory: str) -> Iterator[None]:
    """Enable `report_progress` if the driver's `directory` is on this machine."""
    global _progress_file
    from pyspark import TaskContext

    context = TaskContext.get()
    _progress_file = None
    if context and os.path.isdir(directory):
        _progress_file = _ProgressFile(f"{directory}/{context.stageId()}-{context.partitionId()}")
    yield
    if _progress_file:
        _progress_file.flush()
    _progress_file = None
