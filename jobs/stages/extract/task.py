"""One read task: a split of a large file, or several small files, written as partitions."""

import contextlib
import dataclasses
import itertools
import time
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from typing import TYPE_CHECKING, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from corpus import schema
from corpus.batching import group_by_size
from corpus.errors import CorruptFileError
from corpus.hashing import hash_strings
from corpus.io import filesystem, parquet
from corpus.origins import add_origin_prefix
from corpus.readers.documents import read_documents
from corpus.readers.settings import InputSettings
from corpus.readers.splits import InputSplit
from jobs.planning.inputs import SourceFile
from jobs.spark.task import get_attempt_number, report_progress
from jobs.stages.extract.blocking import DocumentBlocker, erase_rows
from jobs.stages.extract.restriction import PAGE_EVIDENCE, has_unblocked_rows, restrict_batch
from jobs.store.checkpoints import Checkpoint
from jobs.store.partition_files import (
    ARROW_SUFFIX,
    PARQUET_SUFFIX,
    iter_partition_file,
    open_partition_writer,
)
from jobs.store.partitions import ANNOTATED_DOCUMENTS, MAX_PARTITION_BYTES, ROWS, get_text_sizes

if TYPE_CHECKING:
    from corpus.warc.pages import Page
    from filters.pages import PageFilterConfig

PAGE_BYTES = 34_000  # the mean size of a page in a compressed archive
_ROW_OVERHEAD_BYTES = 500  # limits the rows of a partition whose documents have little or no text
_STORED_ROWS = pa.schema(
    [*ANNOTATED_DOCUMENTS, *map(ROWS.field, ("stage", "reason", "size")), *PAGE_EVIDENCE]
)


class PartitionSummary(TypedDict):
    row_count: int
    text_bytes: int
    digest: str  # of the rows' drop reasons and text sizes, which are all that a task's selection changes


class ReadResult(TypedDict):
    partitions: list[PartitionSummary]  # partition i is `{path_prefix}-{i}{file_suffix}`
    file_suffix: str
    row_counts: dict[str, int]  # by file name
    corrupt_files: dict[str, str]  # the error, by file name
    extractor_counts: Counter[str]  # pages, by the extractor that produced their text
    is_truncated: bool  # by max_rows
    cpu_seconds: float
    languages: list[str]  # those that the pages were checked against
    has_language_evidence: bool


@dataclasses.dataclass(frozen=True)
class ReadTask:
    splits: tuple[tuple[SourceFile, InputSplit], ...]
    page_config: PageFilterConfig | None  # None if no file is an archive
    max_rows: int | None = None
    blocker: DocumentBlocker | None = None
    earlier_reads: tuple[Checkpoint[ReadResult], ...] = ()  # of the same splits, with another selection

    @property
    def languages(self) -> tuple[str, ...]:
        return self.page_config.languages if self.page_config else ()

    def remove_selection(self) -> ReadTask:
        """Return the task without the settings that only drop rows: the languages and the block lists."""
        page_config = self.page_config and dataclasses.replace(
            self.page_config, languages=(), records_language_evidence=False
        )
        return dataclasses.replace(self, page_config=page_config, blocker=None, earlier_reads=())

    @property
    def weight(self) -> float:
        total_bytes = sum(source_file.weight / split.count for source_file, split in self.splits)
        return min(total_bytes, self.max_rows * PAGE_BYTES) if self.max_rows else total_bytes


def write_partitions(settings: InputSettings, task: ReadTask, path_prefix: str) -> ReadResult:
    for earlier_read in task.earlier_reads:
        if _can_restrict_read(task, earlier_read):
            return _restrict_read(task, earlier_read, path_prefix)
    start_time = time.process_time()
    result = ReadResult(
        partitions=[],
        file_suffix=_choose_file_suffix(task, path_prefix),
        row_counts={},
        corrupt_files={},
        extractor_counts=Counter(),
        is_truncated=False,
        cpu_seconds=0,
        languages=list(task.languages),
        has_language_evidence=bool(task.page_config and task.page_config.records_language_evidence),
    )
    small_batches = filter(len, _iter_task_batches(settings, task, result))
    groups = group_by_size(small_batches, lambda batch: batch.nbytes, schema.BATCH_BYTES // 2)
    batches = (parquet.concat_batches(_STORED_ROWS, group) for group in groups)
    for first_batch in batches:
        url = _get_partition_url(path_prefix, len(result["partitions"]), result["file_suffix"])
        partition_batches = _take_partition(itertools.chain([first_batch], batches))
        result["partitions"].append(_write_partition(url, partition_batches))
    result["cpu_seconds"] = time.process_time() - start_time
    return result


def list_partition_urls(read: Checkpoint[ReadResult]) -> list[str]:
    indices = range(len(read.result["partitions"]))
    return [_get_partition_url(read.path_prefix, index, read.result["file_suffix"]) for index in indices]


def _get_partition_url(path_prefix: str, index: int, file_suffix: str) -> str:
    return f"{path_prefix}-{index}{file_suffix}"


def _choose_file_suffix(task: ReadTask, path_prefix: str) -> str:
    """Compression takes four times as long as a write to a local disk, but little beside extraction."""
    return ARROW_SUFFIX if filesystem.is_local(path_prefix) and not task.page_config else PARQUET_SUFFIX


def _take_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield from `batches` until they exceed MAX_PARTITION_BYTES."""
    total_bytes = 0
    for batch in batches:
        yield batch
        total_bytes += int(get_text_sizes(batch).sum()) + _ROW_OVERHEAD_BYTES * len(batch)
        if total_bytes > MAX_PARTITION_BYTES:
            return


def _write_partition(url: str, batches: Iterable[pa.RecordBatch]) -> PartitionSummary:
    row_count = 0
    text_bytes = 0
    digest = xxhash.xxh3_128()
    with open_partition_writer(url, _STORED_ROWS) as write_batch:
        for batch in batches:
            reasons = batch["reason"]
            write_batch(schema.replace_columns(batch, stage=pc.if_else(reasons.is_valid(), "extract", None)))
            row_states = get_text_sizes(batch).astype(np.uint64)
            row_count += len(batch)
            text_bytes += int(row_states.sum())
            row_states[schema.to_bool_array(reasons.is_valid())] ^= hash_strings(
                reasons.drop_null(), 0, "read"
            )
            digest.update(row_states.tobytes())
    return PartitionSummary(row_count=row_count, text_bytes=text_bytes, digest=digest.hexdigest())


def _can_restrict_read(task: ReadTask, read: Checkpoint[ReadResult]) -> bool:
    """Return whether `read` has the text of every row that `task` keeps, and the evidence to drop others."""
    languages = set(task.languages)
    earlier_languages = set(read.result["languages"])
    is_narrower = bool(languages) and (not earlier_languages or languages < earlier_languages)
    if languages != earlier_languages and not (is_narrower and read.result["has_language_evidence"]):
        return False
    return not has_unblocked_rows(list_partition_urls(read), task.blocker)


def _restrict_read(task: ReadTask, read: Checkpoint[ReadResult], path_prefix: str) -> ReadResult:
    """Write the partitions of `read` with the selection of `task`, without reading the input."""
    extractor_counts = Counter[str]()

    def iter_batches(url: str) -> Iterator[pa.RecordBatch]:
        for _, stored_batch in iter_partition_file(url, _STORED_ROWS.names):
            batch = restrict_batch(stored_batch.cast(_STORED_ROWS), task.languages, task.blocker)
            extractor_counts.update(batch["extractor"].drop_null().to_pylist())
            yield batch

    result = read.result.copy()
    result["file_suffix"] = _choose_file_suffix(task, path_prefix)
    result["partitions"] = [
        _write_partition(_get_partition_url(path_prefix, index, result["file_suffix"]), iter_batches(url))
        for index, url in enumerate(list_partition_urls(read))
    ]
    result["extractor_counts"] = extractor_counts
    result["languages"] = list(task.languages)
    return result


def _iter_task_batches(
    settings: InputSettings, task: ReadTask, result: ReadResult
) -> Iterator[pa.RecordBatch]:
    """Yield the rows of every split, and record each file's row count and corruption in `result`."""
    remaining_rows = task.max_rows
    for source_file, split in task.splits:
        if source_file.is_archive and task.page_config:
            batches = _iter_archive_batches(
                settings,
                source_file,
                split,
                task.page_config,
                task.blocker,
                remaining_rows,
                result["extractor_counts"],
            )
        else:
            batches = _iter_document_batches(settings, source_file, split, task.blocker)
        result["row_counts"][source_file.name] = 0
        try:
            with contextlib.closing(batches):
                for batch in batches:
                    batch = add_origin_prefix(batch[:remaining_rows], source_file.origin_prefix)
                    result["row_counts"][source_file.name] += len(batch)
                    yield batch
                    if remaining_rows is not None:
                        remaining_rows -= len(batch)
                        if not remaining_rows:
                            result["is_truncated"] = True
                            return
        except CorruptFileError as error:
            result["corrupt_files"][source_file.name] = str(error)


def _iter_archive_batches(
    settings: InputSettings,
    source_file: SourceFile,
    split: InputSplit,
    page_config: PageFilterConfig,
    blocker: DocumentBlocker | None,
    max_rows: int | None,
    extractor_counts: Counter[str],
) -> Generator[pa.RecordBatch]:
    from corpus.warc.pages import read_pages
    from jobs.stages.extract.pages import iter_page_batches

    pages: Iterable[Page] = itertools.islice(read_pages(split, settings, report_progress), max_rows)
    if blocker:
        pages = blocker.block_pages(pages, source_file.source)
    is_retry = get_attempt_number() > 0  # a page may have crashed the parser, which is then isolated
    for batch in iter_page_batches(pages, source_file.source, page_config, is_retry, extractor_counts):
        yield batch.select(_STORED_ROWS.names)


def _iter_document_batches(
    settings: InputSettings, source_file: SourceFile, split: InputSplit, blocker: DocumentBlocker | None
) -> Generator[pa.RecordBatch]:
    for batch, reasons in read_documents(split, source_file.source, settings, report_progress):
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        if (
            source_file.source != schema.CRAWL_SOURCE
        ):  # otherwise an earlier run's documents keep their source
            columns["source"] = source_file.source
        rows = schema.build_batch(
            _STORED_ROWS, len(batch), **columns, reason=reasons, size=get_text_sizes(batch)
        )
        yield erase_rows(rows, blocker.get_drop_reasons(rows)) if blocker else rows
