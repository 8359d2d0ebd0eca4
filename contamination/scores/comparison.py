"""The change in a model's score when only the clean split is scored."""

import functools
import math
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from contamination.benchmarks import catalogue, file_selection, harness
from contamination.benchmarks.errors import prefix_errors
from contamination.benchmarks.fields import Record, to_text
from contamination.scores import results
from contamination.scores.metrics import aggregate_scores
from contamination.scores.run_benchmarks import RunBenchmark, read_run_benchmarks
from contamination.splits.files import is_in_clean_split
from corpus.errors import CrawlmillError
from corpus.io import filesystem

RESAMPLE_COUNT = 2000
MAX_BATCH_ELEMENTS = 1 << 20  # resamples times examples; bounds the bootstrap's memory
INTERVAL_PERCENTILES = (2.5, 97.5)
ERROR_PREFIX = "Results"


@dataclass(frozen=True, slots=True)
class Comparison:
    """One row of `compare-scores`; the field names are its JSON keys. An undefined value is None."""

    benchmark: str
    results: str  # the file, or the directory of a multi-task evaluation
    metric: str  # followed by a comma and the harness's filter, if any
    total: int
    dirty: int
    clean: int
    clean_share: float
    all_score: float | None
    dirty_score: float | None
    clean_score: float | None
    change: float | None  # (clean - all) / |all|
    low: float | None  # the 95% bootstrap interval of `change`
    high: float | None


def compare_scores(
    run_directory: str,
    result_paths: list[str],
    benchmark: str | None = None,
    metric: str | None = None,
    seed: int = 0,
) -> list[Comparison]:
    """Return one comparison per evaluation and filter.

    A directory's logs of one variant of a multi-task benchmark are one evaluation, as is any other file.
    """
    benchmarks = read_run_benchmarks(filesystem.normalize_url(run_directory), benchmark)
    urls = [url for path in result_paths for url in _list_result_files(path, benchmarks)]
    rows_by_evaluation: dict[tuple[str, str, str], list[Record]] = {}
    for url in dict.fromkeys(urls):
        with prefix_errors(ERROR_PREFIX, url):
            rows = results.read_results(url)
            scored_benchmark = _identify_benchmark(rows, url, benchmarks)
        location = url
        template = ""
        if len(scored_benchmark.tasks) > 1 and harness.is_log_record(rows[0]):
            location = url.rpartition("/")[0]
            if variant := scored_benchmark.variants.get(rows[0]["task"]):
                template = variant.template
                rows = [row | {"task": variant.run_task, "index": row["doc_id"]} for row in rows]
        rows_by_evaluation.setdefault((scored_benchmark.name, location, template), []).extend(rows)
    comparisons = []
    variant_counts = Counter((name, location) for name, location, _ in rows_by_evaluation)
    for (name, location, template), rows in rows_by_evaluation.items():
        if template and variant_counts[name, location] > 1:
            location = f"{location}/samples_{template.replace(catalogue.SUBJECT, '*')}_*"
        with prefix_errors(ERROR_PREFIX, location):
            scores_by_filter = results.align_scores(rows, benchmarks[name], metric)
        for scores in scores_by_filter:
            comparisons.append(_build_comparison(benchmarks[name], location, scores, seed))
    return comparisons


def _list_result_files(path: str, benchmarks: dict[str, RunBenchmark]) -> list[str]:
    """Return the logs of the run's tasks at `path`, or all data files if there is no such log."""
    url = filesystem.normalize_url(path)
    with prefix_errors(ERROR_PREFIX, url):
        file_urls = file_selection.resolve_files(url, spec=None)
    tasks = {task for benchmark in benchmarks.values() for task in benchmark.variants}
    return [file_url for file_url in file_urls if harness.parse_task_name(file_url) in tasks] or file_urls


def _identify_benchmark(rows: list[Record], url: str, benchmarks: dict[str, RunBenchmark]) -> RunBenchmark:
    """Return the benchmark that a file scores: the only one, else by task, else by file name."""
    task = to_text(rows[0].get("task")).strip()
    file_stem = catalogue.normalize_name(filesystem.get_file_name(url).partition(".")[0])
    candidates = list(benchmarks.values())
    if len(candidates) > 1:
        task_matches = [benchmark for benchmark in candidates if task in benchmark.variants]
        name_matches = [
            benchmarks[name] for name in benchmarks if catalogue.normalize_name(name) == file_stem
        ]
        candidates = task_matches or name_matches
    if len(candidates) != 1:
        subject = f"the task {task}" if task else "the file"
        raise CrawlmillError(
            f"cannot determine the benchmark of {subject}.\n"
            f"Set --benchmark to one of: {', '.join(benchmarks)}."
        )
    return candidates[0]


def _build_comparison(
    benchmark: RunBenchmark, location: str, scores: results.AlignedScores, seed: int
) -> Comparison:
    is_dirty = np.array(benchmark.statuses) == "dirty"
    is_clean = np.array([is_in_clean_split(status) for status in benchmark.statuses])
    harness_metric = scores.metric if scores.is_harness_log else None
    compute_change = functools.partial(_compute_relative_change, harness_metric)
    samples = (scores.values, scores.weights, is_clean)

    def compute_score(mask: np.ndarray) -> float | None:
        return _to_finite_float(aggregate_scores(harness_metric, scores.values[mask], scores.weights[mask]))

    change = _to_finite_float(compute_change(*samples))
    low, high = (None, None) if change is None else _bootstrap_interval(samples, compute_change, seed)
    return Comparison(
        benchmark=benchmark.name,
        results=filesystem.redact_url(location),
        metric=f"{scores.metric},{scores.filter_name}" if scores.filter_name else scores.metric,
        total=len(is_dirty),
        dirty=int(is_dirty.sum()),
        clean=int(is_clean.sum()),
        clean_share=float(is_clean.mean()),
        all_score=compute_score(np.ones_like(is_dirty)),
        dirty_score=compute_score(is_dirty),
        clean_score=compute_score(is_clean),
        change=change,
        low=low,
        high=high,
    )


def _compute_relative_change(
    harness_metric: str | None, values: np.ndarray, weights: np.ndarray, is_clean: np.ndarray
) -> np.ndarray:
    """Return (clean score - overall score) / |overall score| over the last axis."""
    overall_score = aggregate_scores(harness_metric, values, weights)
    clean_score = aggregate_scores(harness_metric, values * is_clean, weights * is_clean)
    with np.errstate(all="ignore"):
        return (clean_score - overall_score) / np.abs(overall_score)


def _bootstrap_interval(
    samples: Sequence[np.ndarray], statistic: Callable[..., np.ndarray], seed: int
) -> tuple[float, float]:
    """Return the 95% percentile interval of `statistic`, which reduces the last axis of `samples`.

    The resampling is paired, because the clean examples are a subset of all examples. SciPy's own interval
    is NaN if any resample has no clean example or a score of zero, so the percentiles are taken here, over
    the finite resamples.
    """
    example_count = len(samples[0])
    if example_count == 1:  # SciPy requires two observations; every resample would be the sample itself
        value = float(statistic(*samples))
        return value, value
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        distribution = stats.bootstrap(
            samples,
            lambda *resamples, axis: statistic(*resamples),
            n_resamples=RESAMPLE_COUNT,
            batch=max(1, MAX_BATCH_ELEMENTS // example_count),
            paired=True,
            method="percentile",
            rng=np.random.default_rng(seed),
        ).bootstrap_distribution
    low, high = np.percentile(distribution[np.isfinite(distribution)], INTERVAL_PERCENTILES)
    return float(low), float(high)


def _to_finite_float(value: np.ndarray) -> float | None:
    return float(value) if math.isfinite(value) else None
