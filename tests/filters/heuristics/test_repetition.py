import collections
import re

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from filters.heuristics.repetition import count_ngram_characters, find_repeats, hash_paragraphs
from filters.heuristics.text_statistics import compute_text_statistics

PHRASES = ["a", "bb", "ccc", "a bb a a ccc", "é d e f g h i j k l m"]


def count_reference_ngram_characters(words, size):
    ngrams = [tuple(words[start : start + size]) for start in range(len(words) - size + 1)]
    if size < 5:
        most_common = collections.Counter(ngrams).most_common(1)
        return sum(len(" ".join(ngram)) * frequency for ngram, frequency in most_common)
    seen_ngrams = set()
    counted_end = 0
    character_count = 0
    for start, ngram in enumerate(ngrams):
        if start >= counted_end:
            if ngram in seen_ngrams:
                character_count += len("".join(ngram))
                counted_end = start + size
            seen_ngrams.add(ngram)
    return character_count


@given(st.text("ab\n", max_size=40))
def test_repeated_paragraphs_match_the_reference_implementation(text):
    statistics = compute_text_statistics(pa.array([text]), split_punctuation=False)
    hashes, lengths = hash_paragraphs(
        statistics.line_hashes, statistics.line_lengths, statistics.line_starts_paragraph
    )
    paragraphs = [paragraph for paragraph in re.split(r"\n{2,}", text.strip()) if paragraph]
    assert lengths.tolist() == [len(paragraph) for paragraph in paragraphs]
    expected_repeats = [paragraph in paragraphs[:index] for index, paragraph in enumerate(paragraphs)]
    assert find_repeats(hashes, np.array([0, len(hashes)])).tolist() == expected_repeats


@given(st.lists(st.sampled_from(PHRASES), max_size=40).map(" ".join))
def test_ngram_character_counts_match_the_reference_implementation(text):
    statistics = compute_text_statistics(pa.array([text]), split_punctuation=False)
    counts = count_ngram_characters(statistics.word_hashes, statistics.word_lengths, statistics.word_offsets)
    expected = [count_reference_ngram_characters(text.split(), size) for size in range(2, 11)]
    assert counts[2:, 0].tolist() == expected
