"""The published tables of the run that is being updated."""

import dataclasses
import re
from collections.abc import Collection
from typing import NamedTuple, Self

from corpus.errors import CrawlmillError
from corpus.io.filesystem import FileEntry
from corpus.manifest import RunManifest
from jobs.reporting.dataset_card import CARD_FILE
from jobs.reporting.html_report import REPORT_FILE
from jobs.store.ledger import Ledger, list_statuses
from jobs.store.partitions import Partition
from jobs.store.run_reader import RESTORE_HINT

DOCUMENT_PATHS = r"(documents|shards)/.*\.parquet"
DROPPED_PATHS = r"dropped/.*\.parquet"
ALL_DROPPED_PATHS = rf"{DROPPED_PATHS}|history/dropped-.*"
# Users delete the other tables to save space, and the run can still be updated.
_REQUIRED_PATHS = rf"{DOCUMENT_PATHS}|cuts/part-.*|benchmarks/.*"


class PublishedTable(NamedTuple):
    path: str  # relative to the run's directory
    partition: Partition

    @classmethod
    def from_entry(cls, path: str, url: str, entry: FileEntry) -> Self:
        return cls(path, Partition(entry["sha256"], url, entry["rows"], entry.get("text_bytes", 0)))


@dataclasses.dataclass(frozen=True)
class StoredRun:
    directory: str
    manifest: RunManifest
    missing_paths: Collection[str]  # which the manifest lists
    has_edited_card: bool

    @classmethod
    def from_ledger(cls, manifest: RunManifest, ledger: Ledger) -> Self:
        """Raise CrawlmillError if a file of the run was modified, or a required one is missing."""
        directory = ledger.directory
        missing_paths = manifest.files.keys() - list_statuses(directory, manifest.files).keys()
        if paths := [path for path in missing_paths if re.fullmatch(_REQUIRED_PATHS, path)]:
            raise CrawlmillError(f"{directory}/{min(paths)} is missing.\n{RESTORE_HINT}")
        modified_paths = ledger.find_foreign_paths(manifest.files)
        # The card is optional, and the other file at the top is a classifier, which an update does not touch.
        reject_foreign_paths(
            directory, {path for path in modified_paths if "/" in path or path == REPORT_FILE}
        )
        return cls(directory, manifest, missing_paths, CARD_FILE in modified_paths)

    def get_next_part_number(self, subdirectory: str) -> int:
        matches = (re.fullmatch(rf"{subdirectory}/part-(\d+)\.parquet", path) for path in self.manifest.files)
        return max((int(match[1]) + 1 for match in matches if match), default=0)


def reject_foreign_paths(directory: str, paths: Collection[str]) -> None:
    if paths:
        raise CrawlmillError(
            f"{directory}/{min(paths)} is not as crawlmill wrote it, so update will not replace it.\n"
            "Restore the original, or move the file out of the directory."
        )
