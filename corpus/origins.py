"""Prefixes origins, so that those of two inputs with a file of the same name stay distinct."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from corpus.schema import replace_columns

SEGMENT_SUFFIX = r"(#\d+)+$"  # repeated if a later command cut the segment again


def list_enclosing_ids(row_id: str) -> list[str]:
    """Return the ids that `row_id` may be a segment of, outermost first, and then `row_id` itself."""
    ids = [row_id]
    while match := re.fullmatch(r"(.*)#\d+", ids[-1], re.DOTALL):
        ids.append(match[1])
    return ids[::-1]


def add_origin_prefix(batch: pa.RecordBatch, prefix: str) -> pa.RecordBatch:
    """Return `batch` with `prefix` before each origin, and before each id derived from its origin."""
    if not prefix:
        return batch
    is_derived = pc.equal(pc.replace_substring_regex(batch["id"], SEGMENT_SUFFIX, ""), batch["origin"])
    ids = pc.if_else(is_derived, _prepend_prefix(prefix, batch["id"]), batch["id"])
    return replace_columns(batch, origin=_prepend_prefix(prefix, batch["origin"]), id=ids)


def add_id_prefix(ids: pa.Array, prefix: str, file_names: Sequence[str]) -> pa.Array:
    """Return `ids` with `prefix` before each that was derived from an origin in one of `file_names`."""
    names = pc.struct_field(pc.extract_regex(ids, r"(?s)^(?P<name>.*):\d+(?:#\d+)*$"), "name")
    return pc.if_else(pc.is_in(names, pa.array(file_names, pa.string())), _prepend_prefix(prefix, ids), ids)


def _prepend_prefix(prefix: str, values: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(prefix, values, "")
