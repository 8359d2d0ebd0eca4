"""The layout of a run's benchmarks/ directory, and reading its examples back."""

from collections import Counter
from collections.abc import Sequence

from contamination.benchmarks.examples import Benchmark
from corpus.errors import CrawlmillError
from corpus.io import filesystem

SUMMARY_PATH = "benchmarks/summary.csv"

CLEAN_FILE = "clean.jsonl"
DIRTY_FILE = "dirty.jsonl"
TOO_SHORT_FILE = "too_short.jsonl"  # written only if it has an example
EXAMPLES_FILE = "examples.parquet"
SAMPLES_FILE = "lm_eval_samples.json"
BENCHMARK_FILES = (CLEAN_FILE, DIRTY_FILE, TOO_SHORT_FILE, EXAMPLES_FILE, SAMPLES_FILE)
FILE_BY_STATUS = {
    "clean": CLEAN_FILE,
    "removed": CLEAN_FILE,
    "dirty": DIRTY_FILE,
    "too_short": TOO_SHORT_FILE,
}

RESTORE_REMEDY = "Restore that run's benchmarks/ directory, or repeat the run."


def get_benchmark_path(name: str) -> str:
    """Return the directory of a benchmark's files, relative to the output directory."""
    return f"benchmarks/{name}"


def list_output_paths(benchmarks: Sequence[Benchmark]) -> list[str]:
    """Return every path that write_benchmark_splits may write, relative to the output directory."""
    directories = [get_benchmark_path(benchmark.name) for benchmark in benchmarks]
    return [SUMMARY_PATH, *(f"{directory}/{name}" for directory in directories for name in BENCHMARK_FILES)]


def is_in_clean_split(status: str) -> bool:
    return FILE_BY_STATUS[status] == CLEAN_FILE


def read_example_lines(directory: str, statuses: Sequence[str]) -> list[bytes]:
    """Return the JSON lines of a benchmark's splits, interleaved into the examples' original order."""
    file_by_status = FILE_BY_STATUS
    if not filesystem.path_exists(f"{directory}/{TOO_SHORT_FILE}"):  # crawlmill 0.1 has no such file
        file_by_status = FILE_BY_STATUS | {"too_short": CLEAN_FILE}
    lines_by_file = {
        name: filesystem.read_bytes(f"{directory}/{name}").splitlines() for name in {*file_by_status.values()}
    }
    file_names = [file_by_status[status] for status in statuses]
    if Counter(file_names) != Counter({name: len(lines) for name, lines in lines_by_file.items()}):
        raise CrawlmillError(
            f"The splits in {directory} do not agree with its {EXAMPLES_FILE}.\n{RESTORE_REMEDY}"
        )
    iterators = {name: iter(lines) for name, lines in lines_by_file.items()}
    return [next(iterators[name]) for name in file_names]
