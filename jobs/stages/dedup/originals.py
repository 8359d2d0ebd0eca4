"""Publishes originals/, with which a later --against recognizes the documents that a command changed."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.io import parquet
from corpus.io.filesystem import FileEntry
from corpus.manifest import RunManifest
from corpus.schema import to_bool_array
from dedup.minhash import SIGNATURE_INPUT_COLUMNS, MinHasher
from dedup.originals import ORIGINALS, hash_changed_documents, hash_near_duplicates, reduce_to_digests
from filters.identifier_masking import IdentifierMasker
from filters.settings import MaskSettings
from jobs.stages.base import RunContext
from jobs.stages.dedup.removals import NEAR_DUPLICATE
from jobs.stages.dedup.sources import FULL_MASK, mask_documents
from jobs.store.cache_keys import compute_cache_key
from jobs.store.checkpoints import Checkpoint, run_tasks
from jobs.store.partitions import Partition, get_text_sizes, group_partitions

SUBDIRECTORY = "originals"

_CHANGE_COLUMNS = ("reason", "pieces", "text")
_INPUT_COLUMNS = (*SIGNATURE_INPUT_COLUMNS, "duplicate_of", "similarity")


class PartitionVersions(NamedTuple):
    deduplicated: Partition
    final: Partition  # with the overlays of all later stages


@dataclasses.dataclass(frozen=True)
class _OriginalsFile:
    path: str
    partitions: list[PartitionVersions]


@dataclasses.dataclass(frozen=True)
class OriginalsResult:
    files: dict[str, FileEntry]


@dataclasses.dataclass(frozen=True)
class OriginalsPublisher:
    output_directory: str
    hasher: MinHasher
    mask: MaskSettings  # the output's. A hash of an unmasked address could be inverted by brute force.
    is_takedown: bool = False  # the changed documents are blocked, and keep only their digests

    def publish_files(
        self, context: RunContext, deduplicated: Sequence[Partition], final: Sequence[Partition]
    ) -> dict[str, FileEntry]:
        """Write a file for each group of partitions that has such documents, and return the entries."""
        versions = map(PartitionVersions, deduplicated, final, strict=True)
        files = [
            _OriginalsFile(f"{SUBDIRECTORY}/part-{index:05}.parquet", [next(versions) for _ in group])
            for index, group in enumerate(group_partitions(final))
        ]

        def write_files(path_prefixes: dict[int, str]) -> list[Checkpoint[Any]]:
            pending = {prefix: files[index] for index, prefix in path_prefixes.items()}
            weights = [
                sum(versions.final.weight for versions in file.partitions) for file in pending.values()
            ]
            return run_tasks(
                context.checkpoints.runner, "Hashing originals", self._write_file, pending, weights
            )

        paths = [file.path for file in files]
        checkpoints = context.output.write_outputs(
            SUBDIRECTORY, compute_cache_key(self, files), paths, len(files), OriginalsResult, write_files
        )
        return {path: entry for checkpoint in checkpoints for path, entry in checkpoint.result.files.items()}

    def _write_file(self, file: _OriginalsFile, _path_prefix: str) -> OriginalsResult:
        entry = self.write_originals(file.partitions, f"{self.output_directory}/{file.path}")
        return OriginalsResult({file.path: entry} if entry else {})

    def write_originals(self, partitions: Sequence[PartitionVersions], url: str) -> FileEntry | None:
        """Write one file of originals/ and return its entry, or return None if it would have no rows."""
        return _write_table((item for versions in partitions for item in self._iter_originals(versions)), url)

    def _iter_originals(self, versions: PartitionVersions) -> Iterator[tuple[pa.RecordBatch, int]]:
        """Yield non-empty batches of ORIGINALS, each with the size of the text behind its shingles."""
        partition = versions.deduplicated
        changed_rows = versions.final.find_changed_rows(partition, _CHANGE_COLUMNS)
        for documents, has_addresses in self._iter_masked(partition, changed_rows):
            originals = hash_changed_documents(self.hasher, documents)
            originals = reduce_to_digests(originals, np.full(len(originals), self.is_takedown))
            text_bytes = int(get_text_sizes(documents).sum())
            yield schema.replace_columns(originals, has_addresses=has_addresses), text_bytes
        for documents, has_addresses in self._iter_masked(partition, _find_near_duplicate_rows(partition)):
            yield schema.replace_columns(hash_near_duplicates(documents), has_addresses=has_addresses), 0

    def _iter_masked(
        self, partition: Partition, sorted_rows: np.ndarray
    ) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        """Yield the documents as the output masks them, with a mask of those that still have addresses.

        Each of those is followed by a fully masked copy, which a later command that masks can carry forward.
        """
        if not len(sorted_rows):
            return
        for _, documents in partition.iter_rows(_INPUT_COLUMNS, sorted_rows):
            documents = IdentifierMasker(self.mask).mask_columns(documents)
            published = mask_documents(documents, self.mask)
            fully_masked = published if self.mask == FULL_MASK else mask_documents(documents, FULL_MASK)
            has_addresses = to_bool_array(pc.not_equal(published["text"], fully_masked["text"]))
            yield published, has_addresses
            if has_addresses.any():
                yield fully_masked.filter(has_addresses), np.zeros(has_addresses.sum(), bool)


def copy_originals(batches: Iterable[pa.RecordBatch], text_bytes: int, url: str) -> FileEntry | None:
    """Write rows from a file of originals/ whose entry has `text_bytes`. Returns None without rows."""
    entry = _write_table(((batch, 0) for batch in batches if len(batch)), url)
    if entry:
        entry["text_bytes"] = text_bytes  # it only balances the tasks of --against
    return entry


def _write_table(sized_batches: Iterator[tuple[pa.RecordBatch, int]], url: str) -> FileEntry | None:
    """Number and write batches of ORIGINALS, each paired with its text size. Returns None without batches."""
    first_item = next(sized_batches, None)
    if first_item is None:
        return None
    text_bytes = 0
    with parquet.open_writer(url, ORIGINALS, published=True) as writer:
        for originals, batch_text_bytes in itertools.chain([first_item], sized_batches):
            writer.write(schema.replace_columns(originals, row=writer.row_count + np.arange(len(originals))))
            text_bytes += batch_text_bytes
    entry = writer.get_entry()
    entry["text_bytes"] = text_bytes
    return entry


def get_history_prefix(command_index: int) -> str:
    """Return the start of the paths with the originals of that entry of a manifest's `history`."""
    return f"{SUBDIRECTORY}/history-{command_index}-"


def select_command_files(manifest: RunManifest, command_index: int) -> dict[str, FileEntry]:
    """Return the originals of an entry of the manifest's `history`. The index after the last is its own."""
    is_own = command_index == len(manifest.history)
    prefix = f"{SUBDIRECTORY}/part-" if is_own else get_history_prefix(command_index)
    return {path: entry for path, entry in manifest.files.items() if path.startswith(prefix)}


def _find_near_duplicate_rows(partition: Partition) -> np.ndarray:
    """Return the rows that were dropped as near-duplicates of another input document, not of --against."""
    selected_rows = [np.empty(0, np.int64)]
    for rows, batch in partition.iter_rows(["reason", "matches_against"]):
        is_near_duplicate = to_bool_array(pc.equal(batch["reason"], NEAR_DUPLICATE))
        matches_input = to_bool_array(pc.invert(batch["matches_against"]))
        selected_rows.append(rows[is_near_duplicate & matches_input])
    return np.concatenate(selected_rows)
