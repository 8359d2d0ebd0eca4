"""Gopher's repetition and quality rules."""

import re

import numpy as np
import pyarrow as pa

from corpus.jit import jit_kernel
from filters.heuristics.evaluation import RuleEvaluation
from filters.heuristics.lines import contains_pattern, has_suffix, starts_with_any
from filters.heuristics.repetition import count_ngram_characters, find_repeats, hash_paragraphs
from filters.heuristics.settings import (
    REPEATED_NGRAM_SIZES,
    TOP_NGRAM_SIZES,
    GopherQualitySettings,
    GopherRepetitionSettings,
)
from filters.heuristics.text_statistics import (
    LETTER,
    SYMBOL,
    TextStatistics,
    compute_fraction_by_document,
    compute_whitespace_statistics,
    sum_by_document,
)
from filters.heuristics.unspaced import merge_words

_BULLETS = "-•‣⁃◦●▪"


def evaluate_repetition_rules(
    statistics: TextStatistics, settings: GopherRepetitionSettings
) -> RuleEvaluation:
    character_counts = statistics.character_counts
    line_offsets = statistics.line_offsets

    paragraph_hashes, paragraph_lengths = hash_paragraphs(
        statistics.line_hashes, statistics.line_lengths, statistics.line_starts_paragraph
    )
    paragraph_counts = sum_by_document(statistics.line_starts_paragraph, line_offsets)
    paragraph_offsets = np.append(0, paragraph_counts.cumsum())
    is_repeated_paragraph = find_repeats(paragraph_hashes, paragraph_offsets)
    paragraph_fractions = compute_fraction_by_document(is_repeated_paragraph, paragraph_offsets)
    paragraph_characters = sum_by_document(paragraph_lengths * is_repeated_paragraph, paragraph_offsets)

    is_repeated_line = find_repeats(statistics.line_hashes, line_offsets)
    line_fractions = compute_fraction_by_document(is_repeated_line, line_offsets)
    line_characters = sum_by_document(statistics.line_lengths * is_repeated_line, line_offsets)

    chunks = merge_words(
        statistics.word_hashes, statistics.word_lengths, statistics.word_offsets, statistics.is_unspaced
    )
    ngram_characters = count_ngram_characters(chunks.hashes, chunks.lengths, chunks.offsets)
    ngram_fractions = ngram_characters / character_counts
    measurements = {
        "repeated_paragraphs": paragraph_fractions,
        "repeated_paragraph_characters": paragraph_characters / character_counts,
        "repeated_lines": line_fractions,
        "repeated_line_characters": line_characters / character_counts,
        **{f"top_{size}_gram": ngram_fractions[size] for size in TOP_NGRAM_SIZES},
        **{f"repeated_{size}_grams": ngram_fractions[size] for size in REPEATED_NGRAM_SIZES},
    }
    thresholds = [
        settings.max_repeated_paragraphs,
        settings.max_repeated_paragraph_characters,
        settings.max_repeated_lines,
        settings.max_repeated_line_characters,
        *settings.max_top_gram_characters,
        *settings.max_repeated_gram_characters,
    ]
    violations = {
        f"gopher_{name}": values > threshold
        for (name, values), threshold in zip(measurements.items(), thresholds, strict=True)
    }
    return RuleEvaluation(measurements, violations)


def evaluate_quality_rules(
    statistics: TextStatistics, lines: pa.Array, settings: GopherQualitySettings
) -> RuleEvaluation:
    word_offsets = statistics.word_offsets
    total_word_counts = np.diff(word_offsets)
    is_alphanumeric = statistics.word_classes != SYMBOL
    word_counts = sum_by_document(is_alphanumeric, word_offsets)
    mean_word_lengths = sum_by_document(statistics.word_lengths * is_alphanumeric, word_offsets) / word_counts
    mean_word_lengths[statistics.is_unspaced] = np.nan  # undefined, which violates neither limit
    letter_fractions = compute_fraction_by_document(statistics.word_classes >= LETTER, word_offsets)

    bullet_fractions = compute_fraction_by_document(starts_with_any(lines, _BULLETS), statistics.line_offsets)
    ends_in_ellipsis = has_suffix(lines, "...") | has_suffix(lines, "…")
    ellipsis_fractions = compute_fraction_by_document(ends_in_ellipsis, statistics.line_offsets)

    stop_words = compute_whitespace_statistics(
        pa.array(settings.stop_words, pa.string()), split_punctuation=False
    )
    has_stop_words = _contains_distinct_words(
        statistics.word_hashes, word_offsets, np.unique(stop_words.word_hashes), settings.min_stop_words
    )
    if statistics.is_unspaced.any():
        stop_word_counts = _count_unspaced_stop_words(statistics, lines, settings.stop_words)
        has_stop_words |= stop_word_counts >= settings.min_stop_words

    hash_sign_ratios = statistics.hash_sign_counts / total_word_counts
    ellipsis_ratios = statistics.ellipsis_counts / total_word_counts
    measurements = {
        "word_count": word_counts,
        "mean_word_length": mean_word_lengths,
        "hash_signs_per_word": hash_sign_ratios,
        "ellipses_per_word": ellipsis_ratios,
        "bullet_lines": bullet_fractions,
        "ellipsis_lines": ellipsis_fractions,
        "words_with_letters": letter_fractions,
        "has_stop_words": has_stop_words,
    }
    violations = {
        "gopher_too_few_words": word_counts < settings.min_words,
        "gopher_too_many_words": word_counts > settings.max_words,
        "gopher_short_words": mean_word_lengths < settings.min_mean_word_length,
        "gopher_long_words": mean_word_lengths > settings.max_mean_word_length,
        "gopher_hash_signs": hash_sign_ratios > settings.max_symbols_per_word,
        "gopher_ellipses": ellipsis_ratios > settings.max_symbols_per_word,
        "gopher_bullet_lines": bullet_fractions > settings.max_bullet_lines,
        "gopher_ellipsis_lines": ellipsis_fractions > settings.max_ellipsis_lines,
        "gopher_few_letters": letter_fractions < settings.min_words_with_letters,
        "gopher_stop_words": ~has_stop_words,
    }
    return RuleEvaluation(measurements, violations)


def _count_unspaced_stop_words(
    statistics: TextStatistics, lines: pa.Array, stop_words: list[str]
) -> np.ndarray:
    """Return how many non-ASCII `stop_words` each unspaced document has as substrings; 0 for others."""
    counts = np.zeros(len(statistics.is_unspaced), np.int64)
    for stop_word in set(stop_words):
        if not stop_word.isascii():
            counts += (
                sum_by_document(contains_pattern(lines, re.escape(stop_word)), statistics.line_offsets) > 0
            )
    return counts * statistics.is_unspaced


@jit_kernel
def _contains_distinct_words(
    word_hashes: np.ndarray, word_offsets: np.ndarray, sorted_targets: np.ndarray, min_count: int
) -> np.ndarray:
    """Return whether each document contains at least `min_count` distinct hashes of `sorted_targets`."""
    result = np.zeros(len(word_offsets) - 1, np.bool_)
    for document in range(len(result)):
        is_seen = np.zeros(len(sorted_targets), np.bool_)
        distinct_count = 0
        for word_hash in word_hashes[word_offsets[document] : word_offsets[document + 1]]:
            if distinct_count >= min_count:
                break
            index = np.searchsorted(sorted_targets, word_hash)
            if index < len(sorted_targets) and sorted_targets[index] == word_hash and not is_seen[index]:
                is_seen[index] = True
                distinct_count += 1
        result[document] = distinct_count >= min_count
    return result
