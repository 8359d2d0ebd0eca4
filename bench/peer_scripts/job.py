"""The protocol between bench.peers and a peer's script: one JSON argument in, and a count on stdout."""

import dataclasses
import json
import sys
from collections.abc import Iterator
from pathlib import Path

CHUNK_BYTES = 4 << 20


@dataclasses.dataclass(frozen=True)
class JobConfig:
    mode: str
    core_count: int
    document_count: int
    keep_fraction: float  # of documents, for a peer's substitute for the classifier
    input_directory: Path
    output_directory: Path
    cache_directory: Path  # persists between invocations. The first invocation is not timed.
    training_directory: Path  # the largest input that any invocation gets
    benchmark_path: Path
    tokenizer_path: Path
    language_model_path: Path | None

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), default=str)


@dataclasses.dataclass(frozen=True)
class Chunk:
    """CHUNK_BYTES of a JSONL file."""

    path: Path
    start: int

    @property
    def name(self) -> str:
        return f"{self.start}-{self.path.name}"

    def iter_lines(self) -> Iterator[bytes]:
        """Yield the lines that start in this chunk."""
        offset = self.start
        with self.path.open("rb") as file:
            if offset:
                file.seek(offset - 1)
                offset += len(file.readline()) - 1
            while offset < self.start + CHUNK_BYTES and (line := file.readline()):
                offset += len(line)
                yield line


def read_config() -> JobConfig:
    fields = json.loads(sys.argv[1])
    paths = {
        name: Path(value)
        for name, value in fields.items()
        if value and name.endswith(("_directory", "_path"))
    }
    return JobConfig(**fields | paths)


def print_kept_count(kept_count: int) -> None:
    print(f"\n{kept_count}")


def list_chunks(directory: Path) -> list[Chunk]:
    paths = sorted(directory.iterdir())
    return [Chunk(path, start) for path in paths for start in range(0, path.stat().st_size, CHUNK_BYTES)]


def read_jsonl(path: Path) -> Iterator[dict]:
    return map(json.loads, path.read_bytes().splitlines())
