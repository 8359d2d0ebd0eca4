"""Find a document's text in a record or an Arrow schema, by a field name or a dotted path."""

import functools
import operator
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from corpus.fields import find_field_name, iter_matching_keys


def find_key_path(record: Mapping[str, Any], text_column: str) -> list[str] | None:
    """Return the keys that lead to `text_column` through nested objects, or None if there is no such field.

    A key may itself contain dots. Keys match exactly, or else ignoring case.
    """
    if key := find_field_name(text_column, record):
        return [key]
    for key, remaining_path in iter_matching_keys(record, text_column):
        if isinstance(record[key], dict) and (keys := find_key_path(record[key], remaining_path)):
            return [key, *keys]
    return None


def get_value(record: dict[str, Any], keys: list[str] | None) -> Any:
    """Return the value at the result of `find_key_path`, which is None if there is no such field."""
    return functools.reduce(operator.getitem, keys, record) if keys else None


def remove_field(record: dict[str, Any], keys: list[str]) -> None:
    """Delete the field at `keys`, and each enclosing object that this leaves empty."""
    key, *remaining_keys = keys
    if remaining_keys and record[key]:
        remove_field(record[key], remaining_keys)
    if not (remaining_keys and record[key]):
        del record[key]


def to_nested_types(fields: pa.Schema | pa.StructType) -> dict[str, Any]:
    """Return each field's type by name, with a dictionary for a struct and None for a repeated name."""
    types: dict[str, Any] = {}
    for field in fields:
        field_type = to_nested_types(field.type) if pa.types.is_struct(field.type) else field.type
        types[field.name] = None if field.name in types else field_type
    return types


def list_field_paths(record: Mapping[str, Any]) -> list[str]:
    """Return the record's keys, then the dotted paths of its nested objects' keys."""
    nested_paths = [
        f"{key}.{path}"
        for key, value in record.items()
        if isinstance(value, dict)
        for path in list_field_paths(value)
    ]
    return [*record, *nested_paths]
