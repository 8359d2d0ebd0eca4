"""Finds the paragraphs that `dedup.paragraphs` compares, and removes selected ones from their texts.

A paragraph is a line, as the extractors write it. They do not mark code, so it is recognized line by line.
A false positive only leaves a repeated paragraph in place.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from corpus.schema import to_bool_array

# `start` and `end` are character offsets in the text at `row`, and exclude the line feed.
PARAGRAPHS = pa.schema(
    [("row", pa.int64()), ("start", pa.int64()), ("end", pa.int64()), ("digest", pa.binary(16))]
)
# The published paragraphs/ table. `duplicate_of` is the id of the document that keeps the paragraph.
REMOVED_PARAGRAPHS = pa.schema(
    [
        ("id", pa.string()),
        ("origin", pa.string()),
        ("start", pa.int64()),
        ("end", pa.int64()),
        ("duplicate_of", pa.string()),
    ]
)
DUPLICATE_PARAGRAPHS = "duplicate_paragraphs"  # the drop reason of a document that has no other text

_TABLE_ROW = r"[|\t]"
_CODE_LINE = "|".join(
    [
        r"^(?: |[#$%@]|//|/\*|--|>>>|\.\.\. |<[!?/]?[A-Za-z-])",  # indentation, a comment, a prompt or a tag
        r"^[\w.]+ ?= ?\S|^[\w.]*(?:Error|Exception): ",  # an assignment, or the end of a stack trace
        r"\S   +\S|[ ;] (?:#|//) ",  # aligned columns, or a trailing comment
    ]
)
_CODE_KEYWORDS = (
    "import from export package use using class def function public private const var let return if elif for "
    "while with sudo apt apt-get yum dnf brew pip pip3 conda npm npx yarn cargo go gem composer git docker "
    "kubectl curl wget ssh cd cp mv rm mkdir cat echo python python3 java SELECT FROM WHERE INSERT UPDATE "
    "DELETE CREATE ALTER DROP GRANT JOIN INNER LEFT GROUP ORDER RUN COPY"
)
# Prose has these too, so they count only in a line that does not end like a sentence.
_CODE_SYNTAX = "|".join(
    [
        r"[{}=\\]|::|->|<-|&&",
        r"[;(\[]$",
        r"\w[(\[][^\d]|\w_\w",  # a call, a subscript or an identifier. `word[3]` is a footnote mark
        r" --?[A-Za-z]|(?:^| )[.~]?/\w",  # an option or a path
        r"""^\[?["'][^"']*["'] ?[:,]|^\[[(\[{]|^[a-z][\w.-]*: """,  # JSON or YAML
        rf"^(?:{_CODE_KEYWORDS.replace(' ', '|')}) ",
    ]
)
_SENTENCE_END = r"""[.!?…。！？]["'”’»)]*(?:\[\d+\])*$"""
_FENCE_MARKER = "```|~~~"
_FENCE_PATTERN = re.compile(r"[\s>]*(?:(?:[-*+]|\d+[.)]) +)?(?P<fence>`{3,}(?=[^`]*$)|~{3,})(?P<info>.*)")


def find_paragraphs(texts: pa.Array, min_length: int) -> pa.RecordBatch:
    """Return the PARAGRAPHS of at least `min_length` characters that are neither code nor table rows.

    They are in text order. The length and the digest exclude trailing whitespace.
    """
    line_lists = pc.split_pattern(texts, "\n")
    lines = line_lists.flatten()
    rows = pc.list_parent_indices(line_lists).to_numpy()
    trimmed_lines = pc.utf8_rtrim_whitespace(lines)
    is_long = pc.utf8_length(trimmed_lines).to_numpy() >= min_length
    is_code = _find_fenced_lines(trimmed_lines, rows) | _find_unfenced_code(trimmed_lines, rows)
    indices = np.flatnonzero(is_long & ~is_code & ~_match_lines(lines, _TABLE_ROW))

    lengths = pc.utf8_length(lines).to_numpy().astype(np.int64)
    batch_offsets = np.cumsum(lengths + 1) - (lengths + 1)
    starts = batch_offsets[indices] - batch_offsets[rows.searchsorted(rows[indices])]
    digests = map(xxhash.xxh3_128_digest, trimmed_lines.take(indices).cast(pa.binary()).to_pylist())
    return pa.record_batch([rows[indices], starts, starts + lengths[indices], list(digests)], PARAGRAPHS)


def remove_paragraphs(text: str, spans: list[tuple[int, int]]) -> str:
    """Return `text` without the lines at the sorted `spans`. The result is "" if only whitespace remains.

    Of the line breaks before and after a removed line, the longer run remains, so no two blocks are joined.
    """
    segment_starts = [0, *(end for _, end in spans)]
    segment_ends = [*(start for start, _ in spans), len(text)]
    fragments: list[str] = []
    separators: list[str] = []  # since the last fragment
    for start, end in zip(segment_starts, segment_ends, strict=True):
        segment = text[start:end]
        if not segment.strip():
            separators.append(segment)
            continue
        content_start = segment.rfind("\n", 0, len(segment) - len(segment.lstrip())) + 1 if start else 0
        content_end = segment.find("\n", len(segment.rstrip())) if end < len(text) else len(segment)
        if fragments:
            fragments.append(max([*separators, segment[:content_start]], key=lambda run: run.count("\n")))
        fragments.append(segment[content_start:content_end])
        separators = [segment[content_end:]]
    return "".join(fragments)


def _find_unfenced_code(lines: pa.Array, rows: np.ndarray) -> np.ndarray:
    """Return a mask of the lines that look like code, and of their neighbors that are not sentences."""
    is_sentence = _match_lines(lines, _SENTENCE_END)
    is_code = _match_lines(lines, _CODE_LINE) | (_match_lines(lines, _CODE_SYNTAX) & ~is_sentence)
    is_same_text = rows[1:] == rows[:-1]
    is_neighbor = np.zeros(len(lines), bool)
    is_neighbor[1:] |= is_code[:-1] & is_same_text
    is_neighbor[:-1] |= is_code[1:] & is_same_text
    return np.asarray(is_code | (is_neighbor & ~is_sentence))


def _find_fenced_lines(lines: pa.Array, rows: np.ndarray) -> np.ndarray:
    """Return a mask of the lines in Markdown code fences. An unclosed fence ends with its text."""
    is_fenced = np.zeros(len(lines), bool)
    opening_fence = ""
    start = 0
    stop = 0
    for index in np.flatnonzero(_match_lines(lines, _FENCE_MARKER)).tolist():
        match = _FENCE_PATTERN.fullmatch(lines[index].as_py())
        if not match:
            continue
        if index >= stop:
            is_fenced[start:stop] = True
            opening_fence = match["fence"]
            start = index
            stop = int(rows.searchsorted(rows[index], "right"))
        elif match["fence"].startswith(opening_fence) and not match["info"]:
            stop = index + 1
    is_fenced[start:stop] = True
    return is_fenced


def _match_lines(lines: pa.Array, pattern: str) -> np.ndarray:
    return to_bool_array(pc.match_substring_regex(lines, pattern))
