"""C4's rules, which remove lines as well as documents."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.schema import to_bool_array
from filters.heuristics.evaluation import RuleEvaluation
from filters.heuristics.line_statistics import LineSelection
from filters.heuristics.lines import (
    MIN_UNPUNCTUATED_SENTENCE_LENGTH,
    SENTENCE_TERMINATORS,
    UNPUNCTUATED_SCRIPT_CLASS,
    contains_pattern,
    ends_sentence,
    has_suffix,
)
from filters.heuristics.settings import C4Settings
from filters.heuristics.text_statistics import TextStatistics

_CLOSING_QUOTES = "\"'”’»"
_CITATION_PATTERN = r"\[(?:\d*|edit|citation needed)\]"
_SENTENCE_BOUNDARY_PATTERN = (
    rf"[{SENTENCE_TERMINATORS}][{_CLOSING_QUOTES})]*\s+[^\s\p{{Ll}}]"
    r"|[。？！｡][」』”）]*[\p{Han}\p{Hiragana}\p{Katakana}「『“]"
    rf"|{UNPUNCTUATED_SCRIPT_CLASS}{{{MIN_UNPUNCTUATED_SENTENCE_LENGTH}}}\s+\S"
)


class C4Result(NamedTuple):
    evaluation: RuleEvaluation
    texts: pa.Array  # each document's remaining lines
    selection: LineSelection


def apply_c4_rules(
    statistics: TextStatistics, lines: pa.Array, is_selected: np.ndarray, settings: C4Settings
) -> C4Result:
    """Return the violations and cleaned texts. Documents outside the mask `is_selected` lose every line."""
    document_count = len(is_selected)
    line_documents = np.repeat(np.arange(document_count), np.diff(statistics.line_offsets))
    keep_line = is_selected[line_documents]
    keep_line &= statistics.line_word_counts >= settings.min_line_words
    keep_line &= statistics.line_max_word_lengths <= settings.max_word_length
    lines = lines.filter(keep_line)
    line_documents = line_documents[keep_line]
    line_indices = np.flatnonzero(keep_line)

    # One combined search selects the few candidate lines that the individual searches must read.
    notice_pattern = "|".join(map(re.escape, ["javascript", *settings.notices]))
    is_candidate = contains_pattern(lines, rf"{notice_pattern}|lorem ipsum|\{{|{_CITATION_PATTERN}")
    candidates = pc.replace_substring_regex(lines.filter(is_candidate), _CITATION_PATTERN, "")
    candidates = pc.utf8_trim_whitespace(candidates)
    lines = pc.replace_with_mask(lines, pa.array(is_candidate), candidates)

    keep_line = to_bool_array(pc.not_equal(lines, ""))
    if settings.final_punctuation:
        is_unspaced = statistics.is_unspaced[line_documents]
        keep_line &= ends_sentence(lines, SENTENCE_TERMINATORS + _CLOSING_QUOTES, is_unspaced)
        keep_line &= ~has_suffix(lines, "...")

    candidate_documents = line_documents[is_candidate]
    keep_candidate = keep_line[is_candidate]
    has_lorem_ipsum = keep_candidate & contains_pattern(candidates, "lorem ipsum")
    has_bracket = keep_candidate & contains_pattern(candidates, r"\{")
    has_bracket &= ~contains_pattern(candidates, "javascript")

    keep_line[is_candidate] &= ~contains_pattern(candidates, notice_pattern)
    lines = lines.filter(keep_line)
    line_documents = line_documents[keep_line]
    selection = LineSelection(lines, line_indices[keep_line], is_candidate[keep_line])
    line_counts = np.bincount(line_documents, minlength=document_count)

    # Every line is at least one sentence, so only documents with few lines need the boundary search.
    needs_search = line_counts[line_documents] < settings.min_sentences
    boundary_counts = pc.count_substring_regex(lines.filter(needs_search), _SENTENCE_BOUNDARY_PATTERN)
    sentence_counts = line_counts + np.bincount(
        line_documents[needs_search], weights=boundary_counts.to_numpy(), minlength=document_count
    )

    violations = {
        "c4_lorem_ipsum": np.bincount(candidate_documents[has_lorem_ipsum], minlength=document_count) > 0,
        "c4_curly_bracket": np.bincount(candidate_documents[has_bracket], minlength=document_count) > 0,
        "c4_too_few_sentences": sentence_counts < max(settings.min_sentences, 1),
    }
    measurements = {
        "has_lorem_ipsum": violations["c4_lorem_ipsum"],
        "has_curly_bracket": violations["c4_curly_bracket"],
        "c4_line_count": line_counts,
    }
    lines_by_document = pa.LargeListArray.from_arrays(np.append(0, line_counts.cumsum()), lines)
    texts = pc.binary_join(lines_by_document, pa.scalar("\n", lines.type))
    return C4Result(RuleEvaluation(measurements, violations), texts, selection)
