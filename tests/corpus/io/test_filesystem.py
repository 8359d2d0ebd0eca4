import fsspec
import pyarrow.fs
import pytest
from fsspec.implementations.arrow import ArrowFSWrapper

from corpus.io import filesystem


def test_write_without_atomic_uploads_replaces_the_file_only_on_success(tmp_path, monkeypatch):
    """The wrapper is the one that fsspec uses for hdfs://."""
    wrapper = ArrowFSWrapper(pyarrow.fs.LocalFileSystem())
    monkeypatch.setattr(fsspec.core, "url_to_fs", lambda url, **_: (wrapper, url.removeprefix("arrow://")))
    url = f"arrow://{tmp_path}/directory/a.bin"
    filesystem.write_bytes(url, b"first")
    filesystem.write_bytes(url, b"second")
    with pytest.raises(ZeroDivisionError), filesystem.open_atomic(url) as writer:
        writer.write(b"partial")
        raise ZeroDivisionError
    assert {path.name: path.read_bytes() for path in (tmp_path / "directory").iterdir()} == {
        "a.bin": b"second"
    }


def test_parts_of_a_large_s3_upload_stay_within_the_limit_on_their_number():
    expected_bytes = 2 << 40
    with (
        pytest.raises(KeyboardInterrupt),
        filesystem.open_atomic("s3://bucket/a", expected_bytes=expected_bytes) as writer,
    ):
        part_bytes = writer._file.blocksize
        raise KeyboardInterrupt  # discards the upload before its first request
    assert expected_bytes / part_bytes < 10_000
