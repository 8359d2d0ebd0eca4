import os

import pytest

from corpus.artifacts import ArtifactStore
from corpus.errors import CrawlmillError


def test_a_file_is_stored_like_its_bytes_unless_it_changes_before_the_flush(tmp_path):
    store = ArtifactStore(str(tmp_path / "files"))
    path = tmp_path / "model.bin"
    path.write_bytes(b"first")
    artifact = store.add_file(path)
    store.flush()
    assert artifact.read_bytes() == b"first" and artifact == store.add_bytes(b"first")
    path.write_bytes(b"second")
    artifact = store.add_file(path)
    path.write_bytes(b"third")
    with pytest.raises(CrawlmillError, match="changed while the run was starting"):
        store.flush()
    assert not os.path.exists(artifact.url)
