"""Commits an update. Until its journal is written the run is unchanged; afterwards it only moves forward.

While files are being moved the run has no manifest, so every reader refuses it. The staging directory is
outside work/, which users may delete at any time.
"""

import contextlib
import dataclasses
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import orjson

from corpus.errors import CrawlmillError
from corpus.io import filesystem
from corpus.manifest import (
    JOURNAL_FILE,
    LEDGER_FILE,
    MANIFEST_FILE,
    UPDATE_DIRECTORY,
    JsonObject,
    RunManifest,
)
from corpus.manifest_reader import parse_manifest
from jobs.store.checkpoints import remove_checkpoint_files
from jobs.store.ledger import Ledger, list_statuses, reject_outside_paths
from jobs.store.lock import LOCK_FILE
from jobs.update.options import UpdateOptions
from jobs.update.staging import FileChanges

STAGING_DIRECTORY = f"{UPDATE_DIRECTORY}/staging"
_ARGUMENTS_FILE = f"{STAGING_DIRECTORY}/arguments.json"
# A checkpoint or an artifact is named by a cache key, a token or a checksum.
_CACHE_PATH = re.compile(r"work/(failure\.log|blocklist\.json|[^/]+/(.*/)?[0-9a-f]{24}.*)")


@dataclasses.dataclass(frozen=True)
class Journal:
    """Its paths are relative to the run's directory, which may be moved before the update is resumed."""

    manifest: JsonObject
    staged_paths: dict[str, str]  # by the path that each file replaces or adds
    removed_paths: list[str]
    erases_work: bool

    @classmethod
    def from_changes(
        cls, directory: str, manifest: RunManifest, changes: FileChanges, erases_work: bool
    ) -> Self:
        staged_paths = {path: file.url.removeprefix(f"{directory}/") for path, file in changes.staged.items()}
        return cls(manifest.to_dict(), staged_paths, sorted(changes.removed_paths), erases_work)

    @classmethod
    def read_stored(cls, directory: str) -> Self:
        url = f"{directory}/{JOURNAL_FILE}"
        try:
            journal = cls(**filesystem.read_json(url))
        except orjson.JSONDecodeError, TypeError:
            raise CrawlmillError(f"{url} is corrupt. Restore the run from a copy, or repeat it.") from None
        parse_manifest(journal.manifest, url)
        paths = [*journal.staged_paths, *journal.staged_paths.values(), *journal.removed_paths]
        reject_outside_paths(directory, paths)
        return journal

    def commit_changes(self, directory: str) -> None:
        filesystem.write_json(f"{directory}/{JOURNAL_FILE}", self)
        self.apply_changes(directory)

    def apply_changes(self, directory: str) -> None:
        """Finish the update from any point at which an earlier call was killed."""
        Ledger(directory).save_changes()  # the next command rebuilds it from the manifest
        filesystem.remove_files([f"{directory}/{MANIFEST_FILE}"])
        with ThreadPoolExecutor(filesystem.REQUEST_THREAD_COUNT) as pool:
            list(pool.map(lambda path: self._move_file(directory, path), self.staged_paths))
        self._check_moved_files(directory)
        filesystem.remove_files([f"{directory}/{path}" for path in self.removed_paths])
        if self.erases_work:
            _erase_work(directory)
        filesystem.remove_directory(f"{directory}/{STAGING_DIRECTORY}")
        filesystem.write_json(f"{directory}/{MANIFEST_FILE}", self.manifest)
        filesystem.remove_directory(f"{directory}/{UPDATE_DIRECTORY}")

    def _move_file(self, directory: str, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):  # an earlier call moved it
            filesystem.replace_file(f"{directory}/{self.staged_paths[path]}", f"{directory}/{path}")

    def _check_moved_files(self, directory: str) -> None:
        statuses = list_statuses(directory, self.staged_paths)
        for path, staged_path in self.staged_paths.items():
            if path not in statuses or statuses[path].size != self.manifest["files"][path]["bytes"]:
                raise CrawlmillError(
                    f"{directory}/{staged_path}, the update's new {path}, is missing or truncated.\n"
                    "Restore the run from a copy, or repeat it."
                )


def record_arguments(directory: str, options: UpdateOptions) -> list[str]:
    """Store the update's arguments, and return those of uncommitted earlier attempts that it lacks."""
    url = f"{directory}/{_ARGUMENTS_FILE}"
    arguments = options.list_arguments()
    earlier_arguments = filesystem.read_json(url) if filesystem.path_exists(url) else []
    abandoned_arguments = [argument for argument in earlier_arguments if argument not in arguments]
    if arguments:
        filesystem.write_json(url, [*abandoned_arguments, *arguments])
    return abandoned_arguments


def list_foreign_work_paths(directory: str) -> list[str]:
    """Return the files in work/ that are not crawlmill's, and so are not erased."""
    return [
        path
        for path in _list_work_paths(directory)
        if path not in (LEDGER_FILE, LOCK_FILE) and not _CACHE_PATH.fullmatch(path)
    ]


def _erase_work(directory: str) -> None:
    urls = [f"{directory}/{path}" for path in _list_work_paths(directory) if _CACHE_PATH.fullmatch(path)]
    remove_checkpoint_files(urls)


def _list_work_paths(directory: str) -> list[str]:
    return [f"work/{name}" for name in filesystem.list_file_sizes(f"{directory}/work")]
