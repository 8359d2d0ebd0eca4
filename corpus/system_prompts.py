"""Separates the system prompts of structured records from their other fields."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.fields import normalize_field_name
from corpus.json_values import parse_json
from corpus.schema import to_bool_array
from corpus.structured_records import (
    FIELD_SEPARATOR,
    FieldPath,
    Record,
    get_field,
    get_field_paths,
    is_structured,
    split_fields,
)

ROLE_KEYS = ("role", "from")

_SYSTEM_ROLES = ("system", "developer")
_SYSTEM_FIELD_PATTERN = re.compile(r"system[ _-]?(?:prompt|message|instructions?)?")


class SeparatedTexts(NamedTuple):
    texts: pa.Array  # by document, without its system prompt
    prompts: dict[int, str]  # by row, for the records that have both a system prompt and other text


def separate_system_prompts(documents: pa.RecordBatch) -> SeparatedTexts:
    """`documents` has the columns `text` and `metadata`."""
    texts = documents["text"]
    metadata_column = documents["metadata"]
    rows = np.flatnonzero(is_structured(metadata_column))
    has_role = pc.match_substring_regex(metadata_column.take(rows), "|".join(_SYSTEM_ROLES), ignore_case=True)
    prompts = {}
    remainders = []
    for row in rows[to_bool_array(has_role)].tolist():
        metadata = parse_json(metadata_column[row].as_py())
        fields = zip(
            get_field_paths(metadata), split_fields(texts[row].as_py(), metadata) or (), strict=False
        )
        prompt_fields: list[str] = []
        other_fields: list[str] = []
        for path, field_text in fields:
            (prompt_fields if _is_system_prompt(metadata, path) else other_fields).append(field_text)
        if prompt_fields and other_fields:
            prompts[row] = FIELD_SEPARATOR.join(prompt_fields)
            remainders.append(FIELD_SEPARATOR.join(other_fields))
    if prompts:
        has_prompt = np.zeros(len(texts), bool)
        has_prompt[list(prompts)] = True
        texts = pc.replace_with_mask(texts, has_prompt, pa.array(remainders, texts.type))
    return SeparatedTexts(texts, prompts)


def _is_system_prompt(metadata: Record, path: FieldPath) -> bool:
    """Return whether the field at `path` has such a name, or is within a message that has such a role."""
    if _SYSTEM_FIELD_PATTERN.fullmatch(normalize_field_name(str(path[0]))):
        return True
    parents = (get_field(metadata, path[:length]) for length in range(1, len(path)))
    return any(
        normalize_field_name(key) in ROLE_KEYS and str(value).casefold() in _SYSTEM_ROLES
        for parent in parents
        if isinstance(parent, dict)
        for key, value in parent.items()
    )
