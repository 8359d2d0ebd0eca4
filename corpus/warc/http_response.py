"""Parses an archived HTTP response and decodes its body.

warcio parses the chunked encoding. Its `content_stream()` is not used for Content-Encoding:
it returns the prefix of a truncated gzip body without an error, and passes zstd bodies through undecoded.
"""

import io
import re
import zlib
from typing import NamedTuple

import brotli
from warcio.bufferedreaders import ChunkedDataReader

from corpus.errors import CorruptFileError
from corpus.io.compression import READ_BYTES, DecompressingReader, detect_decompressor
from corpus.warc.headers import MAX_HEADER_BYTES, find_headers_end, parse_headers

MAX_PAYLOAD_BYTES = 10 << 20  # twice Common Crawl's limit

_STATUS_LINE = re.compile(rb"\s{0,4}HTTP/[\d.]+ +(?P<status>\d{3})", re.IGNORECASE)
_MIN_FINAL_STATUS = 200  # 1xx responses are interim: the final response follows them

_CONTROL_BYTE = re.compile(rb"[\0-\x08\x0e-\x1a\x1c-\x1f]")  # not ESC, which ISO-2022-JP uses
_MAX_CONTROL_FRACTION = 0.02  # compressed data has 0.1
_MARKUP_START = re.compile(rb"(?:\xef\xbb\xbf)?[\0\s]*+<(?:[!?]|[a-z]{1,10}[1-6]?[\s>])", re.IGNORECASE)
_DOCUMENT_SIGNATURES = (b"%PDF-", b"%!PS-", b"{\\rtf")  # formats that can start with printable bytes only
_SNIFF_BYTES = 2048
_UTF16_BYTE_ORDER_MARKS = (b"\xff\xfe", b"\xfe\xff")


class HttpResponse(NamedTuple):
    status: int | None  # None if the block is not an HTTP response
    headers: dict[str, str]  # by lowercase name
    body: bytes  # as archived, so possibly chunked or compressed


class _Decompressed(NamedTuple):
    data: bytes
    is_complete: bool


def parse_http_response(block: bytes) -> HttpResponse:
    """Return the final response in a record's block."""
    offset = 0
    status = None
    headers: dict[str, str] = {}
    while status_line := _STATUS_LINE.match(block, offset):
        status = int(status_line["status"])
        offset = find_headers_end(block, status_line.end()) or len(block)
        headers = parse_headers(block[status_line.end() : min(offset, MAX_HEADER_BYTES)])
        if offset >= MAX_HEADER_BYTES:
            return HttpResponse(None, headers, b"")
        if status >= _MIN_FINAL_STATUS:
            break
    return HttpResponse(status, headers, block[offset:])


def decode_body(body: bytes, headers: dict[str, str], is_truncated: bool) -> bytes | None:
    """Return `body` without its transfer and content encodings, or None if it cannot be decoded.

    Decompression stops just past MAX_PAYLOAD_BYTES. If the crawler truncated the body (`is_truncated`), the
    decodable prefix is returned. Some crawlers decode a body but keep its headers, so a body that fails to
    decode is returned unchanged unless it is binary.
    """
    encoding_list = f"{headers.get('content-encoding', '')},{headers.get('transfer-encoding', '')}".lower()
    for encoding in reversed(re.findall(r"[\w-]+", encoding_list)):
        if encoding == "chunked":
            body = ChunkedDataReader(io.BytesIO(body)).read()
        elif len(body) <= MAX_PAYLOAD_BYTES and encoding not in ("identity", "none"):
            data, is_complete = _decompress_body(body, encoding)
            if is_complete or len(data) > MAX_PAYLOAD_BYTES or (data and is_truncated):
                body = data
            elif is_binary(body):
                return None
    return body


def is_binary(body: bytes) -> bool:
    """Return whether `body` starts like an image, an archive or another format that is not text or HTML."""
    prefix = body[:_SNIFF_BYTES]
    if prefix.startswith(_UTF16_BYTE_ORDER_MARKS) or _MARKUP_START.match(prefix):
        return False
    if prefix.lstrip().startswith(_DOCUMENT_SIGNATURES):
        return True
    return len(_CONTROL_BYTE.findall(prefix)) > _MAX_CONTROL_FRACTION * len(prefix)


def _decompress_body(body: bytes, encoding: str) -> _Decompressed:
    """Return as much as can be decompressed. A magic number takes precedence over `encoding`."""
    if detect_decompressor(body):
        return _decompress_by_magic_number(body)
    try:
        if encoding == "br":
            brotli_decompressor = brotli.Decompressor()
            data = brotli_decompressor.process(body, output_buffer_limit=MAX_PAYLOAD_BYTES + 1)
            return _Decompressed(data, brotli_decompressor.is_finished())
        if encoding == "deflate":  # servers send it with or without the zlib header
            zlib_decompressor = zlib.decompressobj(
                zlib.MAX_WBITS if _has_zlib_header(body) else -zlib.MAX_WBITS
            )
            data = zlib_decompressor.decompress(body, MAX_PAYLOAD_BYTES + 1)
            return _Decompressed(data, zlib_decompressor.eof)
    except brotli.error, zlib.error:
        pass
    return _Decompressed(b"", is_complete=False)


def _decompress_by_magic_number(body: bytes) -> _Decompressed:
    data = bytearray()
    reader = DecompressingReader(io.BytesIO(body), "payload", allow_trailing_bytes=True)
    try:
        while len(data) <= MAX_PAYLOAD_BYTES and (chunk := reader.read(READ_BYTES)):
            data += chunk
    except CorruptFileError:
        return _Decompressed(bytes(data), is_complete=False)
    return _Decompressed(bytes(data), is_complete=True)


def _has_zlib_header(body: bytes) -> bool:
    """Return whether the first two bytes have a valid compression method and checksum (RFC 1950)."""
    return bool(body) and body[0] & 0x0F == zlib.DEFLATED and int.from_bytes(body[:2]) % 31 == 0
