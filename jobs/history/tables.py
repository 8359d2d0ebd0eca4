"""The commands behind a command's inputs, and copies of their dropped/, cuts/ and paragraphs/ tables."""

import dataclasses
import functools
import shutil
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from corpus import origins, schema
from corpus.attributes import get_attribute_types, has_text_attributes, redact_text
from corpus.errors import CrawlmillError
from corpus.io import filesystem, parquet
from corpus.io.errors import translate_read_errors
from corpus.io.filesystem import FileEntry
from corpus.manifest import HistoryEntry, RunManifest
from filters.identifier_masking import IDENTIFIER_COLUMNS, IdentifierMasker
from jobs.spark.runner import SparkRunner
from jobs.store.cache_keys import compute_cache_key
from jobs.store.checkpoints import Checkpoint, run_tasks
from jobs.store.output_directory import OutputDirectory
from jobs.store.run_reader import (
    RESTORE_HINT,
    HistoryTable,
    Run,
    get_history_prefix,
    iter_batches,
    translate_parquet_errors,
)

_DIRECTORIES_BY_TABLE: dict[HistoryTable, list[str]] = {
    "dropped": ["dropped", "history"],
    "cuts": ["cuts"],
    "paragraphs": ["paragraphs"],
}


class EarlierRun(NamedTuple):
    manifest: RunManifest
    directory: str
    masker: IdentifierMasker  # for the records that are copied from the run
    origin_prefix: str = ""  # which the reading command adds to the run's origins

    def has_files(self, subdirectory: str) -> bool:
        """Return whether `subdirectory` has the files that the manifest lists."""
        with translate_read_errors(self.directory):
            sizes = filesystem.list_file_sizes(f"{self.directory}/{subdirectory}")
        return all(
            sizes.get(path.removeprefix(f"{subdirectory}/")) == entry["bytes"]
            for path, entry in self.manifest.files.items()
            if path.startswith(f"{subdirectory}/")
        )


@dataclasses.dataclass(frozen=True)
class _FileCopy:
    url: str
    entry: FileEntry
    origin_prefix: str
    masker: IdentifierMasker
    path: str  # in the output directory


@dataclasses.dataclass(frozen=True)
class _CopyResult:
    files: dict[str, FileEntry]


@dataclasses.dataclass(frozen=True)
class History:
    entries: list[HistoryEntry]  # each after those of its own inputs
    copies: list[_FileCopy]
    origin_files_by_prefix: dict[str, list[str]]
    notes: list[str]

    @classmethod
    def from_runs(cls, runs: Sequence[EarlierRun]) -> Self:
        history = cls([], [], {}, [])
        for run in runs:
            history._add_run(run)
        return history

    def copy_tables(self, runner: SparkRunner, output: OutputDirectory, step: str) -> dict[str, FileEntry]:
        """Write the copies that `output` lacks, under the claim `step`, and return the entries of all."""
        if not self.copies:
            return {}

        def copy_missing_files(path_prefixes: dict[int, str]) -> list[Checkpoint[Any]]:
            pending = {prefix: self.copies[index] for index, prefix in path_prefixes.items()}
            task = functools.partial(_copy_file, output.url, self.origin_files_by_prefix)
            weights = [copy.entry["bytes"] for copy in pending.values()]
            return run_tasks(runner, "Copying earlier drops and cuts", task, pending, weights)

        paths = [copy.path for copy in self.copies]
        key = compute_cache_key(self.copies, self.origin_files_by_prefix)
        checkpoints = output.write_outputs(step, key, paths, len(paths), _CopyResult, copy_missing_files)
        return {path: entry for checkpoint in checkpoints for path, entry in checkpoint.result.files.items()}

    def _add_run(self, run: EarlierRun) -> None:
        manifest = run.manifest
        if run.origin_prefix:
            self.origin_files_by_prefix.setdefault(run.origin_prefix, []).extend(manifest.list_origin_files())
        for table, directories in _DIRECTORIES_BY_TABLE.items():
            # Users delete these tables to save space, and the documents are still a valid input.
            if missing_directories := [name for name in directories if not run.has_files(name)]:
                self.notes.append(
                    f"Files in {missing_directories[0]}/ of the output of `{manifest.command}` are missing "
                    f"or truncated, so its {table}/ table was not carried forward."
                )
            else:
                self.copies.extend(_iter_copies(run, table, first_index=len(self.entries)))
        self.entries.extend([*manifest.history, HistoryEntry.from_manifest(manifest)])


def _iter_copies(run: EarlierRun, table: HistoryTable, first_index: int) -> Iterator[_FileCopy]:
    """Yield the non-empty files of `table`, with the run's commands numbered from `first_index`."""
    reader = Run(run.directory, run.manifest)
    for index, urls in enumerate(reader.list_files_by_command(table), first_index):
        for number, url in enumerate(urls):
            entry = reader.get_file_entry(url)
            if entry["rows"]:
                path = f"{get_history_prefix(table, index)}-{number:05}.parquet"
                yield _FileCopy(url, entry, run.origin_prefix, run.masker, path)


def _copy_file(
    output_directory: str, origin_files_by_prefix: Mapping[str, list[str]], copy: _FileCopy, _path_prefix: str
) -> _CopyResult:
    url = f"{output_directory}/{copy.path}"
    with translate_parquet_errors(copy.url), parquet.open_table(copy.url) as table_file:
        table_schema = table_file.schema_arrow
    # Dropped text was not checked against this command's benchmarks, block lists and validation split.
    has_dropped_text = copy.path.startswith("history/") and (
        "text" in table_schema.names or has_text_attributes(get_attribute_types(table_schema))
    )
    if copy.origin_prefix or has_dropped_text or _has_unmasked_identifiers(copy, table_schema):
        batches = iter_batches(copy.url)
        if has_dropped_text:
            batches = (redact_text(batch, np.ones(len(batch), bool)) for batch in batches)
        if copy.origin_prefix:
            origin_files = origin_files_by_prefix[copy.origin_prefix]
            batches = (add_prefix(batch, copy.origin_prefix, origin_files) for batch in batches)
        batches = map(copy.masker.mask_columns, batches)
        return _CopyResult({copy.path: parquet.write_batches(url, table_schema, batches, published=True)})
    with filesystem.open_file(copy.url) as source, filesystem.open_atomic(url) as destination:
        shutil.copyfileobj(source, destination)
    if destination.get_entry()["sha256"] != copy.entry["sha256"]:
        raise CrawlmillError(f"{copy.url} does not have the checksum in its run's manifest.\n{RESTORE_HINT}")
    return _CopyResult({copy.path: copy.entry})


def _has_unmasked_identifiers(copy: _FileCopy, table_schema: pa.Schema) -> bool:
    names = [name for name in table_schema.names if name in IDENTIFIER_COLUMNS]
    return any(not copy.masker.mask_columns(batch).equals(batch) for batch in iter_batches(copy.url, names))


def add_prefix(batch: pa.RecordBatch, prefix: str, origin_files: list[str]) -> pa.RecordBatch:
    if "duplicate_of" in batch.schema.names:
        representative_ids = origins.add_id_prefix(batch["duplicate_of"], prefix, origin_files)
        batch = schema.replace_columns(batch, duplicate_of=representative_ids)
    return origins.add_origin_prefix(batch, prefix)
