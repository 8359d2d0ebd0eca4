"""Times `dedup` on N and 10 N documents, a quarter of which are near duplicates of one page.

    python -m bench.dedup_scale

The driver has 2 GB of heap. The target is a time ratio of at most 12.
"""

import argparse
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench import made_text, measure

WORDS_PER_DOCUMENT = 100  # two duplicates, each with one word changed, have a similarity of 86/106 or more
DUPLICATE_INTERVAL = 4
DRIVER_MEMORY = ("--set", "spark.config.spark.driver.memory=2g")
COUNT_COLUMNS = ("Documents", "Duplicates", "Removed", "Kept", "Undecided", "Pairs compared")


def generate_documents(document_count: int) -> Iterator[str]:
    """Yield random documents, of which every fourth is the same page with one word changed."""
    rng = np.random.default_rng(0)
    letters = rng.integers(ord("a"), ord("z") + 1, (50_000, 6), np.uint8)
    vocabulary = np.array([row.tobytes().decode() for row in letters], dtype=object)
    page_word_ids = rng.integers(len(vocabulary), size=WORDS_PER_DOCUMENT)
    for index in range(document_count):
        word_ids = rng.integers(len(vocabulary), size=WORDS_PER_DOCUMENT)
        if index % DUPLICATE_INTERVAL == 0:
            is_changed = np.arange(WORDS_PER_DOCUMENT) == rng.integers(WORDS_PER_DOCUMENT)
            word_ids = np.where(is_changed, word_ids, page_word_ids)
        yield " ".join(vocabulary[word_ids].tolist())


def measure_dedup(scratch_directory: Path, document_count: int) -> float:
    """Print the table row for `document_count` documents, and return the seconds taken."""
    input_directory = scratch_directory / str(document_count)
    made_text.write_documents(input_directory, generate_documents(document_count), file_count=8)
    measurement, manifest = measure.measure_uncached_run(
        scratch_directory, "dedup", "--input", input_directory, *DRIVER_MEMORY, track_memory=True
    )
    diagnostics = manifest.dedup.model_dump()
    counts = [
        manifest.documents.read,
        math.ceil(document_count / DUPLICATE_INTERVAL),
        manifest.documents.dropped,
        manifest.documents.kept,
        diagnostics["undecided"],
        diagnostics["pairs_compared"],
    ]
    count_cells = [f"{count:,}" for count in counts]
    measure.print_row([*count_cells, f"{measurement.seconds:.1f} s", *measurement.format_peak_memory()])
    return measurement.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--documents", type=int, default=200_000, help="N, the size of the smaller run")
    document_count = parser.parse_args().documents
    with tempfile.TemporaryDirectory(prefix="crawlmill-bench-") as directory:
        scratch_directory = Path(directory)
        measure.warm_caches(scratch_directory)
        measure.print_header(*COUNT_COLUMNS, "Time", *measure.MEMORY_COLUMNS)
        small_seconds = measure_dedup(scratch_directory, document_count)
        large_seconds = measure_dedup(scratch_directory, 10 * document_count)
    print(f"\nTen times the documents took {large_seconds / small_seconds:.1f} times as long (at most 12).")


if __name__ == "__main__":
    main()
