"""The Arrow schemas of the published tables, and functions that build their batches."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

CRAWL_SOURCE = "crawl"  # the source of plain --input and --crawl; any other source is curated

DOCUMENTS = pa.schema(
    [
        ("id", pa.string()),
        ("origin", pa.string()),
        ("source", pa.string()),
        ("snapshot", pa.string()),
        ("url", pa.string()),
        ("date", pa.string()),
        ("language", pa.string()),
        ("quality", pa.float64()),
        ("text", pa.string()),
        ("metadata", pa.string()),
        ("language_score", pa.float64()),
        ("duplicate_count", pa.int64()),
    ]
)
OPTIONAL_COLUMNS = ("language_score", "duplicate_count")  # the files of earlier releases lack them

SHARDS = DOCUMENTS.append(pa.field("input_ids", pa.list_(pa.int32())))

DROPPED = pa.schema(
    [
        ("id", pa.string()),
        ("origin", pa.string()),
        ("source", pa.string()),
        ("url", pa.string()),
        ("stage", pa.string()),
        ("reason", pa.string()),
        ("quality", pa.float64()),
        ("duplicate_of", pa.string()),
        ("similarity", pa.float64()),
    ]
)

BATCH_BYTES = 4 << 20  # text bytes per batch, so that its word hashes fit in the CPU cache


def build_batch(schema: pa.Schema, row_count: int, /, **columns: Any) -> pa.RecordBatch:
    """Return a batch of the named columns. A scalar is repeated; an omitted column is null."""
    if unknown_names := columns.keys() - set(schema.names):
        raise KeyError(f"columns not in the schema: {sorted(unknown_names)}")
    arrays = [_to_array(columns.get(field.name), field.type, row_count) for field in schema]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _to_array(values: Any, data_type: pa.DataType, row_count: int) -> pa.Array:
    if values is None:
        return pa.nulls(row_count, data_type)
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if isinstance(values, pa.Array):
        return values if values.type == data_type else values.cast(data_type)
    if isinstance(values, str | int | float):
        return pa.repeat(pa.scalar(values, data_type), row_count)
    return pa.array(values, data_type)


def replace_columns(batch: pa.RecordBatch, **columns: Any) -> pa.RecordBatch:
    """Return `batch` with the named columns replaced."""
    for name, values in columns.items():
        field = batch.schema.field(name)
        array = _to_array(values, field.type, len(batch))
        batch = batch.set_column(batch.schema.get_field_index(name), field, array)
    return batch


def fill_optional_columns(batch: pa.RecordBatch, names: Sequence[str]) -> pa.RecordBatch:
    """Return `batch`, which was read with the columns `names`, with nulls for the optional ones it lacks."""
    for index, name in enumerate(names):
        if name in OPTIONAL_COLUMNS and name not in batch.schema.names:
            field = DOCUMENTS.field(name)
            batch = batch.add_column(min(index, batch.num_columns), field, pa.nulls(len(batch), field.type))
    return batch


def to_bool_array(column: pa.Array) -> np.ndarray:
    """Return a boolean Arrow column as a NumPy array, with False for null."""
    if column.null_count:
        column = column.fill_null(False)
    return np.asarray(column.to_numpy(zero_copy_only=False))
