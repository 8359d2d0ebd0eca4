"""Measures the recall and the memory of `dedup` on pages that share one template.

    python -m bench.dedup_template --pages 200000

Any two pages have a similarity of 0.78, except for the planted pairs. Every removal is checked against the
texts. The targets: at most 6% of pairs at 0.82 and 1% at 0.9 missed, and no process over 1.2 GB.
"""

import argparse
import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from bench import made_text, measure

SHINGLE_WORDS = 5
THRESHOLD = 0.8
TEMPLATE_WORDS = 223
BODY_WORDS = 31
PAGE_SHINGLES = TEMPLATE_WORDS + BODY_WORDS - SHINGLE_WORDS + 1
SIMILARITIES = (0.82, 0.85, 0.9)
PAIR_COUNT = 1000  # at each similarity
VOCABULARY_SIZE = 1_000_000


@dataclasses.dataclass(frozen=True)
class TemplatedPages:
    template: str
    vocabulary: np.ndarray
    bodies: np.ndarray  # the word ids of each page
    pairs: dict[float, np.ndarray]  # two columns of page indices, by similarity

    def get_text(self, index: int) -> str:
        return " ".join([self.template, *self.vocabulary[self.bodies[index]]])

    def iter_texts(self) -> Iterator[str]:
        return map(self.get_text, range(len(self.bodies)))

    def compute_similarity(self, left_index: int, right_index: int) -> float:
        left = compute_shingles(self.get_text(left_index))
        right = compute_shingles(self.get_text(right_index))
        return len(left & right) / len(left | right)


def compute_shingles(text: str) -> set[tuple[str, ...]]:
    words = text.split()
    return {tuple(words[start : start + SHINGLE_WORDS]) for start in range(len(words) - SHINGLE_WORDS + 1)}


def generate_pages(page_count: int) -> TemplatedPages:
    """Return pages with random bodies. The two bodies of a planted pair start with the same words."""
    rng = np.random.default_rng(0)
    letters = rng.integers(ord("a"), ord("z") + 1, (VOCABULARY_SIZE, 6), np.uint8)
    vocabulary = np.array([row.tobytes().decode() for row in letters], dtype=object)
    bodies = rng.integers(VOCABULARY_SIZE, size=(page_count, BODY_WORDS), dtype=np.int32)
    pair_indices = rng.choice(page_count, (len(SIMILARITIES), PAIR_COUNT, 2), replace=False)
    pairs = dict(zip(SIMILARITIES, pair_indices, strict=True))
    for similarity, indices in pairs.items():
        overlap = round(2 * PAGE_SHINGLES * similarity / (1 + similarity))
        shared_words = overlap - (PAGE_SHINGLES - BODY_WORDS)
        bodies[indices[:, 1], :shared_words] = bodies[indices[:, 0], :shared_words]
    return TemplatedPages(" ".join(rng.choice(vocabulary, TEMPLATE_WORDS)), vocabulary, bodies, pairs)


def print_accuracy(pages: TemplatedPages, output_directory: Path) -> None:
    dropped = pq.read_table(output_directory / "dropped", columns=["id", "duplicate_of"]).to_pylist()
    representatives = {int(row["id"]): int(row["duplicate_of"]) for row in dropped}
    measure.print_header("Similarity", "Pairs", "Missed")
    for indices in pages.pairs.values():
        is_missed = ~np.isin(indices, list(representatives)).any(axis=1)
        similarity = pages.compute_similarity(*indices[0])
        measure.print_row([f"{similarity:.3f}", f"{len(indices):,}", f"{is_missed.mean():.1%}"])
    invalid_count = sum(
        representative in representatives or pages.compute_similarity(duplicate, representative) < THRESHOLD
        for duplicate, representative in representatives.items()
    )
    print(f"\n{len(dropped):,} removals, of which {invalid_count:,} match no kept page at {THRESHOLD}.\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--pages", type=int, default=200_000)
    pages = generate_pages(parser.parse_args().pages)
    with tempfile.TemporaryDirectory(prefix="crawlmill-bench-") as directory:
        input_directory = Path(directory) / "input"
        output_directory = Path(directory) / "output"
        made_text.write_documents(input_directory, pages.iter_texts(), file_count=8)
        measurement = measure.measure_crawlmill(
            "dedup", "--input", input_directory, "--out", output_directory, track_memory=True
        )
        print_accuracy(pages, output_directory)
    measure.print_header("Pages", "Time", *measure.MEMORY_COLUMNS)
    measure.print_row(
        [f"{len(pages.bodies):,}", f"{measurement.seconds:.1f} s", *measurement.format_peak_memory()]
    )


if __name__ == "__main__":
    main()
