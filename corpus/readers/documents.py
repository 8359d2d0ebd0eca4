"""Read an input split of any format other than a web archive as batches of documents."""

import io
import itertools
from collections.abc import Sequence

import pyarrow as pa

from corpus.io import streams
from corpus.io.compression import CHUNK_BYTES
from corpus.io.filesystem import redact_url
from corpus.io.progress import ProgressCallback, ProgressReporter
from corpus.readers import columnar_documents, record_text, row_documents
from corpus.readers.columnar_documents import iter_row_group_texts
from corpus.readers.document_batches import MAX_TEXT_BYTES, DocumentBatches, build_document_batches
from corpus.readers.row_documents import count_records
from corpus.readers.settings import InputSettings
from corpus.readers.splits import InputFile, InputSplit

__all__ = [
    "check_text_fields",
    "count_records",
    "iter_row_group_texts",
    "needs_record_count",
    "read_documents",
    "validate_text_column",
]

_MAX_CHECKED_RECORDS = 10_000  # of each file, to find a field that most records omit
_RECORD_READERS = {
    **dict.fromkeys(("parquet", "arrow"), columnar_documents.iter_records),
    **dict.fromkeys(("json", "csv", "tsv"), row_documents.iter_records),
}


def read_documents(
    split: InputSplit, source: str, settings: InputSettings, progress: ProgressCallback = lambda size: None
) -> DocumentBatches:
    """Yield each batch with its drop reasons: no_text, too_large or malformed.

    `progress` is called with the number of the split's raw bytes consumed since the previous call.
    """
    file = split.file
    reporter = ProgressReporter(progress, split.get_range(file.size) if file.size else None)
    match file.file_format:
        case "parquet" | "published":
            yield from columnar_documents.read_parquet_documents(split, source, settings, reporter)
        case "arrow":
            yield from columnar_documents.read_arrow_documents(file, source, settings)
        case "text":
            yield from _read_text_document(file, source, settings)
        case _:
            yield from row_documents.read_documents(split, source, settings, reporter)
    reporter.report_completion()


def needs_record_count(file: InputFile) -> bool:
    """Return whether splits of `file` need `first_record` and `first_line`, from `count_records`."""
    return file.file_format == "json"


def validate_text_column(file: InputFile, settings: InputSettings) -> None:
    """Raise CrawlmillError if the start of `file` shows that `settings.text_column` is wrong."""
    match file.file_format:
        case "parquet" | "arrow":
            columnar_documents.validate_text_column(file, settings)
        case "json" | "csv" | "tsv":
            row_documents.validate_text_column(file, settings)


def check_text_fields(files: Sequence[InputFile], settings: InputSettings) -> None:
    """Raise CrawlmillError unless each field of the text is near the start of one of `files`, of one source.

    A single file may lack some of a list of fields, so `validate_text_column` would miss a misspelled one.
    """
    files = [file for file in files if file.file_format in _RECORD_READERS]
    if not files or record_text.is_verbatim(files[0].get_text_column(settings)):
        return
    records = itertools.chain.from_iterable(
        itertools.islice(_RECORD_READERS[file.file_format](file, settings), _MAX_CHECKED_RECORDS)
        for file in files
    )
    record_text.check_text_fields(records, files[0].get_text_column(settings), redact_url(files[0].url))


def _read_text_document(file: InputFile, source: str, settings: InputSettings) -> DocumentBatches:
    """Return a text file as one document. Reading stops once it exceeds MAX_TEXT_BYTES."""
    text = io.StringIO()
    with (
        streams.open_decompressed(file.url, settings, was_reachable=True) as reader,
        streams.decode_stream(streams.buffer_stream(reader), redact_url(file.url)) as text_file,
    ):
        while text.tell() <= MAX_TEXT_BYTES and (chunk := text_file.read(CHUNK_BYTES)):
            text.write(chunk)
    return build_document_batches(pa.array([text.getvalue()]), [{}], file.name, 0, source)
