"""Keeps the fields of structured records in agreement with their text when a filter rewrites it."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.json_values import parse_json, serialize_json
from corpus.structured_records import (
    Record,
    get_empty_names,
    get_field_paths,
    is_structured,
    join_fields,
    split_fields,
)
from filters.base import DocumentFilter, FilterResult, build_reasons

FIELDS_LOST = "fields_lost"
DROP_REASONS = {FIELDS_LOST: "A filter rewrote its text so that one of its fields or messages was lost."}


def realign_fields(
    document_filter: DocumentFilter, documents: pa.RecordBatch, result: FilterResult
) -> FilterResult:
    """Return `result`, which `document_filter` gave for `documents`, with valid layouts in `metadata`.

    A layout stays valid if the record keeps its lines. Otherwise the filter is applied to each field alone.
    The record is dropped unless that leaves text in every field, and the same words as in `result`.
    """
    is_rewritten = pc.not_equal(result.documents["text"], documents["text"])
    is_candidate = schema.to_bool_array(pc.and_(is_rewritten, result.reasons.is_null()))
    rows = np.flatnonzero(is_candidate & is_structured(documents["metadata"]))
    if not len(rows):
        return result
    texts = result.documents["text"].to_pylist()
    metadata_column = documents["metadata"].to_pylist()
    metadata = {row: parse_json(metadata_column[row]) for row in rows.tolist()}
    fields = {row: split_fields(texts[row], metadata[row]) for row in metadata}
    fields |= _rewrite_fields(
        document_filter, documents, {row: metadata[row] for row in fields if not fields[row]}
    )
    is_lost = np.zeros(len(documents), bool)
    for row, field_texts in fields.items():
        if (
            field_texts
            and all(map(str.strip, field_texts))
            and " ".join(field_texts).split() == texts[row].split()
        ):
            paths = get_field_paths(metadata[row])
            texts[row] = join_fields(metadata[row], paths, field_texts, get_empty_names(metadata[row]))
            metadata_column[row] = serialize_json(metadata[row]).decode()
        else:
            is_lost[row] = True
    return FilterResult(
        schema.replace_columns(result.documents, text=texts, metadata=metadata_column),
        pc.coalesce(result.reasons, build_reasons(is_lost, FIELDS_LOST)),
    )


def _rewrite_fields(
    document_filter: DocumentFilter, documents: pa.RecordBatch, metadata: dict[int, Record]
) -> dict[int, list[str]]:
    """Return what the filter makes of each field of the rows in `metadata`, by row."""
    parent_rows = []
    field_texts = []
    for row in metadata:
        texts = split_fields(documents["text"][row].as_py(), metadata[row]) or []
        parent_rows += [row] * len(texts)
        field_texts += texts
    rewritten = defaultdict[int, list[str]](list)
    if parent_rows:
        fields = schema.replace_columns(documents.take(parent_rows), text=field_texts)
        for row, text in zip(parent_rows, document_filter.rewrite_texts(fields).to_pylist(), strict=True):
            rewritten[row].append(text)
    return rewritten
