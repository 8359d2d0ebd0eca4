"""Iterates over the records of a WARC or ARC file and verifies their lengths.

warcio's ArchiveIterator is not used: it reads a truncated file without an error.
"""

import re
from collections.abc import Iterator
from typing import Literal

from corpus.errors import CorruptFileError
from corpus.io.compression import CHUNK_BYTES
from corpus.warc.headers import MAX_HEADER_BYTES, decode_header, find_headers_end, parse_headers

# URL (which may contain spaces), IP address, date, content type, five more fields in version 2, and length.
_ARC_HEADER = re.compile(rb"(?P<url>\S.*?) \S* (?P<date>\d{12,18}) .* (?P<length>\d{1,15})\s*")
_ARC_FILE_HEADER_SCHEME = "filedesc://"
_ARC_DATE_DIGITS = len("YYYYMMDDhhmmss")
_CONTENT_LENGTH = re.compile(r"[0-9]{1,15}")
_PADDING_BYTES = b"\r\n\t \0"
_ARC_TERMINATORS = (b"\r", b"\n", b"")  # b"" is the end of the file
_WARC_TERMINATOR = b"\r\n\r\n"
_WARC_PREFIX = b"WARC/"
_WARC_VERSION_LINE = re.compile(rb"WARC/\d\.\d\d?\r?\n")

MAX_LENGTH_ERROR = 1024  # bytes by which a WARC record may differ from its Content-Length
_LOOKAHEAD_BYTES = MAX_LENGTH_ERROR + len(b"\r\n\r\nWARC/0.18\r\n")

type _Terminator = Literal["warc", "arc", "none"]


class _PushbackReader:
    """A reader of non-empty `chunks` to which bytes can be returned. A chunk is often one whole record."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._chunk = b""
        self._offset = 0

    def read(self, size: int) -> bytes:
        start = self._offset
        self._offset += size
        if self._offset <= len(self._chunk):
            return self._chunk[start : self._offset]
        parts = [memoryview(self._chunk)[start:]]
        remaining_bytes = self._offset - len(self._chunk)
        while remaining_bytes and self._load_chunk():
            parts.append(memoryview(self._chunk)[:remaining_bytes])
            self._offset = len(parts[-1])
            remaining_bytes -= self._offset
        return b"".join(parts)

    def readline(self, size: int) -> bytes:
        parts = []
        while size and (self._offset < len(self._chunk) or self._load_chunk()):
            start = self._offset
            line_end = self._chunk.find(b"\n", start, start + size) + 1
            self._offset = line_end or min(start + size, len(self._chunk))
            parts.append(self._chunk[start : self._offset])
            size = 0 if line_end else size - len(parts[-1])
        return b"".join(parts)

    def read_headers(self, first_line: bytes) -> bytes | None:
        """Return `first_line`, which was read last, and the lines through the blank one; None if cut off."""
        start = self._offset - len(first_line)
        if start >= 0 and (end := find_headers_end(self._chunk, start)):
            self._offset = end
            return self._chunk[start:end]
        data = bytearray(first_line)
        while (line := self.readline(MAX_HEADER_BYTES - len(data))).endswith(b"\n"):
            data += line
            if line.isspace():
                return bytes(data)
        return None

    def peek_byte(self) -> bytes:
        byte = self.read(1)
        self._offset -= len(byte)
        return byte

    def push_back(self, data: bytes) -> None:
        self._chunk = data + self._chunk[self._offset :]
        self._offset = 0

    def _load_chunk(self) -> bool:
        self._chunk = next(self._chunks, b"")
        self._offset = 0
        return bool(self._chunk)


class ArchiveRecord:
    """A record whose headers have been parsed, and whose block is next in `stream`.

    `index` counts all records of the file from 0. `headers` has WARC's names for ARC records too.
    """

    def __init__(
        self,
        stream: _PushbackReader,
        file_name: str,
        index: int,
        headers: dict[str, str],
        terminator: _Terminator,
    ) -> None:
        content_length = headers.get("content-length", "")
        if not _CONTENT_LENGTH.fullmatch(content_length):
            raise CorruptFileError(f"{file_name} is corrupt: record {index:,} has no valid Content-Length.")
        self.index = index
        self.headers = headers
        self.type = headers.get("warc-type", "").lower()
        self.length = int(content_length)
        self._stream = stream
        self._file_name = file_name
        self._terminator = terminator
        self._is_consumed = False

    def read_block(self, max_bytes: int) -> bytes:
        """Consume the record and return the first `max_bytes` of its block. Later calls return b"".

        Raises CorruptFileError if the file is truncated, or the record does not end near its Content-Length.
        """
        if self._is_consumed:
            return b""
        self._is_consumed = True
        chunks = []
        last_chunk = b""
        offset = 0
        while offset < self.length:
            if offset - len(last_chunk) < max_bytes:
                chunks.append(last_chunk)
            size = (self.length - offset) % CHUNK_BYTES or CHUNK_BYTES  # so that the last chunk is complete
            last_chunk = self._stream.read(size)
            offset += len(last_chunk)
            if len(last_chunk) < size:
                raise CorruptFileError(
                    f"{self._file_name} is truncated: record {self.index:,} "
                    f"lacks its last {self.length - offset:,} bytes."
                )
        chunks.append(self._read_terminator(last_chunk))
        return b"".join(filter(None, chunks))[:max_bytes]

    def _read_terminator(self, last_chunk: bytes) -> bytes:
        """Move to the next record, and return the block's `last_chunk`, corrected for a wrong length."""
        if self._terminator == "warc":
            corrected_chunk = _resynchronize_stream(self._stream, last_chunk)
            if corrected_chunk is not None:
                return corrected_chunk
        elif self._terminator == "none" or self._stream.read(1) in _ARC_TERMINATORS:
            return last_chunk
        raise CorruptFileError(
            f"{self._file_name} is corrupt: record {self.index:,} does not end at its Content-Length."
        )


def _resynchronize_stream(stream: _PushbackReader, last_chunk: bytes) -> bytes | None:
    """Move `stream` from the declared end of a WARC block to the next record, and return the true last chunk.

    Returns None if the record is corrupt. A wrong length is accepted only if the block is followed by its
    terminator, which a truncated record lacks, and contains no other record.
    """
    lookahead = stream.read(len(_WARC_TERMINATOR))
    if lookahead == _WARC_TERMINATOR:
        return last_chunk
    lookahead += stream.read(_LOOKAHEAD_BYTES - len(lookahead))
    data = last_chunk + lookahead
    after_padding = lookahead.lstrip(_PADDING_BYTES)
    is_at_next_record = _WARC_PREFIX.startswith(after_padding[: len(_WARC_PREFIX)])  # or at the file's end
    if is_at_next_record:
        next_start = len(data) - len(after_padding)
    elif version_line := _WARC_VERSION_LINE.search(data):
        next_start = version_line.start()
    elif len(lookahead) < _LOOKAHEAD_BYTES:
        next_start = len(data)
    else:
        return None
    stream.push_back(data[next_start:])

    is_terminated = data.endswith(_WARC_TERMINATOR, 0, next_start)
    block_end = next_start - len(_WARC_TERMINATOR)
    if is_terminated and abs(block_end - len(last_chunk)) <= MAX_LENGTH_ERROR:
        return data[:block_end]
    return last_chunk if is_at_next_record else None  # some writers use another terminator


def iter_records(chunks: Iterator[bytes], file_name: str) -> Iterator[ArchiveRecord]:
    """Yield the records in a file's `chunks`. A block is readable only until the next record is requested."""
    index = 0
    is_arc = False
    stream = _PushbackReader(chunks)
    terminator: _Terminator = "warc"
    while line := stream.readline(MAX_HEADER_BYTES):
        if not line.strip(_PADDING_BYTES):
            continue
        is_arc_file_header = index == 0 and line.startswith(_ARC_FILE_HEADER_SCHEME.encode())
        is_arc = is_arc or is_arc_file_header
        if is_arc and (arc_header := _ARC_HEADER.fullmatch(line)):
            headers = _convert_arc_header(arc_header)
        elif line.startswith(_WARC_PREFIX):
            header_lines = stream.read_headers(line)
            if header_lines is None:
                raise CorruptFileError(f"{file_name} is truncated in the header of record {index:,}.")
            headers = parse_headers(header_lines)
        elif index > 0 or is_arc:
            raise CorruptFileError(f"{file_name} is corrupt: record {index:,} starts with {line[:30]!r}.")
        else:
            raise CorruptFileError(f"{file_name} is not a WARC or ARC file: it starts with {line[:30]!r}.")
        record = ArchiveRecord(
            stream, file_name, index, headers, "none" if is_arc_file_header else terminator
        )
        yield record
        record.read_block(0)
        if is_arc_file_header:  # some ARC writers omit the line feed after every record
            terminator = "arc" if stream.peek_byte() in _ARC_TERMINATORS else "none"
        index += 1
    if index == 0:
        raise CorruptFileError(f"{file_name} is empty.")


def _convert_arc_header(arc_header: re.Match[bytes]) -> dict[str, str]:
    """Return the WARC headers that are equivalent to an ARC record's header line."""
    url, date, length = map(decode_header, arc_header.group("url", "date", "length"))
    digit_pairs = re.findall("..", date.ljust(_ARC_DATE_DIGITS, "0"))
    return {
        "warc-type": "warcinfo" if url.startswith(_ARC_FILE_HEADER_SCHEME) else "response",
        "warc-target-uri": url,
        "warc-date": "{}{}-{}-{}T{}:{}:{}Z".format(*digit_pairs),
        "content-length": length,
    }
