"""Copies the first documents of an input into files of equal size, one for each of a peer's workers."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Iterator
from pathlib import Path

from warcio.archiveiterator import ArchiveIterator

from corpus.readers.discovery import list_files


@dataclasses.dataclass(frozen=True)
class InputSubset:
    directory: Path
    document_count: int
    size_bytes: int


@dataclasses.dataclass(frozen=True)
class LocalInput:
    """Local WARC files, or uncompressed JSONL files with `id` and `text`."""

    paths: list[Path]  # as provided: files or directories
    files: list[Path]
    is_crawl: bool

    @classmethod
    def from_paths(cls, paths: list[Path], is_crawl: bool) -> LocalInput:
        files = [Path(input_file.url) for path in paths for input_file in list_files(str(path))]
        return cls(paths, files, is_crawl)

    @property
    def size_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.files)

    def write_subset(
        self, directory: Path, file_count: int, max_documents: float, max_bytes: float = math.inf
    ) -> InputSubset:
        """Copy documents into the new `directory` until either limit is reached, and return the subset.

        The input files are read round-robin, so a subset that has a duplicate also has its original.
        """
        if self.is_crawl:
            suffix = ".warc.gz" if self.files[0].suffix == ".gz" else ".warc"
            readers = map(_iter_raw_pages, self.files)
        else:
            suffix = ".jsonl"
            readers = map(_iter_lines, self.files)
        documents = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*readers)))
        directory.mkdir()
        paths = [directory / f"{index}{suffix}" for index in range(file_count)]
        document_count = 0
        size_bytes = 0
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(path.open("wb")) for path in paths]
            for document in documents:
                smallest_file = min(files, key=lambda file: file.tell())
                size_bytes += smallest_file.write(document)
                document_count += 1
                if document_count >= max_documents or size_bytes >= max_bytes:
                    break
        return InputSubset(directory, document_count, size_bytes)


def _iter_lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from (line if line.endswith(b"\n") else line + b"\n" for line in file)


def _iter_raw_pages(path: Path) -> Iterator[bytes]:
    """Yield the stored bytes from each response record up to the next."""
    with path.open("rb") as parsed_file, path.open("rb") as raw_file:
        records = ArchiveIterator(parsed_file, no_record_parse=True)
        offsets = (records.get_record_offset() for record in records if record.rec_type == "response")
        for next_offset in itertools.islice(offsets, 1, None):
            yield raw_file.read(next_offset - raw_file.tell())
        yield raw_file.read()
