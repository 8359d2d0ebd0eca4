"""Classifies each example from the match counts before and after cutting, and collects the evidence."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import Literal, TypedDict

import numpy as np
import pyarrow as pa

from contamination.benchmarks.examples import Benchmark
from contamination.ngrams.hash_table import (
    PREFIX_LENGTH,
    ROLE_STATUS,
    NgramMatches,
    find_matches,
    restrict_table,
)
from contamination.ngrams.index import NgramIndex
from contamination.ngrams.match_counts import CONTEXT_CHARACTERS, EVIDENCE_TYPE, MAX_EVIDENCE_COUNT, Evidence
from contamination.ngrams.repair import hash_repaired_words
from contamination.ngrams.variants import TextMasker

MATCH_TYPE = pa.struct([("start", pa.int32()), ("end", pa.int32()), ("words", pa.string())])

EXAMPLES_SCHEMA = pa.schema(
    [
        ("index", pa.int64()),
        ("task", pa.string()),
        ("doc_id", pa.int64()),
        ("status", pa.string()),
        ("overlap", pa.float64()),
        ("length", pa.int32()),
        ("matches", pa.list_(MATCH_TYPE)),
        ("evidence", pa.list_(EVIDENCE_TYPE)),
        ("eight_grams", pa.list_(pa.int32())),
    ]
)

# Removed from each truncated end of an excerpt after masking, which cannot recognize a partial address.
TRIMMED_CHARACTERS = 40
_EXAMPLES_PER_BATCH = 1024
_LENGTH_BITS = 8  # n-gram lengths are uint8

type Status = Literal["dirty", "removed", "clean", "too_short"]
type _WordRange = tuple[int, int]  # start and stop, in an example's words


class MatchedText(TypedDict):
    """A value of MATCH_TYPE. `start` and `end` are in words of the example, and `words` is that text."""

    start: int
    end: int
    words: str


class ExampleStatus(TypedDict):
    """A row of EXAMPLES_SCHEMA."""

    index: int
    task: str
    doc_id: int
    status: Status
    overlap: float  # the fraction of its words that are in a match with the published text
    length: int  # in words
    matches: list[MatchedText]  # for a removed example, with the text before cutting
    evidence: list[Evidence]
    eight_grams: list[int]  # the first word of each 8-gram that the published text contains


class _BenchmarkMatches:
    """The occurrences, in one benchmark's examples, of the n-grams and copy patterns in a corpus."""

    def __init__(
        self,
        index: NgramIndex,
        benchmark: Benchmark,
        example_bounds: np.ndarray,
        match_counts: pa.RecordBatch,
    ) -> None:
        # The examples are searched like documents, in a table in which only the corpus's n-grams have a role.
        corpus_ngram_ids = match_counts["ngram_id"].to_numpy()
        matches = find_matches(
            restrict_table(index.table, corpus_ngram_ids[corpus_ngram_ids < index.ngram_count], ROLE_STATUS),
            index.ngram_lengths[benchmark.characters],
            index.table.word_hashes[example_bounds[0] : example_bounds[-1]],
            example_bounds - example_bounds[0],
            ROLE_STATUS,
        )
        offsets = matches.offsets + example_bounds[0]
        lengths = matches.lengths.astype(np.int64)
        starts = offsets - example_bounds[matches.rows]
        example_numbers = np.arange(len(example_bounds))

        is_eight_gram = lengths == PREFIX_LENGTH
        self._eight_gram_starts = starts[is_eight_gram]
        self._eight_gram_bounds = np.searchsorted(matches.rows[is_eight_gram], example_numbers)

        short_text_keys = index.short_text_starts << _LENGTH_BITS | index.short_text_lengths
        is_short_text = np.isin(offsets << _LENGTH_BITS | lengths, short_text_keys)
        is_overlap = (lengths == benchmark.n) | is_short_text
        ngrams = matches._replace(offsets=offsets, lengths=lengths).select_matches(is_overlap)
        anchors = _find_copied_anchors(index, example_bounds, corpus_ngram_ids)
        overlaps = NgramMatches(*map(np.concatenate, zip(ngrams, anchors, strict=True)))
        overlaps = overlaps.select_matches(np.argsort(overlaps.offsets, kind="stable"))
        self._starts = overlaps.offsets - example_bounds[overlaps.rows]
        self._stops = self._starts + overlaps.lengths
        self._match_bounds = np.searchsorted(overlaps.rows, example_numbers)

        evidence = match_counts["evidence"]
        # Examples that share a passage or a prompt read the same rows.
        self._read_evidence = functools.lru_cache(lambda row: evidence[row].as_py())
        self._evidence_rows = np.searchsorted(corpus_ngram_ids, overlaps.ngram_ids)
        self._has_evidence = np.diff(evidence.offsets.to_numpy())[self._evidence_rows] > 0

    def has_overlap(self, example: int) -> bool:
        return bool(self._match_bounds[example] < self._match_bounds[example + 1])

    def list_eight_grams(self, example: int) -> list[int]:
        """Return the first word of each of the example's 8-grams that the corpus contains."""
        start = self._eight_gram_bounds[example]
        stop = self._eight_gram_bounds[example + 1]
        return list(self._eight_gram_starts[start:stop].tolist())

    def list_runs(self, example: int) -> list[_WordRange]:
        """Return the example's runs of overlapping matches."""
        matches = self._get_match_slice(example)
        runs: list[_WordRange] = []
        for start, stop in zip(self._starts[matches].tolist(), self._stops[matches].tolist(), strict=True):
            if not runs or start >= runs[-1][1]:
                runs.append((start, stop))
            elif stop > runs[-1][1]:
                runs[-1] = (runs[-1][0], stop)
        return runs

    def iter_evidence(self, example: int, runs: list[_WordRange]) -> Iterator[Evidence]:
        """Yield the evidence of each run, longest run first, since that is most likely a true copy."""
        matches = self._get_match_slice(example)
        has_evidence = self._has_evidence[matches]
        starts = self._starts[matches][has_evidence]
        rows = self._evidence_rows[matches][has_evidence]
        for run in sorted(runs, key=lambda run: run[1] - run[0], reverse=True):
            first_match, stop_match = np.searchsorted(starts, run)
            for row in rows[first_match:stop_match].tolist():
                yield from (evidence.copy() for evidence in self._read_evidence(row))

    def _get_match_slice(self, example: int) -> slice:
        return slice(self._match_bounds[example], self._match_bounds[example + 1])


def _find_copied_anchors(
    index: NgramIndex, example_bounds: np.ndarray, corpus_ids: np.ndarray
) -> NgramMatches:
    """Return, for each copy pattern among `corpus_ids`, its anchor in each example of `example_bounds`."""
    fields = index.copy_patterns.anchor_fields
    starts = index.postings.field_bounds[fields]
    anchors = NgramMatches(
        rows=np.searchsorted(example_bounds, starts, "right") - 1,
        offsets=starts,
        lengths=index.postings.field_bounds[fields + 1] - starts,
        ngram_ids=index.copy_patterns.anchor_field_patterns + index.ngram_count,
    )
    is_in_benchmark = (starts >= example_bounds[0]) & (starts < example_bounds[-1])
    return anchors.select_matches(is_in_benchmark & np.isin(anchors.ngram_ids, corpus_ids))


def classify_examples(
    index: NgramIndex,
    benchmark: Benchmark,
    counts_before: pa.RecordBatch,
    counts_after: pa.RecordBatch,
    mask_texts: TextMasker,
) -> list[ExampleStatus]:
    """Return the status of each example, from the corpus's match counts before and after cutting."""
    benchmark_number = index.benchmark_names.index(benchmark.name)
    start, stop = index.benchmark_bounds[benchmark_number : benchmark_number + 2]
    example_bounds = index.postings.example_bounds[start : stop + 1]
    lengths = np.diff(example_bounds).tolist()
    is_checkable = index.is_checkable[start:stop]

    matches_after = _BenchmarkMatches(index, benchmark, example_bounds, counts_after)
    matches_before = matches_after
    if counts_before is not counts_after:
        matches_before = _BenchmarkMatches(index, benchmark, example_bounds, counts_before)
    matches_by_status: dict[Status, _BenchmarkMatches] = {"dirty": matches_after, "removed": matches_before}

    rows = []
    overlaps = []
    for number, example in enumerate(benchmark.examples):
        row = ExampleStatus(
            index=number,
            task=example.task,
            doc_id=example.doc_id,
            status="clean" if is_checkable[number] else "too_short",
            overlap=0.0,
            length=lengths[number],
            matches=[],
            evidence=[],
            eight_grams=matches_after.list_eight_grams(number),
        )
        rows.append(row)
        statuses = (status for status, matches in matches_by_status.items() if matches.has_overlap(number))
        if status := next(statuses, None):
            overlaps.append((number, status))

    for batch in itertools.batched(overlaps, _EXAMPLES_PER_BATCH, strict=False):
        all_runs = [matches_by_status[status].list_runs(number) for number, status in batch]
        texts = ["\n".join(benchmark.examples[number].fields) for number, _ in batch]
        all_texts = _extract_runs(texts, benchmark.characters, all_runs)
        for (number, status), runs, matched_texts in zip(batch, all_runs, all_texts, strict=True):
            record_overlap(
                rows[number], status, matched_texts, matches_by_status[status].iter_evidence(number, runs)
            )
        _mask_excerpts([evidence for number, _ in batch for evidence in rows[number]["evidence"]], mask_texts)
    return rows


def record_overlap(
    row: ExampleStatus, status: Status, matches: list[MatchedText], candidates: Iterable[Evidence]
) -> None:
    """Mark `row` as dirty or removed. Its evidence is the first `candidates` from distinct documents."""
    evidence_by_document: dict[tuple[str, str], Evidence] = {}
    for evidence in candidates:
        evidence_by_document.setdefault((evidence["origin"], evidence["id"]), evidence)
        if len(evidence_by_document) == MAX_EVIDENCE_COUNT:
            break
    is_matched = np.zeros(row["length"], bool)
    for match in matches:
        is_matched[match["start"] : match["end"]] = True
    row["status"] = status
    row["overlap"] = int(np.count_nonzero(is_matched)) / row["length"] if status == "dirty" else 0.0
    row["matches"] = matches
    row["evidence"] = list(evidence_by_document.values())


def _extract_runs(
    texts: list[str], by_character: bool, all_runs: list[list[_WordRange]]
) -> Iterator[list[MatchedText]]:
    """Yield, for each of `texts`, the original text of each of its ranges of words."""
    words = hash_repaired_words(pa.array(texts, pa.large_string()), by_character, positions=True)
    for text, runs, first_word in zip(texts, all_runs, words.offsets.tolist(), strict=False):
        data = text.encode()
        starts = words.starts[first_word:]
        ends = words.ends[first_word:]
        yield [
            MatchedText(start=start, end=stop, words=data[starts[start] : ends[stop - 1]].decode())
            for start, stop in runs
        ]


def _mask_excerpts(all_evidence: list[Evidence], mask_texts: TextMasker) -> None:
    """Mask the excerpts in place. Each is masked as one text, since an address can cross a match's edge."""
    excerpts = pa.array([evidence["excerpt"] for evidence in all_evidence], pa.string())
    for evidence, masked in zip(all_evidence, mask_texts(excerpts).to_pylist(), strict=True):
        is_start_truncated = evidence["start"] == CONTEXT_CHARACTERS
        is_end_truncated = len(evidence["excerpt"]) - evidence["end"] == CONTEXT_CHARACTERS
        keep_start = TRIMMED_CHARACTERS if is_start_truncated else 0
        keep_end = max(keep_start, len(masked) - TRIMMED_CHARACTERS) if is_end_truncated else len(masked)
        match_start, match_end = _locate_masked_match(evidence, masked)
        evidence["excerpt"] = masked[keep_start:keep_end]
        evidence["start"] = min(max(match_start, keep_start), keep_end) - keep_start
        evidence["end"] = min(max(match_end, keep_start), keep_end) - keep_start


def _locate_masked_match(evidence: Evidence, masked: str) -> tuple[int, int]:
    """Return the match's start and end in `masked`, extended over any replacement that overlaps it."""
    excerpt = evidence["excerpt"]
    start = evidence["start"]
    end = evidence["end"]
    if masked == excerpt:
        return start, end
    masked_start = masked.find(excerpt[start:end])
    if masked_start >= 0:
        return masked_start, masked_start + end - start
    masked_start = min(start, _count_common_prefix(excerpt, masked))
    suffix_length = min(len(excerpt) - end, _count_common_prefix(excerpt[::-1], masked[::-1]))
    return masked_start, max(masked_start, len(masked) - suffix_length)


def _count_common_prefix(first: str, second: str) -> int:
    """Return the number of leading characters that are equal in both strings."""
    differences = (
        index for index, (left, right) in enumerate(zip(first, second, strict=False)) if left != right
    )
    return next(differences, min(len(first), len(second)))
