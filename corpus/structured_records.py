"""Structured records: documents whose text is several fields, or chat messages, joined by blank lines.

The fields' content is stored once, in `text`, so a restored field is always a part of the published text.
`metadata` has the rest of the record, with null for each such string, and starts with the layout: each
field's path and line count, which is 0 for a top-level field without text. Masking never changes a line
count, so it leaves the layout valid.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.json_values import parse_json, serialize_json
from corpus.schema import to_bool_array

LAYOUT_KEY = "crawlmill_text_fields"
FIELD_SEPARATOR = "\n\n"

type FieldPath = Sequence[str | int]  # object keys and list indices
type Record = dict[str, Any]


_METADATA_PREFIX = f'{{"{LAYOUT_KEY}":'


def is_structured(metadata: pa.Array) -> np.ndarray:
    """Return a mask of the structured records, given the `metadata` column."""
    return to_bool_array(pc.starts_with(metadata, _METADATA_PREFIX))


def get_field(record: Record, path: FieldPath) -> Any:
    return functools.reduce(operator.getitem, path, record)  # type: ignore[arg-type]


def set_field(record: Record, path: FieldPath, value: Any) -> None:
    get_field(record, path[:-1])[path[-1]] = value


def get_field_paths(metadata: Record) -> list[FieldPath]:
    return [path for *path, line_count in metadata[LAYOUT_KEY] if line_count]


def get_empty_names(metadata: Record) -> list[str]:
    return [name for name, *_, line_count in metadata[LAYOUT_KEY] if not line_count]


def join_fields(
    metadata: Record, paths: Sequence[FieldPath], field_texts: Sequence[str], empty_names: Sequence[str]
) -> str:
    """Return the document's text, and make its layout the first key of `metadata`."""
    layout = [[*path, text.count("\n") + 1] for path, text in zip(paths, field_texts, strict=True)]
    layout += [[name, 0] for name in empty_names]
    other_fields = {key: value for key, value in metadata.items() if key != LAYOUT_KEY}
    metadata.clear()
    metadata.update({LAYOUT_KEY: layout} | other_fields)
    return FIELD_SEPARATOR.join(field_texts)


def build_paragraph_layout(text: str) -> bytes | None:
    """Return `metadata` in which each part of `text` between separators is a field, or None if it has one."""
    field_texts = text.split(FIELD_SEPARATOR)
    if len(field_texts) == 1:
        return None
    metadata: Record = {}
    join_fields(metadata, [[f"field{index}"] for index in range(len(field_texts))], field_texts, [])
    return serialize_json(metadata)


def split_fields(text: str, metadata: Record) -> list[str] | None:
    """Return each field's text, or None if the lines of `text` do not match the layout in `metadata`."""
    lines = text.split("\n")
    field_texts = []
    start = 0
    for *_, line_count in metadata[LAYOUT_KEY]:
        if line_count:
            field_texts.append("\n".join(lines[start : start + line_count]))
            start += line_count + 1
    is_match = start == len(lines) + 1 and FIELD_SEPARATOR.join(field_texts) == text
    return field_texts if is_match else None


def unnest_metadata(record: Record, text: pa.Scalar) -> Record:
    """Return a published structured record that was read as a plain table, with its own metadata again.

    Any other record, and one whose text no longer matches its layout, is returned as it is.
    """
    metadata_json = record.get("metadata")
    if not (isinstance(metadata_json, str) and metadata_json.startswith(_METADATA_PREFIX)):
        return record
    try:
        metadata = parse_json(metadata_json)
    except ValueError:  # a spreadsheet truncated the cell
        return record
    if split_fields(text.as_py() or "", metadata) is None:
        return record
    return metadata | {
        key: value for key, value in record.items() if key != "metadata" and key not in metadata
    }


def restore_record(text: str, metadata_json: str) -> tuple[Record, Record] | None:
    """Return the top-level fields that contain the text, and the other metadata.

    Returns None if `text` does not match the layout.
    """
    metadata = parse_json(metadata_json)
    field_texts = split_fields(text, metadata)
    if field_texts is None:
        return None
    paths = get_field_paths(metadata)
    names = [str(path[0]) for path in paths] + [
        name for name in get_empty_names(metadata) if name in metadata
    ]
    del metadata[LAYOUT_KEY]
    fields = {name: metadata.pop(name, None) for name in dict.fromkeys(names)}
    for path, field_text in zip(paths, field_texts, strict=True):
        value = get_field(fields, path)  # a number also stays in the metadata, which preserves its type
        if value is None or serialize_json(value).decode() != field_text:
            set_field(fields, path, field_text)
    return fields, metadata
