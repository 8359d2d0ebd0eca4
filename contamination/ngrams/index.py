"""The index file of all benchmarks' n-grams, which the driver builds and every worker memory-maps."""

import itertools
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from typing import IO

import numpy as np
import orjson
import pyarrow as pa

from contamination.benchmarks.examples import Benchmark
from contamination.ngrams.copy_patterns import CopyPatterns, build_copy_table, list_unmarked_texts
from contamination.ngrams.copy_table import CopyTable
from contamination.ngrams.hash_table import (
    PREFIX_LENGTH,
    ROLE_ANY,
    ROLE_REMOVAL,
    ROLE_STATUS,
    NgramTable,
    allocate_table,
    insert_ngrams,
)
from contamination.ngrams.postings import Postings, build_postings
from contamination.ngrams.repair import hash_repaired_words
from contamination.settings import DecontaminationSettings
from corpus.errors import CrawlmillError

MAX_WORD_COUNT = 40_000_000  # each word adds up to 56 bytes to the index
EXAMPLE_OVERHEAD_WORDS = 50  # an example's Python objects take as much driver memory as this many words

_TEXTS_PER_BATCH = 1024
_HEADER_KEY = b"index"
_START, _STOP, _LENGTH, _ROLE = range(4)  # the columns of a `ranges` array, which insert_ngrams takes


class NgramIndex:
    """A memory-mapped index file.

    Examples and fields are numbered consecutively across all benchmarks. A `bounds` array has the start of
    each item followed by the end of the last one. In match counts, pattern IDs follow the n-gram IDs.
    """

    def __init__(self, path: str) -> None:
        batch = pa.ipc.open_file(pa.memory_map(path)).get_batch(0)
        arrays = {name: batch[name].values.to_numpy() for name in batch.schema.names}
        header = orjson.loads(batch.schema.metadata[_HEADER_KEY])
        self.table = NgramTable(*(arrays[name] for name in NgramTable._fields))
        self.postings = Postings(*(arrays[name] for name in Postings._fields))
        self.copy_table = CopyTable(*(arrays[name] for name in CopyTable._fields))
        self.copy_patterns = CopyPatterns(*(arrays[name] for name in CopyPatterns._fields))
        self.ngram_count = len(self.table.starts)
        self.removal_length: int = header["removal_length"]  # the setting `gram`
        self.benchmark_names: list[str] = header["benchmark_names"]
        # The ascending n-gram lengths of the benchmarks matched by character (True) and by word (False).
        self.ngram_lengths: dict[bool, np.ndarray] = {
            by_character: np.array(lengths, np.int64) for by_character, lengths in header["ngram_lengths"]
        }
        self.benchmark_bounds = arrays["benchmark_bounds"]  # in example numbers
        self.is_checkable = arrays["is_checkable"].view(bool)  # by example
        # The examples and questions that are shorter than N, and that the splits therefore match in full.
        self.short_text_starts = arrays["short_text_starts"]
        self.short_text_lengths = arrays["short_text_lengths"]


def build_index(benchmarks: Sequence[Benchmark], settings: DecontaminationSettings) -> bytes:
    """Return the contents of the index file. Equal arguments give identical bytes."""
    with tempfile.TemporaryFile() as file:  # frees the arrays before their serialized copy is in memory
        _write_index(file, benchmarks, settings)
        file.seek(0)
        return file.read()


def _write_index(file: IO[bytes], benchmarks: Sequence[Benchmark], settings: DecontaminationSettings) -> None:
    word_hashes, text_bounds = _hash_texts(benchmarks)
    copy_table, copy_patterns = build_copy_table(benchmarks, word_hashes, text_bounds, settings)
    benchmark_bounds = _compute_bounds([len(benchmark.examples) for benchmark in benchmarks])
    field_counts = [len(example.fields) for benchmark in benchmarks for example in benchmark.examples]
    first_fields = _compute_bounds(field_counts)  # by example
    field_bounds = text_bounds[: first_fields[-1] + 1]
    example_bounds = field_bounds[first_fields]

    all_ngram_ranges = []
    all_short_ranges = [np.zeros((0, 4), np.int64)]
    is_checkable = np.zeros(len(field_counts), bool)
    ngram_lengths: dict[bool, set[int]] = defaultdict(set)
    max_ngram_count = 0
    max_short_count = 0
    for benchmark, start, stop in zip(benchmarks, benchmark_bounds[:-1], benchmark_bounds[1:], strict=True):
        bounds = example_bounds[start : stop + 1]
        is_checkable[start:stop] = np.diff(bounds) >= min(settings.min_whole, benchmark.n)
        if not (benchmark.known or is_checkable[start:stop].any()):
            raise _build_no_ngrams_error(benchmark, settings)

        ngram_ranges = _list_ngram_ranges(bounds, benchmark.n, settings)
        question_spans = _get_question_spans(benchmark, first_fields[start:stop], field_bounds)
        short_ranges = _list_short_text_ranges(bounds, question_spans, benchmark.n, settings)
        all_ngram_ranges.append(ngram_ranges)
        all_short_ranges.append(short_ranges)
        for ranges in (ngram_ranges, short_ranges):
            ngram_lengths[benchmark.characters].update(ranges[:, _LENGTH].tolist())

        field_lengths = np.diff(field_bounds[first_fields[start] : first_fields[stop] + 1])
        max_counts = _bound_distinct_ngrams(benchmark, ngram_ranges, field_lengths)
        max_ngram_count += sum(max_counts.values()) + len(short_ranges)
        max_short_count += sum(count for length, count in max_counts.items() if length <= PREFIX_LENGTH)
        max_short_count += int(np.sum(short_ranges[:, _LENGTH] < PREFIX_LENGTH))

    table = allocate_table(word_hashes, max_ngram_count, max_short_count)
    # Short texts are inserted first, so that their `starts` are in examples that have them in full.
    ngram_count = insert_ngrams(table, np.concatenate(all_short_ranges + all_ngram_ranges), settings.gram)
    table = _truncate_table(table, ngram_count)
    postings = build_postings(table, first_fields, field_bounds, settings.gram)
    short_texts = np.concatenate(all_short_ranges)
    short_texts = short_texts[short_texts[:, _ROLE] & ROLE_STATUS > 0]
    arrays = {
        **table._asdict(),
        **postings._asdict(),
        **copy_table._asdict(),
        **copy_patterns._asdict(),
        "benchmark_bounds": benchmark_bounds,
        "is_checkable": is_checkable.view(np.uint8),
        "short_text_starts": short_texts[:, _START],
        "short_text_lengths": short_texts[:, _LENGTH],
    }
    header = {
        "removal_length": settings.gram,
        "benchmark_names": [benchmark.name for benchmark in benchmarks],
        "ngram_lengths": [
            (by_character, sorted(ngram_lengths[by_character]))
            for by_character in sorted({benchmark.characters for benchmark in benchmarks})
        ],
    }
    _write_arrays(file, arrays, orjson.dumps(header))


def _compute_bounds(sizes: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def _list_field_texts(benchmark: Benchmark) -> list[str]:
    return [text for example in benchmark.examples for text in example.fields]


def _list_option_texts(benchmark: Benchmark) -> list[str]:
    return [text for example in benchmark.examples for text in example.answers + example.wrong_options]


def _list_unmarked_texts(benchmark: Benchmark) -> list[str]:
    return [text for example in benchmark.examples for text in list_unmarked_texts(example)]


def _hash_texts(benchmarks: Sequence[Benchmark]) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated word hashes of all fields, options and unmarked texts, and their bounds."""
    hashes = [np.zeros(0, np.uint64)]
    text_lengths = [np.zeros(0, np.int64)]
    word_count = EXAMPLE_OVERHEAD_WORDS * sum(len(benchmark.examples) for benchmark in benchmarks)
    text_listers = (_list_field_texts, _list_option_texts, _list_unmarked_texts)
    for list_texts, benchmark in itertools.product(text_listers, benchmarks):
        for texts in itertools.batched(list_texts(benchmark), _TEXTS_PER_BATCH, strict=False):
            words = hash_repaired_words(pa.array(texts, pa.large_string()), benchmark.characters)
            hashes.append(words.hashes.copy())  # the original is a view of a larger buffer
            text_lengths.append(np.diff(words.offsets))
            word_count += len(words.hashes)
            if word_count > MAX_WORD_COUNT:
                raise CrawlmillError(
                    f"With {benchmark.name}, the benchmarks contain more than {MAX_WORD_COUNT:,} words, "
                    f"counting {EXAMPLE_OVERHEAD_WORDS} more for each example.\n"
                    "Pass only test splits to --benchmark, and training corpora to --input."
                )
    return np.concatenate(hashes), _compute_bounds(np.concatenate(text_lengths))


def _build_no_ngrams_error(benchmark: Benchmark, settings: DecontaminationSettings) -> CrawlmillError:
    unit = "characters" if benchmark.characters else "words"
    min_length = min(settings.min_whole, benchmark.n)
    return CrawlmillError(
        f"Benchmark {benchmark.name} has no n-grams to match: no example has {min_length} {unit} "
        f"in its fields ({', '.join(benchmark.field_names)}).\n"
        f"Set benchmarks.{benchmark.name}.fields to the text fields, or lower benchmarks.{benchmark.name}.n."
    )


def _list_ngram_ranges(
    example_bounds: np.ndarray, status_length: int, settings: DecontaminationSettings
) -> np.ndarray:
    """Return a range for each example and each n-gram length that does not exceed the example's length."""
    ranges = []
    for length in sorted({PREFIX_LENGTH, status_length, settings.gram}):
        role = ROLE_ANY
        if length == settings.gram:
            role |= ROLE_REMOVAL
        if length == status_length:
            role |= ROLE_STATUS
        columns = np.broadcast_arrays(example_bounds[:-1], example_bounds[1:], length, role)
        ranges.append(np.stack(columns, axis=1)[np.diff(example_bounds) >= length])
    return np.concatenate(ranges)


def _get_question_spans(
    benchmark: Benchmark, first_fields: np.ndarray, field_bounds: np.ndarray
) -> np.ndarray:
    """Return two rows: the start and the stop offset of each question."""
    question_fields = np.array(
        [
            first_field + example.question
            for first_field, example in zip(first_fields.tolist(), benchmark.examples, strict=True)
            if example.question is not None
        ],
        np.int64,
    )
    return np.stack([field_bounds[question_fields], field_bounds[question_fields + 1]])


def _list_short_text_ranges(
    example_bounds: np.ndarray,
    question_spans: np.ndarray,
    status_length: int,
    settings: DecontaminationSettings,
) -> np.ndarray:
    """Return a range for each example and question that is shorter than an n-gram, to match it in full."""
    spans = np.stack([example_bounds[:-1], example_bounds[1:]])
    if settings.match_questions:
        spans = np.hstack([spans, question_spans])
    starts, stops = spans
    lengths = stops - starts
    roles = np.full(len(lengths), ROLE_ANY)
    if settings.cut_whole:
        roles[lengths < settings.gram] |= ROLE_REMOVAL
    roles[lengths < status_length] |= ROLE_STATUS
    ranges = np.stack([starts, stops, lengths, roles], axis=1)
    return ranges[(lengths >= settings.min_whole) & (roles != ROLE_ANY)]


def _bound_distinct_ngrams(
    benchmark: Benchmark, ranges: np.ndarray, field_lengths: np.ndarray
) -> dict[int, int]:
    """Return an upper bound on the number of distinct n-grams in `ranges`, by length.

    N-grams within a repeated field, such as a passage with several questions, are counted once.
    """
    last_occurrences = {text: field for field, text in enumerate(_list_field_texts(benchmark))}
    repeated_lengths = field_lengths.copy()
    repeated_lengths[list(last_occurrences.values())] = 0
    lengths = ranges[:, _LENGTH]
    ngram_counts = ranges[:, _STOP] - ranges[:, _START] - lengths + 1
    return {
        length: ngram_counts[lengths == length].sum() - (repeated_lengths - length + 1).clip(0).sum()
        for length in np.unique(lengths).tolist()
    }


def _truncate_table(table: NgramTable, ngram_count: int) -> NgramTable:
    """Return `table` without the unused capacity of its per-n-gram arrays."""
    return table._replace(
        starts=table.starts[:ngram_count],
        lengths=table.lengths[:ngram_count],
        roles=table.roles[:ngram_count],
    )


def _write_arrays(file: IO[bytes], arrays: dict[str, np.ndarray], header: bytes) -> None:
    """Write an Arrow IPC file with one row, and a list column for each array."""
    columns = {name: pa.LargeListArray.from_arrays([0, len(array)], array) for name, array in arrays.items()}
    batch = pa.record_batch(columns, metadata={_HEADER_KEY: header})
    with pa.ipc.new_file(file, batch.schema) as writer:
        writer.write_batch(batch)
