"""Read user-supplied Parquet and Arrow IPC files in batches of bounded size."""

import contextlib
import io
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from corpus.errors import CorruptFileError
from corpus.io import remote
from corpus.io.compression import CHUNK_BYTES, DecompressingReader
from corpus.io.errors import describe_error, translate_read_errors
from corpus.io.filesystem import is_local, redact_url
from corpus.readers.settings import InputSettings
from corpus.schema import BATCH_BYTES

_ARROW_FILE_MAGIC = b"ARROW1"
_MAX_BATCH_ROWS = 4096


@contextlib.contextmanager
def _open_seekable(url: str, settings: InputSettings, was_reachable: bool) -> Iterator[io.BufferedReader]:
    """Yield the file, or a decompressed temporary copy of it, because these formats need random access."""
    with contextlib.ExitStack() as stack:
        raw_file: Any = stack.enter_context(remote.open_raw(url, settings, was_reachable))
        reader = DecompressingReader(raw_file, redact_url(url))
        if reader.is_compressed:
            raw_file = stack.enter_context(tempfile.TemporaryFile(buffering=0))
            shutil.copyfileobj(reader, raw_file)
        raw_file.seek(0)
        yield io.BufferedReader(raw_file, remote.BUFFER_BYTES)


@contextlib.contextmanager
def translate_arrow_errors(url: str, format_name: str) -> Iterator[None]:
    """Re-raise pyarrow's parsing errors as CorruptFileError, and system errors as CrawlmillError."""
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeDecodeError, OSError) as error:
        if getattr(error, "errno", None):  # the OSErrors that pyarrow creates have no errno
            with translate_read_errors(url):
                raise
        raise CorruptFileError(
            f"{redact_url(url)} is not a valid {format_name} file: {describe_error(error)}."
        ) from error


@contextlib.contextmanager
def open_parquet(url: str, settings: InputSettings, was_reachable: bool = False) -> Iterator[pq.ParquetFile]:
    # A buffer streams row groups of any size. On a remote file, each switch of column costs a request.
    buffer_bytes = CHUNK_BYTES if is_local(url) else remote.MAX_READ_AHEAD_BYTES
    with _open_seekable(url, settings, was_reachable) as file, translate_arrow_errors(url, "Parquet"):
        yield pq.ParquetFile(
            file, pre_buffer=False, buffer_size=buffer_bytes, page_checksum_verification=True
        )


def iter_row_group_batches(
    parquet_file: pq.ParquetFile, group_index: int, columns: Sequence[str] | None = None
) -> Iterator[pa.RecordBatch]:
    """Return the batches of one row group, each of about BATCH_BYTES."""
    metadata = parquet_file.metadata.row_group(group_index)
    estimated_rows = metadata.num_rows * BATCH_BYTES // max(metadata.total_byte_size, 1)
    batch_rows = min(max(estimated_rows, 1), _MAX_BATCH_ROWS)
    return parquet_file.iter_batches(batch_rows, [group_index], columns, use_threads=False)


@contextlib.contextmanager
def open_arrow(
    url: str, settings: InputSettings, was_reachable: bool = False
) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
    """Yield the schema and batches of an IPC file (Feather) or an IPC stream (as `datasets` saves)."""
    with _open_seekable(url, settings, was_reachable) as file, translate_arrow_errors(url, "Arrow"):
        if file.peek(len(_ARROW_FILE_MAGIC)).startswith(_ARROW_FILE_MAGIC):
            reader = pa.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            reader = pa.ipc.open_stream(file)
            batches = reader
        yield reader.schema, _limit_batch_rows(batches)


def _limit_batch_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        for offset in range(0, len(batch), _MAX_BATCH_ROWS):
            yield batch.slice(offset, _MAX_BATCH_ROWS)
