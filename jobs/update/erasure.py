"""Erases the traces of blocked documents from dropped/, history/ and originals/."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from corpus.artifacts import Artifact
from corpus.io import parquet
from corpus.schema import to_bool_array
from dedup.originals import reduce_to_digests
from jobs.formatting import format_count
from jobs.stages.dedup.originals import copy_originals
from jobs.store.checkpoints import CheckpointStore
from jobs.store.erased_documents import ErasedDocuments, count_dedup_commands, find_erased_documents
from jobs.store.partitions import Partition
from jobs.update.redaction import redact_rows
from jobs.update.staging import FileChanges, TaskFiles
from jobs.update.stored_run import ALL_DROPPED_PATHS, PublishedTable, StoredRun


@dataclasses.dataclass(frozen=True)
class ErasureResult:
    erased: ErasedDocuments
    notes: list[str]


class _DroppedResult(TypedDict):
    files: TaskFiles
    duplicate_count: int  # of erased documents, at URLs that are not blocked
    surviving_count: int  # blocked documents that are duplicates of one that is not erased


def erase_blocked_documents(
    checkpoints: CheckpointStore,
    run: StoredRun,
    blocklist: Artifact,
    partitions: Sequence[Partition],
    changes: FileChanges,
) -> ErasureResult:
    """Stage the erased tables in `changes`. Those `partitions` that have a blocked row have an overlay."""
    dropped_tables = [table for table in changes.list_tables(ALL_DROPPED_PATHS) if table.partition.row_count]
    dropped_partitions = [table.partition for table in dropped_tables]
    blocked_partitions = [partition for partition in partitions if partition.overlays]
    dedup_count = count_dedup_commands(run.manifest)
    erased = find_erased_documents(
        checkpoints, blocklist, blocked_partitions, dropped_partitions, dedup_count
    )
    if erased.hashes is None:
        return ErasureResult(erased, [])
    originals_tables = changes.list_tables(r"originals/.*")
    task = functools.partial(_erase_originals, erased)
    for originals in checkpoints.map_items("erase_originals", "Erasing hashes", task, originals_tables):
        changes.add_files(originals.path_prefix, originals.result)
    results = checkpoints.map_items(
        "erase_dropped", "Erasing dropped text", functools.partial(_erase_dropped, erased), dropped_tables
    )
    for checkpoint in results:
        changes.add_files(checkpoint.path_prefix, checkpoint.result["files"])
    notes = []
    if duplicate_count := sum(checkpoint.result["duplicate_count"] for checkpoint in results):
        notes.append(
            f"{format_count(duplicate_count, 'document')} had been dropped for duplicating a blocked "
            "document at another URL, and will stay dropped."
        )
    if surviving_count := sum(checkpoint.result["surviving_count"] for checkpoint in results):
        notes.append(
            f"{format_count(surviving_count, 'blocked document')} had been dropped for duplicating an "
            "unblocked one, which may still be published. `crawlmill explain RUN URL` names that copy."
        )
    return ErasureResult(erased, notes)


def _erase_originals(erased: ErasedDocuments, table: PublishedTable, path_prefix: str) -> TaskFiles:
    """Keep only the digests of the erased documents, by which --against still removes their exact copies."""
    url = table.partition.url
    if not any(erased.match_documents(batch).any() for batch in parquet.iter_row_groups(url, ["origin"])):
        return {}
    batches = (
        reduce_to_digests(batch, erased.match_documents(batch)) for batch in parquet.iter_row_groups(url)
    )
    return {table.path: copy_originals(batches, table.partition.text_bytes, f"{path_prefix}/{table.path}")}


def _erase_dropped(erased: ErasedDocuments, table: PublishedTable, path_prefix: str) -> _DroppedResult:
    """Keep the erased documents' rows, which the counts need, but not their content."""
    result = _DroppedResult(files={}, duplicate_count=0, surviving_count=0)
    erased_rows = [np.empty(0, np.int64)]
    for rows, batch in table.partition.iter_rows(["url", "duplicate_of"]):
        is_blocked = erased.match_urls(batch["url"])
        is_duplicate = to_bool_array(batch["duplicate_of"].is_valid())
        duplicates_erased = erased.match_ids(batch["duplicate_of"])
        result["duplicate_count"] += int((~is_blocked & duplicates_erased).sum())
        result["surviving_count"] += int((is_blocked & is_duplicate & ~duplicates_erased).sum())
        erased_rows.append(rows[is_blocked | duplicates_erased])
    result["files"] = redact_rows(table, np.concatenate(erased_rows), path_prefix)
    return result
