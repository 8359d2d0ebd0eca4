"""The two operations that crawlmill runs on Spark: mapping a function over items, and shuffling batches."""

import contextlib
import dataclasses
import functools
import heapq
import itertools
import math
import pickle
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from corpus.io import filesystem
from corpus.io.scratch import create_scratch_directory
from jobs.spark import cluster, progress, session, task
from jobs.spark.errors import translate_job_error
from jobs.spark.file_exchange import exchange_through_files
from jobs.spark.query import BatchFunction, Query, build_destinations
from jobs.spark.settings import SparkSettings
from jobs.spark.shared_list import SharedList
from jobs.spark.shuffle import PartitionedStep, choose_intermediate_count, insert_routers
from jobs.spark.task import DRIVER, InputBatches, Message

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

# Small items share a task, since a task costs about 25 ms. Each core gets several unless they would be tiny.
MAX_TASK_BYTES = 256 << 20
MIN_TASK_BYTES = 32 << 20
TARGET_TASKS_PER_CORE = 8
_JOB_DESCRIPTION = "spark.job.description"


class SparkRunner:
    """Starts Spark at the first job, so a run that is fully cached starts no JVM."""

    def __init__(
        self, work_directory: str, settings: SparkSettings, spark: SparkSession | None = None
    ) -> None:
        self._work_directory = work_directory
        self._settings = settings
        self._spark = spark
        self._exit_stack = contextlib.ExitStack()
        self._stage_name = ""
        self.is_started = False
        self.start_seconds = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    @functools.cached_property
    def _scratch_directory(self) -> Path:
        # The system's temporary directory is often small or in memory. Spark splits its paths at commas.
        if not filesystem.is_local(self._work_directory) or "," in self._work_directory:
            return Path(self._exit_stack.enter_context(create_scratch_directory("spark")).path)
        directory = tempfile.TemporaryDirectory(
            prefix=filesystem.TEMPORARY_PREFIX, dir=self._work_directory, ignore_cleanup_errors=True
        )
        return Path(self._exit_stack.enter_context(directory))

    @property
    def spark(self) -> SparkSession:
        session.ignore_pandas_warning()
        if self._spark is None:
            start_time = time.monotonic()
            with progress.show_activity("Starting Spark"):
                new_session = session.start_session(self._settings, self._scratch_directory)
                self._spark = self._exit_stack.enter_context(new_session)
            self.start_seconds = time.monotonic() - start_time
        if not self.is_started:
            cluster.check_spark_version(self._spark.version)
            self.is_started = True
        return self._spark

    @property
    def core_count(self) -> int:
        """It may decide how work is divided, but never a result."""
        context = session.get_spark_context(self.spark)
        if context and str(context.master).startswith("local"):
            return int(context.defaultParallelism)
        settings = {
            name: value for name in cluster.CORE_SETTINGS if (value := self.spark.conf.get(name, None))
        }
        return cluster.estimate_core_count(settings, int(context.defaultParallelism) if context else None)

    @contextlib.contextmanager
    def name_stage(self, stage_name: str) -> Iterator[None]:
        """Put `stage_name` in the names of the block's jobs in Spark's UI."""
        self._stage_name = stage_name
        try:
            yield
        finally:
            self._stage_name = ""

    def share_items[Item](self, items: Sequence[Item]) -> SharedList[Item]:
        """Return `items` in a form that adds little to a task's size. It is valid until the runner exits."""
        url = create_temporary_url(self._work_directory)
        shared_items = SharedList(items, url)
        if shared_items.is_stored:
            self._exit_stack.callback(_remove_temporary_file, url)
        return shared_items

    def map_items[Item, Result](
        self,
        label: str,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        weights: Sequence[float] | None = None,
        max_tasks: int | None = None,
    ) -> list[Result]:
        """Return the small result of `function` for each item. `weights` are the items' sizes in bytes."""
        if not items:
            return []
        indexed_items = list(enumerate(items))
        if max_tasks and str(self.spark.conf.get("spark.speculation", None)).lower() == "true":
            max_tasks = max(1, max_tasks // 2)  # each task may run twice at once
        if max_tasks and len(items) > max_tasks:
            task_items = [indexed_items[offset::max_tasks] for offset in range(max_tasks)]
        elif weights:
            task_items = _divide_items(indexed_items, weights, self.core_count)
        else:
            task_items = [[item] for item in indexed_items]
        pipeline = self.map_partitions(functools.partial(_send_results, function), task_items)
        results = dict(pipeline.collect_results(label, sum(weights or ())))
        return [results[index] for index in range(len(items))]

    def map_partitions[Item](
        self, function: Callable[[Item], Iterable[Message]], items: Sequence[Item]
    ) -> ShufflePipeline:
        """Return a pipeline whose first step has one task for each item."""
        step = functools.partial(_apply_to_item, function, self.share_items(items))
        return ShufflePipeline(self, (PartitionedStep(len(items), step),))

    def run_steps(self, steps: Sequence[PartitionedStep], label: str, total_weight: float) -> list[Any]:
        """Run `steps` as one Spark job, and return the values that they sent to the driver."""
        with exchange_through_files(self.spark, insert_routers(steps)) as job_steps:
            return self._run_job(job_steps, label, total_weight)

    def _run_job(self, steps: Sequence[PartitionedStep], label: str, total_weight: float) -> list[Any]:
        spark = self.spark
        progress_directory = tempfile.mkdtemp(dir=self._scratch_directory)
        abort_marker = create_temporary_url(self._work_directory)
        filesystem.write_bytes(abort_marker, b"")
        frame = _build_frame(spark, steps, progress_directory, abort_marker)
        task_count = sum(step.partition_count for step in steps)
        monitor = _JobMonitor(spark, Path(progress_directory), task_count, total_weight)
        has_large_query = total_weight > MIN_TASK_BYTES and any(step.query for step in steps)
        job_name = f"crawlmill {self._stage_name}".rstrip() + f": {label}"
        try:
            with (
                _name_jobs(spark, job_name),
                session.enable_codegen(spark) if has_large_query else contextlib.nullcontext(),
                progress.track_progress(label, monitor.get_fraction, total_weight),
            ):
                return [pickle.loads(row.body) for row in frame.collect()]
        except Exception as error:
            raise translate_job_error(error, label, f"{self._work_directory}/failure.log") from error
        finally:
            _remove_temporary_file(abort_marker)


@dataclasses.dataclass(frozen=True)
class ShufflePipeline:
    """Steps with a shuffle between each two. Messages arrive in any order, and any task may be retried."""

    runner: SparkRunner
    steps: tuple[PartitionedStep, ...]

    def shuffle_and_map(
        self,
        partition_count: int,
        function: Callable[..., Iterable[Message]],
        *args: Any,
        query: Query | None = None,
    ) -> ShufflePipeline:
        """Add a step that calls `function(*args, index, input_batches)` for each partition, even if empty."""
        step = PartitionedStep(partition_count, functools.partial(function, *args), query)
        return ShufflePipeline(self.runner, (*self.steps, step))

    def collect_results(self, label: str, total_weight: float = 0) -> list[Any]:
        """Run the steps, and return the values that any of them sent to the driver."""
        return self.runner.run_steps(self.steps, label, total_weight)


def _build_frame(
    spark: SparkSession, steps: Sequence[PartitionedStep], progress_directory: str, abort_marker: str
) -> DataFrame:
    """Return the DataFrame of the messages that `steps` send to the driver."""
    from pyspark.sql import functions
    from pyspark.sql.pandas.types import from_arrow_schema

    def bind_task(step: PartitionedStep, next_count: int) -> BatchFunction:
        run = functools.partial(task.run_task, step.function, next_count, progress_directory, abort_marker)
        return step.query.wrap_receiver(run) if step.query else run

    message_schema = from_arrow_schema(task.MESSAGES)
    frame = build_destinations(spark, steps[0].partition_count, steps[0].partition_count)
    frame = frame.withColumn("body", functions.lit(b""))
    for step, next_step in itertools.pairwise(steps):
        next_count = next_step.partition_count
        if next_step.query:
            query_count = choose_intermediate_count(step.partition_count, next_count)
            frame = next_step.query.apply_to_output(frame, bind_task(step, 0), query_count, next_count)
        else:
            frame = frame.mapInArrow(bind_task(step, next_count), message_schema)
        frame = frame.repartitionById(next_count, functions.col("destination"))
    return frame.mapInArrow(bind_task(steps[-1], 0), message_schema)


def create_temporary_url(directory: str) -> str:
    """Return an unused URL in `directory`. The next run removes whatever a killed run leaves there."""
    return f"{directory}/{filesystem.TEMPORARY_PREFIX}{uuid.uuid4().hex}"


def _remove_temporary_file(url: str) -> None:
    with contextlib.suppress(Exception):  # the next run removes temporary files
        filesystem.remove_files([url])


@contextlib.contextmanager
def _name_jobs(spark: SparkSession, label: str) -> Iterator[None]:
    """Show `label` in Spark's UI for the block's jobs. The session may be the caller's, so it is restored."""
    context = session.get_spark_context(spark)
    if context is None:
        yield
        return
    previous_label = context.getLocalProperty(_JOB_DESCRIPTION)
    context.setLocalProperty(_JOB_DESCRIPTION, label)
    yield  # after an error the JVM may be unreachable, so the label stays
    context.setLocalProperty(_JOB_DESCRIPTION, previous_label)  # type: ignore[arg-type]


def _divide_items[Item](items: Sequence[Item], weights: Sequence[float], core_count: int) -> list[list[Item]]:
    """Return the items of each task. The tasks have similar weights, and the cores get equally many."""
    core_weight = sum(weights) / core_count
    tasks_per_core = max(1, min(int(core_weight // MIN_TASK_BYTES), TARGET_TASKS_PER_CORE))
    tasks_per_core = max(tasks_per_core, math.ceil(core_weight / MAX_TASK_BYTES))
    task_count = min(len(items), tasks_per_core * core_count)
    task_items: list[list[Item]] = [[] for _ in range(task_count)]
    loads = [(0.0, 0, task_index) for task_index in range(task_count)]  # a heap of weights and item counts
    for weight, item in sorted(zip(weights, items, strict=True), key=lambda pair: -pair[0]):
        task_weight, item_count, task_index = loads[0]
        heapq.heapreplace(loads, (task_weight + weight, item_count + 1, task_index))
        task_items[task_index].append(item)
    return task_items


def group_by_weight[Item](
    items: Sequence[Item], weights: Sequence[float], target_weight: float
) -> list[list[Item]]:
    """Return groups of adjacent items, each ended where its total is closest to `target_weight`."""
    groups: list[list[Item]] = []
    group_weight = 0.0
    for item, weight in zip(items, weights, strict=True):
        if not groups or (group_weight and group_weight + weight / 2 > target_weight):
            groups.append([])
            group_weight = 0
        groups[-1].append(item)
        group_weight += weight
    return groups


class _JobMonitor:
    """Estimates a job's progress from its tasks' progress files, or else from the finished task count."""

    def __init__(
        self, spark: SparkSession, progress_directory: Path, task_count: int, total_weight: float
    ) -> None:
        context = session.get_spark_context(spark)
        self._tracker = context.statusTracker() if context else None
        self._progress_directory = progress_directory
        self._task_count = task_count
        self._total_weight = total_weight
        self._finished_tasks_by_stage: dict[int, int] = {}
        self._weight_by_task: dict[str, float] = {}

    def get_fraction(self) -> float:
        if self._tracker:
            for stage_id in self._tracker.getActiveStageIds():
                if stage_info := self._tracker.getStageInfo(stage_id):
                    self._finished_tasks_by_stage[stage_id] = stage_info.numCompletedTasks
        for path in self._progress_directory.iterdir():
            with contextlib.suppress(ValueError):  # it is being written
                self._weight_by_task[path.name] = float(path.read_text())
        if self._weight_by_task and self._total_weight:
            return min(1, sum(self._weight_by_task.values()) / self._total_weight)
        return min(1, sum(self._finished_tasks_by_stage.values()) / self._task_count)


def _apply_to_item[Item](
    function: Callable[[Item], Iterable[Message]], items: SharedList[Item], index: int, _: InputBatches
) -> Iterable[Message]:
    return function(items[index])


def _send_results[Item](
    function: Callable[[Item], object], indexed_items: list[tuple[int, Item]]
) -> Iterator[Message]:
    for index, item in indexed_items:
        yield DRIVER, (index, function(item))
