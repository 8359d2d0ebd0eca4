"""Derives the copy patterns of each example, and builds their table.

A document copies an example if it contains, with any words in between:

- the question, then a correct answer or two options; or
- every field, the first one first. This covers examples whose fields are all too short for an n-gram.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from contamination.benchmarks.examples import Benchmark, Example
from contamination.ngrams.copy_table import CopyTable, build_prefix_filters, compute_word_bit
from contamination.ngrams.variants import remove_script_marks
from contamination.settings import DecontaminationSettings

WINDOW_SLACK = 30  # words in a window besides the options: labels, "Answer:", "Show solution"

_ANSWER_SCORE = 2  # sufficient alone, whereas two wrong options are needed
_OPTION_SCORE = 1
_EMPTY_PHRASE = 0


class CopyPatterns(NamedTuple):
    """The arrays that relate patterns to examples. Examples with identical patterns share them."""

    pattern_examples: np.ndarray  # by pattern: its first example
    is_pattern_removed: np.ndarray  # uint8, by pattern: a match is cut from its document
    anchor_fields: np.ndarray  # the field that is the anchor, for each pattern of each example
    anchor_field_patterns: np.ndarray  # parallel to `anchor_fields`


class _Pattern(NamedTuple):
    """Texts are given as phrase IDs."""

    anchor: int
    options: tuple[tuple[int, int], ...]  # each one's phrase and score, sorted
    window: int
    min_score: int
    min_option_words: int
    is_removable: bool


class _Phrases(NamedTuple):
    """The distinct word sequences of all texts. IDs are in lexicographic order."""

    text_ids: list[int]  # by text: its phrase
    starts: np.ndarray
    lengths: list[int]


def list_unmarked_texts(example: Example) -> list[str]:
    """Return the question, answers and wrong options without script marks, or [] if they have none.

    An example with both `CO2` and `x_1` equals a page's `CO_2` and `x_1` only once neither has marks.
    """
    if example.question is None:
        return []
    texts = [example.fields[example.question], *example.answers, *example.wrong_options]
    unmarked_texts = list(map(remove_script_marks, texts))
    return unmarked_texts if unmarked_texts != texts else []


def build_copy_table(
    benchmarks: Sequence[Benchmark],
    word_hashes: np.ndarray,
    text_bounds: np.ndarray,
    settings: DecontaminationSettings,
) -> tuple[CopyTable, CopyPatterns]:
    """`text_bounds` delimits all examples' fields, then their options, then their unmarked texts."""
    phrases = _rank_phrases(word_hashes, text_bounds)
    examples = [(benchmark.n, example) for benchmark in benchmarks for example in benchmark.examples]
    first_field = 0
    first_option = sum(len(example.fields) for _, example in examples)
    first_unmarked = first_option + sum(
        len(example.answers + example.wrong_options) for _, example in examples
    )
    pattern_numbers: dict[_Pattern, int] = {}
    pattern_examples = []
    anchor_fields = []
    anchor_field_patterns = []
    for number, (status_length, example) in enumerate(examples if settings.match_questions else ()):
        option_count = len(example.answers) + len(example.wrong_options)
        fields = phrases.text_ids[first_field : first_field + len(example.fields)]
        options = phrases.text_ids[first_option : first_option + option_count]
        field_patterns = list(
            _iter_patterns(example, fields, options, phrases.lengths, status_length, settings)
        )
        if unmarked_count := len(list_unmarked_texts(example)):
            question, *options = phrases.text_ids[first_unmarked : first_unmarked + unmarked_count]
            field_patterns += _iter_question_patterns(example, question, options, phrases.lengths, settings)
            first_unmarked += unmarked_count
        for field, pattern in field_patterns:
            if pattern not in pattern_numbers:
                pattern_numbers[pattern] = len(pattern_numbers)
                pattern_examples.append(number)
            anchor_fields.append(first_field + field)
            anchor_field_patterns.append(pattern_numbers[pattern])
        first_field += len(fields)
        first_option += option_count

    cuts_copies = settings.cut_copies and settings.cut_whole
    patterns = CopyPatterns(
        pattern_examples=np.array(pattern_examples, np.int32),
        is_pattern_removed=np.array(
            [cuts_copies and pattern.is_removable for pattern in pattern_numbers], np.uint8
        ),
        anchor_fields=np.array(anchor_fields, np.int32),
        anchor_field_patterns=np.array(anchor_field_patterns, np.int32),
    )
    return _build_table(list(pattern_numbers), phrases, word_hashes), patterns


def _rank_phrases(word_hashes: np.ndarray, text_bounds: np.ndarray) -> _Phrases:
    bounds = np.append(text_bounds, text_bounds[-1])  # an empty last text, so that _EMPTY_PHRASE exists
    buffers = [None, pa.py_buffer(bounds * word_hashes.itemsize), pa.py_buffer(word_hashes.astype(">u8"))]
    texts = pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)
    text_ids = pc.rank(texts, tiebreaker="dense").to_numpy().astype(np.int64) - 1
    _, first_texts = np.unique(text_ids, return_index=True)
    return _Phrases(text_ids.tolist(), bounds[first_texts], np.diff(bounds)[first_texts].tolist())


def _iter_patterns(
    example: Example,
    fields: list[int],
    options: list[int],
    lengths: list[int],
    status_length: int,
    settings: DecontaminationSettings,
) -> Iterator[tuple[int, _Pattern]]:
    """Yield each pattern after its anchor's index in `fields`."""
    answers = options[: len(example.answers)]
    question = _EMPTY_PHRASE if example.question is None else fields[example.question]
    nonempty_fields = [field for field in fields if field != _EMPTY_PHRASE]
    word_count = sum(lengths[field] for field in fields)
    is_removable = word_count >= settings.min_whole
    is_question_and_answer = nonempty_fields in ([question, answer] for answer in answers)
    if (
        word_count >= min(settings.min_whole, status_length)
        and all(lengths[field] < max(settings.gram, status_length) for field in fields)
        and not (is_removable and is_question_and_answer)
    ):
        anchor, *other_fields = nonempty_fields
        scores = dict.fromkeys(other_fields or [_EMPTY_PHRASE], _OPTION_SCORE)
        pattern = _Pattern(
            anchor,
            options=tuple(sorted(scores.items())),
            window=word_count - lengths[anchor] + WINDOW_SLACK,
            min_score=sum(scores.values()),
            min_option_words=0,
            is_removable=is_removable,
        )
        yield fields.index(anchor), pattern
    yield from _iter_question_patterns(example, question, options, lengths, settings)


def _iter_question_patterns(
    example: Example, question: int, options: list[int], lengths: list[int], settings: DecontaminationSettings
) -> Iterator[tuple[int, _Pattern]]:
    """Yield the pattern of `question` and `options` as _iter_patterns does, if they have enough words."""
    answers = options[: len(example.answers)]
    scores = dict.fromkeys(options, _OPTION_SCORE) | dict.fromkeys(answers, _ANSWER_SCORE)
    scores.pop(_EMPTY_PHRASE, None)
    min_option_words = settings.min_whole - lengths[question]
    if question != _EMPTY_PHRASE and scores and sum(lengths[option] for option in scores) >= min_option_words:
        pattern = _Pattern(
            question,
            options=tuple(sorted(scores.items())),
            window=sum(lengths[option] for option in options) + WINDOW_SLACK,
            min_score=_ANSWER_SCORE,
            min_option_words=min_option_words,
            is_removable=True,
        )
        yield example.question or 0, pattern


def _build_table(patterns: list[_Pattern], phrases: _Phrases, word_hashes: np.ndarray) -> CopyTable:
    option_rows = (
        (pattern.anchor, option, number, score)
        for number, pattern in enumerate(patterns)
        for option, score in pattern.options
    )
    columns = np.fromiter(itertools.chain.from_iterable(option_rows), np.int32).reshape(-1, 4).T
    option_anchors, options, option_patterns, option_scores = columns[:, np.lexsort(columns[::-1])]
    anchors, first_options, anchor_numbers = np.unique(option_anchors, return_index=True, return_inverse=True)
    phrase_ids = np.concatenate([anchors, options])
    starts = phrases.starts[phrase_ids].astype(np.int32)
    lengths = np.array(phrases.lengths, np.int32)[phrase_ids]
    windows = np.array([pattern.window for pattern in patterns], np.int32)

    anchor_windows = np.zeros(len(anchors), np.int32)
    np.maximum.at(anchor_windows, anchor_numbers, windows[option_patterns])
    option_filters = np.zeros(len(anchors), np.uint64)
    has_words = options != _EMPTY_PHRASE
    first_words = word_hashes[phrases.starts[options[has_words]]]
    np.bitwise_or.at(option_filters, anchor_numbers[has_words], compute_word_bit(first_words))
    prefix_flags, prefix_filter = build_prefix_filters(
        word_hashes, starts[: len(anchors)], lengths[: len(anchors)]
    )
    return CopyTable(
        phrase_starts=starts,
        phrase_lengths=lengths,
        phrase_patterns=np.pad(option_patterns, (len(anchors), 0)),
        phrase_scores=np.pad(option_scores, (len(anchors), 0)),
        option_bounds=(len(anchors) + np.append(first_options, len(options))).astype(np.int32),
        anchor_windows=anchor_windows,
        option_filters=option_filters,
        windows=windows,
        min_scores=np.array([pattern.min_score for pattern in patterns], np.int32),
        min_option_words=np.array([pattern.min_option_words for pattern in patterns], np.int32),
        prefix_flags=prefix_flags,
        prefix_filter=prefix_filter,
    )
