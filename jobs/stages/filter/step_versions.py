"""Gives each user step a data version, which is part of every cache key that depends on the step.

What a step reads is known only after it has run, so the version is a random token. Tasks write what they read
under it to `work/step_reads/STEP_KEY-VERSION-HASH.json`. A later run adopts the version if all of that is
unchanged, and otherwise starts a new one.
"""

import dataclasses
import functools
import json
import os
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib import metadata

from corpus.io import filesystem
from corpus.io.listing import list_url
from filters.base import DocumentFilter
from filters.step_reads import MISSING, TRACED_LIBRARIES, ReadTrace, compute_checksum
from filters.user_steps import UserStep
from jobs.planning.context import PlanningContext
from jobs.spark.progress import log_status
from jobs.store.cache_keys import compute_cache_key
from jobs.store.checkpoints import CheckpointStore

TRACE_STEP = "step_reads"  # its files quote no document


def bind_data_versions(
    filters: Sequence[DocumentFilter], context: PlanningContext
) -> tuple[DocumentFilter, ...]:
    return tuple(_bind_version(entry, context) if isinstance(entry, UserStep) else entry for entry in filters)


def copy_traces(filters: Sequence[DocumentFilter], checkpoints: CheckpointStore) -> None:
    """Copy the traces of reused runs, on which this run's checkpoints will depend after those are deleted."""
    if checkpoints.is_read_only:
        return
    for trace_prefix in _iter_trace_prefixes(filters):
        directory, _, name_prefix = trace_prefix.rpartition("/")
        for reused_directory in checkpoints.search_directories[1:]:
            for name, url in _list_traces(f"{reused_directory}/{TRACE_STEP}", name_prefix).items():
                filesystem.write_bytes(f"{directory}/{name}", filesystem.read_bytes(url))


def collect_step_files(filters: Sequence[DocumentFilter]) -> dict[str, str]:
    """Return the checksum of each path that the steps have read, by absolute path."""
    checksums: dict[str, str] = {}
    for trace_prefix in _iter_trace_prefixes(filters):
        directory, _, name_prefix = trace_prefix.rpartition("/")
        for url in _list_traces(directory, name_prefix).values():
            checksums |= _read_trace(url).checksums
    return {
        path: checksum
        for path, checksum in sorted(checksums.items())
        if os.path.isabs(path) and path.isprintable() and checksum != MISSING and not os.path.isdir(path)
    }


def _bind_version(step: UserStep, context: PlanningContext) -> UserStep:
    declared_paths = step.list_declared_files()
    declared_files = [
        list_url(filesystem.normalize_url(path), context.recipe.input).files for path in declared_paths or ()
    ]
    step_key = compute_cache_key(step.get_annotator(), declared_files, _list_library_versions())
    traces_by_version = _read_traces(step_key, context)
    untraced_use = None
    if declared_paths is None:
        traced_uses = (trace.untraced_use for traces in traces_by_version.values() for trace in traces)
        untraced_use = step.module.find_untraced_name() or next(filter(None, traced_uses), None)
    if untraced_use:
        log_status(
            f"The step {step.name} uses {untraced_use}, whose reads cannot be traced, so it runs again on "
            f"every attempt. To reuse its results, set {step.function_name}.data_files to what it reads."
        )
    get_checksum = functools.cache(compute_checksum)
    valid_versions = (
        version
        for version, traces in traces_by_version.items()
        if not untraced_use
        and all(get_checksum(path) == value for trace in traces for path, value in trace.checksums.items())
    )
    version = next(valid_versions, uuid.uuid4().hex)
    trace_prefix = f"{context.output_directory}/work/{TRACE_STEP}/{step_key}-{version}-"
    return dataclasses.replace(step, data_version=version, trace_prefix=trace_prefix)


def _read_traces(step_key: str, context: PlanningContext) -> dict[str, list[ReadTrace]]:
    """Return the step's traces by version, those of the output directory first."""
    traces_by_version = defaultdict[str, list[ReadTrace]](list)
    for run in (context.output_directory, *map(filesystem.normalize_url, context.options.reuse)):
        for name, url in _list_traces(f"{run}/work/{TRACE_STEP}", step_key).items():
            traces_by_version[name.split("-")[1]].append(_read_trace(url))
    return traces_by_version


def _list_traces(directory: str, name_prefix: str) -> dict[str, str]:
    """Return the URLs by file name."""
    names = sorted(filesystem.list_file_sizes(directory))
    return {name: f"{directory}/{name}" for name in names if name.startswith(name_prefix)}


def _read_trace(url: str) -> ReadTrace:
    return ReadTrace(**json.loads(filesystem.read_bytes(url)))  # orjson rejects a path that is not UTF-8


def _iter_trace_prefixes(filters: Sequence[DocumentFilter]) -> Iterator[str]:
    return (entry.trace_prefix for entry in filters if isinstance(entry, UserStep) and entry.trace_prefix)


def _list_library_versions() -> list[str]:
    return [
        entry.version for name in TRACED_LIBRARIES.values() for entry in metadata.distributions(name=name)
    ]
