"""Checks that block lists still match the documents that a finished run blocked."""

import dataclasses
import tempfile
from collections.abc import Sequence
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from corpus.errors import CrawlmillError
from corpus.io import filesystem
from corpus.manifest import RunManifest
from filters.blocklist import BLOCKED_REASONS, Blocklist, compile_blocklist
from filters.settings import BlockSettings
from jobs.stages.registry import UPDATE_STAGE
from jobs.store.run_reader import get_history_prefix, iter_batches


@dataclasses.dataclass(frozen=True)
class BlockedUrlChecker:
    """Its methods raise CrawlmillError if `blocklist` lacks a URL that the run lists as blocked."""

    directory: str
    manifest: RunManifest
    blocklist: Blocklist

    @classmethod
    def from_settings(cls, directory: str, manifest: RunManifest, settings: BlockSettings) -> Self:
        with tempfile.NamedTemporaryFile() as file:  # an artifact is not readable during planning
            file.write(compile_blocklist(settings))
            file.flush()
            return cls(directory, manifest, Blocklist(file.name))

    def check_dropped(self, command_reasons: Sequence[str] = ()) -> bool:
        """Check the rows of updates, and the command's own rows that have one of `command_reasons`.

        Returns False if the check is incomplete, because a file was deleted.
        """
        return self._check_files("dropped/", command_reasons)

    def check_history(self) -> None:
        """Check the rows of the updates of earlier commands."""
        for index, entry in enumerate(self.manifest.history):
            if entry.updates:
                self._check_files(f"{get_history_prefix('dropped', index)}-", ())

    def _check_files(self, path_prefix: str, command_reasons: Sequence[str]) -> bool:
        """Read in reverse, because updates append files, which have only their own rows."""
        paths = [path for path in self.manifest.files if path.startswith(path_prefix)]
        for path in sorted(paths, key=lambda path: (len(path), path), reverse=True):
            url = f"{self.directory}/{path}"
            if not filesystem.path_exists(url):
                return False
            for batch in iter_batches(url, ["stage", "reason", "url"]):
                is_update = pc.equal(batch["stage"], UPDATE_STAGE).false_count == 0
                reasons = BLOCKED_REASONS if is_update else command_reasons
                if not reasons:
                    return True
                blocked_urls = batch["url"].filter(pc.is_in(batch["reason"], pa.array(reasons)))
                self._check_urls(blocked_urls.to_pylist(), "An update" if is_update else "A list")
        return True

    def _check_urls(self, urls: list[str], subject: str) -> None:
        for url in urls:
            if not self.blocklist.get_drop_reason(url, False):
                raise CrawlmillError(
                    f"{subject} blocked {url!r} in {filesystem.redact_url(self.directory)}, and this "
                    "run could publish it again.\nRestore its entry in block.urls or block.domains."
                )
