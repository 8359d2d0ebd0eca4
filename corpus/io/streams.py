"""Open a local or remote file as a stream of decompressed bytes or decoded text."""

import codecs
import contextlib
import io
import json
from collections.abc import Iterator

from corpus.errors import CorruptFileError
from corpus.io import remote
from corpus.io.compression import CHUNK_BYTES, ChunkReader, DecompressingReader
from corpus.io.filesystem import normalize_url, redact_url
from corpus.readers.settings import InputSettings

_MAX_BOM_BYTES = 4
_ERROR_CONTEXT_BYTES = 20


@contextlib.contextmanager
def open_decompressed(
    url: str,
    settings: InputSettings,
    was_reachable: bool = False,
    start: int = 0,
) -> Iterator[DecompressingReader]:
    """Yield an unbuffered reader of the file's decompressed bytes, from raw offset `start`."""
    with remote.open_raw(url, settings, was_reachable) as raw_file:
        yield DecompressingReader(raw_file, redact_url(url), start)


def buffer_stream(raw_stream: io.RawIOBase) -> io.BufferedReader:
    return io.BufferedReader(raw_stream, CHUNK_BYTES)


@contextlib.contextmanager
def open_bytes(url: str) -> Iterator[io.BufferedReader]:
    """Yield the file's bytes, decompressed if it is gzip, zstd, bzip2 or xz."""
    with open_decompressed(normalize_url(url), InputSettings()) as reader:
        yield buffer_stream(reader)


@contextlib.contextmanager
def open_text(url: str) -> Iterator[io.TextIOWrapper]:
    """Yield the file's decompressed text, without a byte-order mark and with universal newlines."""
    with open_bytes(url) as stream, decode_stream(stream, redact_url(normalize_url(url))) as text_file:
        yield text_file


def detect_encoding(stream: io.BufferedReader, name: str) -> str:
    """Return the codec that the byte-order mark indicates, or "utf-8" if there is none."""
    encoding = json.detect_encoding(stream.peek(_MAX_BOM_BYTES)[:_MAX_BOM_BYTES])
    if encoding.endswith(("-le", "-be")):  # inferred from NUL bytes
        raise CorruptFileError(
            f"{name} is not UTF-8 text: it is binary, or UTF-16 without a byte-order mark. Save it as UTF-8."
        )
    return encoding


@contextlib.contextmanager
def decode_stream(stream: io.BufferedReader, name: str) -> Iterator[io.TextIOWrapper]:
    """Yield `stream` as text with universal newlines. Invalid bytes raise CorruptFileError."""
    with _translate_decode_errors(name):
        yield io.TextIOWrapper(stream, detect_encoding(stream, name))


def transcode_to_utf8(stream: io.BufferedReader, name: str) -> io.BufferedReader:
    """Return `stream` as UTF-8 bytes without a byte-order mark. UTF-8 input is not validated."""
    encoding = detect_encoding(stream, name)
    if encoding == "utf-8-sig":
        stream.read(len(codecs.BOM_UTF8))
    if encoding.startswith("utf-8"):
        return stream

    def iter_utf8_chunks() -> Iterator[bytes]:
        with _translate_decode_errors(name):
            yield from map(str.encode, codecs.iterdecode(iter(stream.read1, b""), encoding))

    return buffer_stream(ChunkReader(iter_utf8_chunks()))


@contextlib.contextmanager
def _translate_decode_errors(name: str) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        if error.encoding != "utf-8":
            raise CorruptFileError(f"{name} is not valid {error.encoding}: {error.reason}.") from error
        context = error.object[max(error.start - _ERROR_CONTEXT_BYTES, 0) : error.end + _ERROR_CONTEXT_BYTES]
        raise CorruptFileError(
            f"{name} is not UTF-8 text, near {context.decode(errors='replace')!r}. Save it as UTF-8."
        ) from error
