"""Reads manifest.json, checks its format version, and migrates earlier formats."""

from collections.abc import Callable

import orjson
from pydantic import ValidationError

from corpus.errors import CrawlmillError
from corpus.io import filesystem
from corpus.io.errors import translate_read_errors
from corpus.manifest import (
    FORMAT_VERSION,
    JOURNAL_FILE,
    LEDGER_FILE,
    MANIFEST_FILE,
    ExportManifest,
    JsonObject,
    Manifest,
    MixManifest,
    RunManifest,
)

# MIGRATIONS[n] converts a manifest of format n to format n + 1. Add one whenever FORMAT_VERSION is increased.
MIGRATIONS: dict[int, Callable[[JsonObject], JsonObject]] = {}

_MANIFEST_TYPES: dict[str, type[Manifest]] = {"mix": MixManifest, "export": ExportManifest}


def parse_manifest(content: object, url: str = MANIFEST_FILE) -> Manifest | None:
    """Return the manifest for decoded JSON, or None if `content` is another program's manifest.

    Formats 1 to FORMAT_VERSION are migrated to the current format. Any other `format_version`, and a
    missing or mistyped key, raises a CrawlmillError that names `url`.
    """
    if not isinstance(content, dict) or "format_version" not in content:
        return None
    check_format_version(content["format_version"], url)
    if not isinstance(content.get("command"), str) or not isinstance(content.get("files"), dict):
        return None
    migrated = _migrate_manifest(content)
    manifest_type = _MANIFEST_TYPES.get(migrated["command"], RunManifest)
    try:
        return manifest_type.model_validate(migrated)
    except ValidationError as error:
        first_error = error.errors()[0]
        key = ".".join(map(str, first_error["loc"]))
        raise CrawlmillError(
            f"{url} is invalid at {key}: {first_error['msg']}.\nRestore the file, or repeat that run."
        ) from None


def check_format_version(version: object, url: str) -> None:
    """Raise CrawlmillError unless `version`, from the file at `url`, is from 1 to FORMAT_VERSION."""
    if type(version) is not int or version < 1:
        raise CrawlmillError(
            f"{url} has format_version {version!r}, which no crawlmill writes.\n"
            "Restore the file, or move it if it is another program's."
        )
    if version > FORMAT_VERSION:
        raise CrawlmillError(
            f"{url} has format_version {version}, from a newer crawlmill; this one reads up to "
            f"{FORMAT_VERSION}.\nUpgrade crawlmill to read it."
        )


def find_manifest(directory: str) -> Manifest | None:
    """Return the manifest in `directory`, or None if manifest.json is absent or is another program's.

    A half-updated run raises CrawlmillError.
    """
    directory = directory.removesuffix("/")
    url = f"{directory}/{MANIFEST_FILE}"
    with translate_read_errors(url):
        try:
            content = filesystem.read_json(url)
        except FileNotFoundError, NotADirectoryError, orjson.JSONDecodeError:
            if filesystem.path_exists(f"{directory}/{JOURNAL_FILE}"):
                raise CrawlmillError(
                    f"{directory} contains an unfinished update. Finish it: crawlmill update {directory}"
                ) from None
            return None
    return parse_manifest(content, url)


def read_manifest(directory: str) -> Manifest:
    """Return the manifest of the finished command in `directory`, or raise CrawlmillError with the cause."""
    if manifest := find_manifest(directory):
        return manifest
    with translate_read_errors(directory):
        if filesystem.path_exists(f"{directory}/{LEDGER_FILE}"):
            raise CrawlmillError(f"{directory} contains an unfinished run. Rerun its command to finish it.")
        cause = (
            "has no manifest.json written by crawlmill"
            if filesystem.path_exists(directory)
            else "does not exist"
        )
    raise CrawlmillError(f"{directory} {cause}. Pass the --out directory of a finished run.")


def _migrate_manifest(content: JsonObject) -> JsonObject:
    for version in range(content["format_version"], FORMAT_VERSION):
        content = MIGRATIONS[version](content) | {"format_version": version + 1}
    return content
