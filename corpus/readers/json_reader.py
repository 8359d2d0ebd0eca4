"""Parse JSON records: JSON Lines, an array, or concatenated pretty-printed objects."""

import codecs
import io
import itertools
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from corpus.errors import CorruptFileError
from corpus.io import streams
from corpus.io.compression import CHUNK_BYTES, READ_BYTES
from corpus.json_values import LENIENT_DECODER, parse_json, replace_unpaired_surrogates
from corpus.readers.rows import MAX_RECORD_BYTES, InvalidRow, Row
from corpus.readers.text_field import find_key_path

_WHITESPACE = re.compile(r"[\s\ufeff]*")
_BLANK_BYTES = b" \t\r\n\x1a" + codecs.BOM_UTF8  # \x1a is the DOS end-of-file marker
_MAX_TOKEN_CHARACTERS = 16  # an incomplete literal or escape fails this close to the end of the buffer


def read_rows(
    stream: io.BufferedReader,
    name: str,
    expected_fields: Collection[str],
    expand_object: Callable[[dict[str, Any]], list[dict[str, Any]]] | None = None,
) -> Iterator[Row]:
    """Yield the file's records.

    A single object that wraps one list of records yields that list's items. Any other single object yields
    the result of `expand_object`.
    """
    utf8_stream = streams.transcode_to_utf8(stream, name)
    prefix = utf8_stream.peek()
    if _looks_like_jsonl(prefix):
        rows = parse_lines(iter_lines(utf8_stream))
    else:
        rows = _parse_concatenated_values(utf8_stream, name)
    first_row = next(rows, None)
    if first_row is None:
        return
    try:
        second_row = next(rows, None)
    except CorruptFileError:
        yield first_row
        raise
    if second_row is not None:
        yield from (first_row, second_row)
        yield from rows
    elif (wrapped_records := _find_wrapped_records(first_row, expected_fields)) is not None:
        yield from (_to_row(record, 1) for record in wrapped_records)
    elif expand_object and isinstance(first_row, dict) and not prefix.lstrip(_BLANK_BYTES).startswith(b"["):
        yield from expand_object(first_row)
    else:
        yield first_row


def is_utf8_jsonl(stream: io.BufferedReader) -> bool:
    """Return whether the stream is UTF-8 JSON Lines with several records, and so can be split."""
    prefix = stream.peek()
    if not json.detect_encoding(prefix).startswith("utf-8"):
        return False
    if not _looks_like_jsonl(prefix.removeprefix(codecs.BOM_UTF8)):
        return False
    first_rows = list(itertools.islice(parse_lines(iter_lines(stream)), 2))
    return len(first_rows) == 2


def peek_first_row(stream: io.BufferedReader) -> Row | None:
    """Return the first row, if the buffered prefix contains it and is JSON Lines in UTF-8 without a BOM."""
    prefix = stream.peek()
    first_line, line_feed, _ = prefix.partition(b"\n")
    if line_feed and json.detect_encoding(prefix) == "utf-8" and _looks_like_jsonl(prefix):
        return next(parse_lines([first_line]), None)
    return None


def _looks_like_jsonl(prefix: bytes) -> bool:
    """Return whether a file that starts with `prefix` is JSON Lines, even if its first line is malformed."""
    first_line, _, remainder = prefix.lstrip().partition(b"\n")
    first_line = first_line.rstrip()
    remainder = remainder.lstrip()
    if first_line.startswith(b"[") or b"\r" in first_line:
        return False
    is_unclosed_object = first_line.startswith(b"{") and not first_line.endswith(b"}")
    if not is_unclosed_object or not remainder:
        return True
    return remainder.startswith(b'{"') and not first_line.endswith((b"[", b","))


def _find_wrapped_records(row: Row, expected_fields: Collection[str]) -> list[Any] | None:
    """Return the only list in `row` whose first item has an expected field, unless `row` itself has one."""

    def has_expected_field(value: Any) -> bool:
        return isinstance(value, dict) and any(find_key_path(value, field) for field in expected_fields)

    if isinstance(row, InvalidRow) or has_expected_field(row):
        return None
    candidates = [
        value for value in row.values() if isinstance(value, list) and value and has_expected_field(value[0])
    ]
    return candidates[0] if len(candidates) == 1 else None


def iter_lines(stream: io.BufferedReader) -> Iterator[bytes | None]:
    """Yield each line, with None for one over MAX_RECORD_BYTES."""
    while (line := read_line(stream)[0]) != b"":
        yield line


def read_line(stream: io.BufferedReader) -> tuple[bytes | None, int]:
    """Return the next line, or None if it is over MAX_RECORD_BYTES, and its size in bytes."""
    line = stream.readline(MAX_RECORD_BYTES)
    if len(line) < MAX_RECORD_BYTES:
        return line, len(line)
    return None, len(line) + (0 if line.endswith(b"\n") else skip_line(stream))


def skip_line(stream: io.BufferedReader) -> int:
    """Discard the rest of the current line and return its size in bytes."""
    skipped_bytes = 0
    while chunk := stream.readline(CHUNK_BYTES):
        skipped_bytes += len(chunk)
        if chunk.endswith(b"\n"):
            break
    return skipped_bytes


def is_blank(line: bytes | None) -> bool:
    return line is not None and not line.strip(_BLANK_BYTES)


def parse_lines(lines: Iterable[bytes | None], preceding_line_count: int = 0) -> Iterator[Row]:
    """Yield one row for each non-blank line."""
    for line_number, line in enumerate(lines, preceding_line_count + 1):
        if line is None:
            yield InvalidRow("too_large", line_number, f"the line exceeds {MAX_RECORD_BYTES >> 20} MiB")
            continue
        try:
            value = parse_json(line)
        except UnicodeDecodeError:
            yield InvalidRow("malformed", line_number, "not UTF-8 text; save the file as UTF-8")
        except (ValueError, RecursionError) as error:
            if not is_blank(line):
                yield InvalidRow("malformed", line_number, _describe_parse_error(error))
        else:
            yield value if type(value) is dict else _to_row(value, line_number)


def _describe_parse_error(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        context = error.doc[error.pos : error.pos + 20]
        return f"not valid JSON ({error.msg.removesuffix(' at')} near {context!r})"
    return "the JSON is nested too deeply"


def _to_row(value: Any, line_number: int) -> Row:
    if isinstance(value, str):
        return {"text": value}
    if isinstance(value, dict):
        return value
    return InvalidRow("malformed", line_number, "a record must be a JSON object")


def _parse_concatenated_values(stream: io.BufferedReader, name: str) -> Iterator[Row]:
    """Yield each top-level value, or each item of a top-level array, holding one in memory at a time.

    ijson is not used because it merges an unpaired surrogate with the next escape into a different
    character, and rejects NaN and integers over 64 bits. Python's `json` writes all three.
    """
    with streams.decode_stream(stream, name) as text_file:
        parser = _StreamingParser(text_file, name)
        is_in_array = False
        while character := parser.peek_character():
            if character == ",":
                parser.skip_character()
            elif character == ("]" if is_in_array else "["):
                parser.skip_character()
                is_in_array = not is_in_array
            else:
                yield parser.parse_row()
        if is_in_array:
            cause = "the file is truncated inside its array"
            raise InvalidRow("malformed", parser.line_number, cause).to_error(name)


class _StreamingParser:
    """Applies `json.JSONDecoder.raw_decode` to a buffer that is refilled from `text_file`."""

    def __init__(self, text_file: io.TextIOWrapper, name: str) -> None:
        self._text_file = text_file
        self._name = name
        self._buffer = ""
        self._offset = 0
        self.line_number = 1

    def peek_character(self) -> str:
        """Skip whitespace and return the next character, or "" at the end of the file."""
        while True:
            if whitespace := _WHITESPACE.match(self._buffer, self._offset):
                self._advance_to(whitespace.end())
            if self._offset < len(self._buffer) or not self._refill_buffer():
                return self._buffer[self._offset : self._offset + 1]

    def skip_character(self) -> None:
        self._offset += 1

    def parse_row(self) -> Row:
        """Return the value at the current offset as a row, or raise CorruptFileError."""
        while True:
            try:
                value, end = LENIENT_DECODER.raw_decode(self._buffer, self._offset)
                row = _to_row(replace_unpaired_surrogates(value), self.line_number)
            except (ValueError, RecursionError) as error:
                self._refill_or_raise(error)
            else:
                self._advance_to(end)
                return row

    def _refill_or_raise(self, error: Exception) -> None:
        """Read more text if `error` may be due to an incomplete value; otherwise raise CorruptFileError."""
        error_offset = getattr(error, "pos", self._offset)
        is_near_end = error_offset > len(self._buffer) - _MAX_TOKEN_CHARACTERS
        may_be_incomplete = is_near_end or str(error).startswith("Unterminated string")
        cause = _describe_parse_error(error)
        if may_be_incomplete:
            if len(self._buffer) - self._offset > MAX_RECORD_BYTES:
                cause = f"a record exceeds {MAX_RECORD_BYTES >> 20} MiB"
            elif self._refill_buffer():
                return
        self._advance_to(error_offset)
        raise InvalidRow("malformed", self.line_number, cause).to_error(self._name) from error

    def _advance_to(self, offset: int) -> None:
        self.line_number += self._buffer.count("\n", self._offset, offset)
        self._offset = offset

    def _refill_buffer(self) -> bool:
        """At least double the unparsed text, so that reparsing stays linear. Return False at end of file."""
        unparsed_text = self._buffer[self._offset :]
        new_text = self._text_file.read(max(READ_BYTES, len(unparsed_text)))
        if new_text:
            self._buffer = unparsed_text + new_text
            self._offset = 0
        return bool(new_text)
