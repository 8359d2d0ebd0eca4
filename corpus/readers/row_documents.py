"""Read documents from the row-oriented formats: JSON, CSV and TSV."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

import pyarrow as pa
import pyarrow.compute as pc

from corpus.batching import group_by_size
from corpus.errors import CorruptFileError, CrawlmillError
from corpus.io import streams
from corpus.io.compression import DecompressingReader
from corpus.io.filesystem import redact_url
from corpus.io.progress import ProgressReporter
from corpus.readers import formats, json_reader, json_tables, record_text, records
from corpus.readers.document_batches import DocumentBatches, build_document_batches
from corpus.readers.line_batches import MAX_BATCH_ROWS, LineBatch, iter_line_batches
from corpus.readers.rows import MAX_RECORD_BYTES, InvalidRow, Row
from corpus.readers.settings import InputSettings, TextColumn
from corpus.readers.splits import InputFile, InputSplit
from corpus.schema import BATCH_BYTES

_MAX_ROWS_WITHOUT_TEXT = 1000  # if a file starts with this many, input.text_column is assumed to be wrong


class RecordCounts(NamedTuple):
    record_count: int
    line_count: int


class _RowGroup(NamedTuple):
    texts: pa.Array
    records: list[dict[str, Any]]  # each row's other fields
    invalid_rows: dict[int, InvalidRow]  # by row index


def read_documents(
    split: InputSplit, source: str, settings: InputSettings, reporter: ProgressReporter
) -> DocumentBatches:
    """Yield the split's documents, then raise CorruptFileError if any row was malformed."""
    first_record = split.first_record
    first_malformed_row = None
    malformed_count = 0
    with _open_row_groups(split, settings) as (reader, groups):
        for texts, group_records, invalid_rows in groups:
            invalid_reasons: dict[int, str] = {index: row.reason for index, row in invalid_rows.items()}
            yield from build_document_batches(
                texts, group_records, split.file.name, first_record, source, invalid_reasons
            )
            first_record += len(texts)
            reporter.report_position(reader.position)
            for row in invalid_rows.values():
                if row.reason == "malformed":
                    first_malformed_row = first_malformed_row or row
                    malformed_count += 1
    if first_malformed_row:
        raise first_malformed_row.to_error(redact_url(split.file.url), malformed_count - 1)


def count_records(split: InputSplit, settings: InputSettings) -> RecordCounts:
    """Return the numbers of records and lines in a split of an uncompressed JSONL file."""
    record_count = 0
    line_count = 0
    with _open_lines(split, settings) as (_, line_batches):
        for lines in line_batches:
            record_count += len(lines) - lines.count_blank_lines()
            line_count += len(lines)
    return RecordCounts(record_count, line_count)


def validate_text_column(file: InputFile, settings: InputSettings) -> None:
    """Raise CrawlmillError if the file's first rows show that `settings.text_column` is wrong."""
    with streams.open_decompressed(file.url, settings) as reader:
        stream = streams.buffer_stream(reader)
        next(_iter_validated_rows(reader, stream, file, file.get_text_column(settings)), None)


def iter_records(file: InputFile, settings: InputSettings) -> Iterator[dict[str, Any]]:
    with streams.open_decompressed(file.url, settings) as reader:
        rows = _parse_rows(streams.buffer_stream(reader), file, file.get_text_column(settings))
        yield from (row for row in rows if not isinstance(row, InvalidRow))


@contextlib.contextmanager
def _open_row_groups(
    split: InputSplit, settings: InputSettings
) -> Iterator[tuple[DecompressingReader, Iterator[_RowGroup]]]:
    file = split.file
    text_column = file.get_text_column(settings)
    if split.count > 1:
        validate_text_column(file, settings)
        with _open_lines(split, settings) as (reader, line_batches):
            yield reader, _parse_line_batches(line_batches, split.first_line, text_column)
        return
    with streams.open_decompressed(file.url, settings, was_reachable=True) as reader:
        stream = streams.buffer_stream(reader)
        first_row = json_reader.peek_first_row(stream) if file.file_format == "json" else None
        if first_row and _has_text(first_row, text_column) and not json_tables.has_list_columns(first_row):
            yield reader, _parse_line_batches(iter_line_batches(stream), 0, text_column)
        else:
            rows = _iter_validated_rows(reader, stream, file, text_column)
            yield reader, (_pop_texts(group, text_column) for group in _group_rows(rows, reader))


def _pop_texts(rows: list[Row], text_column: TextColumn) -> _RowGroup:
    invalid_rows = {index: row for index, row in enumerate(rows) if isinstance(row, InvalidRow)}
    group_records = [{} if isinstance(row, InvalidRow) else row for row in rows]
    texts = pa.array([record_text.pop_text(record, text_column) for record in group_records], pa.string())
    return _RowGroup(texts, group_records, invalid_rows)


def _parse_line_batches(
    line_batches: Iterator[LineBatch], preceding_line_count: int, text_column: TextColumn
) -> Iterator[_RowGroup]:
    for lines in line_batches:
        if record_text.is_verbatim(text_column):
            yield _parse_verbatim_lines(lines, preceding_line_count, text_column)
        else:
            yield _pop_texts(list(json_reader.parse_lines(lines, preceding_line_count)), text_column)
        preceding_line_count += len(lines)


def _parse_verbatim_lines(lines: LineBatch, preceding_line_count: int, field_name: str) -> _RowGroup:
    """Return `_pop_texts` of the parsed lines. Those that `split_text_field` rejects are parsed whole."""
    from corpus.readers.json_strings import split_text_field  # imports Numba

    texts, group_records = split_text_field(lines, field_name)
    if None not in group_records:
        return _RowGroup(texts, cast("list[dict[str, Any]]", group_records), {})
    rows: list[Row] = []
    text_indices: list[int | None] = []
    for index, record in enumerate(group_records):
        if record is None:
            rows += json_reader.parse_lines([lines[index]], preceding_line_count + index)
            text_indices += [None] * (len(rows) - len(text_indices))  # a blank line has no row
        else:
            rows.append(record | {field_name: ""})
            text_indices.append(index)
    group = _pop_texts(rows, field_name)
    return group._replace(texts=pc.coalesce(texts.take(pa.array(text_indices, pa.int64())), group.texts))


@contextlib.contextmanager
def _open_lines(
    split: InputSplit, settings: InputSettings
) -> Iterator[tuple[DecompressingReader, Iterator[LineBatch]]]:
    """Yield a reader and the lines that start within the split's byte range."""
    byte_range = split.get_range(split.file.size or 0)
    offset = max(byte_range.start - 1, 0)  # the preceding byte shows whether a line starts at the boundary
    with streams.open_decompressed(split.file.url, settings, was_reachable=True, start=offset) as reader:
        stream = streams.buffer_stream(reader)
        if byte_range.start:
            offset += json_reader.skip_line(stream)
        yield reader, iter_line_batches(stream, byte_range.stop - offset)


def _parse_rows(stream: io.BufferedReader, file: InputFile, text_column: TextColumn) -> Iterator[Row]:
    expected_fields = record_text.list_field_names(text_column, {})
    if isinstance(text_column, str):  # a header may contain the commas
        expected_fields = list(dict.fromkeys([text_column, *expected_fields]))
    name = redact_url(file.url)
    if file.file_format != "json" or formats.get_extension(file.url) in json_tables.ROW_EXTENSIONS:
        return records.parse_rows(stream, name, file.file_format, None, expected_fields)
    return json_reader.read_rows(
        stream, name, expected_fields, lambda record: json_tables.list_documents(record, name, text_column)
    )


def _iter_validated_rows(
    reader: DecompressingReader, stream: io.BufferedReader, file: InputFile, text_column: TextColumn
) -> Iterator[Row]:
    """Yield all of the file's rows, after checking that one of the first has text in `text_column`."""
    name = redact_url(file.url)
    rows = _parse_rows(stream, file, text_column)
    first_rows: list[Row] = []
    try:
        for row in rows:
            first_rows.append(row)
            is_limit_reached = len(first_rows) == _MAX_ROWS_WITHOUT_TEXT or reader.position > MAX_RECORD_BYTES
            if is_limit_reached or _has_text(row, text_column):
                break
    except CorruptFileError:
        yield from first_rows
        raise
    _check_first_rows(first_rows, name, text_column)
    yield from first_rows
    yield from rows


def _has_text(row: Row, text_column: TextColumn) -> bool:
    return not isinstance(row, InvalidRow) and record_text.has_text(row, text_column)


def _check_first_rows(rows: list[Row], name: str, text_column: TextColumn) -> None:
    """Raise CrawlmillError if no row has text, unless the field exists and is null throughout."""
    if any(_has_text(row, text_column) for row in rows):
        return
    record_text.check_text_fields((row for row in rows if isinstance(row, dict)), text_column, name)
    if len(rows) == 1 and isinstance(rows[0], InvalidRow) and rows[0].reason == "too_large":
        raise CrawlmillError(
            f"{name} starts with a line of over {MAX_RECORD_BYTES >> 20} MiB. "
            "Save it with one document per line."
        )


def _group_rows(rows: Iterator[Row], reader: DecompressingReader) -> Iterator[list[Row]]:
    """Return `rows` in groups that each consume about BATCH_BYTES of `reader`."""
    previous_bytes_read = reader.bytes_read

    def count_new_bytes(_: Row) -> int:
        nonlocal previous_bytes_read
        new_bytes = reader.bytes_read - previous_bytes_read
        previous_bytes_read = reader.bytes_read
        return new_bytes

    return group_by_size(rows, count_new_bytes, BATCH_BYTES, MAX_BATCH_ROWS)
