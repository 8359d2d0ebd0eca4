"""Deletes the checkpoints that may hold blocked text: those written without the current block lists."""

import functools
import itertools
import re
from collections.abc import Sequence

from corpus.artifacts import Artifact
from corpus.io import filesystem
from jobs.stages.extract.blocking import DocumentBlocker
from jobs.stages.filter.annotation_cache import (
    SCORE_STEP,
    USER_STEP,
    copy_kept_annotations,
    list_annotation_files,
    list_outdated_files,
)
from jobs.stages.filter.step_versions import TRACE_STEP
from jobs.store.checkpoints import CheckpointStore, remove_checkpoint_files
from jobs.store.partitions import Partition

_MARKER_FILE = "blocklist.json"  # the checksum of the lists whose text is absent from work/
_CHECKPOINT_PATH = re.compile(r"(?P<step>[a-z][\w-]*)/[0-9a-f]{24}.*")
_STEPS_WITHOUT_TEXT = {"files", "crawls", "count", SCORE_STEP, TRACE_STEP}


def invalidate_marker(checkpoints: CheckpointStore, blocklist: Artifact | None) -> None:
    """Call this before reading with `blocklist`, which may keep text that the marker's lists block."""
    if not checkpoints.is_read_only and _read_marker(checkpoints) not in (
        None,
        blocklist and blocklist.sha256,
    ):
        filesystem.remove_files([f"{checkpoints.directory}/{_MARKER_FILE}"])


def purge_checkpoints(
    checkpoints: CheckpointStore,
    blocklist: Artifact,
    partitions: Sequence[Partition],
    read_prefixes: Sequence[str],
    input_urls: Sequence[str],
) -> None:
    """Delete all checkpoints with text, except the current reads and the step results of their kept rows."""
    if checkpoints.is_read_only or _read_marker(checkpoints) == blocklist.sha256:
        return
    root = f"{checkpoints.directory}/"
    # An input that is stored in work/, such as a DataFrame's rows, is not a checkpoint.
    input_steps = {url.removeprefix(root).partition("/")[0] for url in input_urls if url.startswith(root)}
    current_urls = {partition.url for partition in partitions} | {
        f"{prefix}.json" for prefix in read_prefixes
    }
    paths = list(filesystem.list_file_sizes(checkpoints.directory))  # without the copies that are made next
    current_urls |= _update_step_results(checkpoints, partitions)
    stale_urls = []
    for path in paths:
        match = _CHECKPOINT_PATH.fullmatch(path)
        if (
            match
            and match["step"] not in _STEPS_WITHOUT_TEXT | input_steps
            and root + path not in current_urls
        ):
            stale_urls.append(root + path)
    remove_checkpoint_files(stale_urls)
    filesystem.write_json(root + _MARKER_FILE, blocklist.sha256)


def purge_blocked_reads(
    checkpoints: CheckpointStore, blocklist: Artifact, partitions: Sequence[Partition]
) -> None:
    """Delete the reads in work/ that have a blocked row. `partitions` were read without `blocklist`."""
    if checkpoints.is_read_only:
        return
    own_partitions = [
        partition for partition in partitions if partition.url.startswith(f"{checkpoints.directory}/")
    ]
    task = functools.partial(_has_blocked_row, DocumentBlocker(blocklist))
    results = checkpoints.map_items("blocked_rows", "Finding blocked documents", task, own_partitions)
    path_prefixes = [partition.url.rpartition("-")[0] for partition in own_partitions]
    blocked_prefixes = set(itertools.compress(path_prefixes, (checkpoint.result for checkpoint in results)))
    urls = [
        partition.url
        for partition, path_prefix in zip(own_partitions, path_prefixes, strict=True)
        if path_prefix in blocked_prefixes
    ]
    remove_checkpoint_files([*(f"{path_prefix}.json" for path_prefix in blocked_prefixes), *urls])


def _has_blocked_row(blocker: DocumentBlocker, partition: Partition, _path_prefix: str) -> bool:
    batches = (batch for _, batch in partition.iter_rows(["source", "url"]))
    return any(blocker.get_drop_reasons(batch).null_count < len(batch) for batch in batches)


def _update_step_results(checkpoints: CheckpointStore, partitions: Sequence[Partition]) -> set[str]:
    """Copy the outdated results of user steps without their blocked rows. Return the current files."""
    step_directory = f"{checkpoints.directory}/{USER_STEP}/"
    urls_by_input = list_annotation_files(checkpoints)
    current_urls = set[str]()
    items = []
    for partition in partitions:
        urls = [url for url in urls_by_input.get(partition.input_key, ()) if url.startswith(step_directory)]
        outdated_urls = list_outdated_files(partition, urls)
        current_urls |= set(urls).difference(outdated_urls)
        if outdated_urls:
            items.append((partition, outdated_urls))
    if items:
        checkpoints.runner.map_items("Erasing blocked text", copy_kept_annotations, items)
    return current_urls


def _read_marker(checkpoints: CheckpointStore) -> str | None:
    url = f"{checkpoints.directory}/{_MARKER_FILE}"
    return str(filesystem.read_json(url)) if filesystem.path_exists(url) else None
