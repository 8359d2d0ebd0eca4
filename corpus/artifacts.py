"""Content-addressed files that the driver prepares and workers read: models, indexes and block lists."""

import dataclasses
import hashlib
import shutil
from pathlib import Path

from corpus.errors import CrawlmillError
from corpus.io import filesystem


@dataclasses.dataclass(frozen=True)
class Artifact:
    """A reference that is cheap to send to workers. Its content, not its URL, enters cache keys."""

    url: str
    sha256: str

    def get_cache_key(self) -> str:
        return self.sha256

    def read_bytes(self) -> bytes:
        return filesystem.read_bytes(self.url)

    def get_local_path(self) -> str:
        """Return a path on this machine that can be memory-mapped, downloading the file once if needed."""
        return filesystem.get_local_path(self.url)


class ArtifactStore:
    """Buffers artifacts until `flush`, so that planning writes nothing into the output directory."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        self._pending: dict[Artifact, bytes | Path] = {}

    def add_bytes(self, data: bytes) -> Artifact:
        """Return a reference to `data`, which is readable after the next `flush`."""
        return self._add_source(data, hashlib.sha256(data).hexdigest())

    def add_file(self, path: Path) -> Artifact:
        """Like `add_bytes`, for a local file that may not fit in memory."""
        with path.open("rb") as file:
            return self._add_source(path, hashlib.file_digest(file, "sha256").hexdigest())

    def flush(self) -> None:
        while self._pending:
            artifact, source = self._pending.popitem()
            if filesystem.path_exists(artifact.url):
                continue
            if isinstance(source, Path):
                _copy_file(source, artifact)
            else:
                filesystem.write_bytes(artifact.url, source)

    def _add_source(self, source: bytes | Path, sha256: str) -> Artifact:
        artifact = Artifact(f"{self._directory}/{sha256}", sha256)
        self._pending[artifact] = source
        return artifact


def _copy_file(path: Path, artifact: Artifact) -> None:
    with path.open("rb") as source, filesystem.open_atomic(artifact.url) as destination:
        shutil.copyfileobj(source, destination)
        if destination.get_entry()["sha256"] != artifact.sha256:
            raise CrawlmillError(f"{path} changed while the run was starting.\nRerun the command.")
