"""Write crawlmill's own Parquet files, and read them back one row group at a time."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from corpus.io import filesystem
from corpus.io.filesystem import ChecksumWriter, FileEntry
from corpus.schema import BATCH_BYTES

# On all other columns, dictionary encoding and statistics only cost time.
LOW_CARDINALITY_COLUMNS = ("source", "snapshot", "language", "stage", "reason", "benchmark", "task", "status")
_MIN_ROW_GROUP_BYTES = BATCH_BYTES // 2


class TableWriter:
    """Buffers small batches into row groups of about BATCH_BYTES, the unit in which they are read back."""

    def __init__(self, parquet_writer: pq.ParquetWriter, file: ChecksumWriter) -> None:
        self._parquet_writer = parquet_writer
        self._file = file
        self._pending_batches: list[pa.RecordBatch] = []
        self._pending_bytes = 0
        self.row_count = 0

    def write(self, batch: pa.RecordBatch) -> None:
        if len(batch):
            self._pending_batches.append(batch)
            self._pending_bytes += batch.nbytes
            self.row_count += len(batch)
        if self._pending_bytes >= _MIN_ROW_GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._pending_batches:
            self._parquet_writer.write_table(pa.Table.from_batches(self._pending_batches))
        self._pending_batches = []
        self._pending_bytes = 0

    def get_entry(self) -> FileEntry:
        """Return the row count, size and checksum of the closed file."""
        return {"rows": self.row_count, **self._file.get_entry()}


@contextlib.contextmanager
def open_writer(
    url: str,
    schema: pa.Schema,
    published: bool = False,
    compress: bool = False,
) -> Iterator[TableWriter]:
    """Yield an atomic Parquet writer. A `published` file is compressed and has a checksum.

    Any other file is compressed only if it is remote or `compress` is set, because compression takes four
    times as long as a write to a local disk.
    """
    is_compressed = published or compress or not filesystem.is_local(url)
    # Token ids stay PLAIN. BYTE_STREAM_SPLIT is twice as fast, but Spark 4.1's vectorized reader lacks it.
    # DELTA_BINARY_PACKED makes a shard 12% larger for English, and 60% for a mix of languages.
    dictionary_columns = [name for name in schema.names if name in LOW_CARDINALITY_COLUMNS]
    with (
        filesystem.open_atomic(url, checksum=published) as file,
        pq.ParquetWriter(
            file,
            schema,
            compression="zstd" if is_compressed else "none",
            use_dictionary=dictionary_columns,
            write_statistics=dictionary_columns,
        ) as parquet_writer,
    ):
        writer = TableWriter(parquet_writer, file)
        yield writer
        writer.flush()


def write_batches(
    url: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch], published: bool = False
) -> FileEntry:
    """Write `batches` as one Parquet file and return its entry."""
    with open_writer(url, schema, published) as writer:
        for batch in batches:
            writer.write(batch)
    return writer.get_entry()


@contextlib.contextmanager
def open_table(url: str) -> Iterator[pq.ParquetFile]:
    with pa.OSFile(url) if filesystem.is_local(url) else filesystem.open_file(url) as file:
        yield pq.ParquetFile(file, pre_buffer=False)


def read_schema(url: str) -> pa.Schema:
    with open_table(url) as parquet_file:
        return parquet_file.schema_arrow


def iter_row_groups(url: str, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
    """Yield each row group as one batch, in file order."""
    with open_table(url) as parquet_file:
        for group_index in range(parquet_file.num_row_groups):
            yield to_record_batch(parquet_file.read_row_group(group_index, columns, use_threads=False))


def read_file(url: str, columns: Sequence[str] | None = None) -> pa.RecordBatch:
    """Return a file that fits in memory as one batch."""
    with open_table(url) as parquet_file:
        return to_record_batch(parquet_file.read(columns, use_threads=False))


def to_record_batch(table: pa.Table) -> pa.RecordBatch:
    """Return `table` as one batch, even if it has no rows."""
    arrays = [
        column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=table.schema)


def concat_batches(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> pa.RecordBatch:
    """Return the concatenation of zero or more batches."""
    return to_record_batch(pa.Table.from_batches(list(batches), schema))
