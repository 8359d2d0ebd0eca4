"""Checkpoints in work/: each task's result, stored under a key derived from everything that it reads."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import orjson

from corpus.artifacts import Artifact, ArtifactStore
from corpus.io import filesystem
from jobs.spark.runner import SparkRunner
from jobs.spark.task import get_attempt_number
from jobs.store.cache_keys import compute_cache_key

# Takes an item and the prefix for the files that it writes. Its result must survive a JSON round trip.
type Task[Item, Result] = Callable[[Item, str], Result]


@dataclasses.dataclass(frozen=True)
class Checkpoint[Result]:
    """A finished task. Its files start with `path_prefix`; `result` is written last, as its .json."""

    path_prefix: str
    result: Result

    def get_cache_key(self) -> str:
        return self.path_prefix.rpartition("/")[2]


class CheckpointStore:
    """Runs tasks that have no checkpoint in this output directory or in one of the `reused_runs`."""

    is_read_only = False  # True in a dry run, in which a stage must not write or delete any file itself

    def __init__(self, output_directory: str, reused_runs: Sequence[str], runner: SparkRunner) -> None:
        self.directory = f"{output_directory}/work"
        self.runner = runner
        self.search_directories = [self.directory, *(f"{run}/work" for run in reused_runs)]

    def map_items[Item, Result](
        self,
        step: str,
        label: str,
        task: Task[Item, Result],
        items: Sequence[Item],
        weights: Sequence[float] | None = None,
    ) -> list[Checkpoint[Result]]:
        """Return a checkpoint of `task(item, path_prefix)` for each item, running the missing ones on Spark.

        `task` is a module-level function, a `functools.partial` of one, or a dataclass's method. The key
        covers it and the item, so a task cannot read a setting that is not in its key.
        """
        task_key = compute_cache_key(task)
        keys = [compute_cache_key(task_key, item) for item in items]
        return self.map_keyed_items(step, label, task, keys, items, weights)

    def map_keyed_items[Item, Result](
        self,
        step: str,
        label: str,
        task: Task[Item, Result],
        keys: Sequence[str],
        items: Sequence[Item],
        weights: Sequence[float] | None = None,
        is_valid: Callable[[Result], bool] = lambda _: True,
        max_tasks: int | None = None,
    ) -> list[Checkpoint[Result]]:
        """Like `map_items`, for a step that must parse its `keys` later, or reject results by `is_valid`."""
        stored = self.load_checkpoints(step, keys)
        checkpoints = {key: checkpoint for key, checkpoint in stored.items() if is_valid(checkpoint.result)}
        invalid_keys = stored.keys() - checkpoints.keys()
        filesystem.remove_files([f"{self.directory}/{step}/{key}.json" for key in invalid_keys])
        missing = {key: index for index, key in enumerate(keys) if key not in checkpoints}
        new_checkpoints = run_tasks(
            self.runner,
            label,
            task,
            {f"{self.directory}/{step}/{key}": items[index] for key, index in missing.items()},
            [weights[index] for index in missing.values()] if weights else None,
            max_tasks,
        )
        checkpoints.update(zip(missing, new_checkpoints, strict=True))
        return [checkpoints[key] for key in keys]

    def run_once[Result](self, step: str, key: str, function: Callable[[str], Result]) -> Checkpoint[Result]:
        """Return the checkpoint for `key`, calling `function(path_prefix)` on the driver if there is none."""
        if checkpoint := self.load_checkpoints(step, [key]).get(key):
            return checkpoint
        path_prefix = f"{self.directory}/{step}/{key}"
        return save_checkpoint(path_prefix, function(path_prefix))

    def list_keys(self, step: str) -> list[str]:
        return list(_find_path_prefixes(self.search_directories, step))

    def load_checkpoints(self, step: str, keys: Sequence[str]) -> dict[str, Checkpoint[Any]]:
        return read_checkpoints(self.search_directories, step, keys)

    def write_artifact(self, data: bytes) -> Artifact:
        """Make `data`, which a stage computed while running, readable by workers."""
        artifacts = create_artifact_store(self.directory)
        artifact = artifacts.add_bytes(data)
        artifacts.flush()
        return artifact


def create_artifact_store(work_directory: str) -> ArtifactStore:
    return ArtifactStore(f"{work_directory}/files")


def read_checkpoints(
    work_directories: Sequence[str], step: str, keys: Sequence[str]
) -> dict[str, Checkpoint[Any]]:
    """Return the existing checkpoints among `keys`. An earlier directory takes precedence."""
    available = _find_path_prefixes(work_directories, step)
    path_prefixes = {key: available[key] for key in keys if key in available}
    with ThreadPoolExecutor(filesystem.REQUEST_THREAD_COUNT) as pool:
        return dict(zip(path_prefixes, pool.map(_read_checkpoint, path_prefixes.values()), strict=True))


def save_checkpoint[Result](path_prefix: str, result: Result) -> Checkpoint[Result]:
    """Mark the files at `path_prefix` as finished. The returned result is as a resumed run would read it."""
    data = orjson.dumps(result)
    filesystem.write_bytes(f"{path_prefix}.json", data)
    return Checkpoint(path_prefix, orjson.loads(data))


def remove_checkpoint_files(urls: Sequence[str]) -> None:
    """Delete the results first, so that a kill cannot leave a checkpoint without its files."""
    filesystem.remove_files([url for url in urls if url.endswith(".json")])
    filesystem.remove_files([url for url in urls if not url.endswith(".json")])


def run_tasks[Item, Result](
    runner: SparkRunner,
    label: str,
    task: Task[Item, Result],
    items_by_prefix: Mapping[str, Item],
    weights: Sequence[float] | None = None,
    max_tasks: int | None = None,
) -> list[Checkpoint[Result]]:
    """Run `task` on Spark for each item, and save each result as a checkpoint."""
    function = functools.partial(_run_task, task)
    return runner.map_items(label, function, list(items_by_prefix.items()), weights, max_tasks)


def _run_task[Item, Result](task: Task[Item, Result], prefixed_item: tuple[str, Item]) -> Checkpoint[Result]:
    path_prefix, item = prefixed_item
    # A Spark task may hold thousands of items. Its retry skips those that the failed attempt finished.
    if get_attempt_number() and filesystem.path_exists(f"{path_prefix}.json"):
        return _read_checkpoint(path_prefix)
    return save_checkpoint(path_prefix, task(item, path_prefix))


def _read_checkpoint(path_prefix: str) -> Checkpoint[Any]:
    return Checkpoint(path_prefix, filesystem.read_json(f"{path_prefix}.json"))


def _find_path_prefixes(work_directories: Sequence[str], step: str) -> dict[str, str]:
    path_prefixes = {}
    for directory in reversed(work_directories):
        for name in filesystem.list_file_sizes(f"{directory}/{step}"):
            if name.endswith(".json"):
                key = name.removesuffix(".json")
                path_prefixes[key] = f"{directory}/{step}/{key}"
    return path_prefixes
