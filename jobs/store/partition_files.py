"""The two file formats of a partition, which its URL's suffix selects.

Uncompressed Arrow IPC is memory-mapped, so a pass over it decodes and copies nothing. Parquet is compressed.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from corpus.io import filesystem, parquet

ARROW_SUFFIX = ".arrow"
PARQUET_SUFFIX = ".parquet"

type _BatchReader = tuple[list[int], Callable[[int], pa.RecordBatch]]  # row counts, and a batch by its index


@contextlib.contextmanager
def open_partition_writer(url: str, schema: pa.Schema) -> Iterator[Callable[[pa.RecordBatch], None]]:
    """Yield a function that writes a batch. The file appears atomically."""
    if url.endswith(ARROW_SUFFIX):
        with filesystem.open_atomic(url, checksum=False) as file, pa.ipc.new_file(file, schema) as writer:
            # `take` omits the bytes behind a null and after a slice, which may be a blocked document's.
            yield lambda batch: writer.write_batch(batch.take(np.arange(len(batch))))
    else:
        with parquet.open_writer(url, schema, compress=True) as parquet_writer:
            yield parquet_writer.write


def iter_partition_file(
    url: str, columns: Sequence[str], selected_rows: np.ndarray | None = None
) -> Iterator[tuple[range, pa.RecordBatch]]:
    """Yield the row indices of each batch, and the batch with those of `columns` that the file has.

    A batch without any of the sorted `selected_rows` is skipped.
    """
    open_batches = _open_arrow if url.endswith(ARROW_SUFFIX) else _open_parquet
    with open_batches(url, columns) as (row_counts, read_batch):
        start = 0
        for index, row_count in enumerate(row_counts):
            stop = start + row_count
            if row_count and (selected_rows is None or np.ptp(selected_rows.searchsorted([start, stop]))):
                yield range(start, stop), read_batch(index)
            start = stop


@contextlib.contextmanager
def _open_arrow(url: str, columns: Sequence[str]) -> Iterator[_BatchReader]:
    """The file is remote only if a local run was copied to an object store."""
    with pa.memory_map(url) if filesystem.is_local(url) else filesystem.open_file(url) as file:
        reader = pa.ipc.open_file(file, options=pa.ipc.IpcReadOptions(use_threads=False))
        names = [name for name in columns if name in reader.schema.names]
        batches = [reader.get_batch(index).select(names) for index in range(reader.num_record_batches)]
    yield [len(batch) for batch in batches], batches.__getitem__


@contextlib.contextmanager
def _open_parquet(url: str, columns: Sequence[str]) -> Iterator[_BatchReader]:
    with parquet.open_table(url) as file:
        names = [name for name in columns if name in file.schema_arrow.names]
        yield (
            [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)],
            lambda index: parquet.to_record_batch(file.read_row_group(index, names, use_threads=False)),
        )
