import bz2
import gzip
import io
import lzma
from compression import zstd

import pytest

from corpus.errors import CorruptFileError
from corpus.io.compression import DecompressingReader

CONTENT = b"".join(b"line %d\n" % number for number in range(2000))
for_each_codec = pytest.mark.parametrize("codec", [gzip, bz2, lzma, zstd], ids=lambda codec: codec.__name__)


def open_reader(data):
    return DecompressingReader(io.BytesIO(data), "input")


@for_each_codec
def test_members_after_zero_padding_are_read(codec):
    member = codec.compress(CONTENT)
    assert open_reader(member + bytes(512) + member).readall() == CONTENT * 2


@for_each_codec
def test_a_corrupt_member_is_reported_after_the_preceding_data(codec):
    member = codec.compress(CONTENT)
    reader = open_reader(member + b"??" + member[2:] + member)
    assert reader.read(len(CONTENT)) == CONTENT
    with pytest.raises(CorruptFileError, match=f"input is corrupt after byte {len(member):,}"):
        reader.readall()


def test_a_zstd_file_may_start_with_a_skippable_frame():
    skippable_frame = b"\x50\x2a\x4d\x18" + (4).to_bytes(4, "little") + b"size"
    assert open_reader(skippable_frame + zstd.compress(CONTENT)).readall() == CONTENT
