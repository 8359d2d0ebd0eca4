"""Writes benchmarks/: the clean and dirty splits, the status of each example, and the summary table."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import orjson
import pyarrow as pa

from contamination.benchmarks.examples import Benchmark
from contamination.benchmarks.harness_tasks import build_samples
from contamination.ngrams.index import NgramIndex
from contamination.ngrams.variants import TextMasker
from contamination.splits.files import (
    CLEAN_FILE,
    DIRTY_FILE,
    EXAMPLES_FILE,
    FILE_BY_STATUS,
    SAMPLES_FILE,
    SUMMARY_PATH,
    get_benchmark_path,
    is_in_clean_split,
)
from contamination.splits.status import EXAMPLES_SCHEMA, ExampleStatus, classify_examples
from contamination.splits.summary import (
    BenchmarkIdentity,
    format_summary_csv,
    group_clean_doc_ids,
    summarize_benchmark,
)
from contamination.splits.withheld import build_withheld_record, remove_quotations, trim_excerpts
from corpus.io import filesystem, parquet
from corpus.io.filesystem import FileEntry
from corpus.json_values import serialize_json
from corpus.manifest import BenchmarkSummary


@dataclass(frozen=True)
class SplitsResult:
    """The manifest's entries for benchmarks/."""

    files: dict[str, FileEntry]  # by path relative to the output directory
    benchmarks: dict[str, BenchmarkSummary]  # by name


@dataclass(frozen=True)
class ClassifiedBenchmark:
    name: str
    identity: BenchmarkIdentity
    json_lines: list[bytes]  # by example: its record, without a newline
    statuses: list[ExampleStatus]  # by example


def write_benchmark_splits(
    output_directory: str,
    benchmarks: Sequence[Benchmark],
    index: NgramIndex,
    counts_before: pa.RecordBatch,
    counts_after: pa.RecordBatch,
    mask_texts: TextMasker,
) -> SplitsResult:
    """Classify and write the examples, given the corpus's match counts before and after cutting.

    `mask_texts` masks personal data in the evidence's excerpts.
    """
    classified_benchmarks = (
        ClassifiedBenchmark(
            name=benchmark.name,
            identity=BenchmarkIdentity.from_benchmark(benchmark),
            json_lines=_serialize_examples(benchmark),
            statuses=classify_examples(index, benchmark, counts_before, counts_after, mask_texts),
        )
        for benchmark in benchmarks
    )
    omits_context = not all(benchmark.has_published_text for benchmark in benchmarks)
    return write_classified_benchmarks(output_directory, classified_benchmarks, omits_context)


def write_classified_benchmarks(
    output_directory: str, benchmarks: Iterable[ClassifiedBenchmark], omits_context: bool = False
) -> SplitsResult:
    """Write the files of each benchmark, then summary.csv. `omits_context` trims every excerpt."""
    files: dict[str, FileEntry] = {}
    summaries = {}
    for benchmark in benchmarks:
        if omits_context:
            trim_excerpts(evidence for row in benchmark.statuses for evidence in row["evidence"])
        path = get_benchmark_path(benchmark.name)
        entries = _write_benchmark_files(f"{output_directory}/{path}", benchmark)
        files |= {f"{path}/{file_name}": entry for file_name, entry in entries.items()}
        summaries[benchmark.name] = summarize_benchmark(
            benchmark.name, benchmark.identity, benchmark.statuses
        )
    summary_csv = format_summary_csv(summaries).encode()
    files[SUMMARY_PATH] = filesystem.write_bytes(f"{output_directory}/{SUMMARY_PATH}", summary_csv)
    return SplitsResult(files, summaries)


def _serialize_examples(benchmark: Benchmark) -> list[bytes]:
    return [
        serialize_json(
            example.record if benchmark.has_published_text else build_withheld_record(index, example)
        )
        for index, example in enumerate(benchmark.examples)
    ]


def _write_benchmark_files(directory: str, benchmark: ClassifiedBenchmark) -> dict[str, FileEntry]:
    """Write one benchmark's files. Return their entries by file name."""
    lines_by_file: dict[str, list[bytes]] = {CLEAN_FILE: [], DIRTY_FILE: []}
    for line, row in zip(benchmark.json_lines, benchmark.statuses, strict=True):
        lines_by_file.setdefault(FILE_BY_STATUS[row["status"]], []).append(line)
    entries: dict[str, FileEntry] = {}
    for file_name, lines in lines_by_file.items():
        entry = filesystem.write_bytes(f"{directory}/{file_name}", b"\n".join([*lines, b""]))
        entries[file_name] = {"rows": len(lines), **entry}

    if not benchmark.identity.has_published_text:
        remove_quotations(benchmark.statuses)
    batch = pa.RecordBatch.from_pylist(benchmark.statuses, EXAMPLES_SCHEMA)
    entries[EXAMPLES_FILE] = parquet.write_batches(
        f"{directory}/{EXAMPLES_FILE}", EXAMPLES_SCHEMA, [batch], published=True
    )

    clean_indices = [
        index for index, row in enumerate(benchmark.statuses) if is_in_clean_split(row["status"])
    ]
    clean_doc_ids = group_clean_doc_ids(benchmark.statuses)
    samples = build_samples(benchmark.identity.lm_eval_tasks, clean_doc_ids, clean_indices)
    if samples:
        samples_json = orjson.dumps(samples, option=orjson.OPT_APPEND_NEWLINE)
        entries[SAMPLES_FILE] = filesystem.write_bytes(f"{directory}/{SAMPLES_FILE}", samples_json)
    return entries
