"""Streaming decompression of gzip, zstd, bzip2 and xz that reports every truncation and corruption.

xopen and the standard library's file objects are not used because they lose data. They end a bzip2 or xz
file without an error at a corrupt or zero-padded member, and they discard the intact data that precedes a
gzip or zstd error. xopen also returns pzstd files undecompressed.
"""

import bz2
import io
import lzma
from collections.abc import Buffer, Callable, Iterator
from compression import zstd
from typing import Any

from isal import igzip_lib

from corpus.errors import CorruptFileError
from corpus.io.errors import translate_read_errors

READ_BYTES = 64 << 10  # raw bytes per read: the end of each gzip member copies the unused remainder
CHUNK_BYTES = 1 << 20  # the maximum output of one decompression call

_GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_ZSTD_SKIPPABLE_FRAME_MAGIC = b"\x50\x2a\x4d\x18"  # pzstd starts with such a frame
_XZ_MAGIC = b"\xfd7zXZ\0"
_BZIP2_MAGIC = b"BZh"
_BZIP2_BLOCK_MAGICS = (b"1AY&SY", b"\x17rE8P\x90")  # a data block, or the end of an empty stream
_BZIP2_HEADER_BYTES = 4
_ZSTD_MAX_WINDOW_LOG = 31  # Reddit dumps use a 2 GiB window
_PADDING = b"\0"  # tape and block writers pad after a member
_DECOMPRESSION_ERRORS: tuple[Any, ...] = (igzip_lib.IsalError, zstd.ZstdError, lzma.LZMAError, OSError)


def _create_zstd_decompressor() -> zstd.ZstdDecompressor:
    return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: _ZSTD_MAX_WINDOW_LOG})


def _create_gzip_decompressor() -> Any:
    return igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)


def detect_decompressor(prefix: bytes) -> Callable[[], Any] | None:
    """Return a decompressor factory for data that starts with `prefix`, or None if it is uncompressed."""
    if prefix.startswith(_GZIP_MAGIC):
        return _create_gzip_decompressor
    if prefix.startswith((_ZSTD_MAGIC, _ZSTD_SKIPPABLE_FRAME_MAGIC)):
        return _create_zstd_decompressor
    if prefix.startswith(_BZIP2_MAGIC) and prefix.startswith(_BZIP2_BLOCK_MAGICS, _BZIP2_HEADER_BYTES):
        return bz2.BZ2Decompressor
    if prefix.startswith(_XZ_MAGIC):
        return lzma.LZMADecompressor
    return None


class ChunkReader(io.RawIOBase):
    """A readable file over an iterator of non-empty byte strings. Iterate `chunks` to avoid a copy."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self.chunks = chunks
        self._pending = memoryview(b"")
        self.bytes_read = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        if not self._pending:
            self._pending = memoryview(next(self.chunks, b""))
        destination = memoryview(buffer)
        byte_count = min(len(destination), len(self._pending))
        destination[:byte_count] = self._pending[:byte_count]
        self._pending = self._pending[byte_count:]
        self.bytes_read += byte_count
        return byte_count


class DecompressingReader(ChunkReader):
    """The decompressed bytes of `raw_file`. All intact data is returned before CorruptFileError is raised.

    `position` is the offset in `raw_file` of the data returned last, to within READ_BYTES. A non-zero
    `start` offset implies an uncompressed file. `allow_trailing_bytes` ignores other data after the last
    compressed member, as browsers do.
    """

    def __init__(
        self,
        raw_file: io.RawIOBase | io.BytesIO,
        name: str,
        start: int = 0,
        allow_trailing_bytes: bool = False,
    ) -> None:
        self._raw_file = raw_file
        self._name = name
        self._allow_trailing_bytes = allow_trailing_bytes
        self._raw_offset = raw_file.seek(start) if start else 0
        self.position = self._raw_offset
        first_block = self._read_block()
        create_decompressor = None if start else detect_decompressor(first_block)
        self.is_compressed = create_decompressor is not None
        if create_decompressor:
            super().__init__(self._iter_decompressed(first_block, create_decompressor))
        else:
            super().__init__(self._iter_uncompressed(first_block))

    def _read_block(self) -> bytes:
        """Return READ_BYTES raw bytes, or the remainder. Short reads must not influence `position`."""
        block = b""
        with translate_read_errors(self._name):
            while len(block) < READ_BYTES and (data := self._raw_file.read(READ_BYTES - len(block))):
                block += data
        self.position = self._raw_offset
        self._raw_offset += len(block)
        return block

    def _iter_uncompressed(self, block: bytes) -> Iterator[bytes]:
        while block:
            yield block
            block = self._read_block()

    def _iter_decompressed(self, data: bytes, create_decompressor: Callable[[], Any]) -> Iterator[bytes]:
        while data:
            self.position = self._raw_offset - len(data)
            decompressor = create_decompressor()
            yield from self._iter_member(decompressor, data)
            data = decompressor.unused_data.lstrip(_PADDING)
            while not data and (block := self._read_block()):
                data = block.lstrip(_PADDING)
            if self._allow_trailing_bytes and not detect_decompressor(data):
                return

    def _iter_member(self, decompressor: Any, data: bytes) -> Iterator[bytes]:
        """Yield the content of the compressed member that starts at `data`."""
        while not decompressor.eof:
            try:
                chunk = decompressor.decompress(data, CHUNK_BYTES)
            except _DECOMPRESSION_ERRORS as error:
                raise CorruptFileError(
                    f"{self._name} is corrupt after byte {self.position:,}: {error}."
                ) from error
            if chunk:
                yield chunk
            data = b""
            if decompressor.needs_input and not decompressor.eof:
                data = self._read_block()
                if not data and not chunk:
                    raise CorruptFileError(f"{self._name} is truncated: its compressed stream is incomplete.")
