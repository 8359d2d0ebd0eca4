"""The output directory. A file is replaced only if it is as crawlmill wrote it, and is not an input."""

import contextlib
import glob
import os
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any, Protocol

from pydantic import TypeAdapter

from corpus.errors import CrawlmillError
from corpus.io import filesystem
from corpus.io.filesystem import FileEntry, FileStatus
from corpus.manifest import (
    MANIFEST_FILE,
    UPDATE_DIRECTORY,
    Manifest,
)
from jobs.store.checkpoints import Checkpoint, read_checkpoints
from jobs.store.ledger import RECOVERED_CLAIM, Claim, Ledger, list_statuses


class WriteResult(Protocol):
    """The result of a task that publishes files."""

    @property
    def files(self) -> Mapping[str, FileEntry]: ...


class OutputDirectory:
    def __init__(
        self,
        url: str,
        previous_manifest: Manifest | None,
        ledger: Ledger,
        check_lock: Callable[[], None],
        input_paths: Iterable[str] = (),
    ) -> None:
        self.url = url
        self.previous_manifest = previous_manifest
        self.ledger = ledger
        self.check_lock = check_lock
        self._input_patterns = [
            filesystem.resolve_links(filesystem.normalize_url(path)) for path in input_paths
        ]
        self._renewed_claims: set[str] = set()

    def contains_files(self, files: Mapping[str, FileEntry]) -> bool:
        """Return whether all of `files` exist, unmodified."""
        return _sizes_match(files, list_statuses(self.url, files)) and not self.ledger.find_foreign_paths(
            files
        )

    def check_writable(self, paths: Collection[str]) -> None:
        """Raise CrawlmillError if writing `paths` would overwrite a user's file or an input of the run."""
        if input_paths := self._find_input_paths(paths):
            raise CrawlmillError(
                f"{self.url}/{min(input_paths)} is an input of this run, which would overwrite it.\n"
                "Copy it out of the output directory, or set --out to another directory."
            )
        reject_foreign_files(self.url, self.ledger.find_foreign_paths(paths))

    def contains_other_command(self, command: str) -> bool:
        """Return whether another command has published here. A command's claims start with its name."""
        if self.previous_manifest and self.previous_manifest.command != command:
            return True
        return not all(name.startswith(command) for name in self.ledger.claims.keys() - {RECOVERED_CLAIM})

    def claim_paths(self, name: str, key: str, paths: Sequence[str]) -> str:
        """Reserve `paths` for files that depend on `key`, and delete the claim's files from any other key.

        Returns a token that stays the same for as long as the files written under the claim stay valid.
        """
        self.check_lock()
        requested_paths = set(paths)
        self.check_writable(requested_paths)
        self._renewed_claims.add(name)
        filesystem.remove_files([f"{self.url}/{MANIFEST_FILE}"])  # the directory is now unfinished
        claims = self.ledger.claims
        if not self._has_claim(name, key, paths):
            self._release_claims(
                [
                    other_name
                    for other_name, other_claim in claims.items()
                    if other_name == name or not requested_paths.isdisjoint(other_claim["paths"])
                ]
            )
            claims[name] = Claim(key=key, token=uuid.uuid4().hex, paths=list(paths))
        claims[name]["is_complete"] = False
        self.ledger.forget_files(paths)
        self.ledger.save_changes()
        return claims[name]["token"]

    def write_outputs[Result: WriteResult](
        self,
        step: str,
        key: str,
        paths: Sequence[str],
        task_count: int,
        result_type: type[Result],
        run_missing: Callable[[dict[int, str]], Sequence[Checkpoint[Any]]],
    ) -> list[Checkpoint[Result]]:
        """Claim `paths`, rerun the tasks whose files are missing or stale, and return every checkpoint.

        `run_missing` gets the checkpoint path prefix of each such task, by task index. It must write the
        task's files, call `save_checkpoint`, and return those checkpoints in any order.
        """
        token = self.claim_paths(step, key, paths)
        path_prefixes = [f"{self.url}/work/{step}/{token}-{index}" for index in range(task_count)]
        parse_result = TypeAdapter(result_type).validate_python
        results, stale_prefixes = self._read_results(step, token, paths, task_count, result_type)
        filesystem.remove_files([f"{prefix}.json" for prefix in stale_prefixes])
        if missing := {index: prefix for index, prefix in enumerate(path_prefixes) if prefix not in results}:
            for checkpoint in run_missing(missing):
                results[checkpoint.path_prefix] = parse_result(checkpoint.result)
        files = {path: entry for result in results.values() for path, entry in result.files.items()}
        self._complete_claims([step], files)
        return [Checkpoint(prefix, results[prefix]) for prefix in path_prefixes]

    def find_outputs[Result: WriteResult](
        self, step: str, key: str, paths: Sequence[str], task_count: int, result_type: type[Result]
    ) -> list[Checkpoint[Result]] | None:
        """Return the result of `write_outputs` if it would run no task, or else None. Writes nothing."""
        if not self._has_claim(step, key, paths):
            return None
        results, _ = self._read_results(
            step, self.ledger.claims[step]["token"], paths, task_count, result_type
        )
        return [Checkpoint(*item) for item in results.items()] if len(results) == task_count else None

    def write_small_files(self, name: str, contents: Mapping[str, bytes]) -> dict[str, FileEntry]:
        """Claim and write files from the driver's memory, and return their manifest entries."""
        self.claim_paths(name, "", list(contents))
        files = {path: filesystem.write_bytes(f"{self.url}/{path}", data) for path, data in contents.items()}
        self._complete_claims([name], files)
        return files

    def write_manifest(self, manifest: Manifest) -> None:
        """Delete the files of earlier runs that this one did not claim, and mark the directory finished."""
        self.check_lock()
        self._release_claims([name for name in self.ledger.claims if name not in self._renewed_claims])
        self._complete_claims(self.ledger.claims, manifest.files)
        filesystem.remove_directory(
            f"{self.url}/{UPDATE_DIRECTORY}"
        )  # staged for the files that were replaced
        filesystem.write_json(f"{self.url}/{MANIFEST_FILE}", manifest.to_dict())

    def _has_claim(self, name: str, key: str, paths: Sequence[str]) -> bool:
        claim = self.ledger.claims.get(name)
        return claim is not None and claim["key"] == key and claim["paths"] == list(paths)

    def _read_results[Result: WriteResult](
        self, step: str, token: str, paths: Sequence[str], task_count: int, result_type: type[Result]
    ) -> tuple[dict[str, Result], list[str]]:
        """Return by path prefix the results whose files are intact, and the prefixes of the other results."""
        keys = [f"{token}-{index}" for index in range(task_count)]
        parse_result = TypeAdapter(result_type).validate_python
        statuses = list_statuses(self.url, paths)
        results = {}
        stale_prefixes = []
        for checkpoint in read_checkpoints([f"{self.url}/work"], step, keys).values():
            result = parse_result(checkpoint.result)
            if _sizes_match(result.files, statuses):
                results[checkpoint.path_prefix] = result
            else:
                stale_prefixes.append(checkpoint.path_prefix)
        return results, stale_prefixes

    def _complete_claims(self, names: Iterable[str], files: Mapping[str, FileEntry]) -> None:
        self.ledger.record_files(files)
        for name in names:
            self.ledger.claims[name]["is_complete"] = True
        self.ledger.save_changes()

    def _release_claims(self, names: Sequence[str]) -> None:
        """Delete the claims with their files, except files that were modified or are inputs of the run."""
        if not names:
            return
        claims = self.ledger.claims
        for name in names:
            claims[name]["key"] = None  # first, so that a kill cannot leave a valid claim without files
        self.ledger.save_changes()
        paths = {path for name in names for path in claims[name]["paths"]}
        paths -= self._find_input_paths(paths)
        paths -= self.ledger.find_foreign_paths(paths)
        filesystem.remove_files([f"{self.url}/{path}" for path in paths])
        self.ledger.forget_files(paths)
        for name in names:
            del claims[name]
        if filesystem.is_local(self.url):
            for subdirectory in {os.path.dirname(path) for path in paths} - {""}:
                with contextlib.suppress(OSError):  # it contains other files
                    os.removedirs(f"{self.url}/{subdirectory}")

    def _find_input_paths(self, paths: Collection[str]) -> set[str]:
        """Return those `paths` that an input names: as a file, through a subdirectory, or by a glob."""
        root = filesystem.resolve_links(self.url)
        return {
            path
            for pattern in self._input_patterns
            for path in paths
            if (pattern.startswith(f"{root}/") and f"{root}/{path}/".startswith(f"{pattern}/"))
            or (glob.has_magic(pattern) and PurePosixPath(root, path).full_match(pattern))
        }


def reject_foreign_files(url: str, paths: set[str]) -> None:
    if paths:
        raise CrawlmillError(
            f"{url}/{min(paths)} is not as crawlmill wrote it, and this run would overwrite it.\n"
            "Move or delete it, or set --out to another directory."
        )


def _sizes_match(files: Mapping[str, FileEntry], statuses: Mapping[str, FileStatus]) -> bool:
    return all(path in statuses and statuses[path].size == entry["bytes"] for path, entry in files.items())
