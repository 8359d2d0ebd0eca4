"""The new parts of cuts/ and originals/, for the rows that an update cuts or drops."""

import functools
from collections.abc import Iterable, Sequence

from corpus.io.filesystem import FileEntry
from dedup.minhash import MinHasher
from jobs.stages.base import SideTableWriter
from jobs.stages.dedup.originals import OriginalsPublisher, PartitionVersions
from jobs.stages.dedup.sources import NO_MASK
from jobs.store.checkpoints import CheckpointStore
from jobs.store.partitions import Partition, group_partitions
from jobs.update.staging import StagedFile


def stage_cuts(checkpoints: CheckpointStore, writers: Sequence[SideTableWriter]) -> list[StagedFile]:
    return _run_writers(checkpoints, "cuts", "Writing cuts", writers)


def stage_originals(
    checkpoints: CheckpointStore,
    hasher: MinHasher,
    before: Sequence[Partition],
    after: Sequence[Partition],
    is_takedown: bool = False,
) -> list[StagedFile]:
    """Hash the changed rows as they were, so that a later --against still recognizes their uncut copies."""
    publisher = OriginalsPublisher(checkpoints.directory, hasher, NO_MASK, is_takedown)  # shards are masked
    versions = {
        new: PartitionVersions(old, new) for old, new in zip(before, after, strict=True) if old != new
    }
    writers = [
        functools.partial(publisher.write_originals, [versions[partition] for partition in group])
        for group in filter(None, group_partitions(list(versions)))
    ]
    return _run_writers(checkpoints, "originals", "Hashing originals", writers)


def _run_writers(
    checkpoints: CheckpointStore, step: str, label: str, writers: Iterable[SideTableWriter]
) -> list[StagedFile]:
    return [
        StagedFile(f"{checkpoint.path_prefix}.parquet", checkpoint.result)
        for checkpoint in checkpoints.map_items(step, label, _run_writer, list(writers))
        if checkpoint.result
    ]


def _run_writer(write_table: SideTableWriter, path_prefix: str) -> FileEntry | None:
    return write_table(f"{path_prefix}.parquet")
