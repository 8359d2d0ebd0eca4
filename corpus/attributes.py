"""The `attributes` column: typed values from rules, scorers and user steps.

It is a flat struct in published files and in the batches that filters get. Its fields are known only after
the last user step has run, so partitions and shuffles hold it as a JSON object per row.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from corpus.errors import CrawlmillError

ATTRIBUTES_COLUMN = "attributes"
ENCODED_ATTRIBUTES = pa.field(ATTRIBUTES_COLUMN, pa.string())

type AttributeTypes = Mapping[str, str]  # a key of _ARROW_TYPES, by attribute name

_SCALAR_TYPES = {name: pa.type_for_alias(name) for name in ("null", "bool", "int64", "double", "string")}
_ARROW_TYPES = _SCALAR_TYPES | {f"list<{name}>": pa.list_(item) for name, item in _SCALAR_TYPES.items()}
_TYPE_NAMES = {data_type: name for name, data_type in _ARROW_TYPES.items()}
_TEXT_TYPES = (pa.string(), pa.list_(pa.string()))
_TYPE_REMEDY = "Give it one type in every step and input, or use two names."


def find_attribute_type(data_type: pa.DataType) -> pa.DataType | None:
    """Return the type in which values of `data_type` are stored, or None if it is not supported."""
    if pa.types.is_dictionary(data_type):
        return find_attribute_type(data_type.value_type)
    if isinstance(data_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        item_type = find_attribute_type(data_type.value_type)
        return pa.list_(item_type) if item_type in _SCALAR_TYPES.values() else None
    if pa.types.is_integer(data_type):
        return pa.int64()
    if pa.types.is_floating(data_type):
        return pa.float64()
    if data_type in (pa.large_string(), pa.string_view()):
        return pa.string()
    return data_type if data_type in _TYPE_NAMES else None


def get_attribute_types(schema: pa.Schema) -> AttributeTypes:
    """Return the types in the struct column of `schema`: none if it lacks the column."""
    if ATTRIBUTES_COLUMN not in schema.names:
        return {}
    # Parquet renames the item field of a list, which changes the type's hash.
    fields = schema.field(ATTRIBUTES_COLUMN).type
    return {field.name: _TYPE_NAMES[find_attribute_type(field.type)] for field in fields}


def merge_attribute_types(type_sets: Iterable[AttributeTypes]) -> AttributeTypes:
    """Return the union, sorted by name. `null` widens to any type, and `int64` to `double`."""
    merged: dict[str, str] = {}
    for types in type_sets:
        for name, type_name in types.items():
            if merged.setdefault(name, type_name) != type_name:
                merged[name] = _widen_types(name, merged[name], type_name)
    names_by_lowercase = {name.lower(): name for name in merged}
    for name in merged:
        if (other_name := names_by_lowercase[name.lower()]) != name:
            raise CrawlmillError(
                f"The attributes {name} and {other_name} differ only in case, which SQL ignores. Rename one."
            )
    return dict(sorted(merged.items()))


def _widen_types(name: str, *type_names: str) -> str:
    schemas = [pa.schema([(name, _ARROW_TYPES[type_name])]) for type_name in type_names]
    try:
        return _TYPE_NAMES[pa.unify_schemas(schemas, promote_options="permissive").field(0).type]
    except pa.ArrowException:
        raise CrawlmillError(
            f"The attribute {name} has the types {' and '.join(sorted(type_names))}.\n{_TYPE_REMEDY}"
        ) from None


def add_attributes_field(schema: pa.Schema, types: AttributeTypes) -> pa.Schema:
    """Return `schema` with the struct column appended. Parquet has no empty struct, so it needs `types`."""
    if not types:
        return schema
    fields = [(name, _ARROW_TYPES[type_name]) for name, type_name in types.items()]
    return schema.append(pa.field(ATTRIBUTES_COLUMN, pa.struct(fields)))


def get_attributes(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    """Return the fields of the struct column of `batch`: none if it lacks the column."""
    if ATTRIBUTES_COLUMN not in batch.schema.names:
        return {}
    column = batch[ATTRIBUTES_COLUMN]
    return dict(zip(column.type.names, column.flatten(), strict=True))


def set_attributes(batch: pa.RecordBatch, values: Mapping[str, pa.Array]) -> pa.RecordBatch:
    """Return `batch` with the named fields of its struct column added or replaced."""
    return _replace_attributes(batch, get_attributes(batch) | dict(values)) if values else batch


def cast_attributes(batch: pa.RecordBatch, types: AttributeTypes) -> pa.RecordBatch:
    """Return `batch` with exactly the fields `types` in its struct column. Those that it lacks are null."""
    stored = get_attributes(batch)
    values = {
        name: stored.get(name, pa.nulls(len(batch))).cast(_ARROW_TYPES[type_name], safe=False)
        for name, type_name in types.items()
    }
    return _replace_attributes(batch, values)


def _replace_attributes(batch: pa.RecordBatch, values: Mapping[str, pa.Array]) -> pa.RecordBatch:
    if ATTRIBUTES_COLUMN in batch.schema.names:
        batch = batch.drop_columns([ATTRIBUTES_COLUMN])
    if not values:
        return batch
    names = sorted(values)
    column = pa.StructArray.from_arrays([values[name] for name in names], names)
    return batch.append_column(ATTRIBUTES_COLUMN, column)


def encode_attributes(values: Mapping[str, pa.Array], row_count: int) -> pa.Array:
    """Return a JSON object for each row, or nulls if `values` is empty. NaN and infinity become null."""
    if not values:
        return pa.nulls(row_count, pa.string())
    rows = zip(*(column.to_pylist() for column in values.values()), strict=True)
    return pa.array([orjson.dumps(dict(zip(values, row, strict=True))) for row in rows], pa.string())


def decode_attributes(encoded: pa.Array) -> dict[str, pa.Array]:
    """Return the columns of the JSON objects in `encoded`, with the types of their values."""
    if encoded.null_count == len(encoded):
        return {}
    rows: list[dict[str, Any]] = [orjson.loads(text or "{}") for text in encoded.to_pylist()]
    columns = {}
    for name in sorted(set[str]().union(*rows)):
        values = [row.get(name) for row in rows]
        try:
            columns[name] = pa.array(values)
        except pa.ArrowException:
            raise CrawlmillError(f"The attribute {name} has several types.\n{_TYPE_REMEDY}") from None
    return columns


def encode_attributes_column(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Return `batch` with its struct column, if it has one, converted to JSON."""
    index = batch.schema.get_field_index(ATTRIBUTES_COLUMN)
    if index < 0 or batch.schema.field(index).type == ENCODED_ATTRIBUTES.type:
        return batch
    return batch.set_column(index, ENCODED_ATTRIBUTES, encode_attributes(get_attributes(batch), len(batch)))


def decode_attributes_column(batch: pa.RecordBatch, types: AttributeTypes) -> pa.RecordBatch:
    """Return `batch` with a struct of `types` as its last column, if any, instead of its JSON column."""
    values = decode_attributes(batch[ATTRIBUTES_COLUMN])
    return cast_attributes(set_attributes(batch.drop_columns([ATTRIBUTES_COLUMN]), values), types)


def has_text_attributes(types: AttributeTypes) -> bool:
    return any(_ARROW_TYPES[type_name] in _TEXT_TYPES for type_name in types.values())


def get_text_attributes(batch: pa.RecordBatch) -> dict[str, pa.Array]:
    """Return the fields of the struct column that are strings or lists of strings."""
    return {name: values for name, values in get_attributes(batch).items() if values.type in _TEXT_TYPES}


def list_attribute_strings(batch: pa.RecordBatch) -> dict[int, list[str]]:
    """Return the string values of each row that has any. The column may be a struct, JSON or absent."""
    if ATTRIBUTES_COLUMN not in batch.schema.names:
        return {}
    encoded = encode_attributes_column(batch)[ATTRIBUTES_COLUMN]
    strings_by_row = {}
    for row in pc.indices_nonzero(pc.match_substring_regex(encoded, r'":["\[]')).to_pylist():
        values = orjson.loads(encoded[row].as_py()).values()
        items = (item for value in values for item in (value if isinstance(value, list) else [value]))
        if strings := [item for item in items if isinstance(item, str)]:
            strings_by_row[row] = strings
    return strings_by_row


def redact_text(batch: pa.RecordBatch, is_redacted: np.ndarray) -> pa.RecordBatch:
    """Return a published `batch` with null `text` and string attributes in the rows of `is_redacted`."""
    indices = pa.array(np.arange(len(batch)), mask=is_redacted)
    column_names = batch.schema.names
    if "text" in column_names:
        batch = batch.set_column(column_names.index("text"), "text", batch["text"].take(indices))
    values = {name: column.take(indices) for name, column in get_text_attributes(batch).items()}
    return set_attributes(batch, values).select(column_names)
