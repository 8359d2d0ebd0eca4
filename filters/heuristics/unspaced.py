"""Adapts the rules to scripts without spaces between words, such as Chinese, Japanese and Thai.

In such a document the words are those of corpus.words: each character with its combining marks.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import words
from corpus.jit import HASH_MULTIPLIER, get_string_buffers, jit_kernel, mix_hash

MIN_UNSPACED_FRACTION = 0.5  # of the words; a document that only quotes such a script is split on whitespace
MEAN_CHUNK_WORDS = 4  # Thai and Japanese need about this many characters for one English word
MAX_CHUNK_WORDS = 2 * MEAN_CHUNK_WORDS

_MIN_BYTES_PER_CHARACTER = 1.1  # these scripts have three, so the test skips nearly all English documents


class SegmentedTexts(NamedTuple):
    texts: pa.Array
    is_unspaced: np.ndarray  # by document
    space_offsets: np.ndarray  # of the inserted spaces in the bytes of `texts`, ascending


class WordChunks(NamedTuple):
    """The chunks of document d are hashes[offsets[d] : offsets[d + 1]]."""

    hashes: np.ndarray
    lengths: np.ndarray
    offsets: np.ndarray


def insert_word_spaces(texts: pa.Array) -> SegmentedTexts:
    """Return `texts` with spaces between the words of the unspaced documents. The others are unchanged."""
    data, offsets = get_string_buffers(texts)
    is_unspaced = np.zeros(len(texts), bool)
    character_counts = pc.utf8_length(texts).fill_null(0).to_numpy()
    candidates = np.flatnonzero(np.diff(offsets) > _MIN_BYTES_PER_CHARACTER * character_counts)
    candidate_words = words.hash_words(texts.take(candidates), positions=True)
    word_counts = np.diff(candidate_words.offsets)
    word_documents = np.repeat(candidates, word_counts)
    starts = offsets[word_documents] + candidate_words.starts
    ends = offsets[word_documents] + candidate_words.ends

    # Only in these scripts does a word start where the previous one ends.
    adjoins_previous = (starts == np.roll(ends, 1)) & (candidate_words.starts > 0)
    is_in_run = adjoins_previous | np.roll(adjoins_previous, -1)
    adjoining_counts = np.bincount(word_documents[is_in_run], minlength=len(texts))[candidates]
    is_unspaced[candidates] = adjoining_counts > MIN_UNSPACED_FRACTION * word_counts
    if not is_unspaced.any():
        return SegmentedTexts(texts, is_unspaced, np.empty(0, np.int64))

    # Punctuation stays attached to the previous word, as in English.
    needs_space = (is_in_run | np.roll(is_in_run, 1)) & (candidate_words.starts > 0)
    space_offsets = starts[needs_space & is_unspaced[word_documents]]
    spaced_data = pa.py_buffer(np.insert(data, space_offsets, ord(" ")))
    spaced_offsets = pa.py_buffer(offsets + space_offsets.searchsorted(offsets))
    spaced_texts = pa.LargeStringArray.from_buffers(len(texts), spaced_offsets, spaced_data)
    return SegmentedTexts(spaced_texts, is_unspaced, space_offsets + np.arange(len(space_offsets)))


def merge_words(
    word_hashes: np.ndarray, word_lengths: np.ndarray, word_offsets: np.ndarray, is_unspaced: np.ndarray
) -> WordChunks:
    """Return the units of the n-gram rules: words, or in unspaced documents chunks of several words.

    Any prose repeats n-grams of single characters, so the published thresholds would drop it. The content
    defines a chunk's end, and so a repeated passage is split in the same way wherever it starts.
    """
    if not is_unspaced.any():
        return WordChunks(word_hashes, word_lengths, word_offsets)
    return WordChunks(*_merge_words(word_hashes, word_lengths, word_offsets, is_unspaced))


@jit_kernel
def _is_chunk_boundary(left_hash: np.uint64, right_hash: np.uint64) -> np.bool_:
    return mix_hash(left_hash * HASH_MULTIPLIER + right_hash) % np.uint64(MEAN_CHUNK_WORDS) == 0


@jit_kernel
def _merge_words(
    word_hashes: np.ndarray, word_lengths: np.ndarray, word_offsets: np.ndarray, is_unspaced: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    hashes = np.zeros_like(word_hashes)
    lengths = np.zeros_like(word_lengths)
    offsets = np.zeros_like(word_offsets)
    chunk = 0
    for document in range(len(is_unspaced)):
        last_word = word_offsets[document + 1] - 1
        size = 0
        for word in range(word_offsets[document], last_word + 1):
            hashes[chunk] = hashes[chunk] * HASH_MULTIPLIER + word_hashes[word]
            lengths[chunk] += word_lengths[word]
            size += 1
            ends_chunk = not is_unspaced[document] or size == MAX_CHUNK_WORDS or word == last_word
            if ends_chunk or _is_chunk_boundary(word_hashes[word], word_hashes[word + 1]):
                chunk += 1
                size = 0
        offsets[document + 1] = chunk
    return hashes[:chunk], lengths[:chunk], offsets
