"""The ledger in work/: the paths that each step has claimed, and the checksum of each file that it wrote."""

import dataclasses
import hashlib
import io
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NotRequired, Self, TypedDict, cast

import orjson

from corpus.errors import CrawlmillError
from corpus.io import filesystem
from corpus.io.filesystem import FileEntry, FileStatus
from corpus.manifest import FORMAT_VERSION, LEDGER_FILE, MANIFEST_FILE, Manifest
from corpus.manifest_reader import check_format_version
from jobs.store.checkpoints import read_checkpoints

RECOVERED_CLAIM = "earlier"  # the manifest's files, after work/ and its ledger were deleted
_HASH_THREAD_COUNT = 8
# A larger file whose version was not recorded is not hashed if it is older than the record of its checksum.
_MAX_ALWAYS_HASHED_BYTES = 4 << 20


class Claim(TypedDict, total=False):
    """`token` is new whenever `key` or `paths` change; `key` is None once the claim is invalid."""

    key: str | None
    token: str
    paths: list[str]
    is_complete: bool  # until then, a task may have written one of `paths` and been killed


class _FileRecord(TypedDict):
    bytes: int
    sha256: str
    version: NotRequired[str]  # a FileStatus.version at which the file had this checksum


@dataclasses.dataclass
class Ledger:
    directory: str
    claims: dict[str, Claim] = dataclasses.field(default_factory=dict)
    records: dict[str, _FileRecord] = dataclasses.field(default_factory=dict)  # by relative path

    @classmethod
    def read_stored(cls, directory: str) -> Self | None:
        """Return the ledger of `directory`, or None if it is absent or is another program's file."""
        url = f"{directory}/{LEDGER_FILE}"
        try:
            content = filesystem.read_json(url)
        except FileNotFoundError, orjson.JSONDecodeError:
            return None
        match content:
            case {"format_version": version, "claims": dict(claims)}:
                check_format_version(version, url)
                return cls(directory, claims, content.get("files", {}))
        return None

    def save_changes(self) -> None:
        content = {"format_version": FORMAT_VERSION, "claims": self.claims, "files": self.records}
        filesystem.write_json(f"{self.directory}/{LEDGER_FILE}", content)

    def get_claimed_paths(self) -> set[str]:
        return {path for claim in self.claims.values() for path in claim["paths"]}

    def add_manifest(self, manifest: Manifest) -> None:
        """Claim and record the files of the directory's finished run, where the ledger lacks them."""
        if unclaimed_paths := sorted(manifest.files.keys() - self.get_claimed_paths()):
            self.claims[RECOVERED_CLAIM] = Claim(key=None, paths=unclaimed_paths)
        for claim in self.claims.values():
            claim["is_complete"] = True
        statuses = list_statuses(self.directory, manifest.files)
        self._recover_records(manifest.files, statuses, statuses[MANIFEST_FILE])

    def add_checkpoints(self) -> None:
        """Record the files of the tasks that finished before the directory's run was interrupted."""
        work_directory = f"{self.directory}/work"
        for step, claim in self.claims.items():
            if claim.get("is_complete") or "token" not in claim:
                continue
            checkpoint_statuses = {
                name.removesuffix(".json"): status
                for name, status in filesystem.list_file_statuses(f"{work_directory}/{step}", 1).items()
                if name.startswith(claim["token"]) and name.endswith(".json")
            }
            statuses = list_statuses(self.directory, claim["paths"])
            for key, checkpoint in read_checkpoints([work_directory], step, [*checkpoint_statuses]).items():
                self._recover_records(checkpoint.result["files"], statuses, checkpoint_statuses[key])

    def record_files(self, files: Mapping[str, FileEntry]) -> None:
        """Record the checksum and current version of those `files` that were written since their claim."""
        new_paths = files.keys() - self.records.keys()
        statuses = list_statuses(self.directory, new_paths)
        for path in new_paths & statuses.keys():
            entry = files[path]
            self.records[path] = _FileRecord(
                bytes=entry["bytes"], sha256=entry["sha256"], version=statuses[path].version
            )

    def forget_files(self, paths: Iterable[str]) -> None:
        for path in paths:
            self.records.pop(path, None)

    def find_foreign_paths(self, paths: Collection[str]) -> set[str]:
        """Return those `paths` at which a file exists that crawlmill did not write, or that was modified.

        A file is hashed only if it has the recorded size and another version.
        """
        statuses = list_statuses(self.directory, paths)
        pending_paths = {
            path for claim in self.claims.values() if not claim.get("is_complete") for path in claim["paths"]
        }
        foreign_paths = set()
        unverified_paths = []
        for path in statuses.keys() & paths:
            record = self.records.get(path)
            if record is None:
                if path not in pending_paths:
                    foreign_paths.add(path)
            elif record["bytes"] != statuses[path].size:
                foreign_paths.add(path)
            elif record.get("version") != statuses[path].version:
                unverified_paths.append(path)
        with ThreadPoolExecutor(_HASH_THREAD_COUNT) as pool:
            checksums = pool.map(_compute_checksum, (f"{self.directory}/{path}" for path in unverified_paths))
            for path, checksum in zip(unverified_paths, checksums, strict=True):
                if checksum == self.records[path]["sha256"]:
                    self.records[path]["version"] = statuses[path].version
                else:
                    foreign_paths.add(path)
        return foreign_paths

    def _recover_records(
        self, files: Mapping[str, FileEntry], statuses: Mapping[str, FileStatus], source_status: FileStatus
    ) -> None:
        """Record `files`, which are listed in the manifest or checkpoint that has `source_status`."""
        for path, entry in files.items():
            if path in self.records and self.records[path]["sha256"] == entry["sha256"]:
                continue
            record = _FileRecord(bytes=entry["bytes"], sha256=entry["sha256"])
            status = statuses.get(path)
            if status and status.size > _MAX_ALWAYS_HASHED_BYTES and status.is_not_newer(source_status):
                record["version"] = status.version
            self.records[path] = record


def list_statuses(directory: str, paths: Iterable[str]) -> dict[str, FileStatus]:
    """Return the status of each file at the top of `directory` or in a subdirectory that `paths` use."""
    statuses = filesystem.list_file_statuses(directory, max_depth=1)
    for subdirectory in {path.partition("/")[0] for path in paths if "/" in path}:
        for name, status in filesystem.list_file_statuses(f"{directory}/{subdirectory}").items():
            statuses[f"{subdirectory}/{name}"] = status
    return statuses


def reject_outside_paths(directory: str, paths: Iterable[str]) -> None:
    """Raise CrawlmillError if any of `paths`, which are read from a run's files, leaves `directory`."""
    for path in paths:
        if path.startswith("/") or ".." in path.split("/"):
            raise CrawlmillError(
                f"The run in {directory} lists {path}, which is outside it. Use another directory."
            )


def _compute_checksum(url: str) -> str:
    with filesystem.open_file(url) as file:
        return hashlib.file_digest(cast("io.BufferedIOBase", file), "sha256").hexdigest()
