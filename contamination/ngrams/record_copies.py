"""Finds copies in structured records: an anchor in one field, and its options in any of the other fields."""

import numpy as np

from contamination.ngrams.copy_table import (
    MATCH_WIDTH,
    CopyTable,
    PatternStates,
    allocate_states,
    find_anchors,
    has_option,
    match_patterns,
)
from contamination.ngrams.hash_table import HIGH_SHIFT, NgramMatches
from contamination.ngrams.index import NgramIndex
from contamination.ngrams.records import Records
from contamination.ngrams.repair import hash_repaired_words
from corpus.jit import jit_kernel, to_int64
from corpus.words import WordHashes

_UNBOUNDED_WINDOW = np.iinfo(np.int32).max
_FIELD_SEPARATOR = 0  # instead of a word hash, so that no option spans two fields


def find_record_copies(index: NgramIndex, records: Records, by_character: bool) -> NgramMatches:
    """Return each copy's anchor. `rows` are field numbers, and `offsets` are within the field."""
    if not len(records.fields):
        return NgramMatches(*np.zeros((MATCH_WIDTH, 0), np.int64))
    table = index.copy_table
    words = hash_repaired_words(records.fields, by_character)
    anchors = _select_first_anchors(find_anchors(table, index.table.word_hashes, words.hashes, words.offsets))
    windows = np.full_like(table.windows, _UNBOUNDED_WINDOW)
    separated_words = np.insert(words.hashes, words.offsets[1:], _FIELD_SEPARATOR)
    windows.flags.writeable = False  # like the index's arrays, so that Numba compiles one version
    values = _match_other_fields(
        table._replace(windows=windows),
        index.table.word_hashes,
        anchors._replace(offsets=anchors.offsets - words.offsets[anchors.rows]),
        separated_words,
        words.offsets + np.arange(len(words.offsets)),
        records.bounds,
        allocate_states(table),
    )
    return NgramMatches(*values.reshape(-1, MATCH_WIDTH).T)


def find_rows_with_option(index: NgramIndex, anchors: NgramMatches, words: WordHashes) -> np.ndarray:
    """Return the rows of the `anchors` that have an option anywhere in the same row of `words`."""
    anchors = _select_first_anchors(anchors)
    has_options = _probe_options(
        index.copy_table, index.table.word_hashes, anchors, words.hashes, words.offsets
    )
    return anchors.rows[has_options]


def _select_first_anchors(anchors: NgramMatches) -> NgramMatches:
    """Return the first occurrence of each anchor in each row."""
    pairs = anchors.rows << HIGH_SHIFT | anchors.ngram_ids
    return anchors.select_matches(np.unique(pairs, return_index=True)[1])


@jit_kernel
def _probe_options(
    table: CopyTable,
    phrase_words: np.ndarray,
    anchors: NgramMatches,
    word_hashes: np.ndarray,
    row_bounds: np.ndarray,
) -> np.ndarray:
    found_options = np.empty(len(table.phrase_starts), np.int64)
    has_options = np.zeros(len(anchors.rows), np.bool_)
    for number, row in enumerate(anchors.rows):
        words = word_hashes[row_bounds[row] : row_bounds[row + 1]]
        has_options[number] = has_option(table, phrase_words, anchors.ngram_ids[number], words, found_options)
    return has_options


@jit_kernel
def _match_other_fields(
    table: CopyTable,
    phrase_words: np.ndarray,
    anchors: NgramMatches,
    word_hashes: np.ndarray,
    field_bounds: np.ndarray,
    record_bounds: np.ndarray,
    states: PatternStates,
) -> np.ndarray:
    """Return the fields of NgramMatches for each copy, concatenated."""
    values = [to_int64(0)][:0]  # an empty list whose type Numba can infer
    for number, field in enumerate(anchors.rows):
        record = np.searchsorted(record_bounds, field, "right") - 1
        words_before = word_hashes[field_bounds[record_bounds[record]] : field_bounds[field]]
        words_after = word_hashes[field_bounds[field + 1] : field_bounds[record_bounds[record + 1]]]
        window = np.concatenate((words_before, words_after))
        copy_count = match_patterns(
            table, phrase_words, anchors.ngram_ids[number], window, number + 1, states
        )
        for pattern in states.active_patterns[:copy_count]:
            values.extend([field, anchors.offsets[number], anchors.lengths[number], pattern])
    return np.array(values)
