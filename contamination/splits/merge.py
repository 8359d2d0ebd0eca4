"""Merges the benchmark splits of finished runs, for a corpus or a model that has the text of all of them."""

import dataclasses
import functools
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from contamination.ngrams.match_counts import EVIDENCE_TYPE
from contamination.splits.files import (
    CLEAN_FILE,
    DIRTY_FILE,
    EXAMPLES_FILE,
    RESTORE_REMEDY,
    get_benchmark_path,
    read_example_lines,
)
from contamination.splits.status import ExampleStatus, record_overlap
from contamination.splits.summary import BenchmarkIdentity
from contamination.splits.writer import ClassifiedBenchmark, write_classified_benchmarks
from corpus.errors import CrawlmillError
from corpus.io import filesystem, parquet
from corpus.manifest import BenchmarkSummary
from corpus.manifest_reader import read_manifest
from corpus.origins import add_origin_prefix
from corpus.schema import replace_columns

# Two runs checked the same examples if these fields of BenchmarkSummary are equal.
_COMPARED_FIELDS = ("sha256", "fields", "unit", "n", "total")
# An example that one run could not check may be in that run's text, so it is neither removed nor clean.
_STATUS_PRECEDENCE = ("dirty", "too_short", "removed", "clean")

type EvidenceFilter = Callable[[pa.Array], pa.Array]  # maps a stored `evidence` column


@dataclasses.dataclass(frozen=True)
class StoredSplits:
    """One benchmark's files in an output directory."""

    run_directory: str
    name: str
    summary: BenchmarkSummary
    origin_prefix: str = ""  # added to the documents that are cited as evidence
    evidence_filters: Sequence[EvidenceFilter] = ()

    def load_benchmark(self) -> ClassifiedBenchmark:
        directory = f"{self.run_directory}/{get_benchmark_path(self.name)}"
        for file_name in (CLEAN_FILE, DIRTY_FILE, EXAMPLES_FILE):
            if not filesystem.path_exists(f"{directory}/{file_name}"):
                raise CrawlmillError(f"{directory}/{file_name} is missing.\n{RESTORE_REMEDY}")
        examples = parquet.read_file(f"{directory}/{EXAMPLES_FILE}")
        for filter_evidence in self.evidence_filters:
            examples = replace_columns(examples, evidence=filter_evidence(examples["evidence"]))
        statuses: list[ExampleStatus] = examples.to_pylist()
        if self.origin_prefix:
            _add_evidence_prefix(statuses, self.origin_prefix)
        json_lines = read_example_lines(directory, [row["status"] for row in statuses])
        return ClassifiedBenchmark(
            self.name, BenchmarkIdentity.from_summary(self.summary), json_lines, statuses
        )


@dataclasses.dataclass(frozen=True)
class RenderedSplits:
    contents: dict[str, bytes]  # by path relative to the output directory
    benchmarks: dict[str, BenchmarkSummary]


def render_splits(benchmarks: Iterable[ClassifiedBenchmark]) -> RenderedSplits:
    """Return the files of benchmarks/, without writing to any output directory."""
    benchmarks = list(benchmarks)
    omits_context = not all(benchmark.identity.has_published_text for benchmark in benchmarks)
    with tempfile.TemporaryDirectory() as directory:
        result = write_classified_benchmarks(directory, benchmarks, omits_context)
        contents = {path: Path(directory, path).read_bytes() for path in result.files}
    return RenderedSplits(contents, result.benchmarks)


def merge_benchmark_splits(
    run_directories: Sequence[str], filters_by_run: Mapping[str, Sequence[EvidenceFilter]] | None = None
) -> RenderedSplits:
    """Return splits in which an example is dirty if it is dirty in any run.

    There are no files if the runs have no benchmarks. Runs with different benchmarks raise CrawlmillError.
    """
    filters_by_run = filters_by_run or {}
    summaries = {directory: read_manifest(directory).benchmarks for directory in run_directories}
    first_directory, *other_directories = run_directories
    for directory in other_directories:
        if difference := _describe_difference(summaries[first_directory], summaries[directory]):
            raise CrawlmillError(
                f"{first_directory} and {directory} were not checked against the same benchmarks: "
                f"{difference}.\nRun both with the same --benchmark options and settings."
            )
    if not summaries[first_directory]:
        return RenderedSplits(contents={}, benchmarks={})
    return render_splits(
        merge_benchmark(
            [
                StoredSplits(
                    directory,
                    name,
                    summaries[directory][name],
                    evidence_filters=filters_by_run.get(directory, ()),
                )
                for directory in summaries
            ]
        )
        for name in summaries[first_directory]
    )


def find_differing_field(first: BenchmarkSummary, second: BenchmarkSummary) -> str | None:
    """Return the name of a field whose difference prevents a merge, or None."""
    return next((name for name in _COMPARED_FIELDS if getattr(first, name) != getattr(second, name)), None)


def merge_benchmark(run_splits: Sequence[StoredSplits]) -> ClassifiedBenchmark:
    """Return the statuses for the union of the runs' text."""
    return functools.reduce(_merge_pair, (splits.load_benchmark() for splits in run_splits))


def add_earlier_removals(latest: StoredSplits, input_splits: Sequence[StoredSplits]) -> ClassifiedBenchmark:
    """Return the `latest` statuses, with `removed` for a clean example that was cut from an input."""
    benchmark = latest.load_benchmark()
    for splits in input_splits:
        if not find_differing_field(latest.summary, splits.summary):
            for index, earlier_row in enumerate(splits.load_benchmark().statuses):
                if earlier_row["status"] == "removed":
                    earlier_row[
                        "eight_grams"
                    ] = []  # they describe the published text, which was checked again
                    benchmark.statuses[index] = _merge_statuses(benchmark.statuses[index], earlier_row)
    return benchmark


def _describe_difference(
    first: Mapping[str, BenchmarkSummary], second: Mapping[str, BenchmarkSummary]
) -> str | None:
    """Return the first difference that prevents a merge, or None."""
    if unshared_names := sorted(first.keys() ^ second.keys()):
        return f"only one has {', '.join(unshared_names)}"
    for name in first:
        if field := find_differing_field(first[name], second[name]):
            return f"{name} differs in {field}"
    return None


def _add_evidence_prefix(statuses: list[ExampleStatus], prefix: str) -> None:
    all_evidence = [evidence for row in statuses for evidence in row["evidence"]]
    batch = add_origin_prefix(pa.RecordBatch.from_pylist(all_evidence, pa.schema(EVIDENCE_TYPE)), prefix)
    for evidence, prefixed in zip(all_evidence, batch.to_pylist(), strict=True):
        evidence.update(prefixed)


def _merge_pair(first: ClassifiedBenchmark, second: ClassifiedBenchmark) -> ClassifiedBenchmark:
    matcher_version = min(first.identity.matcher_version, second.identity.matcher_version)
    base = second if first.identity.has_published_text > second.identity.has_published_text else first
    return dataclasses.replace(
        base,
        identity=dataclasses.replace(base.identity, matcher_version=matcher_version),
        statuses=list(map(_merge_statuses, first.statuses, second.statuses, strict=True)),
    )


def _merge_statuses(first: ExampleStatus, second: ExampleStatus) -> ExampleStatus:
    """Return one example's status over two runs."""
    status = min(first["status"], second["status"], key=_STATUS_PRECEDENCE.index)
    rows = [row for row in (first, second) if row["status"] == status]
    merged = rows[0].copy()
    merged["eight_grams"] = sorted({*first["eight_grams"], *second["eight_grams"]})
    if status in ("dirty", "removed"):
        match_by_range = {(match["start"], match["end"]): match for row in rows for match in row["matches"]}
        matches = [match_by_range[word_range] for word_range in sorted(match_by_range)]
        record_overlap(merged, status, matches, (evidence for row in rows for evidence in row["evidence"]))
    return merged
