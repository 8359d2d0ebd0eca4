"""Copy the text field of JSON Lines into an Arrow array, without decoding it to `str` and encoding it.

A kernel unescapes the field's string, and the JSON parser reads the line with a placeholder in its place.
"""

import uuid
from typing import Any

import numpy as np
import pyarrow as pa

from corpus.byte_search import copy_bytes, find_byte
from corpus.jit import jit_kernel, to_int64
from corpus.json_values import parse_json
from corpus.readers.line_batches import LineBatch

_PLACEHOLDER = uuid.uuid4().hex  # no input contains it
_ENCODED_PLACEHOLDER = _PLACEHOLDER.encode()
_INVALID = -1

_QUOTE = ord('"')
_COLON = ord(":")
_SPACE = ord(" ")
_BACKSLASH = ord("\\")
_LOWERCASE_U = ord("u")
_SHORT_ESCAPE_BYTES = 2
_UNICODE_ESCAPE_BYTES = 6
_FIRST_HIGH_SURROGATE = 0xD800
_FIRST_LOW_SURROGATE = 0xDC00
_SURROGATE_END = 0xE000
_SURROGATE_BITS = 10

# By byte: the character that it means after a backslash, and its value as a hexadecimal digit.
_ESCAPED_BYTES = np.full(256, _INVALID)
_ESCAPED_BYTES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX_DIGITS = np.full(256, _INVALID)
_HEX_DIGITS[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


def split_text_field(lines: LineBatch, field_name: str) -> tuple[pa.Array, list[dict[str, Any] | None]]:
    """Return each line's string in `field_name`, and its other fields.

    A line that is malformed, or has no such string of valid Unicode, gets None and an arbitrary string.
    """
    key = np.frombuffer(f'"{field_name}"'.encode(), np.uint8)
    text_data, text_offsets, spans = _unescape_strings(
        np.frombuffer(lines.data, np.uint8), lines.offsets, key
    )
    texts = pa.StringArray.from_buffers(len(lines), pa.py_buffer(text_offsets), pa.py_buffer(text_data))
    records: list[dict[str, Any] | None] = [None] * len(lines)
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid:
        return pa.nulls(len(lines), pa.string()), records
    data = lines.data
    line_offsets = lines.offsets.tolist()
    for row, (start, end) in enumerate(spans.tolist()):
        if end == _INVALID:
            continue
        try:
            record = parse_json(
                data[line_offsets[row] : start] + _ENCODED_PLACEHOLDER + data[end : line_offsets[row + 1]]
            )
        except ValueError, RecursionError:
            continue
        # `key` may have matched a nested key, the end of a longer key, or the first of two equal keys.
        if type(record) is dict and record.pop(field_name, None) == _PLACEHOLDER:
            records[row] = record
    return texts, records


@jit_kernel
def _find_string(data: np.ndarray, start: int, key: np.ndarray) -> int:
    """Return the offset after the opening quote of the first string that follows `key`, or _INVALID."""
    while True:
        key_offset = find_byte(data, _QUOTE, start)
        if key_offset + len(key) >= len(data):
            return _INVALID
        start = key_offset + 1
        is_key = True
        for index in range(len(key)):
            is_key &= data[key_offset + index] == key[index]
        if is_key:
            for offset in range(key_offset + len(key), len(data)):
                if data[offset] == _QUOTE:
                    return offset + 1
                if data[offset] > _SPACE and data[offset] != _COLON:
                    break


@jit_kernel
def _unescape_strings(
    data: np.ndarray, line_offsets: np.ndarray, key: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the bytes and offsets of each line's string after `key`, and its start and end in `data`.

    An invalid string is empty, and its end is _INVALID.
    """
    output = np.empty(line_offsets[-1] - line_offsets[0], np.uint8)
    output_offsets = np.zeros(len(line_offsets), np.int32)
    spans = np.empty((len(line_offsets) - 1, 2), np.int64)
    for row in range(len(spans)):
        prefix = data[: line_offsets[row + 1]]  # ends with this line
        size = to_int64(output_offsets[row])
        offset = _find_string(prefix, line_offsets[row], key)
        spans[row, 0] = offset
        quote_offset = _INVALID
        while offset != _INVALID:
            if quote_offset < offset:
                quote_offset = find_byte(prefix, _QUOTE, offset)
            escape_offset = find_byte(prefix[:quote_offset], _BACKSLASH, offset)
            size = copy_bytes(prefix, offset, escape_offset, output, size)
            if escape_offset == quote_offset:
                break
            code_point, offset = _decode_escape(prefix, escape_offset)
            if offset != _INVALID:
                size = _encode_utf8(code_point, output, size)
        is_valid = offset != _INVALID and quote_offset < len(prefix)
        spans[row, 1] = quote_offset if is_valid else _INVALID
        output_offsets[row + 1] = size if is_valid else output_offsets[row]
    return output[: output_offsets[-1]], output_offsets, spans


@jit_kernel
def _decode_escape(line: np.ndarray, offset: int) -> tuple[int, int]:
    """Return the code point of the escape at `offset` and its end, which is _INVALID if it is malformed."""
    if offset + 1 < len(line) and _ESCAPED_BYTES[line[offset + 1]] != _INVALID:
        return to_int64(_ESCAPED_BYTES[line[offset + 1]]), offset + _SHORT_ESCAPE_BYTES
    code_unit = _decode_code_unit(line, offset)
    offset += _UNICODE_ESCAPE_BYTES
    if not _FIRST_HIGH_SURROGATE <= code_unit < _SURROGATE_END:
        return code_unit, _INVALID if code_unit == _INVALID else offset
    low_unit = _decode_code_unit(line, offset)
    is_pair = code_unit < _FIRST_LOW_SURROGATE <= low_unit < _SURROGATE_END
    high_bits = (code_unit - _FIRST_HIGH_SURROGATE) << _SURROGATE_BITS
    code_point = 0x10000 + high_bits + low_unit - _FIRST_LOW_SURROGATE
    return code_point, offset + _UNICODE_ESCAPE_BYTES if is_pair else _INVALID


@jit_kernel
def _decode_code_unit(line: np.ndarray, offset: int) -> int:
    r"""Return the value of the `\uXXXX` at `offset`, or _INVALID."""
    end = offset + _UNICODE_ESCAPE_BYTES
    if end > len(line) or line[offset] != _BACKSLASH or line[offset + 1] != _LOWERCASE_U:
        return _INVALID
    code_unit = 0
    for digit_offset in range(offset + _SHORT_ESCAPE_BYTES, end):
        code_unit = code_unit << 4 | _HEX_DIGITS[line[digit_offset]]  # _INVALID makes it negative
    return max(code_unit, _INVALID)


@jit_kernel
def _encode_utf8(code_point: int, output: np.ndarray, offset: int) -> int:
    """Write `code_point` at `offset`, and return the offset after it."""
    byte_count = 1 + (code_point >= 0x80) + (code_point >= 0x800) + (code_point >= 0x10000)
    for index in range(byte_count - 1, 0, -1):
        output[offset + index] = 0x80 | code_point & 0x3F
        code_point >>= 6
    output[offset] = code_point if byte_count == 1 else (0xFF00 >> byte_count) & 0xFF | code_point
    return offset + byte_count
