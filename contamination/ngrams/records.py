"""Structured records in documents: a row's text with its metadata, and JSON or Python objects in a string."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from contamination.ngrams.escapes import decode_backslash_escapes, iter_json_scalars
from corpus.byte_search import find_all_bytes
from corpus.jit import get_string_buffers
from corpus.json_values import serialize_json
from corpus.structured_records import is_structured, restore_record

_OPENING_BRACE = ord("{")
_OBJECT_START_PATTERN = re.compile(r"""\{\s*+["']""")
_TOKEN_PATTERN = re.compile(
    r"""[\s,:\[\]]*+(?:(?P<brace>[{}])"""
    r"""|(?P<string>"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+')"""
    r"""|(?P<literal>-?\d[\w.+-]*+|(?i:true|false|null|none|nan)\b))""",
    re.DOTALL,
)


class Records(NamedTuple):
    fields: pa.Array  # the keys and scalars of all records
    rows: np.ndarray  # by field: its document
    bounds: np.ndarray  # by record, in field numbers


def build_records(records: Iterable[tuple[int, list[str]]]) -> Records:
    """`records` has the row and the fields of each record."""
    all_fields = []
    rows = []
    bounds = [0]
    for row, fields in records:
        # JSON can escape a lone surrogate, which UTF-8 cannot encode.
        all_fields += [field.encode(errors="replace") for field in fields]
        rows += [row] * len(fields)
        bounds.append(len(rows))
    return Records(pa.array(all_fields, pa.large_string()), np.array(rows, np.int64), np.array(bounds))


def iter_row_records(documents: pa.RecordBatch, rows: np.ndarray) -> Iterator[tuple[int, list[str]]]:
    """Yield the record of each of `rows` that has metadata: its text, then the metadata's keys and values.

    A structured record has its original fields instead of its text.
    """
    has_fields = is_structured(documents["metadata"].take(rows))
    for row, is_restorable in zip(rows.tolist(), has_fields, strict=True):
        if metadata := documents["metadata"][row].as_py():
            text = documents["text"][row].as_py() or ""
            if is_restorable and (restored := restore_record(text, metadata)):
                yield row, list(iter_json_scalars(serialize_json(restored).decode()))
            else:
                yield row, [text, *iter_json_scalars(metadata)]


def iter_embedded_records(texts: pa.Array) -> Iterator[tuple[int, list[str]]]:
    """Yield the row and the fields of each object literal in `texts`."""
    data, text_bounds = get_string_buffers(texts)
    rows = np.unique(text_bounds.searchsorted(find_all_bytes(data, _OPENING_BRACE), "right") - 1)
    for row in rows.tolist():
        for fields in iter_objects(texts[row].as_py() or ""):
            yield row, fields


def iter_metadata_records(metadata: pa.Array) -> Iterator[tuple[int, list[str]]]:
    """Yield the row and the fields of each object literal within a string value of `metadata`."""
    has_object = pc.match_substring_regex(metadata, r"""\{(\s|\\n)*(\\"|')""").fill_null(False)
    for row in pc.indices_nonzero(has_object).to_pylist():
        for value in iter_json_scalars(metadata[row].as_py()):
            for fields in iter_objects(value):
                yield row, fields


def iter_objects(text: str) -> Iterator[list[str]]:
    """Yield the keys and scalars of each outermost object in `text`, and of the objects within its strings.

    An object ends at its closing brace or at the first invalid token, so a truncated one is read too.
    """
    offset = 0
    while object_start := _OBJECT_START_PATTERN.search(text, offset):
        offset = object_start.end() - 1
        depth = 1
        fields = []
        while depth and (token := _TOKEN_PATTERN.match(text, offset)):
            offset = token.end()
            if token["brace"]:
                depth += 1 if token["brace"] == "{" else -1
            else:
                fields.append(token["literal"] or decode_backslash_escapes(token["string"][1:-1]))
        yield fields
        for field in fields:
            yield from iter_objects(field)
