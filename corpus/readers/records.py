"""Read small user-supplied files, such as benchmarks and scores, as dictionaries."""

import io
from collections.abc import Collection, Iterator
from typing import Any

from corpus.errors import CrawlmillError
from corpus.fields import find_field_name
from corpus.io import streams
from corpus.io.filesystem import normalize_url, redact_url
from corpus.readers import arrow_reader, csv_reader, formats, json_reader
from corpus.readers.rows import InvalidRow, Row
from corpus.readers.settings import InputSettings
from corpus.readers.splits import FileFormat


def read_records(
    url: str,
    header: list[str] | None = None,
    expected_fields: Collection[str] = (),
) -> Iterator[dict[str, Any]]:
    """Yield the records of a JSONL, JSON, CSV, TSV, Parquet or Arrow file, or {"text": line} for a text file.

    `header` names the columns of a CSV file that has no header row. `expected_fields` help to find a header
    below title rows, and replace keys that differ from them only in case. An invalid row raises
    CorruptFileError.
    """
    url = normalize_url(url)
    expected_fields = [*expected_fields, *(header or ())]
    for row in iter_rows(url, header, expected_fields):
        if isinstance(row, InvalidRow):
            raise row.to_error(redact_url(url))
        new_keys = {find_field_name(field, row): field for field in expected_fields if field not in row}
        yield {new_keys.get(key, key): value for key, value in row.items()} if new_keys else row


def parse_rows(
    stream: io.BufferedReader,
    name: str,
    file_format: FileFormat,
    header: list[str] | None,
    expected_fields: Collection[str],
) -> Iterator[Row]:
    """Return the rows of an open JSON, CSV or TSV file."""
    if file_format == "json":
        return json_reader.read_rows(stream, name, expected_fields)
    return csv_reader.read_rows(stream, name, file_format == "tsv", header, expected_fields)


def iter_rows(url: str, header: list[str] | None, expected_fields: Collection[str]) -> Iterator[Row]:
    """Yield the rows of a file in any record format, with InvalidRow for each that cannot be parsed."""
    settings = InputSettings()
    name = redact_url(url)
    match file_format := formats.detect_file_format(url, settings):
        case "archive":
            raise CrawlmillError(
                f"{name} is a web archive, not a file of records. Pass JSONL, CSV or Parquet."
            )
        case "parquet":
            with arrow_reader.open_parquet(url, settings) as parquet_file:
                for group_index in range(parquet_file.num_row_groups):
                    for batch in arrow_reader.iter_row_group_batches(parquet_file, group_index):
                        yield from batch.to_pylist()
        case "arrow":
            with arrow_reader.open_arrow(url, settings) as (_, batches):
                for batch in batches:
                    yield from batch.to_pylist()
        case "text":
            with streams.open_text(url) as text_file:
                yield from ({"text": line.rstrip("\n")} for line in text_file if not line.isspace())
        case _:
            with streams.open_decompressed(url, settings) as reader:
                yield from parse_rows(
                    streams.buffer_stream(reader), name, file_format, header, expected_fields
                )
