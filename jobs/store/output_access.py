"""Opens an output directory: locks it, checks that it may be written, and cleans up after a killed run."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from corpus.errors import CrawlmillError
from corpus.io import filesystem
from corpus.io.errors import describe_error, get_io_error_types, translate_write_errors
from corpus.manifest import JOURNAL_FILE, LEDGER_FILE, MANIFEST_FILE, Manifest, RunManifest
from corpus.manifest_reader import find_manifest
from jobs.spark.errors import get_user_message
from jobs.store.ledger import Ledger, list_statuses, reject_outside_paths
from jobs.store.lock import LOCK_FILE, lock_directory
from jobs.store.output_directory import OutputDirectory, reject_foreign_files

_PUBLISHED_SUBDIRECTORIES = (
    "shards",
    "documents",
    "dropped",
    "cuts",
    "signatures",
    "benchmarks",
    "history",
    "originals",
)
_RESERVED_PATH = re.compile(
    r"manifest\.json|report\.html|README\.md|benchmarks/summary\.csv|(shards/(train|validation)|"
    r"(documents|dropped|cuts|originals)/part|signatures/(part|train|validation))-\d{5,}\.parquet"
)
_TEMPORARY_PATH = re.compile(rf"(.*/)?{re.escape(filesystem.TEMPORARY_PREFIX)}[^/]*/?")


@contextlib.contextmanager
def open_output(
    url: str, input_paths: Iterable[str] = (), is_update: bool = False
) -> Iterator[OutputDirectory]:
    """Lock the output directory, and remove the temporary files of a killed run.

    `input_paths` are the files, directories and globs that the run reads. They are never replaced.
    `is_update` omits the checks for a command that would publish the directory anew.
    """
    _reject_read_only_url(url)
    with contextlib.ExitStack() as stack:
        with translate_write_errors(url), _translate_full_disk():
            if not (filesystem.path_exists(f"{url}/{LOCK_FILE}") or find_manifest(url)):
                _read_state(url)  # before the lock file is created, so that a refusal changes nothing
            check_lock = stack.enter_context(lock_directory(url))
            manifest, ledger = _read_state(url, is_update)
            output = OutputDirectory(url, manifest, ledger, check_lock, input_paths)
            _remove_temporary_files(ledger)
            ledger.save_changes()
        try:
            with _translate_full_disk():
                yield output
        except get_io_error_types(url) as error:  # storage may also fail days into a run
            if isinstance(error, ValueError | ImportError):
                raise
            raise CrawlmillError(
                f"The run in {url} stopped: {describe_error(error)}.\n"
                "Fix the I/O error and rerun the command to resume."
            ) from error


@contextlib.contextmanager
def open_derived_output(url: str, command: str) -> Iterator[OutputDirectory]:
    """Open the output directory of a command that reads finished runs, and so must never replace one."""
    with open_output(url) as output:
        if output.contains_other_command(command):
            raise CrawlmillError(
                f"{url} holds the output of another command, which {command} would replace.\n"
                "Set --out to another directory."
            )
        yield output


def inspect_output(url: str) -> tuple[Manifest | None, Ledger]:
    """Return the directory's manifest and ledger after the checks of `open_output`, without any write."""
    _reject_read_only_url(url)
    with translate_write_errors(url):
        return _read_state(url)


def _reject_read_only_url(url: str) -> None:
    if filesystem.is_http_url(url) or url.startswith("hf://"):
        raise CrawlmillError(
            f"Cannot write {filesystem.redact_url(url)}. Set --out to a directory or an object store URL."
        )


@contextlib.contextmanager
def _translate_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if message := get_user_message(error):
            raise CrawlmillError(message) from error
        raise


def _read_state(url: str, is_update: bool = False) -> tuple[Manifest | None, Ledger]:
    """Return the directory's manifest and ledger. Raises if a run there could overwrite a user's file."""
    manifest = find_manifest(url)
    # A journal beside the old manifest is a committed update, which the next `update` would apply.
    if (
        not is_update
        and isinstance(manifest, RunManifest)
        and (manifest.updates or filesystem.path_exists(f"{url}/{JOURNAL_FILE}"))
    ):
        raise CrawlmillError(
            f"{url} was changed by `crawlmill update`, and this command would restore the removed text.\n"
            "Set --out to another directory, and add the updates' block lists and benchmarks."
        )
    stored_ledger = Ledger.read_stored(url)
    ledger = stored_ledger or Ledger(url)
    reject_outside_paths(url, ledger.get_claimed_paths().union(manifest.files if manifest else ()))
    if manifest:
        ledger.add_manifest(manifest)
    else:
        ledger.add_checkpoints()
    reserved_paths = set(filter(_RESERVED_PATH.fullmatch, _list_published_paths(ledger)))
    foreign_paths = set() if is_update else ledger.find_foreign_paths(reserved_paths)
    if stored_ledger is None and filesystem.path_exists(f"{url}/{LEDGER_FILE}"):
        foreign_paths.add(LEDGER_FILE)
    if manifest:
        foreign_paths.discard(MANIFEST_FILE)
    reject_foreign_files(url, foreign_paths)
    return manifest, ledger


def _list_published_paths(ledger: Ledger) -> list[str]:
    """Return the relative path of every file at a location where crawlmill publishes."""
    prefixes = [f"{subdirectory}/" for subdirectory in _PUBLISHED_SUBDIRECTORIES]
    return list(list_statuses(ledger.directory, [*prefixes, *ledger.get_claimed_paths()]))


def _remove_temporary_files(ledger: Ledger) -> None:
    url = ledger.directory
    if filesystem.is_local(url):  # Spark's scratch directory may contain no file, and then is not listed
        for directory in Path(url, "work").glob(f"{filesystem.TEMPORARY_PREFIX}*/"):
            filesystem.remove_directory(str(directory))
    work_paths = (f"work/{name}" for name in filesystem.list_file_sizes(f"{url}/work"))
    matches = map(_TEMPORARY_PATH.match, [*_list_published_paths(ledger), *work_paths])
    for path in {match[0] for match in matches if match}:
        if path.endswith("/"):
            filesystem.remove_directory(f"{url}/{path[:-1]}")
        else:
            filesystem.remove_files([f"{url}/{path}"])
