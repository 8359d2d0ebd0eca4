"""Convert user-supplied rows into batches of schema.DOCUMENTS, with a drop reason for each unusable row."""

import contextlib
import datetime
import functools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.fields import find_field_name
from corpus.json_values import parse_json, serialize_json
from corpus.readers.hive_partitions import add_partition_fields
from corpus.readers.messages import convert_arrow_values
from corpus.structured_records import unnest_metadata

MAX_TEXT_BYTES = 64 << 20  # the longest books have a few megabytes

# Each batch with its drop reasons: None if no row is dropped, otherwise null for the rows that are kept.
type DocumentBatches = Iterator[tuple[pa.RecordBatch, pa.Array | None]]
# Returns a field's value as a column's value, or None to leave the field in the metadata.
type _Converter = Callable[[Any], str | float | None]

_LANGUAGE_TAG = re.compile(r"[a-z]{2,3}([-_][a-z0-9]{2,8})*", re.IGNORECASE)
_MAX_EXACT_FLOAT = 2**53 - 1
_MAX_LANGUAGE_SCORE = 1.001  # fastText reports probabilities slightly above 1


def _convert_string(value: Any) -> str | None:
    return value.strip() if isinstance(value, str) else None


def _convert_id(value: Any) -> str | None:
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        if abs(value) > _MAX_EXACT_FLOAT:  # rounded, so distinct ids could become equal
            return None
        if value.is_integer():  # pandas stores an integer column with nulls as floats
            return str(int(value))
        return None if math.isnan(value) else str(value)
    return None if isinstance(value, bool | bytes | list | dict) else str(value)


def _convert_date(value: Any) -> str | None:
    return value.isoformat() if isinstance(value, datetime.date) else _convert_string(value)


def _convert_language(value: Any) -> str | None:
    tag = _convert_string(value)
    return tag if tag and _LANGUAGE_TAG.fullmatch(tag) else None


def _convert_score(value: Any, max_score: float = 1) -> float | None:
    """Accept only a number from 0 to `max_score`, which by default is the range of crawlmill's own scores."""
    try:
        score = float(value.replace(",", ".") if isinstance(value, str) else value)
    except TypeError, ValueError, OverflowError:
        return None
    return score if 0 <= score <= max_score and not isinstance(value, bool) else None


_COLUMN_CONVERTERS: dict[str, _Converter] = {
    "id": _convert_id,
    "url": _convert_string,
    "date": _convert_date,
    "snapshot": _convert_string,
    "language": _convert_language,
    "quality": _convert_score,
    "language_score": functools.partial(_convert_score, max_score=_MAX_LANGUAGE_SCORE),
}
# These fields also stay in the metadata: language detection replaces the score if `language` is missing.
_COPIED_COLUMNS = ("language_score",)


@functools.lru_cache(maxsize=256)
def _match_columns(keys: tuple[str, ...]) -> list[tuple[str, str, _Converter]]:
    """Return (column, key, converter) for each of a record's keys that names a column."""
    return [
        (column, key, convert)
        for column, convert in _COLUMN_CONVERTERS.items()
        if (key := find_field_name(column, keys))
    ]


def build_document_batches(
    texts: pa.Array,
    records: list[dict[str, Any]],
    file_name: str,
    first_record: int,
    source: str,
    invalid_reasons: dict[int, str] | None = None,
) -> DocumentBatches:
    """Return the documents for consecutive rows of a file, numbered from `first_record`.

    `records` has each row's fields other than the text, and is modified. `invalid_reasons` has the drop
    reason of each row that could not be parsed, by row index.
    """
    row_count = len(texts)
    origins = [f"{file_name}:{number}" for number in range(first_record, first_record + row_count)]
    records = [
        unnest_metadata(record, texts[index]) if "metadata" in record else record
        for index, record in enumerate(records)
    ]
    add_partition_fields(records, file_name)
    columns = _extract_columns(records, default_ids=origins)
    drop_reasons = _find_drop_reasons(texts, invalid_reasons or {})
    if drop_reasons is not None:
        texts = pc.if_else(drop_reasons.is_null(), texts, None)
    batch = schema.build_batch(
        schema.DOCUMENTS, row_count, text=texts, origin=origins, source=source, **columns
    )
    return split_batch(batch, drop_reasons)


def _extract_columns(records: list[dict[str, Any]], default_ids: list[str]) -> dict[str, list[Any]]:
    """Move the recognized fields of `records` into columns, and serialize the rest as `metadata`."""
    columns: dict[str, list[Any]] = {
        name: [None] * len(records) for name in (*_COLUMN_CONVERTERS, "metadata")
    }
    columns["id"] = default_ids.copy()
    for row_index, record in enumerate(records):
        for column, key, convert in _match_columns(tuple(record)):
            value = record[key]
            if value is None or value == "":
                del record[key]
            elif (converted_value := convert(value)) is not None:
                columns[column][row_index] = converted_value
                if column not in _COPIED_COLUMNS:
                    del record[key]
        if record:
            columns["url"][row_index] = columns["url"][row_index] or _get_nested_url(record)
            columns["metadata"][row_index] = serialize_json(record, decodes_utf8=True)
    return columns


@functools.lru_cache(maxsize=256)
def _match_metadata_keys(keys: tuple[str, ...]) -> list[str]:
    return [key for name in ("metadata", "meta") if (key := find_field_name(name, keys))]


def _get_nested_url(record: dict[str, Any]) -> str | None:
    """Return the URL of a record in the layout of datatrove and dolma, or of RedPajama."""
    for key in _match_metadata_keys(tuple(record)):
        fields = record[key]
        if isinstance(fields, str) and fields.lstrip().startswith("{"):  # a table stores the object as JSON
            with contextlib.suppress(ValueError, RecursionError):
                fields = parse_json(fields)
        fields = convert_arrow_values(fields) if isinstance(fields, list) else fields  # a Parquet map
        url_key = find_field_name("url", fields) if isinstance(fields, dict) else None
        if url_key and (url := _convert_string(fields[url_key])):
            return url
    return None


def _get_text_sizes(texts: pa.Array) -> np.ndarray:
    return np.asarray(pc.binary_length(texts).fill_null(0).to_numpy())


def _find_drop_reasons(texts: pa.Array, invalid_reasons: dict[int, str]) -> pa.Array | None:
    text_sizes = _get_text_sizes(texts)
    is_blank = (text_sizes == 0) | schema.to_bool_array(pc.ascii_is_space(texts))
    reasons = dict.fromkeys(np.flatnonzero(is_blank).tolist(), "no_text")
    reasons |= dict.fromkeys(np.flatnonzero(text_sizes > MAX_TEXT_BYTES).tolist(), "too_large")
    reasons |= invalid_reasons
    if not reasons:
        return None
    return pa.array([reasons.get(row_index) for row_index in range(len(texts))], pa.string())


def split_batch(batch: pa.RecordBatch, drop_reasons: pa.Array | None) -> DocumentBatches:
    """Yield `batch`, in slices of about BATCH_BYTES of text if it has more than twice that."""
    end_offsets = np.cumsum(_get_text_sizes(batch["text"]))
    if len(batch) and end_offsets[-1] <= 2 * schema.BATCH_BYTES:
        yield batch, drop_reasons
        return
    start = 0
    while start < len(batch):
        start_offset = end_offsets[start - 1] if start else 0
        last_index = int(np.searchsorted(end_offsets, start_offset + schema.BATCH_BYTES))
        stop = min(last_index + 1, len(batch))
        yield batch[start:stop], None if drop_reasons is None else drop_reasons[start:stop]
        start = stop
