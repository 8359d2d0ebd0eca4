"""The table of copy patterns, and the kernels that search it.

A pattern is an anchor, such as a question, and the options that must follow it within a window of words.
Anchors, and the options of each anchor, are sorted lexicographically. A lookup narrows a range of them word
by word, so its cost does not grow with the number of examples that share a prompt.
"""

from typing import NamedTuple

import numpy as np

from contamination.ngrams.bloom_filter import add_to_filter, allocate_filter, hash_ngram, is_in_filter
from contamination.ngrams.hash_table import NgramMatches
from corpus.jit import jit_kernel, to_int64

ANCHOR_PREFIX_LENGTH = 4  # the words of an anchor that are in the filters
# Masking replaces an address of several words with one, which can bring options this far away into a window.
NEAR_COPY_WINDOW = 1000

_FLAG_INDEX_BITS = 17
_FLAG_INDEX_SHIFT = np.uint64(64 - _FLAG_INDEX_BITS)
_PREFIX_MULTIPLIER = np.uint64(3)  # word hashes are already uniform, and this needs no multiplication
_BIT_INDEX_MASK = np.uint64(63)
MATCH_WIDTH = 4  # values per match in the kernel's output


class CopyTable(NamedTuple):
    """Phrases are the distinct anchors, followed by the options of each anchor's patterns."""

    phrase_starts: np.ndarray  # int32, by phrase: an offset into the benchmarks' word hashes
    phrase_lengths: np.ndarray  # int32, by phrase
    phrase_patterns: np.ndarray  # int32, by phrase: an option's pattern
    phrase_scores: np.ndarray  # int32, by phrase: what an option adds to its pattern's score
    option_bounds: np.ndarray  # int32, by anchor: its options, in phrase numbers
    anchor_windows: np.ndarray  # int32, by anchor: the largest window of its patterns
    option_filters: np.ndarray  # uint64, by anchor: a one-bit Bloom filter of its options' first words
    windows: np.ndarray  # int32, by pattern: its options end within this many words after the anchor
    min_scores: np.ndarray  # int32, by pattern
    min_option_words: np.ndarray  # int32, by pattern: the document's words that its options must cover
    prefix_flags: np.ndarray  # uint8, by hash: a small filter of the anchors' prefixes, read at every word
    prefix_filter: np.ndarray  # a Bloom filter of the same prefixes, which rejects most false positives


class PatternStates(NamedTuple):
    """What follows one occurrence of an anchor. An element is stale unless its stamp is that occurrence's."""

    option_stamps: np.ndarray  # by phrase
    pattern_stamps: np.ndarray
    scores: np.ndarray  # by pattern
    option_words: np.ndarray  # by pattern
    stops: np.ndarray  # by pattern: the end of its last matched option
    active_patterns: np.ndarray
    found_options: np.ndarray


class CopyMatches(NamedTuple):
    matches: NgramMatches  # `ngram_ids` are pattern numbers
    has_near_copy: np.ndarray  # by document: an option follows its anchor, allowing for NEAR_COPY_WINDOW
    anchors: NgramMatches  # as find_anchors returns them


def find_copies(
    table: CopyTable, phrase_words: np.ndarray, word_hashes: np.ndarray, document_bounds: np.ndarray
) -> CopyMatches:
    """Return each occurrence of a pattern, from the anchor's first word to the last matched option's."""
    anchors = find_anchors(table, phrase_words, word_hashes, document_bounds)
    has_near_copy = np.zeros(len(document_bounds) - 1, bool)
    values = _verify_anchors(
        table, phrase_words, word_hashes, document_bounds, anchors, allocate_states(table), has_near_copy
    )
    return CopyMatches(NgramMatches(*values.reshape(-1, MATCH_WIDTH).T), has_near_copy, anchors)


def find_anchors(
    table: CopyTable, phrase_words: np.ndarray, word_hashes: np.ndarray, document_bounds: np.ndarray
) -> NgramMatches:
    """Return each occurrence of an anchor. `ngram_ids` are anchor numbers."""
    word_hashes.flags.writeable = False
    candidate_offsets = np.flatnonzero(_probe_prefix_flags(table.prefix_flags, word_hashes))
    candidate_offsets = _filter_candidates(table.prefix_filter, word_hashes, candidate_offsets)
    values = _verify_candidates(table, phrase_words, word_hashes, document_bounds, candidate_offsets)
    return NgramMatches(*values.reshape(-1, MATCH_WIDTH).T.copy())


def allocate_states(table: CopyTable) -> PatternStates:
    phrase_count = len(table.phrase_starts)
    pattern_count = len(table.windows)
    return PatternStates(
        option_stamps=np.zeros(phrase_count, np.int64),
        pattern_stamps=np.zeros(pattern_count, np.int64),
        scores=np.empty(pattern_count, np.int64),
        option_words=np.empty(pattern_count, np.int64),
        stops=np.empty(pattern_count, np.int64),
        active_patterns=np.empty(pattern_count, np.int64),
        found_options=np.empty(phrase_count, np.int64),
    )


def build_prefix_filters(
    phrase_words: np.ndarray, starts: np.ndarray, lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `prefix_flags` and `prefix_filter` for the anchors at `starts`."""
    prefix_flags = np.zeros(1 << _FLAG_INDEX_BITS, np.uint8)
    prefix_filter = allocate_filter(ANCHOR_PREFIX_LENGTH * len(starts))  # each candidate is probed that often
    _insert_prefixes(
        prefix_flags, prefix_filter, phrase_words, starts, np.minimum(lengths, ANCHOR_PREFIX_LENGTH)
    )
    return prefix_flags, prefix_filter


@jit_kernel
def compute_word_bit(word_hash: np.uint64) -> np.uint64:
    """Return the word's bit in an element of `option_filters`."""
    return np.uint64(1) << (word_hash & _BIT_INDEX_MASK)


@jit_kernel
def _compute_prefix_flag(prefix_hash: np.uint64, length: int) -> int:
    """Return one bit for each length below 4. The many prefixes of 4 words share the four highest bits."""
    return 1 << length if length < ANCHOR_PREFIX_LENGTH else 16 << to_int64(prefix_hash & np.uint64(3))


@jit_kernel
def _insert_prefixes(
    prefix_flags: np.ndarray,
    prefix_filter: np.ndarray,
    phrase_words: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
) -> None:
    for anchor in range(len(starts)):
        prefix_hash = np.uint64(0)
        for offset in range(starts[anchor], starts[anchor] + lengths[anchor]):
            prefix_hash = prefix_hash * _PREFIX_MULTIPLIER + phrase_words[offset]
        prefix_flags[prefix_hash >> _FLAG_INDEX_SHIFT] |= _compute_prefix_flag(prefix_hash, lengths[anchor])
        add_to_filter(prefix_filter, hash_ngram(phrase_words, starts[anchor], lengths[anchor]))


@jit_kernel
def _probe_prefix_flags(prefix_flags: np.ndarray, word_hashes: np.ndarray) -> np.ndarray:
    """Return whether an anchor may start at each offset. The last few offsets are all candidates."""
    is_candidate = np.ones(len(word_hashes), np.bool_)
    for offset in range(len(word_hashes) - ANCHOR_PREFIX_LENGTH + 1):
        prefix_hash = np.uint64(0)
        flags = 0
        for index in range(ANCHOR_PREFIX_LENGTH):
            prefix_hash = prefix_hash * _PREFIX_MULTIPLIER + word_hashes[np.uint64(offset + index)]
            flags |= prefix_flags[prefix_hash >> _FLAG_INDEX_SHIFT] & _compute_prefix_flag(
                prefix_hash, index + 1
            )
        is_candidate[offset] = flags != 0
    return is_candidate


@jit_kernel
def _filter_candidates(prefix_filter: np.ndarray, word_hashes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the `offsets` at which a prefix is in `prefix_filter`."""
    has_prefix = np.zeros(len(offsets), np.bool_)
    for number, offset in enumerate(offsets):
        for length in range(1, min(ANCHOR_PREFIX_LENGTH, len(word_hashes) - offset) + 1):
            has_prefix[number] |= is_in_filter(prefix_filter, hash_ngram(word_hashes, offset, length))
    return offsets[has_prefix]


@jit_kernel
def _find_phrases(
    table: CopyTable, phrase_words: np.ndarray, low: int, high: int, words: np.ndarray, phrases: np.ndarray
) -> int:
    """Fill `phrases` with those from `low` to `high` that are prefixes of `words`. Return their number."""
    starts = table.phrase_starts
    found_count = 0
    for depth in range(len(words) + 1):
        while low < high and table.phrase_lengths[low] == depth:  # a phrase sorts before its extensions
            phrases[found_count] = low
            found_count += 1
            low += 1
        if low == high or depth == len(words):
            break
        word = words[depth]
        if phrase_words[starts[low] + depth] != word:
            limit = high
            while low < limit:
                middle = (low + limit) // 2
                if phrase_words[starts[middle] + depth] < word:
                    low = middle + 1
                else:
                    limit = middle
        if low < high and phrase_words[starts[high - 1] + depth] != word:
            limit = low
            while limit < high:
                middle = (limit + high) // 2
                if phrase_words[starts[middle] + depth] <= word:
                    limit = middle + 1
                else:
                    high = middle
    return found_count


@jit_kernel
def _match_options(
    table: CopyTable,
    phrase_words: np.ndarray,
    anchor: int,
    window: np.ndarray,
    stamp: int,
    states: PatternStates,
) -> int:
    """Record the first occurrence in `window` of each option of `anchor`. Return the active pattern count."""
    low = to_int64(table.option_bounds[anchor])
    high = to_int64(table.option_bounds[anchor + 1])
    option_filter = table.option_filters[anchor]
    active_count = 0
    for start in range(max(len(window), 1)):
        # Offset 0 is always searched, because a pattern without options has an empty one.
        if start and not option_filter & compute_word_bit(window[start]):
            continue
        found_count = _find_phrases(table, phrase_words, low, high, window[start:], states.found_options)
        for option in states.found_options[:found_count]:
            pattern = table.phrase_patterns[option]
            stop = start + table.phrase_lengths[option]
            if states.option_stamps[option] == stamp or stop > table.windows[pattern]:
                continue
            states.option_stamps[option] = stamp
            if states.pattern_stamps[pattern] != stamp:
                states.pattern_stamps[pattern] = stamp
                states.scores[pattern] = 0
                states.option_words[pattern] = 0
                states.stops[pattern] = 0
                states.active_patterns[active_count] = pattern
                active_count += 1
            states.scores[pattern] += table.phrase_scores[option]
            states.option_words[pattern] += max(0, stop - max(start, states.stops[pattern]))
            states.stops[pattern] = max(stop, states.stops[pattern])
    return active_count


@jit_kernel
def match_patterns(
    table: CopyTable,
    phrase_words: np.ndarray,
    anchor: int,
    window: np.ndarray,
    stamp: int,
    states: PatternStates,
) -> int:
    """Put the patterns of `anchor` that `window` completes first in `active_patterns`. Return their count."""
    active_count = _match_options(table, phrase_words, anchor, window, stamp, states)
    copy_count = 0
    for pattern in states.active_patterns[:active_count]:
        if (
            states.scores[pattern] >= table.min_scores[pattern]
            and states.option_words[pattern] >= table.min_option_words[pattern]
        ):
            states.active_patterns[copy_count] = pattern
            copy_count += 1
    return copy_count


@jit_kernel
def has_option(
    table: CopyTable, phrase_words: np.ndarray, anchor: int, words: np.ndarray, phrases: np.ndarray
) -> bool:
    """Return whether `words` contains any option of `anchor`."""
    low = to_int64(table.option_bounds[anchor])
    high = to_int64(table.option_bounds[anchor + 1])
    option_filter = table.option_filters[anchor]
    for start in range(len(words)):
        may_start_option = option_filter & compute_word_bit(words[start])
        if may_start_option and _find_phrases(table, phrase_words, low, high, words[start:], phrases):
            return True
    return False


@jit_kernel
def _verify_candidates(
    table: CopyTable,
    phrase_words: np.ndarray,
    word_hashes: np.ndarray,
    document_bounds: np.ndarray,
    candidate_offsets: np.ndarray,
) -> np.ndarray:
    """Return the fields of NgramMatches for each anchor at `candidate_offsets`, concatenated."""
    values = [to_int64(0)][:0]  # an empty list whose type Numba can infer
    anchor_count = len(table.anchor_windows)
    found_anchors = np.empty(anchor_count, np.int64)
    document = 0
    for offset in candidate_offsets:
        while document_bounds[document + 1] <= offset:
            document += 1
        words = word_hashes[offset : document_bounds[document + 1]]
        found_count = _find_phrases(table, phrase_words, to_int64(0), anchor_count, words, found_anchors)
        for anchor in found_anchors[:found_count]:
            values.extend([document, offset, to_int64(table.phrase_lengths[anchor]), anchor])
    return np.array(values)


@jit_kernel
def _verify_anchors(
    table: CopyTable,
    phrase_words: np.ndarray,
    word_hashes: np.ndarray,
    document_bounds: np.ndarray,
    anchors: NgramMatches,
    states: PatternStates,
    has_near_copy: np.ndarray,
) -> np.ndarray:
    """Fill `has_near_copy`. Return the fields of NgramMatches for each match, concatenated."""
    values = [to_int64(0)][:0]
    searched_stops = np.zeros(len(table.anchor_windows), np.int64)  # by anchor: its last near window's end
    for number, document in enumerate(anchors.rows):
        anchor = anchors.ngram_ids[number]
        offset = anchors.offsets[number]
        anchor_length = anchors.lengths[number]
        words = word_hashes[offset + anchor_length : document_bounds[document + 1]]
        window_length = table.anchor_windows[anchor]
        if not has_near_copy[document]:
            # The previous occurrence's near window had no option, except one that crosses its end.
            near_start = max(0, searched_stops[anchor] - window_length - offset - anchor_length)
            near_words = words[near_start : window_length + NEAR_COPY_WINDOW]
            searched_stops[anchor] = offset + anchor_length + near_start + len(near_words)
            has_near_copy[document] = has_option(
                table, phrase_words, anchor, near_words, states.found_options
            )
        copy_count = match_patterns(table, phrase_words, anchor, words[:window_length], number + 1, states)
        for pattern in states.active_patterns[:copy_count]:
            values.extend([document, offset, anchor_length + states.stops[pattern], pattern])
    return np.array(values)
