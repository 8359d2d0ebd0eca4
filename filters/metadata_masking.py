"""Masks the addresses in the `metadata` column, such as an author field or a chat's tool definitions."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.json_values import parse_json, serialize_json
from corpus.schema import to_bool_array
from corpus.structured_records import LAYOUT_KEY, Record
from filters.pii import mask_pii
from filters.settings import MaskSettings

_ADDRESS_HINT = r"@|%(25)?40|\\u0040|\d\.\d+\.\d+\.\d|:[[:xdigit:]]{0,4}:[[:xdigit:]]{0,4}:|::"


def mask_metadata(metadata: pa.Array, settings: MaskSettings) -> pa.Array:
    """Return the `metadata` column with every string and key masked."""
    # Only rows that can contain an address are parsed. The masker then sees each string without its JSON.
    rows = np.flatnonzero(to_bool_array(pc.match_substring_regex(metadata, _ADDRESS_HINT).fill_null(False)))
    if not len(rows):
        return metadata
    records = list(map(parse_json, metadata.take(rows).to_pylist()))
    strings_by_record = [list(_iter_strings(record, includes_values=True)) for record in records]
    distinct_strings = list(dict.fromkeys(itertools.chain.from_iterable(strings_by_record)))
    masked_column, _ = mask_pii(pa.array(distinct_strings, pa.large_string()), settings)
    masked_strings = dict(zip(distinct_strings, masked_column.to_pylist(), strict=True))
    is_changed = np.zeros(len(metadata), bool)
    changed_records = []
    for row, record, strings in zip(rows, records, strings_by_record, strict=True):
        replacements = {
            string: masked_strings[string] for string in strings if masked_strings[string] != string
        }
        if replacements:
            is_changed[row] = True
            changed_records.append(serialize_json(_mask_record(record, replacements)))
    return pc.replace_with_mask(metadata, is_changed, pa.array(changed_records, metadata.type))


def _iter_strings(value: Any, includes_values: bool) -> Iterator[str]:
    """Yield the object keys in a JSON value, and with `includes_values` also its strings."""
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _iter_strings(item, includes_values)
    elif isinstance(value, str) and includes_values:
        yield value


def _mask_record(record: Record, replacements: Mapping[str, str]) -> Record:
    """Return `record` with `replacements` applied. Masked keys get a numeric suffix if they would collide."""
    keys = dict.fromkeys(_iter_strings(record, includes_values=False))
    key_replacements = {}
    for key in [key for key in keys if key in replacements]:
        suffixed_keys = (f"{replacements[key]} {number}" for number in itertools.count(2))
        candidates = itertools.chain([replacements[key]], suffixed_keys)
        key_replacements[key] = next(candidate for candidate in candidates if candidate not in keys)
        keys[key_replacements[key]] = None
    masked_record: Record = _replace_strings(record, key_replacements, replacements)
    if LAYOUT_KEY in record:
        masked_record[LAYOUT_KEY] = _replace_strings(record[LAYOUT_KEY], {}, key_replacements)
    return masked_record


def _replace_strings(value: Any, keys: Mapping[str, str], strings: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {keys.get(key, key): _replace_strings(item, keys, strings) for key, item in value.items()}
    if isinstance(value, list):
        return [_replace_strings(item, keys, strings) for item in value]
    return strings.get(value, value) if isinstance(value, str) else value
