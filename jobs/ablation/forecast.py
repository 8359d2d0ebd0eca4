"""Finds which stages a run would reuse, by executing it read-only until it needs its first new result.

A stage's cache keys depend on the results of the stages before it, so no later stage can be looked up.
"""

import contextlib
import dataclasses
import enum
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, override

from corpus.artifacts import Artifact
from corpus.io import filesystem
from corpus.io.errors import translate_read_errors
from corpus.manifest import LEDGER_FILE
from filters.annotations import AnnotatingFilter
from filters.base import DocumentFilter
from jobs.pipeline import execute_stages, find_current_manifest
from jobs.plan import Plan
from jobs.spark import session
from jobs.spark.runner import SparkRunner
from jobs.stages.base import RunContext
from jobs.stages.filter.annotation_cache import get_name_prefix, get_step_name
from jobs.stages.filter.task import filter_partition
from jobs.store.checkpoints import Checkpoint, CheckpointStore, Task, create_artifact_store
from jobs.store.output_access import inspect_output
from jobs.store.output_directory import OutputDirectory

SHARD_STAGE = "tokenize"  # its work is the published shards, which have no checkpoint that --reuse could read
_SHARD_STEP = "shards"


class Action(enum.StrEnum):
    REUSE = "reuse"
    RUN = "run"
    RUN_ON_CHANGE = "run on change"  # it follows a stage that runs, and is reused where its input is the same


@dataclasses.dataclass(frozen=True)
class StepForecast:
    name: str
    task_count: int
    reused_count: int


@dataclasses.dataclass(frozen=True)
class StageForecast:
    name: str
    action: Action
    steps: Sequence[StepForecast] = ()  # up to the first with a missing task


@dataclasses.dataclass(frozen=True)
class RunForecast:
    stages: list[StageForecast]
    is_up_to_date: bool = False  # the run would write nothing


class _MissingResultError(Exception):
    """The run would compute something here."""


class _SkippedWriteError(Exception):
    """The driver would write small files here, as it does in every attempt."""


class _ReadOnlyRunner(SparkRunner):
    @property
    @override
    def spark(self) -> NoReturn:
        raise _MissingResultError

    @property
    @override
    def core_count(self) -> int:
        return session.get_local_core_count()


class _ReadOnlyCheckpoints(CheckpointStore):
    is_read_only = True

    def __init__(self, plan: Plan, runner: SparkRunner, scratch_directory: str) -> None:
        super().__init__(plan.context.output_directory, plan.reused_runs, runner)
        self._scratch_directory = scratch_directory
        self.steps: list[StepForecast] = []

    @override
    def map_keyed_items[Item, Result](
        self,
        step: str,
        label: str,
        task: Task[Item, Result],
        keys: Sequence[str],
        items: Sequence[Item],
        weights: Sequence[float] | None = None,
        is_valid: Callable[[Result], bool] = lambda _: True,
        *_: Any,
        **__: Any,
    ) -> list[Checkpoint[Result]]:
        if isinstance(task, functools.partial) and task.func is filter_partition:
            self.steps += _count_stored_annotations(task.args[0], items)
        return self._load_all(step, keys, is_valid)

    @override
    def run_once[Result](self, step: str, key: str, function: Callable[[str], Result]) -> Checkpoint[Result]:
        return self._load_all(step, [key], lambda _: True)[0]

    @override
    def write_artifact(self, data: bytes) -> Artifact:
        artifacts = create_artifact_store(self._scratch_directory)
        artifact = artifacts.add_bytes(data)
        artifacts.flush()
        return artifact

    def _load_all(
        self, step: str, keys: Sequence[str], is_valid: Callable[[Any], bool]
    ) -> list[Checkpoint[Any]]:
        stored = self.load_checkpoints(step, keys)
        checkpoints = [stored[key] for key in keys if key in stored and is_valid(stored[key].result)]
        if keys:
            self.steps.append(StepForecast(step, len(keys), len(checkpoints)))
        if len(checkpoints) < len(keys):
            raise _MissingResultError
        return checkpoints


class _ReadOnlyOutput(OutputDirectory):
    def __init__(self, url: str) -> None:
        super().__init__(url, *inspect_output(url), check_lock=lambda: None)
        self.reused_steps: set[str] = set()

    @override
    def claim_paths(self, name: str, key: str, paths: Sequence[str]) -> str:
        raise _SkippedWriteError

    @override
    def write_outputs(
        self, step: str, key: str, paths: Sequence[str], task_count: int, result_type: type[Any], *_: Any
    ) -> list[Checkpoint[Any]]:
        checkpoints = self.find_outputs(step, key, paths, task_count, result_type)
        if checkpoints is None:
            raise _MissingResultError
        self.reused_steps.add(step)
        return checkpoints


def _count_stored_annotations(filters: Sequence[DocumentFilter], items: Sequence[Any]) -> list[StepForecast]:
    """Return for each scorer and user step how many of `items`, the filter's inputs, have stored results."""
    steps = []
    for entry in filters:
        if isinstance(entry, AnnotatingFilter) and entry.get_annotator() is not None:
            prefixes = (get_name_prefix(entry, item.partition) for item in items)
            stored_count = sum(
                any(prefix in url for url in item.annotation_urls)
                for prefix, item in zip(prefixes, items, strict=True)
            )
            steps.append(StepForecast(get_step_name(entry), len(items), stored_count))
    return steps


def forecast_run(plan: Plan, scratch_directory: str) -> RunForecast:
    """Return what each stage would do. `scratch_directory` must be the work directory of `create_plan`."""
    directory = plan.context.output_directory
    output = _ReadOnlyOutput(directory)
    if find_current_manifest(plan, output):
        return RunForecast([StageForecast(name, Action.REUSE) for name in plan.stages], is_up_to_date=True)
    if not (plan.reused_runs or filesystem.path_exists(f"{directory}/{LEDGER_FILE}")):
        return RunForecast([StageForecast(name, Action.RUN) for name in plan.stages])

    plan.context.artifacts.flush()
    forecasts: dict[str, StageForecast] = {}
    with _ReadOnlyRunner(scratch_directory, plan.context.recipe.spark) as runner:
        checkpoints = _ReadOnlyCheckpoints(plan, runner, scratch_directory)

        @contextlib.contextmanager
        def record_stage(name: str) -> Iterator[None]:
            checkpoints.steps = []
            action = Action.RUN
            try:
                with contextlib.suppress(_SkippedWriteError):
                    yield
                action = Action.REUSE
            finally:
                forecasts.setdefault(name, StageForecast(name, action, checkpoints.steps))

        with contextlib.suppress(_MissingResultError), translate_read_errors(directory):
            execute_stages(plan, RunContext(checkpoints, output), record_stage)
    if _SHARD_STEP not in output.reused_steps:
        is_undecided = SHARD_STAGE not in forecasts and output.previous_manifest is not None
        forecasts[SHARD_STAGE] = StageForecast(
            SHARD_STAGE, Action.RUN_ON_CHANGE if is_undecided else Action.RUN
        )
    return RunForecast(
        [forecasts.get(name, StageForecast(name, Action.RUN_ON_CHANGE)) for name in plan.stages]
    )
