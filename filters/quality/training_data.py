"""Reads training texts from any input, fetching little more than the requested number of documents."""

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Generator, Iterator

import numpy as np
import pyarrow as pa

from corpus import hashing
from corpus.batching import group_by_size
from corpus.errors import CorruptFileError, CrawlmillError
from corpus.io import filesystem
from corpus.readers import discovery, documents
from corpus.readers.settings import InputSettings
from corpus.readers.splits import InputFile, InputSplit
from corpus.schema import BATCH_BYTES
from corpus.warc.pages import Page, read_pages
from filters.pages import (
    PageExtractor,
    PageFilterConfig,
    PageText,
    extract_page_text,
    start_isolated_extractor,
)
from filters.quality import sampling

FILE_GROUP_SIZE = 16  # a path's quota is spread over this many files, and over more if they are exhausted
SPLIT_BYTES = 1 << 20  # of an uncompressed JSONL file, read from one offset
PARQUET_PAGE_ROWS = 1024  # pyarrow can write this many rows to one page, whatever their size
_PAGE_BATCH_SIZE = 16  # about half a second of extraction
_UNKNOWN_FILE_SIZE = 1 << 30

type DocumentCounter = Callable[[pa.Array], np.ndarray]


def read_texts(
    paths: list[str],
    input_settings: InputSettings,
    page_config: PageFilterConfig,
    seed: int,
    limit: int,
    count_documents: DocumentCounter = sampling.count_sections,
) -> Iterator[pa.Array]:
    """Yield about `limit` documents: an equal quota from each path, or all that the path has.

    Pages that a run with `page_config` drops are skipped, except that every language is read and no
    blocklist applies. `count_documents` returns how many documents each text counts as.
    """
    page_config = dataclasses.replace(page_config, languages=())
    # List every path first, so that a typo in the last one fails before any long read.
    files_by_path = {path: discovery.list_files(path, input_settings) for path in paths}
    # A run isolates the parser when Spark retries a task. Nothing retries the driver, so it always does.
    with start_isolated_extractor(page_config) as extract_in_subprocess:

        def extract_page(page: Page) -> PageText:
            needs_parser = not (page.reason or page.is_text)
            return extract_in_subprocess(page) if needs_parser else extract_page_text(page, page_config)

        reader = _TextReader(input_settings, extract_page, seed, count_documents)
        for path, files in files_by_path.items():
            has_text = False
            for texts in reader.read_files(files, _divide_rounding_up(limit, len(files_by_path))):
                has_text = True
                yield texts
            if not has_text:
                raise CrawlmillError(
                    f"{filesystem.redact_url(path)} contains no text to train on. Check it, or omit it."
                )


@dataclasses.dataclass(frozen=True)
class _TextReader:
    input_settings: InputSettings
    extract_page: PageExtractor
    seed: int
    count_documents: DocumentCounter

    def read_files(self, files: list[InputFile], quota: int) -> Iterator[pa.Array]:
        """Yield `quota` documents from randomly chosen files, in proportion to the files' sizes."""
        remaining_count = quota
        shuffled_files = [files[index] for index in self._shuffle_indices([file.name for file in files])]
        for start in range(0, len(files), FILE_GROUP_SIZE):
            # Smallest first, so that larger files compensate for one that has too few documents.
            group = sorted(shuffled_files[start : start + FILE_GROUP_SIZE], key=_get_size)
            for index, file in enumerate(group):
                remaining_size = sum(map(_get_size, group[index:]))
                file_quota = _divide_rounding_up(remaining_count * _get_size(file), remaining_size)
                with self._handle_corrupt_file():
                    for texts in self._read_file(file, file_quota, remaining_count):
                        remaining_count -= int(self.count_documents(texts).sum())
                        yield texts
                if remaining_count <= 0:
                    return

    @contextlib.contextmanager
    def _handle_corrupt_file(self) -> Iterator[None]:
        """Suppress CorruptFileError, or re-raise it with a remedy, according to `on_damaged`."""
        try:
            yield
        except CorruptFileError as error:
            if self.input_settings.on_damaged == "stop":
                raise CorruptFileError(
                    f"{error}\nReplace it, or use its intact records with --set input.on_damaged=skip."
                ) from error

    def _read_file(self, file: InputFile, quota: int, max_count: int) -> Iterator[pa.Array]:
        """Yield `quota` documents, or up to `max_count` if the extra ones have been downloaded anyway."""
        is_remote_parquet = file.file_format == "parquet" and not filesystem.is_local(file.url)
        prefetched_rows = PARQUET_PAGE_ROWS if is_remote_parquet else 0
        with contextlib.closing(self._iter_splits(file)) as splits:
            for split_batches in splits:
                row_count = 0
                for texts in filter(len, split_batches):
                    cumulative_counts = np.cumsum(self.count_documents(texts))
                    quota_rows = int(np.searchsorted(cumulative_counts, quota)) + 1
                    max_rows = int(np.searchsorted(cumulative_counts, max_count)) + 1
                    selected = texts[: max(quota_rows, min(max_rows, prefetched_rows - row_count))]
                    yield selected
                    document_count = int(cumulative_counts[len(selected) - 1])
                    quota -= document_count
                    max_count -= document_count
                    row_count += len(selected)
                    if max_count <= 0 or (quota <= 0 and row_count >= prefetched_rows):
                        break
                split_batches.close()
                if quota <= 0:
                    return

    def _iter_splits(self, file: InputFile) -> Generator[Generator[pa.Array]]:
        """Yield the batches of each independently readable split, in random order."""

        def shuffle_splits(split_count: int) -> list[int]:
            return self._shuffle_indices([f"{file.name}:{index}" for index in range(split_count)])

        if file.file_format == "archive":
            yield self._read_page_texts(file)
        elif file.file_format in ("parquet", "published"):
            yield from documents.iter_row_group_texts(file, self.input_settings, shuffle_splits)
        else:
            split_count = (file.size or 0) // SPLIT_BYTES
            if split_count <= 1 or not discovery.can_split(file):
                split_count = 1
            for index in shuffle_splits(split_count):
                yield self._read_document_texts(InputSplit(file, index, split_count))

    def _read_document_texts(self, split: InputSplit) -> Generator[pa.Array]:
        try:
            for batch, _ in documents.read_documents(split, "", self.input_settings):
                yield batch["text"].drop_null()
        except CorruptFileError:
            if split.count == 1:
                raise
            if self.input_settings.on_damaged == "stop":
                # Reading from the start of the file raises the same error with the correct line number.
                all_batches = documents.read_documents(InputSplit(split.file), "", self.input_settings)
                collections.deque(all_batches, maxlen=0)
                raise

    def _read_page_texts(self, file: InputFile) -> Generator[pa.Array]:
        pages = read_pages(InputSplit(file), self.input_settings)
        texts = filter(None, (self.extract_page(page).text for page in pages))
        for group in group_by_size(texts, len, BATCH_BYTES, _PAGE_BATCH_SIZE):
            yield pa.array(group, pa.string())

    def _shuffle_indices(self, names: list[str]) -> list[int]:
        """Return the indices of `names` in the order of their seeded hashes."""
        hashes = hashing.hash_strings(pa.array(names, pa.string()), self.seed, "references")
        return np.argsort(hashes, kind="stable").tolist()


def _get_size(file: InputFile) -> int:
    return _UNKNOWN_FILE_SIZE if file.size is None else max(file.size, 1)


def _divide_rounding_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
