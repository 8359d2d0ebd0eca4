"""Applies a command's block lists to the records that it carries forward from earlier outputs."""

import dataclasses
from collections.abc import Sequence
from typing import Self

from corpus.artifacts import Artifact
from jobs.history.tables import EarlierRun
from jobs.store.checkpoints import CheckpointStore
from jobs.store.erased_documents import ErasedDocuments, count_dedup_commands, find_erased_documents
from jobs.store.partitions import Partition

_DOCUMENT_DIRECTORIES = ("documents", "shards")
_DROPPED_DIRECTORIES = ("dropped", "history")


@dataclasses.dataclass(frozen=True)
class DocumentTables:
    """The files that give the URL of each document of an earlier run. originals/ has only the origin."""

    document_partitions: list[Partition]
    dropped_partitions: list[Partition]
    dedup_count: int
    missing_directories: list[str]  # whose files are not among the partitions

    @classmethod
    def from_run(cls, run: EarlierRun) -> Self:
        missing_directories = [
            name for name in (*_DOCUMENT_DIRECTORIES, *_DROPPED_DIRECTORIES) if not run.has_files(name)
        ]

        def list_partitions(directories: Sequence[str]) -> list[Partition]:
            prefixes = tuple(f"{name}/" for name in directories if name not in missing_directories)
            return [
                Partition(entry["sha256"], f"{run.directory}/{path}", entry["rows"], 0)
                for path, entry in run.manifest.files.items()
                if path.startswith(prefixes) and entry["rows"]
            ]

        return cls(
            list_partitions(_DOCUMENT_DIRECTORIES),
            list_partitions(_DROPPED_DIRECTORIES),
            count_dedup_commands(run.manifest),
            missing_directories,
        )


@dataclasses.dataclass(frozen=True)
class HistoryBlocker:
    blocklist: Artifact
    tables_by_run: dict[str, DocumentTables]  # by the directory of each run that has hashes or evidence

    @classmethod
    def from_runs(cls, runs: Sequence[EarlierRun], blocklist: Artifact) -> Self:
        tables_by_run = {
            run.directory: DocumentTables.from_run(run)
            for run in runs
            if any(path.startswith(("originals/", "benchmarks/")) for path in run.manifest.files)
        }
        return cls(blocklist, tables_by_run)

    def list_missing_directories(self, run: EarlierRun) -> list[str]:
        tables = self.tables_by_run.get(run.directory)
        return tables.missing_directories if tables else []

    def find_erased_by_run(self, checkpoints: CheckpointStore) -> dict[str, ErasedDocuments]:
        """Search each run separately, because origins and ids are unique only within a run."""
        return {
            directory: find_erased_documents(
                checkpoints,
                self.blocklist,
                tables.document_partitions,
                tables.dropped_partitions,
                tables.dedup_count,
            )
            for directory, tables in self.tables_by_run.items()
        }
