"""Checks decontamination against the reference implementation on real data, and times the scan.

    python -m bench.contamination DATA

DATA/benchmarks/ has a directory for each catalogued benchmark, and DATA/reference/ the texts as *.jsonl.gz.
The exit status is 1 if there is any difference.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pyarrow as pa

from contamination.benchmarks.examples import Benchmark
from contamination.benchmarks.loading import load_benchmarks
from contamination.benchmarks.settings import BenchmarkSettings
from contamination.ngrams.index import NgramIndex
from contamination.ngrams.match_counts import merge_match_counts
from contamination.ngrams.scan import count_matches
from contamination.splits.writer import write_benchmark_splits
from corpus.readers.records import read_records
from filters.pii import mask_pii
from filters.settings import MaskSettings
from tests.support.decontamination import (
    DEFAULT_SETTINGS,
    DecontaminationRun,
    make_document_batch,
    read_example_statuses,
    run_decontamination,
)
from tests.support.reference_decontamination import ReferenceRemover, compute_expected_statuses

BATCH_ROWS = 500
PASS_COUNT = 5


def mask_texts(texts: pa.Array) -> pa.Array:
    return mask_pii(texts, MaskSettings())[0]


def measure_scan_speed(index: NgramIndex, texts: list[str]) -> float:
    """Return the best MB of text per CPU second, from Arrow strings to merged match counts."""
    starts = range(0, len(texts), BATCH_ROWS)
    batches = [make_document_batch(texts[start : start + BATCH_ROWS], start) for start in starts]
    pass_seconds = []
    for _ in range(PASS_COUNT):
        start_time = time.process_time()
        merge_match_counts(count_matches(index, batch, mask_texts).match_counts for batch in batches)
        pass_seconds.append(time.process_time() - start_time)
    return count_megabytes(texts) / min(pass_seconds)


def count_megabytes(texts: list[str]) -> float:
    return sum(len(text.encode()) for text in texts) / 1e6


def count_status_mismatches(
    directory: Path, benchmarks: list[Benchmark], texts_before: list[str], texts_after: list[str]
) -> int:
    """Return the number of examples whose status in `directory` differs from the reference's."""
    total_count = 0
    for name, expected_statuses in compute_expected_statuses(benchmarks, texts_before, texts_after).items():
        statuses = [example["status"] for example in read_example_statuses(directory, name)]
        count = sum(actual != expected for actual, expected in zip(statuses, expected_statuses, strict=True))
        print(f"  {name:22}{count} differ  {dict(sorted(Counter(statuses).items()))}")
        total_count += count
    return total_count


def count_removal_errors(run: DecontaminationRun, benchmarks: list[Benchmark], texts: list[str]) -> int:
    """Return the number of outcomes that differ from the reference's, plus the segments that still match."""
    reference = ReferenceRemover(benchmarks, texts, DEFAULT_SETTINGS)
    results = list(zip(texts, run.outcomes, strict=True))
    # An outcome is a drop reason or a list of segments.
    modified_outcomes = [outcome for text, outcome in results if outcome != [text]]
    segments = [segment for outcome in modified_outcomes if isinstance(outcome, list) for segment in outcome]
    matching_count = sum(bool(reference.find_matches(segment)) for segment in segments)
    mismatch_count = sum(reference.get_outcome(text) != outcome for text, outcome in results)
    print(
        f"{len(modified_outcomes):,} documents cut; {mismatch_count} outcomes differ; "
        f"{matching_count} segments still contain a match"
    )
    return mismatch_count + matching_count


def count_errors(data_directory: Path, output_directory: Path) -> int:
    """Print the report, and return the number of differences from the reference."""
    benchmark_paths = sorted(data_directory.glob("benchmarks/*/"))
    benchmarks = load_benchmarks({path.name: BenchmarkSettings(path=str(path)) for path in benchmark_paths})
    texts_by_file = {
        path.name: [record["text"] for record in read_records(str(path))]
        for path in sorted(data_directory.glob("reference/*.jsonl.gz"))
    }
    texts = [text for file_texts in texts_by_file.values() for text in file_texts]
    example_count = sum(len(benchmark.examples) for benchmark in benchmarks)
    print(f"{len(benchmarks)} benchmarks, {example_count:,} examples")
    print(f"{len(texts):,} documents, {count_megabytes(texts):.1f} MB")
    print("N:", ", ".join(f"{benchmark.name} {benchmark.n}" for benchmark in benchmarks))

    run = run_decontamination(output_directory, benchmarks, texts)
    print(f"Index: {(output_directory / 'index.arrow').stat().st_size / 1e6:.0f} MB")
    for name, file_texts in (texts_by_file | {"all": texts}).items():
        print(
            f"Scan of {name}: {measure_scan_speed(run.index, file_texts):.0f} MB per CPU second", flush=True
        )

    error_count = 0
    for title, counts_after, texts_after in [
        ("Without removal", run.counts_before, texts),
        ("After removal", run.counts_after, run.kept_texts),
    ]:
        print(title, flush=True)
        write_benchmark_splits(
            str(output_directory), benchmarks, run.index, run.counts_before, counts_after, lambda texts: texts
        )
        error_count += count_status_mismatches(output_directory, benchmarks, texts, texts_after)
    return error_count + count_removal_errors(run, benchmarks, texts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    data_directory = parser.parse_args().data
    with tempfile.TemporaryDirectory() as output_directory:
        sys.exit(1 if count_errors(data_directory, Path(output_directory)) else 0)


if __name__ == "__main__":
    main()
