"""Plants every benchmark example in pages and checks its status, and times cutting with a shared prompt.

    python -m bench.contamination_copies plant DATA
    python -m bench.contamination_copies prompt

DATA/benchmarks/ has a directory for each catalogued benchmark. The exit status of `plant` is 1 if an example
is in the clean split as checked while its copy is published.
"""

import argparse
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import pyarrow.compute as pc

from contamination.benchmarks.examples import Benchmark
from contamination.benchmarks.loading import load_benchmarks
from contamination.benchmarks.settings import BenchmarkSettings
from contamination.ngrams.scan import count_matches
from contamination.removal.spans import find_frequent_ngrams, remove_matches
from contamination.splits.status import classify_examples
from corpus import schema
from tests.support.decontamination import (
    DEFAULT_SETTINGS,
    load_index,
    make_benchmark,
    make_document_batch,
    make_phrase,
    run_decontamination,
    skip_masking,
)
from tests.support.planted_pages import LAYOUTS, make_page

PAGE_COUNTS = (1, 50)
PROMPT_DOCUMENT_COUNT = 5000
PROMPT_EXAMPLE_COUNTS = (2000, 20_000)
VOCABULARY = make_phrase("word", 5000).split()
ZIPF_WEIGHTS = [1 / rank for rank in range(1, len(VOCABULARY) + 1)]


def count_published_copies(directory: Path, benchmark: Benchmark) -> Counter[str]:
    """Return the number of planted copies that are left uncut, by their example's status."""
    index = load_index(directory, [benchmark])
    status_counts = Counter[str]()
    for format_copy in LAYOUTS:
        documents = make_document_batch([make_page(format_copy(example)) for example in benchmark.examples])
        counts = count_matches(index, documents, skip_masking).match_counts
        for page_count in PAGE_COUNTS:
            # Identical pages have identical outcomes, so only the counts need to be multiplied.
            scaled = schema.replace_columns(
                counts, document_count=pc.multiply(counts["document_count"], page_count)
            )
            frequent_ngrams = find_frequent_ngrams(index, scaled, DEFAULT_SETTINGS)
            removal = remove_matches(index, frequent_ngrams, documents, DEFAULT_SETTINGS, skip_masking)
            cut_ids = set(removal.cuts["id"].to_pylist())
            uncut_rows = [row for row, name in enumerate(documents["id"].to_pylist()) if name not in cut_ids]
            if uncut_rows:
                counts_after = removal.match_counts
                statuses = classify_examples(index, benchmark, counts_after, counts_after, skip_masking)
                status_counts.update(statuses[row]["status"] for row in uncut_rows)
    too_short_count = int((~index.is_checkable).sum())
    print(
        f"{benchmark.name:22}{len(benchmark.examples):7,} examples, {too_short_count:,} too short; "
        f"uncut copies: {dict(status_counts)}",
        flush=True,
    )
    return status_counts


def count_leaks(directory: Path, data_directory: Path) -> int:
    paths = sorted(data_directory.glob("benchmarks/*/"))
    benchmarks = load_benchmarks({path.name: BenchmarkSettings(path=str(path)) for path in paths})
    return sum(count_published_copies(directory, benchmark)["clean"] for benchmark in benchmarks)


def measure_shared_prompt(directory: Path, example_count: int) -> None:
    """Print the CPU time to index, scan and cut documents that contain the prompt of all examples."""
    generator = random.Random(0)

    def generate_text(word_count: int) -> str:
        return " ".join(generator.choices(VOCABULARY, ZIPF_WEIGHTS, k=word_count))

    prompt = make_phrase("prompt", 40)
    texts = [f"{generate_text(150)} {prompt} {generate_text(150)}" for _ in range(PROMPT_DOCUMENT_COUNT)]
    questions = [f"{prompt} {generate_text(generator.randint(5, 60))}" for _ in range(example_count)]
    benchmark = make_benchmark([(question, generate_text(2)) for question in questions])
    start_time = time.process_time()
    index = load_index(directory, [benchmark])
    index_time = time.process_time()
    documents = make_document_batch(texts)
    counts = count_matches(index, documents, skip_masking).match_counts
    frequent_ngrams = find_frequent_ngrams(index, counts, DEFAULT_SETTINGS)
    remove_matches(index, frequent_ngrams, documents, DEFAULT_SETTINGS, skip_masking)
    print(
        f"{example_count:,} examples: {index_time - start_time:.2f} s to index, "
        f"{time.process_time() - index_time:.2f} s to scan and cut"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("plant").add_argument("data", type=Path)
    commands.add_parser("prompt")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.command == "plant":
            sys.exit(1 if count_leaks(Path(directory), arguments.data) else 0)
        run_decontamination(Path(directory), [make_benchmark([make_phrase("w", 20)])], [make_phrase("w", 20)])
        for example_count in PROMPT_EXAMPLE_COUNTS:  # the run above has loaded the kernels
            measure_shared_prompt(Path(directory), example_count)


if __name__ == "__main__":
    main()
