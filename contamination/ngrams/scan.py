"""The pass over the whole corpus, which counts the documents that contain each n-gram and copy pattern.

It reads each document's text, its other columns, their variants, and its structured records.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from contamination.ngrams.copy_table import find_copies
from contamination.ngrams.hash_table import (
    HIGH_SHIFT,
    ROLE_ANY,
    ROLE_RUN_START,
    ROLE_STATUS,
    NgramMatches,
    NgramTable,
    find_matches,
)
from contamination.ngrams.index import NgramIndex
from contamination.ngrams.match_counts import (
    CONTEXT_CHARACTERS,
    EVIDENCE_TYPE,
    build_match_counts,
    merge_match_counts,
    select_evidence,
)
from contamination.ngrams.record_copies import find_record_copies, find_rows_with_option
from contamination.ngrams.records import (
    build_records,
    iter_embedded_records,
    iter_metadata_records,
    iter_row_records,
)
from contamination.ngrams.repair import hash_repaired_words
from contamination.ngrams.variants import (
    OTHER_COLUMNS,
    DocumentTexts,
    TextMasker,
    concatenate_texts,
    find_notation_variants,
    find_text_variants,
    join_other_columns,
    move_attributes_to_metadata,
)
from corpus.attributes import ATTRIBUTES_COLUMN
from corpus.jit import get_string_buffers
from corpus.structured_records import is_structured
from corpus.words import WordHashes

SCANNED_COLUMNS = ["origin", "text", *OTHER_COLUMNS, ATTRIBUTES_COLUMN]  # a batch may lack the last
MAX_MATCH_CHARACTERS = 400  # in an excerpt; any amount of punctuation can separate a match's words
MAX_CHARACTER_BYTES = 4  # in UTF-8


class ScanResult(NamedTuple):
    match_counts: pa.RecordBatch  # MATCH_COUNTS_SCHEMA
    matched_rows: np.ndarray  # the ascending rows that contain any n-gram or copy


class _TextMatches(NamedTuple):
    strings: DocumentTexts
    matches: NgramMatches  # `rows` are string numbers, and `offsets` are within the string
    needs_evidence: np.ndarray  # by match


class _TextScan(NamedTuple):
    text_matches: _TextMatches  # the first of each n-gram and pattern in each string
    has_partial_match: np.ndarray  # by string: it contains an n-gram, or an anchor and an option
    words: WordHashes
    anchors: NgramMatches


def count_matches(index: NgramIndex, documents: pa.RecordBatch, mask_texts: TextMasker) -> ScanResult:
    """Scan a batch with SCANNED_COLUMNS for all n-grams and copy patterns of `index`."""
    documents = move_attributes_to_metadata(documents, mask_texts)
    partial_counts = []
    has_match = np.zeros(len(documents), bool)
    for by_character in index.ngram_lengths:
        counted_pairs = np.zeros(0, np.int64)  # of a row and an n-gram, so that a document counts once
        for strings, matches, needs_evidence in _iter_matches(index, documents, mask_texts, by_character):
            if not len(matches.rows):
                continue
            rows = strings.rows[matches.rows]
            has_match[rows] = True
            pairs = rows << HIGH_SHIFT | matches.ngram_ids
            is_new = np.zeros(len(pairs), bool)
            is_new[np.unique(pairs, return_index=True)[1]] = True
            is_new &= ~np.isin(pairs, counted_pairs)
            counted_pairs = np.concatenate([counted_pairs, pairs])
            candidates = matches.select_matches(is_new & needs_evidence)
            evidence_ids, evidence = _collect_evidence(documents, strings, by_character, candidates)
            partial_counts.append(build_match_counts(matches.ngram_ids[is_new], evidence_ids, evidence))
    match_counts = partial_counts[0] if len(partial_counts) == 1 else merge_match_counts(partial_counts)
    return ScanResult(match_counts, np.flatnonzero(has_match))


def _iter_matches(
    index: NgramIndex, documents: pa.RecordBatch, mask_texts: TextMasker, by_character: bool
) -> Iterator[_TextMatches]:
    """Yield the matches in the texts, the other columns, the variants of both, and the records."""
    all_rows = np.arange(len(documents))
    texts = documents["text"]
    columns = join_other_columns(documents)
    text_scan = _scan_texts(index, DocumentTexts(texts, all_rows), by_character)
    yield text_scan.text_matches
    column_scan = _scan_texts(index, DocumentTexts(columns, all_rows), by_character)
    yield column_scan.text_matches

    # Masking shortens the text between a question and its answer, but adds no word of either.
    text_variants = find_text_variants(texts, np.flatnonzero(text_scan.has_partial_match), mask_texts)
    variants = concatenate_texts([text_variants, find_notation_variants(columns)])
    yield _scan_texts(index, variants, by_character).text_matches

    # Splitting a row into fields is slow, so it is done only if the row has an anchor and one of its options.
    candidate_rows = [
        find_rows_with_option(index, text_scan.anchors, column_scan.words),
        find_rows_with_option(index, column_scan.anchors, column_scan.words),
        find_rows_with_option(index, column_scan.anchors, text_scan.words),
    ]
    if (has_fields := is_structured(documents["metadata"])).any():  # both may be in the text
        rows = find_rows_with_option(index, text_scan.anchors, text_scan.words)
        candidate_rows.append(rows[has_fields[rows]])
    records = build_records(
        itertools.chain(
            iter_row_records(documents, np.unique(np.concatenate(candidate_rows))),
            iter_metadata_records(documents["metadata"]),
            iter_embedded_records(texts),
        )
    )
    copies = find_record_copies(index, records, by_character)
    yield _TextMatches(
        DocumentTexts(records.fields, records.rows),
        copies._replace(ngram_ids=copies.ngram_ids + index.ngram_count),
        np.ones(len(copies.rows), bool),
    )


def _scan_texts(index: NgramIndex, strings: DocumentTexts, by_character: bool) -> _TextScan:
    words = hash_repaired_words(strings.texts, by_character)
    ngrams = find_matches(
        index.table, index.ngram_lengths[by_character], words.hashes, words.offsets, ROLE_ANY
    )
    copies, has_partial_match, anchors = find_copies(
        index.copy_table, index.table.word_hashes, words.hashes, words.offsets
    )
    has_partial_match[ngrams.rows] = True
    _, first_copies = np.unique(copies.rows << HIGH_SHIFT | copies.ngram_ids, return_index=True)
    copies = copies._replace(ngram_ids=copies.ngram_ids + index.ngram_count).select_matches(first_copies)
    matches = NgramMatches(*map(np.concatenate, zip(ngrams, copies, strict=True)))
    text_matches = _TextMatches(
        strings,
        matches._replace(offsets=matches.offsets - words.offsets[matches.rows]),
        np.append(_needs_evidence(index.table, words, ngrams), np.ones(len(first_copies), bool)),
    )
    return _TextScan(text_matches, has_partial_match, words, anchors)


def _collect_evidence(
    documents: pa.RecordBatch, strings: DocumentTexts, by_character: bool, candidates: NgramMatches
) -> tuple[np.ndarray, pa.Array]:
    """Return the sorted n-gram IDs of the `candidates` that are selected as evidence, and that evidence."""
    names = documents.select(["id", "origin", "url"]).take(strings.rows[candidates.rows])
    selected = select_evidence(candidates.ngram_ids, names["origin"], names["id"])
    matches = candidates.select_matches(selected)
    byte_spans = compute_byte_spans(
        strings.texts, by_character, matches.rows, matches.offsets, matches.offsets + matches.lengths
    )
    return matches.ngram_ids, _build_evidence(names.take(selected), strings.texts, matches.rows, *byte_spans)


def compute_byte_spans(
    texts: pa.Array, by_character: bool, rows: np.ndarray, word_starts: np.ndarray, word_stops: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Convert word ranges in the texts at `rows` to start and end offsets in those texts' bytes.

    Computing word positions is slow, so the scan omits them and only these rows are split again.
    """
    distinct_rows, inverse = np.unique(rows, return_inverse=True)
    words = hash_repaired_words(texts.take(distinct_rows), by_character, positions=True)
    first_words = words.offsets[inverse]
    return words.starts[first_words + word_starts], words.ends[first_words + word_stops - 1]


def _needs_evidence(table: NgramTable, words: WordHashes, matches: NgramMatches) -> np.ndarray:
    """Return a mask of the matches that start a run, so that a copied passage gets one excerpt.

    A match needs no evidence if the same word precedes it in the document and in every example that contains
    it: the n-gram that starts at that word then matches all those examples too.
    """
    roles = table.roles[matches.ngram_ids]
    previous_in_document = words.hashes[matches.offsets - 1]
    previous_in_example = table.word_hashes[table.starts[matches.ngram_ids] - 1]
    has_previous_word = matches.offsets > words.offsets[matches.rows]
    continues_run = has_previous_word & (previous_in_document == previous_in_example)
    return (roles & ROLE_STATUS > 0) & ((roles & ROLE_RUN_START > 0) | ~continues_run)


def _build_evidence(
    names: pa.RecordBatch, texts: pa.Array, rows: np.ndarray, byte_starts: np.ndarray, byte_ends: np.ndarray
) -> pa.Array:
    """Return an array of EVIDENCE_TYPE with an excerpt around each match. `names` has a row for each."""
    data, text_bounds = get_string_buffers(texts)
    excerpts = []
    match_starts = []
    match_ends = []
    for row, start, end in zip(rows.tolist(), byte_starts.tolist(), byte_ends.tolist(), strict=True):
        text = data[text_bounds[row] : text_bounds[row + 1]].data
        before = _decode_suffix(text[:start], CONTEXT_CHARACTERS)
        match = _decode_prefix(text[start:end], MAX_MATCH_CHARACTERS)
        after = _decode_prefix(text[start + len(match.encode()) :], CONTEXT_CHARACTERS)
        excerpts.append(before + match + after)
        match_starts.append(len(before))
        match_ends.append(len(before) + len(match))
    columns = [
        *(column.cast(pa.string()) for column in names.columns),
        pa.array(excerpts, pa.string()),
        pa.array(match_starts, pa.int32()),
        pa.array(match_ends, pa.int32()),
    ]
    return pa.StructArray.from_arrays(columns, fields=list(EVIDENCE_TYPE))


def _decode_prefix(data: memoryview, character_count: int) -> str:
    """Return the first characters of UTF-8 `data`. "ignore" discards a character that the slice splits."""
    return str(data[: MAX_CHARACTER_BYTES * character_count], "utf-8", "ignore")[:character_count]


def _decode_suffix(data: memoryview, character_count: int) -> str:
    """Return the last characters of UTF-8 `data`."""
    return str(data[-MAX_CHARACTER_BYTES * character_count :], "utf-8", "ignore")[-character_count:]
