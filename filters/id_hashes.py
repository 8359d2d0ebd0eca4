"""The hash that a masked id has in place of its addresses. `explain` searches for it without Numba."""

import re

from xxhash import xxh3_64_hexdigest

from corpus.origins import list_enclosing_ids
from filters.urls import HASH_FRAGMENT_PREFIX, parse_hash_fragment


def add_id_hash(row_id: str, masked_id: str) -> str:
    """Return `masked_id` with the hash of `row_id` before any segment suffix, unless it already has one."""
    document_id = list_enclosing_ids(row_id)[0]
    if parse_hash_fragment(document_id) is not None:  # an earlier command masked the other type of address
        return masked_id
    return masked_id.removesuffix(row_id.removeprefix(document_id)) + _build_suffix(row_id)


def build_masked_id_pattern(row_id: str) -> str:
    """Return a regular expression that matches the masked forms of `row_id` and of its segments' ids."""
    return rf"{re.escape(_build_suffix(row_id))}(#\d+)*$"


def _build_suffix(row_id: str) -> str:
    document_id = list_enclosing_ids(row_id)[0]
    return HASH_FRAGMENT_PREFIX + xxh3_64_hexdigest(document_id.encode()) + row_id.removeprefix(document_id)
