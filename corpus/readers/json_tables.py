"""Recognize a table that is stored as one JSON object, as pandas' `to_json` and `to_dict` produce."""

from collections.abc import Iterable
from typing import Any

from corpus.errors import CrawlmillError
from corpus.fields import normalize_field_name
from corpus.readers import record_text, text_field
from corpus.readers.rows import Row
from corpus.readers.settings import TextColumn
from corpus.structured_records import Record

# A file with one of these extensions and a single record is not a table.
ROW_EXTENSIONS = ("jsonl", "ndjson", "jsonlines", "parquet", "arrow")


def list_documents(record: Record, file_name: str, text_column: TextColumn) -> list[Record]:
    """Return the records of an input file whose only JSON value is `record`: a table's rows, or itself."""
    names = record_text.list_field_names(text_column, record)
    columns = [text_field.get_value(record, text_field.find_key_path(record, name)) for name in names]
    if any(isinstance(column, str) for column in columns):
        return [record]
    try:
        rows = transpose_table(record)
    except CrawlmillError as error:
        raise CrawlmillError(f"In {file_name}, {error}") from None
    if rows is None:
        has_object_columns = all(isinstance(value, dict) for value in [*record.values(), *columns])
        has_labels = has_object_columns and not record_text.has_text(record, text_column)
    else:
        labels = record.get("index", []) if _is_split_table(record) else []
        has_labels = not all(isinstance(label, int) for label in labels)
    if has_labels:  # they may be ids or URLs, but the file does not name them
        raise CrawlmillError(
            f"{file_name} has the form of a pandas table whose index is not integers.\n"
            "Call reset_index() before to_json(), or name a nested field with --set input.text_column=A.B."
        )
    if rows is not None:
        return rows
    # A list of objects is one chat's messages.
    if has_list_columns(record) and any(column and not is_record_list(column) for column in columns):
        raise CrawlmillError(
            f"{file_name} is one object of lists, which may be a table's columns or one document.\n"
            "Save one JSON object per document or, if it is one document, rename the file to .jsonl."
        )
    return [record]


def transpose_table(table: Record) -> list[Record] | None:
    """Return the rows of a table in pandas' `columns` or `split` orientation, or None for another object.

    An index other than 0, 1, 2... becomes the field `index`, unless a column has that name.
    """
    if _is_split_table(table):
        rows = build_records(table["columns"], table["data"])
        indices = table.get("index", range(len(rows)))
    elif table and all(isinstance(item, dict) and all(map(str.isdecimal, item)) for item in table.values()):
        indices = dict.fromkeys(index for column in table.values() for index in column)
        rows = [{name: column.get(index) for name, column in table.items()} for index in indices]
    else:
        return None
    if len(indices) != len(rows):
        raise CrawlmillError("`index` and `data` differ in length.\nSave one JSON object per line.")
    if all(str(index) == str(row_index) for row_index, index in enumerate(indices)):
        return rows
    return [{"index": index} | row for index, row in zip(indices, rows, strict=True)]


def _is_split_table(table: Record) -> bool:
    has_lists = all(isinstance(value, list) for value in table.values())
    return has_lists and table.keys() - {"index"} == {"columns", "data"} and not is_record_list(table["data"])


def has_list_columns(row: Row) -> bool:
    """Return whether `row` has a list of several ids or URLs, or only lists of one length above 1."""
    if not isinstance(row, dict):
        return False
    lengths = {key: len(value) if isinstance(value, list) else 0 for key, value in row.items()}
    distinct_lengths = set(lengths.values())
    if len(distinct_lengths) == 1:
        return max(distinct_lengths) > 1
    return any(length > 1 and normalize_field_name(key) in ("id", "url") for key, length in lengths.items())


def build_records(names: Iterable[object], rows: Iterable[Iterable[Any]]) -> list[Record]:
    keys = list(map(str, names))
    if len(set(keys)) < len(keys):
        raise CrawlmillError("`columns` repeats a name.\nGive each column its own name.")
    try:
        return [dict(zip(keys, row, strict=True)) for row in rows]
    except TypeError, ValueError:
        raise CrawlmillError(
            "a row of `data` must have one value for each of `columns`.\nSave one JSON object per line."
        ) from None


def is_record_list(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) for item in value)
