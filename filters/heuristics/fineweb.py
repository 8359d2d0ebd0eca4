"""The rules that FineWeb adds to those of Gopher and C4."""

import numpy as np
import pyarrow as pa

from filters.heuristics.evaluation import RuleEvaluation
from filters.heuristics.line_statistics import LineStatistics
from filters.heuristics.lines import SENTENCE_TERMINATORS, ends_sentence
from filters.heuristics.repetition import find_repeats
from filters.heuristics.settings import FineWebSettings
from filters.heuristics.text_statistics import TextStatistics, compute_fraction_by_document, sum_by_document

_UNSPACED_WORD_LENGTH = 2  # about the number of English characters that one Japanese or Thai character equals


def evaluate_fineweb_rules(
    statistics: TextStatistics | LineStatistics, lines: pa.Array, settings: FineWebSettings
) -> RuleEvaluation:
    offsets = statistics.line_offsets
    is_unspaced = np.repeat(statistics.is_unspaced, np.diff(offsets))
    is_punctuated = ends_sentence(lines, SENTENCE_TERMINATORS, is_unspaced)
    punctuated_fractions = compute_fraction_by_document(is_punctuated, offsets)
    unspaced_lengths = _UNSPACED_WORD_LENGTH * statistics.line_word_counts
    is_short = np.where(is_unspaced, unspaced_lengths, statistics.line_lengths) <= settings.short_line_length
    is_repeated = find_repeats(statistics.line_hashes, offsets)
    repeated_characters = sum_by_document(statistics.line_lengths * is_repeated, offsets)
    repeated_fractions = repeated_characters / (statistics.character_counts - statistics.line_break_counts)
    word_counts = sum_by_document(statistics.line_split_word_counts, offsets)
    newlines_per_word = statistics.line_break_counts / word_counts
    short_fractions = compute_fraction_by_document(is_short, offsets)
    measurements = {
        "punctuated_lines": punctuated_fractions,
        "short_lines": short_fractions,
        "fineweb_repeated_line_characters": repeated_fractions,
        "newlines_per_word": newlines_per_word,
    }
    violations = {
        "fineweb_unpunctuated_lines": punctuated_fractions < settings.min_punctuated_lines,
        "fineweb_short_lines": short_fractions > settings.max_short_lines,
        "fineweb_repeated_lines": repeated_fractions > settings.max_repeated_line_characters,
        "fineweb_list": newlines_per_word > settings.max_newlines_per_word,
    }
    return RuleEvaluation(measurements, violations)
