"""Divides input files among read tasks, and runs those that have no checkpoint."""

import dataclasses
import functools
import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Self

import orjson
import xxhash

from corpus.errors import CrawlmillError
from corpus.io import filesystem
from corpus.readers import discovery, documents
from corpus.readers.settings import InputSettings
from corpus.readers.splits import InputSplit
from corpus.schema import CRAWL_SOURCE
from corpus.warc import commoncrawl
from jobs.formatting import format_count
from jobs.planning.context import PlanningContext
from jobs.planning.inputs import SourceFile, has_remote_snapshot_file
from jobs.stages.extract.blocking import DocumentBlocker
from jobs.stages.extract.read_checkpoints import (
    READ_STEP,
    add_earlier_reads,
    iter_partitions,
    remove_selection,
)
from jobs.stages.extract.task import ReadResult, ReadTask, write_partitions
from jobs.store.cache_keys import compute_cache_key
from jobs.store.checkpoints import Checkpoint, CheckpointStore
from jobs.store.partitions import Partition

if TYPE_CHECKING:
    from filters.pages import PageFilterConfig

MAX_SPLIT_BYTES = 48 << 20  # of JSONL or Parquet
MIN_SPLIT_BYTES = 4 << 20
TARGET_SPLIT_COUNT = 8  # of a JSONL or Parquet file, within those bounds
# Splitting JSONL takes an extra pass to count its lines, so a file below both limits is read whole.
MAX_UNSPLIT_JSONL_BYTES = 1 << 30
MAX_UNSPLIT_JSONL_FRACTION = 0.25  # of all input
# Decompressing an archive, relative to extracting it.
SKIP_COST = {"auto": 0.2, "fast": 0.2, "trafilatura": 0.03}
# In an input of over MAX_UNBUNDLED_FILES files, those of up to MAX_BUNDLED_FILE_BYTES share tasks.
MAX_UNBUNDLED_FILES = 200
MAX_BUNDLED_FILE_BYTES = 1 << 20
MAX_BUNDLE_BYTES = 32 << 20
MEAN_BUNDLE_FILES = 512
# --max-pages is spread over files, so that the cores share it.
MIN_PAGES_PER_FILE = 1000
MAX_PAGES_PER_FILE = 25_000
TARGET_FILE_COUNT = 8
MIN_PAGE_FRACTION = 0.95  # of --max-pages, at which reading stops

_FILE_ORDER_SALT = 2  # changing it changes which files --max-pages reads
# These decide whether a read finishes, but never its rows. Every other input setting is in the cache key.
_ERROR_HANDLING_SETTINGS = {"on_damaged", "retries", "retry_seconds", "stall_seconds"}
_MAX_LISTED_FILES = 5


@dataclasses.dataclass(frozen=True)
class ReadSummary:
    partitions: list[Partition]
    row_counts: Counter[str]  # by the name of each file that was read
    extractor_counts: Counter[str]  # pages, by the extractor that produced their text
    corrupt_files: dict[str, str]  # the error, by file name
    cpu_seconds: float  # includes the tasks that an earlier attempt finished
    is_truncated: bool  # by --max-pages
    path_prefixes: list[str]  # of the checkpoints

    @property
    def notes(self) -> list[str]:
        if not self.corrupt_files:
            return []
        names = _format_file_names(list(self.corrupt_files))
        damaged_files = format_count(len(self.corrupt_files), "damaged file")
        return [f"Only the intact records of {damaged_files} were read: {names}."]


@dataclasses.dataclass(frozen=True)
class InputReader:
    files: Sequence[SourceFile]
    settings: InputSettings
    seed: int
    # These are None if no file is an archive.
    crawl_page_config: PageFilterConfig | None = None
    curated_page_config: PageFilterConfig | None = None
    extractor_key: str | None = None
    blocker: DocumentBlocker | None = None

    @classmethod
    def from_context(cls, context: PlanningContext, files: Sequence[SourceFile]) -> Self:
        """A curated source's pages are never filtered by language."""
        recipe = context.recipe
        if not any(source_file.is_archive for source_file in files):
            return cls(files, recipe.input, recipe.seed)
        from corpus.extraction.text import get_extractor_cache_key
        from filters.pages import PageFilterConfig

        unfiltered_config = PageFilterConfig(
            extractor=recipe.extract.extractor,
            languages=(),
            opt_outs=recipe.extract.opt_outs and "overlap" not in context.stage_names,
        )
        crawl_config = unfiltered_config
        if context.filters_pages:
            crawl_config = dataclasses.replace(
                unfiltered_config,
                languages=tuple(recipe.languages),
                records_language_evidence=len(recipe.languages) != 1,
            )
        extractor_key = get_extractor_cache_key(recipe.extract.extractor)
        return cls(files, recipe.input, recipe.seed, crawl_config, unfiltered_config, extractor_key)

    def read_files(self, checkpoints: CheckpointStore, max_pages: int | None = None) -> ReadSummary:
        """Return the partitions of all files, or of about `max_pages` rows of each source."""
        if max_pages:
            reads = []
            for _, files in itertools.groupby(self.files, lambda source_file: source_file.source):
                reads += self._read_first_pages(checkpoints, list(files), max_pages)
        else:
            reads = self._run_tasks(checkpoints, self._create_tasks(checkpoints))
        summary = _summarize_reads(reads)
        if summary.corrupt_files and self.settings.on_damaged == "stop":
            raise _create_corruption_error(summary.corrupt_files)
        return summary

    def _create_task(self, bundle: Sequence[SourceFile], max_rows: int | None = None) -> ReadTask:
        page_config = self.crawl_page_config if bundle[0].source == CRAWL_SOURCE else self.curated_page_config
        has_archive = any(source_file.is_archive for source_file in bundle)
        splits = tuple((source_file, InputSplit(source_file.file)) for source_file in bundle)
        return ReadTask(splits, page_config if has_archive else None, max_rows, self.blocker)

    def _compute_task_key(self, task: ReadTask) -> str:
        settings = self.settings.model_dump(exclude=_ERROR_HANDLING_SETTINGS)
        return compute_cache_key(task.remove_selection(), settings, task.page_config and self.extractor_key)

    def _create_tasks(self, checkpoints: CheckpointStore) -> dict[str, ReadTask]:
        """Return tasks by key, `FILE_KEY-INDEX-of-COUNT`. A file that was started keeps its split count."""
        stored_keys = (
            remove_selection(key).split("-") for key in checkpoints.list_keys(READ_STEP) if "-of-" in key
        )
        stored_split_counts = {parts[0]: int(parts[-1]) for parts in stored_keys}
        archive_bytes = sum(source_file.weight for source_file in self.files if source_file.is_archive)
        whole_tasks = {
            self._compute_task_key(task): task for task in map(self._create_task, _iter_bundles(self.files))
        }
        new_tasks = {key: task for key, task in whole_tasks.items() if key not in stored_split_counts}
        total_bytes = sum(source_file.weight for source_file in self.files)
        split_counts = stored_split_counts | {
            key: _choose_split_count(checkpoints, source_file, archive_bytes)
            for key, source_file in _find_splittable_files(new_tasks, total_bytes).items()
        }
        tasks = {}
        for key, task in whole_tasks.items():
            split_count = split_counts.get(key, 1)
            if split_count == 1:
                tasks[f"{key}-0-of-1"] = task
                continue
            skip_cost = SKIP_COST[task.page_config.extractor] if task.page_config else 0
            [(source_file, _)] = task.splits
            for index in range(split_count):
                split = InputSplit(source_file.file, index, split_count, skip_cost=skip_cost)
                tasks[f"{key}-{index}-of-{split_count}"] = _replace_split(task, split)
        return tasks | self._add_record_offsets(checkpoints, tasks)

    def _add_record_offsets(
        self, checkpoints: CheckpointStore, tasks: dict[str, ReadTask]
    ) -> dict[str, ReadTask]:
        """Return the tasks of split JSONL files, with the offsets that their origins and errors need."""
        splits = {
            key: split
            for key, task in tasks.items()
            for _, split in task.splits
            if split.count > 1 and documents.needs_record_count(split.file)
        }
        counts = checkpoints.map_keyed_items(
            "count",
            "Counting lines",
            functools.partial(_count_records, self.settings),
            list(splits),
            list(splits.values()),
            [tasks[key].weight for key in splits],
        )
        updated_tasks = {}
        record_offset = 0
        line_offset = 0
        for (key, split), count in zip(splits.items(), counts, strict=True):
            if split.index == 0:
                record_offset = 0
                line_offset = 0
            split = dataclasses.replace(split, first_record=record_offset, first_line=line_offset)
            updated_tasks[key] = _replace_split(tasks[key], split)
            record_count, line_count = count.result
            record_offset += record_count
            line_offset += line_count
        return updated_tasks

    def _run_tasks(
        self, checkpoints: CheckpointStore, tasks: dict[str, ReadTask]
    ) -> list[Checkpoint[ReadResult]]:
        urls = (split.file.url for task in tasks.values() for _, split in task.splits)
        is_rate_limited = any(url.startswith(f"{commoncrawl.HTTPS_ROOT}/") for url in urls)
        tasks = add_earlier_reads(checkpoints, tasks, self._is_valid_read)
        return checkpoints.map_keyed_items(
            READ_STEP,
            "Extracting" if any(task.page_config for task in tasks.values()) else "Reading",
            functools.partial(write_partitions, self.settings),
            list(tasks),
            list(tasks.values()),
            [task.weight for task in tasks.values()],
            is_valid=self._is_valid_read,
            max_tasks=commoncrawl.MAX_CONNECTIONS if is_rate_limited else None,
        )

    def _is_valid_read(self, result: ReadResult) -> bool:
        """A corrupt file on a mirror may have been repaired with no change to its key."""
        corrupt_names = result["corrupt_files"].keys()
        if not corrupt_names:
            return True
        return self.settings.on_damaged == "skip" and not has_remote_snapshot_file(self.files, corrupt_names)

    def _read_first_pages(
        self, checkpoints: CheckpointStore, files: list[SourceFile], max_pages: int
    ) -> list[Checkpoint[ReadResult]]:
        """Read the start of a few files. If some are too short, read more of the others, or more files."""
        if any(source_file.file.snapshot for source_file in files):  # a snapshot's list is chronological
            files = sorted(files, key=self._hash_file_name)
        bundles = list(_iter_bundles(files))
        bundle_count = min(math.ceil(max_pages / MIN_PAGES_PER_FILE), TARGET_FILE_COUNT)
        bundle_count = min(max(bundle_count, max_pages // MAX_PAGES_PER_FILE), len(bundles))
        reads: dict[int, Checkpoint[ReadResult]] = {}
        while True:
            exhausted = {index: read for index, read in reads.items() if not read.result["is_truncated"]}
            open_indices = [index for index in range(bundle_count) if index not in exhausted]
            missing_rows = max_pages - _summarize_reads(list(exhausted.values())).row_counts.total()
            rows_per_bundle = math.ceil(missing_rows / len(open_indices))
            tasks = [self._create_task(bundles[index], rows_per_bundle) for index in open_indices]
            new_reads = self._run_tasks(checkpoints, {self._compute_task_key(task): task for task in tasks})
            reads.update(zip(open_indices, new_reads, strict=True))
            summary = _summarize_reads(list(reads.values()))
            row_count = summary.row_counts.total()
            is_input_exhausted = bundle_count == len(bundles) and not summary.is_truncated
            if row_count >= MIN_PAGE_FRACTION * max_pages or is_input_exhausted:
                return [reads[index] for index in sorted(reads)]
            if not summary.is_truncated:
                growth_factor = min(max_pages / max(row_count, 1), TARGET_FILE_COUNT)
                bundle_count = min(len(bundles), math.ceil(bundle_count * growth_factor))

    def _hash_file_name(self, source_file: SourceFile) -> bytes:
        return hashlib.sha256(orjson.dumps([_FILE_ORDER_SALT, self.seed, source_file.file.name])).digest()


def _find_splittable_files(tasks: dict[str, ReadTask], total_bytes: float) -> dict[str, SourceFile]:
    """Return the file of each task that has a single large one that can be split, by the task's key."""
    max_jsonl_bytes = min(MAX_UNSPLIT_JSONL_BYTES, MAX_UNSPLIT_JSONL_FRACTION * total_bytes)
    large_files = {
        key: source_file
        for key, task in tasks.items()
        for source_file, _ in task.splits
        if len(task.splits) == 1
        and (source_file.file.size or 0) >= 2 * MIN_SPLIT_BYTES
        and (source_file.weight > max_jsonl_bytes or not documents.needs_record_count(source_file.file))
    }
    with ThreadPoolExecutor(filesystem.REQUEST_THREAD_COUNT) as pool:
        results = pool.map(discovery.can_split, (source_file.file for source_file in large_files.values()))
        return dict(itertools.compress(large_files.items(), results))


def _choose_split_count(checkpoints: CheckpointStore, source_file: SourceFile, archive_bytes: int) -> int:
    size = source_file.weight
    if not source_file.is_archive:
        return math.ceil(size / min(MAX_SPLIT_BYTES, max(size / TARGET_SPLIT_COUNT, MIN_SPLIT_BYTES)))
    # Each split of an archive decompresses all that precedes it, so there are no more than the cores need.
    core_count = round(checkpoints.runner.core_count * size / archive_bytes)
    return max(1, min(core_count, size // MIN_SPLIT_BYTES))


def _replace_split(task: ReadTask, split: InputSplit) -> ReadTask:
    [(source_file, _)] = task.splits
    return dataclasses.replace(task, splits=((source_file, split),))


def _count_records(settings: InputSettings, split: InputSplit, _path_prefix: str) -> list[int]:
    return list(documents.count_records(split, settings))


def _iter_bundles(files: Sequence[SourceFile]) -> Iterator[list[SourceFile]]:
    """Yield the files of each task. Hashes of names end bundles, so adding a file changes only its own."""
    bundle: list[SourceFile] = []
    bundle_bytes = 0
    for source_file in files:
        is_small = source_file.file.size is not None and source_file.file.size <= MAX_BUNDLED_FILE_BYTES
        needs_own_task = len(files) <= MAX_UNBUNDLED_FILES or not is_small
        if bundle and (needs_own_task or source_file.source != bundle[0].source):
            yield bundle
            bundle = []
            bundle_bytes = 0
        bundle.append(source_file)
        bundle_bytes += source_file.weight
        is_boundary = xxhash.xxh3_64_intdigest(source_file.file.name.encode()) % MEAN_BUNDLE_FILES == 0
        if needs_own_task or is_boundary or bundle_bytes > MAX_BUNDLE_BYTES:
            yield bundle
            bundle = []
            bundle_bytes = 0
    if bundle:
        yield bundle


def _summarize_reads(reads: Sequence[Checkpoint[ReadResult]]) -> ReadSummary:
    partitions: list[Partition] = []
    row_counts = Counter[str]()
    extractor_counts = Counter[str]()
    corrupt_files: dict[str, str] = {}
    for read in reads:
        row_counts.update(read.result["row_counts"])
        extractor_counts.update(read.result["extractor_counts"])
        for name, error in read.result["corrupt_files"].items():
            corrupt_files.setdefault(name, error)
        partitions += iter_partitions(read)
    return ReadSummary(
        partitions=partitions,
        row_counts=row_counts,
        extractor_counts=extractor_counts,
        corrupt_files=corrupt_files,
        cpu_seconds=sum(read.result["cpu_seconds"] for read in reads),
        is_truncated=any(read.result["is_truncated"] for read in reads),
        path_prefixes=[read.path_prefix for read in reads],
    )


def _format_file_names(names: Sequence[str]) -> str:
    return ", ".join([*names[:_MAX_LISTED_FILES], "..."] if len(names) > _MAX_LISTED_FILES else names)


def _create_corruption_error(corrupt_files: dict[str, str]) -> CrawlmillError:
    first_name, *other_names = sorted(corrupt_files)
    cause = corrupt_files[first_name].splitlines()[0]
    if other_names:
        cause += f" Also damaged: {_format_file_names(other_names)}."
    return CrawlmillError(
        f"{cause}\nThe other files are done. "
        "Replace it and rerun, or keep its intact records with --set input.on_damaged=skip."
    )
