"""Reading of evaluation results, and their alignment with the examples of a run."""

import json
import re
from dataclasses import dataclass

import numpy as np

from contamination.benchmarks import catalogue, fields, harness, layouts
from contamination.benchmarks.catalogue import BenchmarkSpec
from contamination.benchmarks.fields import Record, get_field, to_text
from contamination.benchmarks.settings import BenchmarkSettings
from contamination.scores import metrics
from contamination.scores.run_benchmarks import RunBenchmark
from contamination.splits.files import read_example_lines
from contamination.splits.withheld import contains_question, normalize_text
from corpus.errors import CrawlmillError
from corpus.fields import MISSING
from corpus.readers.records import read_records

KEY_COLUMNS = ("index", "task", "doc_id")
MODEL_IO_COLUMNS = ("arguments", "resps", "filtered_resps")  # large and unused
NON_METRIC_COLUMNS = (*KEY_COLUMNS, *MODEL_IO_COLUMNS, "doc", "target", "filter")
DEFAULT_FILTER = "none"  # the harness's name for unfiltered responses


@dataclass(frozen=True, slots=True)
class AlignedScores:
    """The scores of one evaluation under one filter, by example index."""

    metric: str
    filter_name: str  # empty for the default filter
    is_harness_log: bool
    values: np.ndarray  # with `weights`, the fields of metrics.ExampleScore
    weights: np.ndarray


def read_results(url: str) -> list[Record]:
    """Return the rows of a results file, without prompts and responses. A log's rows gain `task`."""
    rows = [
        {column: value for column, value in row.items() if column not in MODEL_IO_COLUMNS}
        for row in read_records(url, expected_fields=(*KEY_COLUMNS, "score"))
    ]
    if not rows:
        raise CrawlmillError("the file contains no scores.\nCheck the path.")
    if harness.is_log_record(rows[0]):
        harness.validate_log(rows, url)
        task = harness.parse_task_name(url)
        return [row | {"task": task} for row in rows]
    if "index" not in rows[0] and "doc_id" not in rows[0]:
        raise CrawlmillError(
            f"the file has neither `index` nor `doc_id`, only {fields.format_field_paths(rows[:1])}.\n"
            "Pass a samples_*.jsonl file of lm-evaluation-harness, or a table with index and score."
        )
    return rows


def align_scores(
    rows: list[Record], benchmark: RunBenchmark, metric_option: str | None
) -> list[AlignedScores]:
    """Return the scores under each filter. `metric_option` is METRIC or, for a log, METRIC,FILTER."""
    is_harness_log = harness.is_log_record(rows[0])
    requested_metric = metric_option or ""
    requested_filter = ""
    if is_harness_log:
        requested_metric, _, requested_filter = requested_metric.partition(",")
    aligned_scores = []
    for filter_name, filter_rows in _group_by_filter(rows, requested_filter).items():
        ordered_rows = _order_by_example(filter_rows, benchmark)
        if is_harness_log:
            _verify_documents(ordered_rows, benchmark)
        metric_values = _get_metric_values(ordered_rows[0], is_harness_log)
        metric = metrics.select_metric(metric_values, requested_metric or None, is_table=not is_harness_log)
        scores = [_parse_row_score(row, metric, index) for index, row in enumerate(ordered_rows)]
        aligned_scores.append(
            AlignedScores(
                metric=metric,
                filter_name="" if filter_name == DEFAULT_FILTER else filter_name,
                is_harness_log=is_harness_log,
                values=np.array([score.value for score in scores]),
                weights=np.array([score.weight for score in scores]),
            )
        )
    return aligned_scores


def _group_by_filter(rows: list[Record], requested_filter: str) -> dict[str, list[Record]]:
    """Return the rows of each filter, or only those of a nonempty `requested_filter`."""
    rows_by_filter: dict[str, list[Record]] = {}
    for row in rows:
        rows_by_filter.setdefault(to_text(row.get("filter")), []).append(row)
    if not requested_filter:
        return rows_by_filter
    if requested_filter not in rows_by_filter:
        raise CrawlmillError(
            f"there is no filter {requested_filter!r}.\nUse one of: {', '.join(rows_by_filter)}."
        )
    return {requested_filter: rows_by_filter[requested_filter]}


def _get_metric_values(row: Record, is_harness_log: bool) -> Record:
    """Return the columns of `row` that may be metrics."""
    if is_harness_log and isinstance(row.get("metrics"), list):
        return {metric: row.get(metric) for metric in row["metrics"]}
    return {
        column: value
        for column, value in row.items()
        if column not in NON_METRIC_COLUMNS and not column.endswith("_hash")
    }


def _parse_row_score(row: Record, metric: str, example_index: int) -> metrics.ExampleScore:
    score = metrics.parse_score(metric, row.get(metric))
    if score is None:
        raise CrawlmillError(
            f"the {metric} of example {example_index} is {row.get(metric)!r:.60}, which is not a number.\n"
            "Provide a number such as 0.5 for every example, or select another --metric."
        )
    return score


def _parse_integer(row: Record, column: str) -> int:
    text = to_text(row.get(column)).strip()
    if not re.fullmatch(r"\d{1,18}(\.0+)?", text):
        raise CrawlmillError(f"a row has the {column} {text[:40]!r}.\nUse non-negative integers, from 0.")
    return int(text.partition(".")[0])


def _order_by_example(rows: list[Record], benchmark: RunBenchmark) -> list[Record]:
    """Return exactly one row per example, by example index. A single task may have any name in `rows`."""
    example_count = len(benchmark.statuses)
    has_several_tasks = len(benchmark.tasks) > 1
    has_harness_key = "doc_id" in rows[0] and rows[0].get("task")
    is_keyed_by_index = "index" in rows[0] and not has_harness_key
    if has_several_tasks and not is_keyed_by_index and not all(row.get("task") for row in rows):
        raise CrawlmillError(
            f"doc_id restarts in each of the {len(benchmark.tasks)} tasks of {benchmark.name}, "
            "and a row names no task.\n"
            "Keep the harness's file names, or add a `task` or an `index` column to a table."
        )
    rows_by_index: dict[int, Record] = {}
    for row in rows:
        if is_keyed_by_index:
            index = _parse_integer(row, "index")
            description = f"index {index}"
        else:
            doc_id = _parse_integer(row, "doc_id")
            task = to_text(row.get("task")).strip() if has_several_tasks else min(benchmark.tasks)
            index = benchmark.example_indices.get((task, doc_id), example_count)
            description = f"doc_id {doc_id} of {task}"
        if index >= example_count:
            raise CrawlmillError(
                f"a row scores {description}, which is not among the {example_count:,} examples of "
                f"{benchmark.name}.\nEvaluate the split that the run read, and number examples from 0."
            )
        if index in rows_by_index:
            raise CrawlmillError(f"{description} is scored twice.\nPass the results of one evaluation.")
        rows_by_index[index] = row
    for (task, doc_id), index in benchmark.example_indices.items():
        if index not in rows_by_index:
            raise CrawlmillError(
                f"the evaluation scores {len(rows_by_index):,} of the {example_count:,} examples of "
                f"{benchmark.name}; the first missing is doc_id {doc_id} of {task}.\n"
                "Evaluate without --limit or --samples, and pass every task's file."
            )
    return [rows_by_index[index] for index in range(example_count)]


def _verify_documents(rows: list[Record], benchmark: RunBenchmark) -> None:
    """Raise CrawlmillError unless each logged document contains the text of the run's example."""
    spec = catalogue.find_spec(benchmark.name)
    records = [json.loads(line) for line in read_example_lines(benchmark.directory, benchmark.statuses)]
    expected_texts = None
    if benchmark.has_published_text:
        expected_texts = _extract_expected_texts(records, rows[0]["doc"], spec)
    for index, row in enumerate(rows):
        document = layouts.preprocess_record(row["doc"], spec)
        document_text = normalize_text(layouts.strip_markup(to_text(document), spec))
        if expected_texts is None:
            if not contains_question(document_text, records[index]):
                raise _create_mismatch_error(row, benchmark, "has another question")
            continue
        for line in "\n".join(expected_texts[index]).splitlines():
            if normalize_text(line) not in document_text:
                raise _create_mismatch_error(row, benchmark, f"contains {line.strip()[:60]!r}")


def _create_mismatch_error(row: Record, benchmark: RunBenchmark, difference: str) -> CrawlmillError:
    return CrawlmillError(
        f"doc_id {row['doc_id']} of {row['task'] or benchmark.name} differs from the run's example, which "
        f"{difference}.\nTo check the scored examples, run `crawlmill overlap` with "
        f"--benchmark {benchmark.name}=LOG."
    )


def _extract_expected_texts(
    records: list[Record], logged_document: Record, spec: BenchmarkSpec | None
) -> list[tuple[str, ...]]:
    """Return the texts that the logged document for each record must contain, in any layout."""
    if spec and layouts.find_layout(records[0], spec):
        return layouts.extract_texts(records, spec, BenchmarkSettings()).rows
    text_paths = fields.infer_text_fields(records)
    # A task may drop or rename fields. Compare those that it kept, or else the question.
    compared_paths = [path for path in text_paths if get_field(logged_document, path) is not MISSING]
    if text_paths and not compared_paths:
        compared_paths = [text_paths[fields.find_question_index(text_paths, _read_rows(records, text_paths))]]
    return _read_rows(records, compared_paths)


def _read_rows(records: list[Record], paths: list[str]) -> list[tuple[str, ...]]:
    return [tuple(to_text(get_field(record, path)) for path in paths) for record in records]
