"""The benchmarks of a finished run, with the status of each example."""

from dataclasses import dataclass

from contamination.benchmarks.catalogue import find_spec, normalize_name
from contamination.splits.files import EXAMPLES_FILE
from corpus.errors import CrawlmillError
from corpus.io import parquet
from corpus.io.errors import translate_read_errors
from corpus.manifest import BenchmarkSummary
from corpus.manifest_reader import read_manifest


@dataclass(frozen=True, slots=True)
class TaskVariant:
    """How the doc_ids of a task of lm-evaluation-harness identify a run's examples."""

    template: str  # the logs of one evaluation share it
    run_task: str | None  # the task with the same doc_ids in the run; None if doc_id is the example's index


@dataclass(frozen=True, slots=True)
class RunBenchmark:
    name: str
    directory: str
    example_indices: dict[tuple[str, int], int]  # by task and doc_id
    tasks: frozenset[str]
    variants: dict[str, TaskVariant]  # by task name, for `tasks` and their variants in the catalogue
    statuses: list[str]  # by example index
    has_published_text: bool


def read_run_benchmarks(run_directory: str, requested_name: str | None) -> dict[str, RunBenchmark]:
    """Return the run's benchmarks by name: all of them, or only `requested_name`."""
    summaries = read_manifest(run_directory).benchmarks
    names = list(summaries)
    if not names:
        raise CrawlmillError(
            f"{run_directory} was checked against no benchmark.\n"
            "Run `crawlmill overlap` on it with --benchmark."
        )
    selected_names = [
        name for name in names if normalize_name(name) == normalize_name(requested_name or name)
    ]
    if not selected_names:
        raise CrawlmillError(
            f"{run_directory} has no benchmark {requested_name}.\n"
            f"Set --benchmark to one of: {', '.join(names)}."
        )
    with translate_read_errors(f"{run_directory}/benchmarks"):
        return {name: _read_benchmark(run_directory, name, summaries[name]) for name in selected_names}


def _list_task_variants(name: str, tasks: frozenset[str]) -> dict[str, TaskVariant]:
    spec = find_spec(name)
    run_template = spec.find_task_template(tasks) if spec else None
    if not (spec and run_template):
        return {task: TaskVariant("", task) for task in tasks}
    run_tasks = spec.list_tasks(run_template)
    variants = {}
    for template in spec.task_templates:
        variant_tasks = spec.list_tasks(template)
        if len(variant_tasks) == len(run_tasks):
            for task, run_task in zip(variant_tasks, run_tasks, strict=True):
                if run_task in tasks:
                    variants[task] = TaskVariant(template, run_task)
        elif len(variant_tasks) == 1:
            variants[template] = TaskVariant(template, None)
    return variants


def _read_benchmark(run_directory: str, name: str, summary: BenchmarkSummary) -> RunBenchmark:
    directory = f"{run_directory}/benchmarks/{name}"
    examples = parquet.read_file(f"{directory}/{EXAMPLES_FILE}", ["index", "task", "doc_id", "status"])
    columns = examples.sort_by("index").to_pydict()
    keys = zip(columns["task"], columns["doc_id"], strict=True)
    tasks = frozenset(columns["task"])
    return RunBenchmark(
        name=name,
        directory=directory,
        example_indices={key: index for index, key in enumerate(keys)},
        tasks=tasks,
        variants=_list_task_variants(name, tasks),
        statuses=columns["status"],
        has_published_text=summary.has_published_text,
    )
