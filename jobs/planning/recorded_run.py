"""Reads a finished run's recipe and options from its manifest, in a form that is valid in any directory."""

import copy
import glob
import os
from typing import Any

import orjson

from contamination.benchmarks import catalogue
from contamination.settings import DecontaminationSettings
from corpus.errors import CrawlmillError
from corpus.io import filesystem
from corpus.io.errors import translate_read_errors
from corpus.manifest import FileVersion, InputSummary, JsonObject, Provenance, RunManifest
from corpus.manifest_reader import parse_manifest
from corpus.schema import CRAWL_SOURCE
from jobs.planning.provenance import get_group_name
from jobs.planning.recipe import replace_recipe_paths


def read_run_manifest(url: str) -> RunManifest:
    """Return the manifest at `url`, or raise CrawlmillError unless it is that of a pipeline command."""
    with translate_read_errors(url):
        try:
            manifest = parse_manifest(filesystem.read_json(url), url)
        except orjson.JSONDecodeError:
            manifest = None
    if manifest is None:
        raise CrawlmillError(
            f"{url} is not a manifest written by crawlmill. Set --recipe to RUN/manifest.json or a TOML file."
        )
    if not isinstance(manifest, RunManifest):
        raise CrawlmillError(
            f"{url} is the manifest of {manifest.command}, which has no recipe. "
            "Pass that of the run that it read."
        )
    return manifest


def get_recorded_recipe(manifest: RunManifest) -> JsonObject:
    """Return the run's settings with absolute paths, and each benchmark at the revision that it read.

    They include the block lists and benchmarks of its updates.
    The `spark` table is omitted: it describes a machine, and never changes a result.
    """
    values = copy.deepcopy(manifest.recipe)
    values.pop("spark", None)
    replace_recipe_paths(values, manifest.provenance.paths if manifest.provenance else {})
    for update in manifest.updates:
        for name, paths in update.recipe["block"].items():
            values["block"][name] = list(dict.fromkeys([*values["block"][name], *paths]))
        values["benchmarks"] |= update.recipe["benchmarks"]
    values["benchmarks"] = _pin_benchmarks(values["benchmarks"], manifest)
    return values


def list_decontamination_settings(manifest: RunManifest) -> list[JsonObject]:
    """Return the `decontaminate` table of the latest check of each benchmark, by the run or by an update."""
    settings_by_name = dict.fromkeys(
        _pin_benchmarks(manifest.recipe["benchmarks"], manifest), manifest.recipe["decontaminate"]
    )
    for update in manifest.updates:
        settings_by_name |= dict.fromkeys(update.benchmarks, update.recipe["decontaminate"])
    return [
        DecontaminationSettings.model_validate(values).model_dump() for values in settings_by_name.values()
    ]


def get_provenance(manifest: RunManifest) -> Provenance:
    """Return the recorded provenance, or else what follows from the manifest's list of input files."""
    checksums = {f"benchmarks.{name}": summary.sha256 for name, summary in manifest.benchmarks.items()}
    if recorded := manifest.provenance:  # it lacks the benchmarks of later updates
        return recorded.model_copy(update={"checksums": recorded.checksums | checksums})
    crawl_root = _get_root(manifest.inputs[0]) if manifest.crawls and manifest.inputs else None
    paths: dict[tuple[str, str], None] = {}  # an ordered set
    files: dict[str, dict[str, FileVersion]] = {}
    for file in manifest.inputs:
        is_crawl_file = _get_root(file) == crawl_root and file.name.startswith("crawl-data/")
        if not is_crawl_file:
            paths[file.source, _get_input_path(file)] = None
        if not is_crawl_file or file.bytes is not None:
            version = FileVersion(bytes=file.bytes, version=None)
            files.setdefault(get_group_name(file.source, is_crawl_file), {})[file.url] = version
    if manifest.tokenizer:
        checksums["tokenize.tokenizer"] = manifest.tokenizer.sha256
    sample_sizes = [crawl.files for crawl in manifest.crawls if crawl.files < crawl.total_files]
    return Provenance(
        inputs=[path for source, path in paths if source == CRAWL_SOURCE],
        sources=[[source, path] for source, path in paths if source != CRAWL_SOURCE],
        limit=max(sample_sizes, default=None),
        crawl_root=crawl_root,
        max_pages=manifest.max_pages,
        files=files,
        checksums=checksums,
    )


def _pin_benchmarks(settings_by_name: dict[str, Any], manifest: RunManifest) -> dict[str, Any]:
    """Return the settings of each benchmark that was read, also of each member of a group."""
    member_settings = {
        member: settings
        for name, settings in settings_by_name.items()
        for member in catalogue.list_group_members(name)
    }
    pinned = {}
    for name, summary in manifest.benchmarks.items():
        settings = settings_by_name.get(name, member_settings.get(name))
        if settings is None:  # its splits were carried from an earlier command
            continue
        if settings["path"] is None:
            settings = settings | {"revision": summary.revision}
        elif filesystem.is_local(settings["path"]) and not os.path.isabs(settings["path"]):
            settings = settings | {"path": summary.location}
        pinned[name] = settings
    is_checked = any(stage.name in ("decontaminate", "overlap") for stage in manifest.stages)
    return pinned if is_checked else settings_by_name


def _get_root(file: InputSummary) -> str:
    return file.url.removesuffix(f"/{file.name}")


def _get_input_path(file: InputSummary) -> str:
    """Return an --input that lists only `file`, under the name that its documents' origins have."""
    if file.kind == "published":
        return file.url.rsplit("/", 2)[0]
    name = file.name if file.url.endswith(f"/{file.name}") else file.name.partition("/")[2]  # has a prefix
    if "/" not in name or filesystem.is_http_url(file.url):
        return file.url
    # A name is relative to the last directory before a glob's first wildcard.
    return f"{file.url.removesuffix(name)}[{name[0]}]{glob.escape(name[1:])}"
