"""Selects the matches to remove, and attributes each one to an example.

A frequent n-gram is exempt from removal, except in a document that copies a field of an example that has it.
A match of a copy pattern is never exempt.
"""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from contamination.ngrams.copy_table import find_copies
from contamination.ngrams.hash_table import (
    HIGH_SHIFT,
    LOW_MASK,
    NOT_FOUND,
    ROLE_REMOVAL,
    NgramMatches,
    NgramTable,
    find_matches,
)
from contamination.ngrams.index import NgramIndex
from contamination.ngrams.postings import Postings
from contamination.ngrams.record_copies import find_record_copies
from contamination.ngrams.records import Records
from contamination.ngrams.repair import hash_repaired_words
from contamination.ngrams.scan import compute_byte_spans
from contamination.settings import DecontaminationSettings
from corpus.jit import get_string_buffers, jit_kernel
from corpus.words import WordHashes

_EXEMPT = -1  # instead of an example number
_MAX_CONTINUATION_BYTE = -65  # 0b10111111 as int8; every larger value starts a UTF-8 character


class AttributedMatch(NamedTuple):
    start: int  # in characters
    end: int
    example: int  # numbered across all benchmarks


class _DocumentState(NamedTuple):
    """Working arrays. A match is one of a document's distinct n-grams."""

    match_numbers: (
        np.ndarray
    )  # by n-gram: 1 + its index among the matches, or 0 if the current document lacks it
    is_frequent: np.ndarray  # by match
    last_fields: np.ndarray  # by match: the last field for which it was counted
    last_examples: np.ndarray  # by match: the last example for which it was counted
    max_counts: np.ndarray  # by match: the number of matches in its selected example
    selected_examples: np.ndarray  # by match


def find_removable_matches(
    index: NgramIndex, frequent_ngrams: np.ndarray, texts: pa.Array, settings: DecontaminationSettings
) -> dict[int, list[AttributedMatch]]:
    """Return the matches to remove, by ascending row. Overlapping matches of one example are merged."""
    matches_by_row = defaultdict(list)
    for by_character, lengths in index.ngram_lengths.items():
        words = hash_repaired_words(texts, by_character)
        ngrams = find_matches(index.table, lengths, words.hashes, words.offsets, ROLE_REMOVAL)
        ngram_examples = _attribute_matches(index, frequent_ngrams, ngrams, settings)
        is_removed = ngram_examples != _EXEMPT
        copies = _find_removable_copies(index, words)
        matches = NgramMatches(
            *map(np.concatenate, zip(ngrams.select_matches(is_removed), copies, strict=True))
        )
        if not len(matches.rows):
            continue
        rows = matches.rows
        examples = np.append(
            ngram_examples[is_removed], index.copy_patterns.pattern_examples[copies.ngram_ids]
        )
        starts = matches.offsets
        stops = starts + matches.lengths

        is_new_run = (rows[1:] != rows[:-1]) | (examples[1:] != examples[:-1]) | (starts[1:] >= stops[:-1])
        is_new_run |= starts[1:] < starts[:-1]  # the copies follow the n-grams
        run_indices = np.flatnonzero(np.append(True, is_new_run))
        run_rows = rows[run_indices]
        word_starts = starts[run_indices] - words.offsets[run_rows]
        word_stops = np.maximum.reduceat(stops, run_indices) - words.offsets[run_rows]

        byte_spans = compute_byte_spans(texts, by_character, run_rows, word_starts, word_stops)
        run_starts, run_ends = _convert_to_character_offsets(texts, run_rows, np.stack(byte_spans)).tolist()
        runs = map(AttributedMatch, run_starts, run_ends, examples[run_indices].tolist(), strict=True)
        for row, run in zip(run_rows.tolist(), runs, strict=True):
            matches_by_row[row].append(run)
    return dict(sorted(matches_by_row.items()))


def find_copied_examples(index: NgramIndex, records: Records) -> dict[int, int]:
    """Return, by row, the first example that has a removable copy in one of the row's `records`."""
    pairs: list[tuple[int, int]] = []
    for by_character in index.ngram_lengths:
        copies = find_record_copies(index, records, by_character)
        copies = copies.select_matches(index.copy_patterns.is_pattern_removed[copies.ngram_ids] > 0)
        examples = index.copy_patterns.pattern_examples[copies.ngram_ids]
        pairs += zip(records.rows[copies.rows].tolist(), examples.tolist(), strict=True)
    return dict(sorted(pairs, reverse=True))


def _find_removable_copies(index: NgramIndex, words: WordHashes) -> NgramMatches:
    """Return the longest removable copy that starts at each offset."""
    copies = find_copies(index.copy_table, index.table.word_hashes, words.hashes, words.offsets).matches
    copies = copies.select_matches(index.copy_patterns.is_pattern_removed[copies.ngram_ids] > 0)
    copies = copies.select_matches(np.lexsort([copies.ngram_ids, -copies.lengths]))
    return copies.select_matches(np.unique(copies.offsets, return_index=True)[1])


def _convert_to_character_offsets(texts: pa.Array, rows: np.ndarray, byte_offsets: np.ndarray) -> np.ndarray:
    """Return the character offsets that correspond to `byte_offsets` in the texts at `rows`."""
    data, text_bounds = get_string_buffers(texts)
    text_starts = text_bounds[rows]
    buffer_offsets = text_starts + byte_offsets
    boundaries = np.unique(np.append(text_bounds, buffer_offsets))
    starts_character = data.view(np.int8) > _MAX_CONTINUATION_BYTE
    interval_counts = [
        np.count_nonzero(starts_character[start:stop]) for start, stop in pairwise(boundaries.tolist())
    ]
    characters_before = np.cumsum([0, *interval_counts])
    before_offsets = characters_before[np.searchsorted(boundaries, buffer_offsets)]
    before_texts = characters_before[np.searchsorted(boundaries, text_starts)]
    return before_offsets - before_texts


def _attribute_matches(
    index: NgramIndex, frequent_ngrams: np.ndarray, matches: NgramMatches, settings: DecontaminationSettings
) -> np.ndarray:
    """Return the example to which each match is attributed, or _EXEMPT."""
    table = index.table
    packed_pairs = matches.rows.astype(np.int64) << HIGH_SHIFT | matches.ngram_ids
    distinct_pairs, inverse = np.unique(packed_pairs, return_inverse=True)
    rows = distinct_pairs >> HIGH_SHIFT
    ngram_ids = distinct_pairs & LOW_MASK
    is_frequent = np.isin(ngram_ids, frequent_ngrams)

    # A short text that is matched in full belongs to the first example that has it.
    examples = np.searchsorted(index.postings.example_bounds, table.starts[ngram_ids], "right") - 1
    examples[is_frequent] = _EXEMPT

    has_removal_length = table.lengths[ngram_ids] == index.removal_length
    _, document_starts = np.unique(rows[has_removal_length], return_index=True)
    match_count = int(has_removal_length.sum())
    state = _DocumentState(
        match_numbers=np.zeros(index.ngram_count, np.int32),
        is_frequent=is_frequent[has_removal_length],
        last_fields=np.full(match_count, NOT_FOUND),
        last_examples=np.full(match_count, NOT_FOUND),
        max_counts=np.zeros(match_count, np.int64),
        selected_examples=np.full(match_count, _EXEMPT),
    )
    _select_examples(
        table,
        index.postings,
        ngram_ids[has_removal_length],
        np.append(document_starts, match_count),
        index.removal_length,
        float(settings.copy_share) if settings.cut_copies else np.inf,
        state,
    )
    examples[has_removal_length] = state.selected_examples
    return examples.astype(np.int32)[inverse]


@jit_kernel
def _select_examples(
    table: NgramTable,
    postings: Postings,
    ngram_ids: np.ndarray,
    document_bounds: np.ndarray,
    removal_length: int,
    copy_fraction: float,
    state: _DocumentState,
) -> None:
    """Select, for each match, the example that has it and shares the most n-grams with its document.

    For a frequent n-gram, only examples that the document copies qualify. If none does, it stays _EXEMPT.
    """
    last_documents = np.full(len(postings.example_bounds), NOT_FOUND, np.int32)  # by example
    for document in range(len(document_bounds) - 1):
        start = document_bounds[document]
        stop = document_bounds[document + 1]
        for match in range(start, stop):
            state.match_numbers[ngram_ids[match]] = match + 1
        for match in range(start, stop):
            offset = table.starts[ngram_ids[match]]
            while offset != NOT_FOUND:
                example = np.searchsorted(postings.example_bounds, offset, "right") - 1
                if last_documents[example] != document:
                    last_documents[example] = document
                    _score_example(table.removal_ids, postings, example, removal_length, copy_fraction, state)
                offset = postings.next_offsets[offset]
        for match in range(start, stop):
            state.match_numbers[ngram_ids[match]] = 0


@jit_kernel
def _score_example(
    removal_ids: np.ndarray,
    postings: Postings,
    example: int,
    removal_length: int,
    copy_fraction: float,
    state: _DocumentState,
) -> None:
    """Select `example` for those of its matches for which it is eligible and the best so far."""
    match_count = 0
    is_copied = False
    ngram_stop = postings.example_bounds[example + 1] - removal_length + 1
    for field in range(postings.first_fields[example], postings.first_fields[example + 1]):
        field_stop = postings.field_bounds[field + 1]
        field_match_count = 0
        for offset in range(postings.field_bounds[field], min(field_stop, ngram_stop)):
            match = state.match_numbers[removal_ids[offset]] - 1
            if match == NOT_FOUND:
                continue
            match_count += state.last_examples[match] != example
            state.last_examples[match] = example
            if offset + removal_length <= field_stop:
                field_match_count += state.last_fields[match] != field
                state.last_fields[match] = field
        if field_match_count and field_match_count >= copy_fraction * postings.field_ngram_counts[field]:
            is_copied = True

    for offset in range(postings.example_bounds[example], ngram_stop):
        match = state.match_numbers[removal_ids[offset]] - 1
        if match == NOT_FOUND or (state.is_frequent[match] and not is_copied):
            continue
        if (match_count, -example) > (state.max_counts[match], -state.selected_examples[match]):
            state.max_counts[match] = match_count
            state.selected_examples[match] = example
