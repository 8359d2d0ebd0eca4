"""Carries originals/ from the outputs that a command reads into its own output."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import pyarrow as pa

from corpus.io.filesystem import FileEntry
from corpus.schema import to_bool_array
from dedup.originals import reduce_to_digests
from filters.identifier_masking import IdentifierMasker
from jobs.history.blocking import HistoryBlocker
from jobs.history.tables import EarlierRun, add_prefix
from jobs.stages.base import RunContext
from jobs.stages.dedup.originals import (
    SUBDIRECTORY,
    OriginalsResult,
    copy_originals,
    get_history_prefix,
    select_command_files,
)
from jobs.store.cache_keys import compute_cache_key
from jobs.store.checkpoints import Checkpoint, run_tasks
from jobs.store.erased_documents import ErasedDocuments
from jobs.store.run_reader import iter_batches


@dataclasses.dataclass(frozen=True)
class _FileCopy:
    run_directory: str
    url: str
    entry: FileEntry
    path: str  # in the output directory
    origin_prefix: str
    origin_files: list[str]  # only needed with a prefix
    masker: IdentifierMasker


@dataclasses.dataclass(frozen=True)
class EarlierOriginals:
    copies: list[_FileCopy]
    notes: list[str]

    @classmethod
    def from_runs(cls, runs: Sequence[EarlierRun], blocker: HistoryBlocker | None) -> Self:
        """A run whose originals/ was deleted is skipped. A later --against reports its cut documents."""
        copies: list[_FileCopy] = []
        notes = []
        first_index = 0
        for run in runs:
            run_copies = list(_iter_copies(run, first_index)) if run.has_files(SUBDIRECTORY) else []
            if run_copies and blocker and (directories := blocker.list_missing_directories(run)):
                notes.append(
                    f"Files in {directories[0]}/ of the output of `{run.manifest.command}` are missing or "
                    "truncated, so its originals/ cannot be checked against the block lists and is omitted."
                )
            else:
                copies += run_copies
            first_index += len(run.manifest.history) + 1
        return cls(copies, notes)

    def copy_files(
        self, context: RunContext, is_masked: bool, erased_by_run: Mapping[str, ErasedDocuments]
    ) -> dict[str, FileEntry]:
        """Write the copies. Erased documents keep only a digest. `is_masked` omits hashes of addresses."""
        if not self.copies:
            return {}
        task = functools.partial(_copy_file, context.output.url, is_masked, erased_by_run)

        def copy_missing_files(path_prefixes: dict[int, str]) -> list[Checkpoint[Any]]:
            pending = {prefix: self.copies[index] for index, prefix in path_prefixes.items()}
            weights = [copy.entry["bytes"] for copy in pending.values()]
            return run_tasks(context.checkpoints.runner, "Copying earlier originals", task, pending, weights)

        paths = [copy.path for copy in self.copies]
        key = compute_cache_key(self, is_masked, erased_by_run)
        checkpoints = context.output.write_outputs(
            "earlier_originals", key, paths, len(paths), OriginalsResult, copy_missing_files
        )
        return {path: entry for checkpoint in checkpoints for path, entry in checkpoint.result.files.items()}


def _iter_copies(run: EarlierRun, first_index: int) -> Iterator[_FileCopy]:
    """Yield the run's files, with its commands numbered from `first_index`."""
    origin_files = run.manifest.list_origin_files() if run.origin_prefix else []
    for index in range(len(run.manifest.history) + 1):
        for number, (source_path, entry) in enumerate(select_command_files(run.manifest, index).items()):
            path = f"{get_history_prefix(first_index + index)}{number:05}.parquet"
            url = f"{run.directory}/{source_path}"
            yield _FileCopy(run.directory, url, entry, path, run.origin_prefix, origin_files, run.masker)


def _copy_file(
    output_directory: str,
    is_masked: bool,
    erased_by_run: Mapping[str, ErasedDocuments],
    copy: _FileCopy,
    _path_prefix: str,
) -> OriginalsResult:
    def convert_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
        if erased := erased_by_run.get(copy.run_directory):
            batch = reduce_to_digests(batch, erased.match_documents(batch))
        if is_masked:
            batch = batch.filter(~to_bool_array(batch["has_addresses"]))
        if copy.origin_prefix:
            batch = add_prefix(batch, copy.origin_prefix, copy.origin_files)
        return copy.masker.mask_columns(batch)

    batches = map(convert_batch, iter_batches(copy.url))
    entry = copy_originals(batches, copy.entry["text_bytes"], f"{output_directory}/{copy.path}")
    return OriginalsResult({copy.path: entry} if entry else {})
