"""The files that an update has prepared in the staging directory, and the run's paths that they are for."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Mapping

from corpus.io.filesystem import FileEntry
from jobs.update.stored_run import PublishedTable, StoredRun

# A task's result. It wrote each file at `{path_prefix}/{path}`; None removes the path from the run.
type TaskFiles = dict[str, FileEntry | None]


@dataclasses.dataclass(frozen=True)
class StagedFile:
    url: str
    entry: FileEntry


class FileChanges:
    """Collects an update's replaced, added and removed files, by path relative to the run's directory."""

    def __init__(self, run: StoredRun) -> None:
        self._run = run
        self.staged: dict[str, StagedFile] = {}
        self.removed_paths: set[str] = set()

    def add_files(self, directory: str, entries: Mapping[str, FileEntry | None]) -> None:
        """Record files that were written below `directory`, unless the run has an identical one."""
        for path, entry in entries.items():
            stored_entry = None if path in self._run.missing_paths else self._run.manifest.files.get(path)
            if entry is None:
                self.removed_paths.add(path)
            elif stored_entry and stored_entry["sha256"] == entry["sha256"]:
                self.staged.pop(path, None)
            else:
                self.staged[path] = StagedFile(f"{directory}/{path}", entry)

    def append_parts(self, subdirectory: str, files: Iterable[StagedFile]) -> None:
        """Number `files` after the last part of `subdirectory` that the run has or that is staged."""
        numbers = itertools.count(self._run.get_next_part_number(subdirectory))
        paths = (f"{subdirectory}/part-{number:05}.parquet" for number in numbers)
        for file in files:
            self.staged[next(path for path in paths if path not in self.staged)] = file

    def get_entries(self) -> dict[str, FileEntry]:
        """Return the manifest's `files` after the changes."""
        entries = self._run.manifest.files | {path: file.entry for path, file in self.staged.items()}
        return {path: entries[path] for path in sorted(entries) if path not in self.removed_paths}

    def list_tables(self, path_pattern: str) -> list[PublishedTable]:
        """Return the existing tables whose paths match, with the changes so far, in numeric order."""
        entries = self.get_entries()
        paths = [path for path in entries if re.fullmatch(path_pattern, path)]
        return [
            PublishedTable.from_entry(path, self.get_url(path), entries[path])
            for path in sorted(paths, key=lambda path: (len(path), path))
            if path in self.staged or path not in self._run.missing_paths
        ]

    def get_url(self, path: str) -> str:
        """Return where the updated content of `path` is until the update is committed."""
        return self.staged[path].url if path in self.staged else f"{self._run.directory}/{path}"
