import itertools

import pytest

from corpus.errors import CorruptFileError
from corpus.warc.records import iter_records

BLOCKS = [b"first\r\n\r\nblock", b"", b"a block with a wrong length", b"last"]
LENGTH_ERRORS = [0, 0, -3, 0]
WARC = b"".join(
    b"WARC/1.1\r\nName: a\r\n b\r\nname: \xe9\r\nContent-Length: %d\r\n\r\n%s\r\n\r\n"
    % (len(block) + length_error, block)
    for block, length_error in zip(BLOCKS, LENGTH_ERRORS, strict=True)
)


def read_records(data, chunk_bytes):
    chunks = map(bytes, itertools.batched(data, chunk_bytes, strict=False))
    return [(record.headers["name"], record.read_block(100)) for record in iter_records(chunks, "a.warc")]


def test_records_do_not_depend_on_chunk_boundaries():
    for chunk_bytes in range(1, len(WARC) + 1):
        assert read_records(WARC, chunk_bytes) == [("a b, é", block) for block in BLOCKS], chunk_bytes


@pytest.mark.parametrize("chunk_bytes", [1, 7, 1000])
def test_truncation_in_a_header_or_block_is_reported(chunk_bytes):
    for size in range(len(b"WARC/"), WARC.index(BLOCKS[0]) + len(BLOCKS[0])):
        with pytest.raises(CorruptFileError, match="is truncated"):
            read_records(WARC[:size], chunk_bytes)
