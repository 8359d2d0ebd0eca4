"""Measures repetition within a document: of lines, paragraphs and word n-grams."""

import numpy as np

from corpus.jit import HASH_MULTIPLIER, find_first_occurrences, jit_kernel, mix_hash
from filters.heuristics.settings import REPEATED_NGRAM_SIZES, TOP_NGRAM_SIZES

_MIN_NGRAM_SIZE = min(TOP_NGRAM_SIZES)
_MAX_TOP_NGRAM_SIZE = max(TOP_NGRAM_SIZES)
_MAX_NGRAM_SIZE = max(REPEATED_NGRAM_SIZES)


@jit_kernel
def find_repeats(hashes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return whether each line or paragraph equals an earlier one of its document."""
    is_repeat = np.empty(len(hashes), np.bool_)
    for document in range(len(offsets) - 1):
        start = offsets[document]
        first_indices = find_first_occurrences(hashes[start : offsets[document + 1]])
        for index, first_index in enumerate(first_indices):
            is_repeat[start + index] = first_index != index
    return is_repeat


@jit_kernel
def hash_paragraphs(
    line_hashes: np.ndarray, line_lengths: np.ndarray, starts_paragraph: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the hashes and lengths of the paragraphs. A length includes the line feeds between lines."""
    paragraph_count = starts_paragraph.sum()
    hashes = np.zeros(paragraph_count, np.uint64)
    lengths = np.full(paragraph_count, -1, np.int64)
    paragraph = -1
    for line in range(len(line_hashes)):
        paragraph += starts_paragraph[line]
        hashes[paragraph] = mix_hash(hashes[paragraph] + line_hashes[line])
        lengths[paragraph] += line_lengths[line] + 1
    return hashes, lengths


@jit_kernel
def count_ngram_characters(
    word_hashes: np.ndarray, word_lengths: np.ndarray, word_offsets: np.ndarray
) -> np.ndarray:
    """Return character counts indexed by n-gram size, then document.

    For TOP_NGRAM_SIZES, it counts all occurrences of the most frequent n-gram. For REPEATED_NGRAM_SIZES, it
    counts the n-grams that repeat an earlier one, each word at most once.
    """
    character_counts = np.zeros((_MAX_NGRAM_SIZE + 1, len(word_offsets) - 1), np.int64)
    for document in range(len(word_offsets) - 1):
        hashes = word_hashes[word_offsets[document] : word_offsets[document + 1]]
        lengths = word_lengths[word_offsets[document] : word_offsets[document + 1]]
        # An n-gram can repeat only where its prefix does, so the candidates shrink with each size.
        candidate_count = len(hashes)
        starts = np.arange(candidate_count)
        ngram_hashes = hashes.copy()
        for size in range(_MIN_NGRAM_SIZE, min(len(hashes), _MAX_NGRAM_SIZE) + 1):
            if not candidate_count and size > _MAX_TOP_NGRAM_SIZE:
                break
            if candidate_count and starts[candidate_count - 1] + size > len(hashes):
                candidate_count -= 1
            for index in range(candidate_count):
                ngram_hashes[index] = ngram_hashes[index] * HASH_MULTIPLIER + hashes[starts[index] + size - 1]
            first_indices = find_first_occurrences(ngram_hashes[:candidate_count])
            frequencies = np.zeros(candidate_count, np.int32)
            for first_index in first_indices:
                frequencies[first_index] += 1

            if size <= _MAX_TOP_NGRAM_SIZE:
                character_counts[size, document] = _count_top_characters(lengths, starts, frequencies, size)
            else:
                character_counts[size, document] = _count_repeated_characters(
                    lengths, starts, first_indices, size
                )

            candidate_count = 0
            for index, first_index in enumerate(first_indices):
                starts[candidate_count] = starts[index]
                ngram_hashes[candidate_count] = ngram_hashes[index]
                candidate_count += int(frequencies[first_index] > 1)
    return character_counts


@jit_kernel
def _count_top_characters(
    word_lengths: np.ndarray, starts: np.ndarray, frequencies: np.ndarray, size: int
) -> int:
    """Return the characters, spaces included, in the most frequent n-gram; in the first if none repeats."""
    max_frequency = 1
    start = 0
    for index in range(len(frequencies)):
        if frequencies[index] > max_frequency:
            max_frequency = frequencies[index]
            start = starts[index]
    space_count = size - 1
    return max_frequency * (word_lengths[start : start + size].sum() + space_count)


@jit_kernel
def _count_repeated_characters(
    word_lengths: np.ndarray, starts: np.ndarray, first_indices: np.ndarray, size: int
) -> int:
    """Return the characters, spaces excluded, in non-overlapping n-grams that repeat an earlier one."""
    is_seen = np.zeros(len(first_indices), np.bool_)
    counted_end = 0
    character_count = 0
    for index, first_index in enumerate(first_indices):
        if starts[index] >= counted_end:
            if is_seen[first_index]:
                counted_end = int(starts[index]) + size
                character_count += word_lengths[starts[index] : counted_end].sum()
            is_seen[first_index] = True
    return character_count
