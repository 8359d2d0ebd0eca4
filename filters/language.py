"""Language detection. Function words identify most English text; a statistical model handles the rest."""

import functools
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema, words
from corpus.byte_search import copy_bytes
from corpus.jit import get_string_buffers, jit_kernel, to_int64
from filters.language_codes import UNKNOWN_LANGUAGE, normalize_language_code
from filters.language_model import score_languages

MIN_LANGUAGE_SCORE = 0.5  # a text with a lower score is undetermined
_MIN_CERTAIN_SCORE = 0.9
_SCORE_DECIMALS = 3  # the last bits of an exponential differ between processors

# At most 64 words that are frequent in the language and in no other, which for English excludes "a", "in",
# "is", "of", "to", "for" and "was". English is listed for speed; the model has no class for the other two.
_FUNCTION_WORDS = {
    "en": """the and that with this from have you your our they their there which what when who how were been
        would should could about more not but its it his she them these those than into other only some any
        because""",
    "ak": "sɛ dɛ wɔn hɔn nyinaa nyina biara obiara anaa anaasɛ nso ɛyɛ ɛwɔ ɔyɛ firi fri nanso ɛno wɔ",
    "yi": "און פון פֿון איז ניט נישט מיט דאס דאָס אויף צו דער זיך וואס וואָס האט האָט",
}

# Windows are spread over the text, so that an English abstract or notice does not determine the result.
_WINDOW_COUNT = 4
_WINDOW_BYTES = 500

# A sample that reaches both thresholds has that language and the score 1, without a call to the model.
_MIN_FUNCTION_WORD_FRACTION = 0.08
_MIN_DISTINCT_FUNCTION_WORDS = 3
# Above this fraction of function words, a page's main text may be in their language whatever the model says.
_POSSIBLE_LANGUAGE_FRACTION = 0.01

_LINE_FEED = ord("\n")
_UTF8_PREFIX_MASK = 0xC0
_UTF8_CONTINUATION_PREFIX = 0x80

# The columns of the function word table.
_HASH_COLUMN = 0
_BIT_COLUMN = 1


class DetectedLanguages(NamedTuple):
    codes: pa.Array  # normalized, or "und" where the score is below MIN_LANGUAGE_SCORE
    scores: pa.Array  # the confidence in the most probable language, from 0 to 1


def detect_languages(texts: pa.Array) -> pa.Array:
    """Return each text's normalized language code, or "und" if it is undetermined."""
    return detect_languages_with_scores(texts).codes


def detect_languages_with_scores(texts: pa.Array) -> DetectedLanguages:
    samples = _sample_windows(*get_string_buffers(texts))
    codes, scores = _classify_samples(samples, words.hash_words(samples))
    return DetectedLanguages(pa.array(codes, pa.string()), pa.array(scores))


def fill_languages(documents: pa.RecordBatch) -> pa.RecordBatch:
    """Return `documents` with `language` normalized, or detected with its score if missing or invalid."""
    input_codes = documents["language"].dictionary_encode()
    normalized_codes = [normalize_language_code(code) for code in input_codes.dictionary.to_pylist()]
    codes = pa.array(normalized_codes, pa.string()).take(input_codes.indices)
    scores = documents["language_score"]
    if codes.null_count:
        is_missing = codes.is_null()
        texts = documents["text"]
        if codes.null_count < len(codes):
            texts = texts.filter(is_missing)
        detected = detect_languages_with_scores(texts)
        codes = pc.replace_with_mask(codes, is_missing, detected.codes)
        scores = pc.replace_with_mask(scores, is_missing, detected.scores)
    return schema.replace_columns(documents, language=codes, language_score=scores)


def is_certainly_other_language(text: str, allowed_languages: Collection[str]) -> bool:
    """Return whether `text` is, with high confidence, in none of `allowed_languages` (empty allows all)."""
    if not allowed_languages:
        return False
    samples = _sample_text(text)
    word_hashes = words.hash_words(samples)
    if any(_has_function_words(word_hashes, code) for code in _FUNCTION_WORDS.keys() & allowed_languages):
        return False
    code = _find_certain_language(samples, word_hashes)
    return code is not None and code not in allowed_languages


def find_compatible_languages(text: str) -> list[str] | None:
    """Return the codes for which `is_certainly_other_language` is false, or None if it is for all."""
    samples = _sample_text(text)
    word_hashes = words.hash_words(samples)
    certain_code = _find_certain_language(samples, word_hashes)
    if certain_code is None:
        return None
    return sorted(
        {certain_code, *(code for code in _FUNCTION_WORDS if _has_function_words(word_hashes, code))}
    )


def _has_function_words(word_hashes: words.WordHashes, code: str) -> bool:
    fractions, _ = _measure_function_words(word_hashes, code)
    return bool(fractions[0] > _POSSIBLE_LANGUAGE_FRACTION)


def _find_certain_language(samples: pa.Array, word_hashes: words.WordHashes) -> str | None:
    [code], [score] = _classify_samples(samples, word_hashes)
    return str(code) if score >= _MIN_CERTAIN_SCORE else None


def _classify_samples(samples: pa.Array, word_hashes: words.WordHashes) -> tuple[np.ndarray, np.ndarray]:
    """Return the code and the score of each sample."""
    codes = np.full(len(samples), UNKNOWN_LANGUAGE, object)
    scores = np.ones(len(samples))
    needs_model = np.ones(len(samples), bool)
    for code in _FUNCTION_WORDS:
        fractions, distinct_counts = _measure_function_words(word_hashes, code)
        is_frequent = fractions >= _MIN_FUNCTION_WORD_FRACTION
        is_match = needs_model & is_frequent & (distinct_counts >= _MIN_DISTINCT_FUNCTION_WORDS)
        codes[is_match] = code
        needs_model &= ~is_match
        if not needs_model.any():
            return codes, scores
    codes[needs_model], scores[needs_model] = score_languages(samples.filter(needs_model))
    scores = scores.round(_SCORE_DECIMALS)
    codes[scores < MIN_LANGUAGE_SCORE] = UNKNOWN_LANGUAGE
    return codes, scores


def _sample_text(text: str) -> pa.Array:
    data = np.frombuffer(text.encode(), np.uint8)
    return _sample_windows(data, np.array([0, len(data)], np.int64))


def _sample_windows(data: np.ndarray, offsets: np.ndarray) -> pa.Array:
    """Return short texts unchanged, and long ones as evenly spaced windows, each ending in a line feed."""
    samples, sample_offsets = map(pa.py_buffer, _copy_windows(data, offsets))
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, sample_offsets, samples)


@jit_kernel
def _copy_windows(data: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the bytes and offsets of the samples. Windows shrink to UTF-8 character boundaries."""
    text_count = len(offsets) - 1
    max_sample_bytes = _WINDOW_COUNT * (_WINDOW_BYTES + 1)
    output = np.empty(min(len(data), text_count * max_sample_bytes), np.uint8)
    output_offsets = np.zeros(len(offsets), np.int64)
    size = to_int64(0)
    for row in range(text_count):
        text_start = offsets[row]
        text_end = offsets[row + 1]
        length = text_end - text_start
        if length <= max_sample_bytes:
            size = copy_bytes(data, text_start, text_end, output, size)
        else:
            for window in range(_WINDOW_COUNT):
                start = text_start + window * length // _WINDOW_COUNT
                end = start + _WINDOW_BYTES
                while data[start] & _UTF8_PREFIX_MASK == _UTF8_CONTINUATION_PREFIX:
                    start += 1
                while end < text_end and data[end] & _UTF8_PREFIX_MASK == _UTF8_CONTINUATION_PREFIX:
                    end -= 1
                size = copy_bytes(data, start, end, output, size)
                output[size] = _LINE_FEED
                size += 1
        output_offsets[row + 1] = size
    return output[:size], output_offsets


def _measure_function_words(word_hashes: words.WordHashes, code: str) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's fraction of function words of the language `code`, and their distinct count.

    The distinct count is 0 if they all occur in one half of the sample, as in an abstract or a notice.
    """
    return _count_function_words(word_hashes.hashes, word_hashes.offsets, _build_function_word_table(code))


@functools.cache
def _build_function_word_table(code: str) -> np.ndarray:
    """Return a collision-free hash table, indexed by low bits, of each word's hash and its own bit."""
    hashes = words.hash_words(pa.array([_FUNCTION_WORDS[code]])).hashes
    size = 64
    while len(set(hashes % size)) < len(hashes):
        size *= 2
    table = np.zeros((size, 2), np.uint64)
    table[hashes % size, _HASH_COLUMN] = hashes
    table[hashes % size, _BIT_COLUMN] = np.uint64(1) << np.arange(len(hashes), dtype=np.uint64)
    return table


@jit_kernel
def _count_function_words(
    hashes: np.ndarray, offsets: np.ndarray, table: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    text_count = len(offsets) - 1
    fractions = np.zeros(text_count)
    distinct_counts = np.zeros(text_count, np.int64)
    slot_mask = np.uint64(len(table) - 1)
    for row in range(text_count):
        start = offsets[row]
        end = offsets[row + 1]
        midpoint = (start + end) // 2
        match_count = 0
        first_half_count = 0
        seen_bits = np.uint64(0)
        for index in range(start, end):
            slot = hashes[index] & slot_mask
            is_match = table[slot, _HASH_COLUMN] == hashes[index]
            match_count += is_match
            first_half_count += is_match & (index < midpoint)
            seen_bits |= table[slot, _BIT_COLUMN] * np.uint64(is_match)
        fractions[row] = match_count / max(end - start, 1)
        if 0 < first_half_count < match_count:
            while seen_bits:
                distinct_counts[row] += 1
                seen_bits &= seen_bits - np.uint64(1)
    return fractions, distinct_counts
