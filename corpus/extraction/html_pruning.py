"""Removes from a page's bytes, before parsing, the content that no extractor or filter reads.

The bodies of scripts, styles and comments, and some attributes, are about half of a typical page. Every node
of the tree is preserved. The scan follows the HTML tokenizer, and copies the rest of the page unchanged from
the first construct whose tokenization depends on the tree builder's state.

The same scan marks the candidates of normalization's selectors (see `normalization.candidates`).
"""

import codecs
import itertools
from typing import NamedTuple

import numpy as np

from corpus.byte_search import copy_bytes, find_byte
from corpus.extraction.keyword_automaton import build_automaton, contains_keyword
from corpus.extraction.normalization import candidates, formulas, placeholders, rules
from corpus.jit import inline_kernel, to_int64

# Names are compared by their first _KEY_BYTES bytes, in lowercase, packed into an int64.
_KEY_BYTES = 8


def _pack_names(names: str) -> tuple[int, ...]:
    return tuple(int.from_bytes(name.encode()[:_KEY_BYTES]) for name in names.split())


# The attributes that the tree builder, normalization, an extractor or a filter reads. Others are removed.
_READ_ATTRIBUTE_NAMES = """alt alttext aria-controls aria-expanded aria-hidden aria-labelledby charset class
close color colspan content display encoding face hidden href http-equiv id itemprop lang linethickness
mathvariant mode name notation onclick open property rend reversed role rowspan selected separators shadowroot
shadowrootmode size src start style transform type value data-c data-component data-formula data-labels
data-latex data-line data-lp-replacement-content data-math data-mml-node data-nosnippet data-preloaded
data-testid data-tex"""
READ_ATTRIBUTES = frozenset(_READ_ATTRIBUTE_NAMES.split())
_FRAMEWORK_PREFIXES = _pack_names(" ".join(placeholders.FRAMEWORK_ATTRIBUTE_PREFIXES))
_MAX_FRAMEWORK_PREFIX_BYTES = max(map(len, placeholders.FRAMEWORK_ATTRIBUTE_PREFIXES))

# An attribute's key is the end of its name, because many names start with "data-" or "aria-".
_ATTRIBUTE_KEY_BYTES = 7
_ATTRIBUTE_KEY_MASK = (1 << 8 * _ATTRIBUTE_KEY_BYTES) - 1
_LOWERCASE_BIT = 0x20


def _pack_attribute_name(name: str) -> int:
    return int.from_bytes(bytes(byte | _LOWERCASE_BIT for byte in name.encode()[-_ATTRIBUTE_KEY_BYTES:]))


def _build_key_table(keys: set[int]) -> np.ndarray:
    """Return a collision-free hash table that has each key at its remainder by the table's length."""
    size = next(size for size in itertools.count(len(keys)) if len({key % size for key in keys}) == len(keys))
    table = np.zeros(size, np.int64)
    table[[key % size for key in keys]] = list(keys)
    return table


_READ_ATTRIBUTE_TABLE = _build_key_table(set(map(_pack_attribute_name, READ_ATTRIBUTES)))
_CLASS_KEY, _STYLE_KEY, _HIDDEN_KEY, _TYPE_KEY, _SOURCE_KEY = map(
    _pack_attribute_name, ["class", "style", "hidden", "type", "src"]
)

_SELECTORS = [selector for rule in rules.RULES for selector in rule.selectors]
# For class names and tags.
_NAME_AUTOMATON = build_automaton([*candidates.list_keywords(_SELECTORS, "class"), *formulas.CUSTOM_TAGS])
_STYLE_AUTOMATON = build_automaton(candidates.list_keywords(_SELECTORS, "style"))
_MIN_CUSTOM_TAG_BYTES = min(map(len, formulas.CUSTOM_TAGS))
_CANDIDATE_MARK = np.frombuffer(f" {candidates.CANDIDATE_ATTRIBUTE} ".encode(), np.uint8)

_RAW_TEXT_TAGS = _pack_names("script style title textarea xmp iframe noembed noframes")
# Normalization joins adjacent ones only if they have no attribute, so none of theirs is removed.
_SUPERSCRIPT, _SUBSCRIPT = _pack_names("sup sub")
_FOREIGN_TAGS = _pack_names("svg math")
_SCRIPT, _STYLE, _PLAINTEXT, _LINK, _DATA_SCHEME = _pack_names("script style plaintext link data:")
_READ_SCRIPT_TYPES = _pack_names("math/ ld+js")  # TeX source and JSON-LD; each has _MARKER_BYTES bytes
_COMMENT_START, _CDATA_START, _COMMENT_END, _COMMENT_BANG_END = _pack_names("<!-- <![c --> --!>")
_MARKER_BYTES = 5

_LESS_THAN, _GREATER_THAN, _SLASH, _EQUALS, _EXCLAMATION_MARK, _QUESTION_MARK = b"<>/=!?"
_QUOTES = tuple(b"\"'")
_UPPER_A, _UPPER_Z, _LOWER_A, _LOWER_Z = b"AZaz"
_WHITESPACE = b"\t\n\f\r "
_IS_WHITESPACE = np.isin(np.arange(256), list(_WHITESPACE))
_IS_NAME_END = np.isin(np.arange(256), list(_WHITESPACE + b"/>"))
_IS_ATTRIBUTE_NAME_END = np.isin(np.arange(256), list(_WHITESPACE + b"/>="))

_ESCAPE = b"\x1b"  # in ISO-2022-JP and UTF-16, the bytes of "<" also occur inside other characters
_UTF16_BYTE_ORDER_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class PrunedHtml(NamedTuple):
    html: bytes
    is_scanned: bool  # whether the scan reached the end, so that every candidate is marked


def prune_html(payload: bytes) -> PrunedHtml:
    """Return `payload` with empty scripts, styles and comments, and without the unread attributes."""
    if payload.startswith(_UTF16_BYTE_ORDER_MARKS) or _ESCAPE in payload:
        return PrunedHtml(payload, is_scanned=False)
    output = np.empty(2 * len(payload), np.uint8)  # a mark is shorter than its tag
    html = np.frombuffer(payload, np.uint8)
    output_size, is_scanned = _copy_read_content(html, _NAME_AUTOMATON, _STYLE_AUTOMATON, output)
    return PrunedHtml(output[:output_size].tobytes(), is_scanned)


@inline_kernel
def _copy_read_content(
    html: np.ndarray, name_automaton: np.ndarray, style_automaton: np.ndarray, output: np.ndarray
) -> tuple[int, bool]:
    """Copy `html` to `output` without the unread ranges. Return the output's size and `is_scanned`."""
    end = len(html)
    offset = output_size = to_int64(0)
    copied_offset = to_int64(0)  # html[:copied_offset] is already copied or skipped
    foreign_tag = to_int64(0)  # of the outermost open <svg> or <math>, in which no element has raw text
    foreign_depth = 0  # the number of open elements with that tag
    is_scanned = False
    while True:
        offset = find_byte(html, _LESS_THAN, offset) + 1
        if offset + 1 >= end:
            is_scanned = True
            break
        is_end_tag = html[offset] == _SLASH
        name_start = offset + is_end_tag
        if not _LOWER_A <= html[name_start] | _LOWERCASE_BIT <= _LOWER_Z:
            marker = _read_key(html, offset - 1, offset + 3)
            if marker == _COMMENT_START:
                body_start = offset + 3
                offset = _find_comment_end(html, body_start)
                if body_start + len("--!") < offset < end:
                    output_size = copy_bytes(html, copied_offset, body_start, output, output_size)
                    copied_offset = offset - (3 if html[offset - 1] == _EXCLAMATION_MARK else 2)
            elif marker == _CDATA_START and foreign_depth:
                break
            elif is_end_tag or html[offset] == _EXCLAMATION_MARK or html[offset] == _QUESTION_MARK:
                offset = find_byte(html, _GREATER_THAN, offset)
            continue

        offset = name_start
        while offset < end and not _IS_NAME_END[html[np.uint64(offset)]]:
            offset += 1
        name_end = offset
        tag = _read_key(html, name_start, name_end)

        may_be_custom_tag = name_end - name_start >= _MIN_CUSTOM_TAG_BYTES
        is_candidate = may_be_custom_tag and contains_keyword(name_automaton, html, name_start, name_end)
        is_marked = is_end_tag
        is_self_closing = False
        is_body_read = tag != _SCRIPT and tag != _STYLE
        while offset < end:
            if is_candidate and not is_marked:
                if _precedes_equals_sign(html, offset):
                    offset = end
                    break
                output_size = copy_bytes(html, copied_offset, offset, output, output_size)
                output_size = copy_bytes(_CANDIDATE_MARK, 0, len(_CANDIDATE_MARK), output, output_size)
                copied_offset = offset
                is_marked = True
            if html[offset] == _GREATER_THAN:
                break
            is_self_closing = html[offset] == _SLASH
            if _IS_NAME_END[html[offset]]:
                offset += 1
                continue
            start = offset
            key, attribute_name_end, offset = _read_attribute(html, start)
            if _is_removable_attribute(html, tag, key, start, attribute_name_end, offset):
                output_size = copy_bytes(html, copied_offset, start, output, output_size)
                copied_offset = offset
            elif key in (_CLASS_KEY, _STYLE_KEY):
                automaton = name_automaton if key == _CLASS_KEY else style_automaton
                is_candidate |= contains_keyword(automaton, html, attribute_name_end, offset)
            elif key == _HIDDEN_KEY:
                is_candidate = True
            elif key == _TYPE_KEY and tag == _SCRIPT:
                is_body_read = is_body_read or _is_read_script_type(html, attribute_name_end, offset)
        if offset >= end or (tag == _PLAINTEXT and not is_end_tag):
            break

        if tag in _FOREIGN_TAGS and (tag == foreign_tag or not foreign_depth):
            foreign_tag = tag
            foreign_depth = max(foreign_depth - 1, 0) if is_end_tag else foreign_depth + (not is_self_closing)
        elif tag in _RAW_TEXT_TAGS and not is_end_tag:
            body_start = offset + 1
            offset = _find_raw_text_end(html, body_start, name_start, name_end)
            if offset >= end or name_end - name_start > _KEY_BYTES:
                break
            if foreign_depth and (is_self_closing or find_byte(html, _LESS_THAN, body_start) < offset):
                break
            if not is_body_read:
                output_size = copy_bytes(html, copied_offset, body_start, output, output_size)
                copied_offset = offset
    return copy_bytes(html, copied_offset, end, output, output_size), is_scanned


@inline_kernel
def _read_key(html: np.ndarray, start: int, end: int) -> int:
    """Return html[start:end] as `_pack_names` packs it."""
    key = to_int64(0)
    for offset in range(start, min(end, start + _KEY_BYTES, len(html))):
        byte = to_int64(html[np.uint64(offset)])
        key = key << 8 | byte | _LOWERCASE_BIT * (_UPPER_A <= byte <= _UPPER_Z)
    return key


@inline_kernel
def _find_comment_end(html: np.ndarray, body_start: int) -> int:
    """Return the offset of the ">" that ends a comment, or the length of `html`."""
    offset = find_byte(html, _GREATER_THAN, body_start)
    while offset < len(html):
        if _read_key(html, offset - 2, offset + 1) == _COMMENT_END:  # "<!-->" is a complete comment
            break
        if offset - 3 >= body_start and _read_key(html, offset - 3, offset + 1) == _COMMENT_BANG_END:
            break
        offset = find_byte(html, _GREATER_THAN, offset + 1)
    return offset


@inline_kernel
def _read_attribute(html: np.ndarray, start: int) -> tuple[int, int, int]:
    """Return the key of the attribute at `start`, and the end offsets of its name and of its value."""
    end = len(html)
    key = to_int64(html[start]) | _LOWERCASE_BIT
    offset = start + 1
    while offset < end and not _IS_ATTRIBUTE_NAME_END[html[np.uint64(offset)]]:
        key = key << 8 | to_int64(html[np.uint64(offset)]) | _LOWERCASE_BIT
        offset += 1
    key &= _ATTRIBUTE_KEY_MASK
    name_end = offset
    while offset < end and _IS_WHITESPACE[html[offset]]:
        offset += 1
    if offset == end or html[offset] != _EQUALS:
        return key, name_end, name_end
    offset += 1
    while offset < end and _IS_WHITESPACE[html[offset]]:
        offset += 1
    if offset < end and to_int64(html[offset]) in _QUOTES:
        return key, name_end, min(find_byte(html, to_int64(html[offset]), offset + 1) + 1, end)
    while offset < end and html[offset] != _GREATER_THAN and not _IS_WHITESPACE[html[offset]]:
        offset += 1
    return key, name_end, offset


@inline_kernel
def _is_removable_attribute(
    html: np.ndarray, tag: int, key: int, start: int, name_end: int, end: int
) -> bool:
    """Return whether the attribute is unread, and its removal leaves the adjacent attributes unchanged."""
    if tag in (_SUPERSCRIPT, _SUBSCRIPT):
        return False
    if key == _SOURCE_KEY:
        if _read_key(html, name_end + len('="'), name_end + len('="data:')) != _DATA_SCHEME:
            return False
    elif tag != _LINK:
        if _READ_ATTRIBUTE_TABLE[key % len(_READ_ATTRIBUTE_TABLE)] == key:
            return False
        for length in range(1, _MAX_FRAMEWORK_PREFIX_BYTES + 1):
            if _read_key(html, start, start + length) in _FRAMEWORK_PREFIXES:
                return False
    return end < len(html) and _IS_WHITESPACE[html[start - 1]] and not _precedes_equals_sign(html, end)


@inline_kernel
def _precedes_equals_sign(html: np.ndarray, offset: int) -> bool:
    """Return whether "=" follows `offset` in a tag, and would give a value to a name that ends there."""
    while offset < len(html) - 1 and _IS_WHITESPACE[html[offset]]:
        offset += 1
    return html[offset] == _EQUALS


@inline_kernel
def _is_read_script_type(html: np.ndarray, start: int, end: int) -> bool:
    for offset in range(start, end):
        if _read_key(html, offset, offset + _MARKER_BYTES) in _READ_SCRIPT_TYPES:
            return True
    return False


@inline_kernel
def _find_raw_text_end(html: np.ndarray, body_start: int, name_start: int, name_end: int) -> int:
    """Return the offset of the end tag for html[name_start:name_end], or the length of `html`.

    The length is also returned for a script with "<script" after "<!--", which may skip an end tag.
    """
    tag = _read_key(html, name_start, name_end)
    name_length = name_end - name_start
    has_comment_start = False
    offset = find_byte(html, _LESS_THAN, body_start)
    while offset + 2 + name_length < len(html):
        if html[offset + 1] == _SLASH:
            end = offset + 2 + name_length
            if _IS_NAME_END[html[end]] and _read_key(html, offset + 2, end) == tag:
                return offset
        elif html[offset + 1] == _EXCLAMATION_MARK:
            has_comment_start = has_comment_start or _read_key(html, offset, offset + 4) == _COMMENT_START
        elif has_comment_start and _read_key(html, offset + 1, offset + 1 + name_length) == tag:
            break
        offset = find_byte(html, _LESS_THAN, offset + 1)
    return len(html)
