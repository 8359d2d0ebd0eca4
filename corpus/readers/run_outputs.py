"""Recognize the output directories of earlier runs among input files, and list their documents."""

import re
from collections.abc import Iterable

from corpus.errors import CrawlmillError
from corpus.io import filesystem
from corpus.io.errors import translate_read_errors
from corpus.io.listing import ListedFile, Listing
from corpus.manifest import LEDGER_FILE, MANIFEST_FILE, Manifest, MixManifest
from corpus.manifest_reader import find_manifest
from corpus.readers.splits import InputFile

_DOCUMENT_TABLES = ("documents", "shards")  # in order of preference
_DOCUMENT_FILE_URL = re.compile(r"(?P<directory>.*/)(?P<path>(?:documents|shards)/[^/]*\.parquet)")


def find_run_directories(listing: Listing) -> dict[str, Manifest]:
    """Return the manifest of each finished run in `listing`, by its directory with a trailing slash.

    An unfinished run raises CrawlmillError. A run inside another run's directory is ignored.
    """
    manifests: dict[str, Manifest] = {}
    if filesystem.is_http_url(listing.root):  # a single file
        return manifests
    for marker in (MANIFEST_FILE, LEDGER_FILE):
        for file in listing.files:
            directory = file.url.removesuffix(marker)
            if not f"/{file.name}".endswith(f"/{marker}") or directory.startswith(tuple(manifests)):
                continue
            if manifest := find_manifest(directory):
                manifests[directory] = manifest
            elif marker == LEDGER_FILE:
                raise CrawlmillError(
                    f"{directory[:-1]} contains an unfinished run. Rerun its command to finish it."
                )
    return manifests


def list_published_files(directory: str, name_prefix: str, manifest: Manifest) -> list[InputFile]:
    """Return the run's document files or else its shards, after checking their sizes against `manifest`."""
    _reject_mix(directory, manifest)
    for table in _DOCUMENT_TABLES:
        paths = [path for path in manifest.files if re.fullmatch(rf"{table}/[^/]*\.parquet", path)]
        if not paths:
            continue
        with translate_read_errors(directory):
            sizes = filesystem.list_file_sizes(directory + table)
        files = []
        for path in paths:
            entry = manifest.files[path]
            url = directory + path
            _check_file_size(url, sizes.get(path.removeprefix(f"{table}/")), entry["bytes"])
            files.append(InputFile(url, name_prefix + path, entry["bytes"], entry["sha256"], "published"))
        return files
    raise CrawlmillError(
        f"The run in {directory[:-1]} wrote no documents or shards. Pass that run's input instead."
    )


def _reject_mix(directory: str, manifest: Manifest) -> None:
    if isinstance(manifest, MixManifest):
        raise CrawlmillError(
            f"{filesystem.redact_url(directory[:-1])} is the output of mix, whose shards contain no text. "
            "Pass the runs that it read."
        )


def _check_file_size(url: str, actual_size: int | None, expected_size: int) -> None:
    if actual_size != expected_size:
        state = "is missing" if actual_size is None else f"has {actual_size:,} bytes, not {expected_size:,}"
        raise CrawlmillError(
            f"{url} {state}, though its run's manifest lists it. Restore it, or repeat that run."
        )


def find_published_urls(files: Iterable[ListedFile]) -> set[str]:
    """Return the URLs of those `files` that a run's manifest lists as documents or shards."""
    manifests: dict[str, Manifest | None] = {}
    urls = set()
    for file in files:
        match = _DOCUMENT_FILE_URL.fullmatch(file.url)
        if not match or filesystem.is_http_url(file.url):
            continue
        directory = match["directory"]
        if directory not in manifests:
            manifests[directory] = find_manifest(directory)
        manifest = manifests[directory]
        if manifest and match["path"] in manifest.files:
            _reject_mix(directory, manifest)
            urls.add(file.url)
    return urls
