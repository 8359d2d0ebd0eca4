"""The strings that are searched besides a document's text. A match in one of them cannot be cut."""

import itertools
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from contamination.ngrams.escapes import decode_backslash_escapes, decode_percent_escapes, iter_json_scalars
from corpus import schema
from corpus.attributes import ATTRIBUTES_COLUMN, list_attribute_strings
from corpus.byte_search import find_rare_true_values
from corpus.jit import get_string_buffers, jit_kernel

# `origin` and `source` are names that the run assigns, and not part of the input.
OTHER_COLUMNS = [
    field.name
    for field in schema.DOCUMENTS
    if field.name not in ("text", "origin", "source") and field.type == pa.string()
]

MAX_ESCAPE_LEVELS = 3  # JSON within JSON within JSON

# Extraction writes `CO<sub>2</sub>` as `CO_2`, which is two words, whereas many benchmarks have `CO2`.
# A benchmark can keep one kind of mark and omit another, as in `CO2 in 10^6 m3`.
_SCRIPT_MARK_PATTERNS = [
    re.compile(r"_(?<=[A-Za-z0-9].)(?=[0-9])"),
    re.compile(r"\^(?<=[A-Za-z].)(?=[0-9])"),
    re.compile(r"\^(?<=[0-9].)(?=[0-9])"),
]
_BRACED_SCRIPT_PATTERN = re.compile(r"([_^])\{([0-9]+)\}")
_UNDERSCORE = ord("_")  # differs from "^" only in the lowest bit
_BACKSLASH = ord("\\")
_PERCENT = ord("%")
_UPPERCASE_A = ord("A")
_UPPERCASE_F = ord("F")
_LOWERCASE_BIT = 0x20
_DIGIT_ZERO = ord("0")
_DIGIT_NINE = ord("9")

type TextMasker = Callable[[pa.Array], pa.Array]


class DocumentTexts(NamedTuple):
    texts: pa.Array
    rows: np.ndarray  # by string: its document


def find_text_variants(texts: pa.Array, rows_to_mask: np.ndarray, mask_texts: TextMasker) -> DocumentTexts:
    """Return the masked texts where they differ, and find_notation_variants."""
    originals = texts.take(rows_to_mask)
    masked = mask_texts(originals)
    is_changed = schema.to_bool_array(pc.not_equal(originals, masked))
    masked_variants = DocumentTexts(masked.filter(is_changed), rows_to_mask[is_changed])
    return concatenate_texts([masked_variants, find_notation_variants(texts)])


def find_notation_variants(texts: pa.Array) -> DocumentTexts:
    """Return the forms of `texts` without escapes, and without each combination of kinds of script mark."""
    data, text_bounds = get_string_buffers(texts)
    offsets = find_rare_true_values(_match_notation(data))
    candidate_rows = np.unique(text_bounds.searchsorted(offsets, "right") - 1)
    variants = []
    rows = []
    for row, text in zip(candidate_rows.tolist(), texts.take(candidate_rows).to_pylist(), strict=True):
        for variant in _list_notation_variants(text or ""):
            variants.append(variant)
            rows.append(row)
    return DocumentTexts(pa.array(variants, pa.large_string()), np.array(rows, np.int64))


def _list_notation_variants(text: str) -> list[str]:
    r"""Escapes are decoded in a variant only, because `\n` also starts LaTeX's `\nu`."""
    forms = [text]
    for _ in range(MAX_ESCAPE_LEVELS):
        if (decoded := decode_backslash_escapes(forms[-1])) != forms[-1]:
            forms.append(decoded)
    forms += [decoded for form in forms if (decoded := decode_percent_escapes(form)) != form]
    for pattern in _SCRIPT_MARK_PATTERNS:
        forms += [unmarked for form in forms if (unmarked := pattern.sub("", form)) != form]
    return forms[1:]


def remove_script_marks(text: str) -> str:
    """Return a benchmark's `text` as the variant of a page without any mark: `x_{1}^2` gives `x12`."""
    text = _BRACED_SCRIPT_PATTERN.sub(r"\1\2", text)
    for pattern in _SCRIPT_MARK_PATTERNS:
        text = pattern.sub("", text)
    return text


def concatenate_texts(parts: list[DocumentTexts]) -> DocumentTexts:
    return DocumentTexts(
        pa.concat_arrays([part.texts.cast(pa.large_string()) for part in parts]),
        np.concatenate([part.rows for part in parts]),
    )


def move_attributes_to_metadata(documents: pa.RecordBatch, mask_texts: TextMasker) -> pa.RecordBatch:
    """Return `documents` without `attributes`, whose strings become the last field of `metadata`.

    They are then searched as metadata is. A string that masking changes is added in both forms.
    """
    strings_by_row = list_attribute_strings(documents)
    documents = documents.select([name for name in documents.schema.names if name != ATTRIBUTES_COLUMN])
    if not strings_by_row:
        return documents
    all_strings = pa.array(itertools.chain.from_iterable(strings_by_row.values()), pa.large_string())
    masked_strings = iter(mask_texts(all_strings).to_pylist())
    metadata = documents["metadata"].to_pylist()
    for row, strings in strings_by_row.items():
        masked = list(itertools.islice(masked_strings, len(strings)))
        values = orjson.dumps(strings if masked == strings else strings + masked).decode()
        other_fields = (metadata[row] or "{}").strip()[1:-1]
        metadata[row] = f'{{{other_fields}{"," if other_fields else ""}"":{values}}}'
    return schema.replace_columns(documents, metadata=metadata)


def join_other_columns(documents: pa.RecordBatch) -> pa.Array:
    """Return one string per row with the values of OTHER_COLUMNS, without JSON and URL escapes."""
    columns = []
    for name in OTHER_COLUMNS:
        column = documents[name]
        if name in ("id", "url"):
            column = _decode_rows(column, "%", decode_percent_escapes)
        else:
            column = _decode_rows(column, "\\", _flatten_json)
        columns.append(column)
    return pc.binary_join_element_wise(*columns, "\n", null_handling="replace")


def _decode_rows(column: pa.Array, escape_character: str, decode: Callable[[str], str]) -> pa.Array:
    """Return `column` with `decode` applied to the values that contain `escape_character`."""
    has_escape = pc.match_substring(column, escape_character).fill_null(False)
    if not has_escape.true_count:
        return column
    # JSON can escape a lone surrogate, which UTF-8 cannot encode.
    values = [decode(value).encode(errors="replace") for value in column.filter(has_escape).to_pylist()]
    return pc.replace_with_mask(column, has_escape, pa.array(values, column.type))


def _flatten_json(text: str) -> str:
    return "\n".join(iter_json_scalars(text))


@jit_kernel
def _is_digit(byte: int) -> bool:
    return (byte >= _DIGIT_ZERO) & (byte <= _DIGIT_NINE)


@jit_kernel
def _is_hex_digit(byte: int) -> bool:
    letter = byte & ~_LOWERCASE_BIT
    return _is_digit(byte) | (letter >= _UPPERCASE_A) & (letter <= _UPPERCASE_F)


@jit_kernel
def _match_notation(data: np.ndarray) -> np.ndarray:
    """Return whether an escape or a script mark may start at each offset. The loop compiles to SIMD."""
    is_match = np.zeros(len(data), np.bool_)
    for offset in range(len(data) - 1):
        byte = data[offset]
        next_byte = data[offset + 1]
        is_mark = ((byte | 1) == _UNDERSCORE) & _is_digit(next_byte)
        is_match[offset] = is_mark | (byte == _BACKSLASH) | (byte == _PERCENT) & _is_hex_digit(next_byte)
    return is_match
