"""The word, line and document statistics that the heuristic rules use, computed in one pass.

The rules were published for whitespace-separated words, symbols included, so corpus.words only splits
the documents that have no spaces between words.
A line ends at a line feed, excludes leading and trailing whitespace, and is never blank.
"""

import functools
import string
import unicodedata
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from corpus.jit import HASH_MULTIPLIER, get_string_buffers, inline_kernel, jit_kernel, mix_hash, to_int64
from corpus.words import HASH_SEED, decode_code_point
from filters.heuristics.unspaced import insert_word_spaces

# Character classes. A word's classes are the bitwise OR of those of its characters.
SYMBOL = 0
DIGIT = 1
LETTER = 2
SPACE = 4

_CLASS_TABLE_SIZE = 0x20000  # the code points above it that occur in text are Han letters
_PARAGRAPH_BREAK_COUNT = 2  # line feeds between two paragraphs

_FIRST_NON_ASCII = 0x80
_ALPHABET_SIZE = 26
_LOWERCASE_A = ord("a")
_LINE_FEED = ord("\n")
_SPACE_CHARACTER = ord(" ")
_HASH_SIGN = ord("#")
_APOSTROPHE = ord("'")
_COMMA = ord(",")
_HYPHEN = ord("-")
_PERIOD = ord(".")
_SLASH = ord("/")
_COLON = ord(":")
_EQUALS_SIGN = ord("=")
_AT_SIGN = ord("@")
_EN_DASH = ord("\N{EN DASH}")
_EM_DASH = ord("\N{EM DASH}")
_CURLY_APOSTROPHE = ord("\N{RIGHT SINGLE QUOTATION MARK}")
_ELLIPSIS = ord("\N{HORIZONTAL ELLIPSIS}")

# By byte: 0 for a space, 1 for an ASCII letter, and 2 for any other.
_PLAIN_BYTE_CODES = np.full(256, 2, np.uint8)
_PLAIN_BYTE_CODES[_SPACE_CHARACTER] = 0
_PLAIN_BYTE_CODES[list(string.ascii_letters.encode())] = 1


class TextStatistics(NamedTuple):
    """Arrays by word, by line and by document. All lengths are in characters.

    Document d has the words word_offsets[d] : word_offsets[d + 1], and likewise for lines.
    """

    word_offsets: np.ndarray
    word_hashes: np.ndarray
    word_lengths: np.ndarray
    word_classes: np.ndarray

    line_offsets: np.ndarray
    line_spans: np.ndarray  # the start and end offsets, in bytes
    line_hashes: np.ndarray  # of the line's words, so independent of spacing
    line_lengths: np.ndarray
    line_word_counts: np.ndarray  # whitespace-separated, regardless of split_punctuation
    line_max_word_lengths: np.ndarray  # likewise
    line_split_word_counts: np.ndarray  # with punctuation marks, if split_punctuation is set
    line_starts_paragraph: np.ndarray

    character_counts: np.ndarray
    line_break_counts: np.ndarray
    hash_sign_counts: np.ndarray
    ellipsis_counts: np.ndarray
    is_unspaced: np.ndarray  # whether its words are characters, as in Chinese


def compute_text_statistics(texts: pa.Array, split_punctuation: bool) -> TextStatistics:
    """Return the statistics of `texts`. With `split_punctuation`, punctuation marks are separate words."""
    segmented = insert_word_spaces(texts)
    statistics = compute_whitespace_statistics(segmented.texts, split_punctuation)
    # Offsets and lengths refer to `texts`, so they exclude the inserted spaces.
    spaces_before_lines = segmented.space_offsets.searchsorted(statistics.line_spans)
    spaces_before_documents = segmented.space_offsets.searchsorted(get_string_buffers(segmented.texts)[1])
    return statistics._replace(
        line_spans=statistics.line_spans - spaces_before_lines,
        line_lengths=statistics.line_lengths - np.diff(spaces_before_lines)[:, 0],
        character_counts=statistics.character_counts - np.diff(spaces_before_documents),
        is_unspaced=segmented.is_unspaced,
    )


def compute_whitespace_statistics(texts: pa.Array, split_punctuation: bool) -> TextStatistics:
    """Return the statistics of `texts` as if every script had spaces between words."""
    data, offsets = get_string_buffers(texts)
    max_words = len(data)
    max_lines = np.count_nonzero(data == _LINE_FEED) + len(texts)
    buffers = TextStatistics(
        word_offsets=np.zeros(len(offsets), np.int64),
        word_hashes=np.empty(max_words, np.uint64),
        word_lengths=np.empty(max_words, np.int32),
        word_classes=np.empty(max_words, np.uint8),
        line_offsets=np.zeros(len(offsets), np.int64),
        line_spans=np.empty((max_lines, 2), np.int64),
        line_hashes=np.empty(max_lines, np.uint64),
        line_lengths=np.empty(max_lines, np.int64),
        line_word_counts=np.empty(max_lines, np.int64),
        line_max_word_lengths=np.empty(max_lines, np.int64),
        line_split_word_counts=np.empty(max_lines, np.int64),
        line_starts_paragraph=np.empty(max_lines, np.int64),
        character_counts=np.zeros(len(texts), np.int64),
        line_break_counts=np.zeros(len(texts), np.int64),
        hash_sign_counts=np.zeros(len(texts), np.int64),
        ellipsis_counts=np.zeros(len(texts), np.int64),
        is_unspaced=np.zeros(len(texts), bool),
    )
    _fill_statistics(data, offsets, _build_class_table(), split_punctuation, buffers)
    word_count = buffers.word_offsets[-1]
    line_count = buffers.line_offsets[-1]
    return buffers._replace(
        word_hashes=buffers.word_hashes[:word_count],
        word_lengths=buffers.word_lengths[:word_count],
        word_classes=buffers.word_classes[:word_count],
        line_spans=buffers.line_spans[:line_count],
        line_hashes=buffers.line_hashes[:line_count],
        line_lengths=buffers.line_lengths[:line_count],
        line_word_counts=buffers.line_word_counts[:line_count],
        line_max_word_lengths=buffers.line_max_word_lengths[:line_count],
        line_split_word_counts=buffers.line_split_word_counts[:line_count],
        line_starts_paragraph=buffers.line_starts_paragraph[:line_count],
    )


def get_lines(texts: pa.Array, statistics: TextStatistics) -> pa.Array:
    """Return the lines of all `texts`, as one string column."""
    data, _ = get_string_buffers(texts)
    offsets = np.append(statistics.line_spans, len(data))
    lines_and_gaps = pa.LargeStringArray.from_buffers(
        len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data)
    )
    return lines_and_gaps.take(np.arange(0, len(lines_and_gaps), 2))


@jit_kernel
def sum_by_document(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return each document's sum of `values`, which has one integer or boolean per word or per line."""
    sums = np.zeros(len(offsets) - 1, np.int64)
    for document in range(len(sums)):
        sums[document] = values[offsets[document] : offsets[document + 1]].sum()
    return sums


def compute_fraction_by_document(mask: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the fraction of each document's words or lines for which `mask` is true; NaN if it has none."""
    return sum_by_document(mask, offsets) / np.diff(offsets)


@functools.cache
def _build_class_table() -> np.ndarray:
    """Return each code point's class. The last entry applies to all from _CLASS_TABLE_SIZE up."""
    class_by_category = {"L": LETTER, "M": LETTER, "N": DIGIT}
    classes = [
        SPACE if character.isspace() else class_by_category.get(unicodedata.category(character)[0], SYMBOL)
        for character in map(chr, range(_CLASS_TABLE_SIZE))
    ]
    return np.array([*classes, LETTER], np.uint8)


@jit_kernel
def _is_word_internal(symbol: int, previous_class: int, next_class: int) -> bool:
    """Return whether `symbol` stays inside a word, as in 3.5, 1,000, 10:30, COVID-19 and a@b.org."""
    if previous_class == SYMBOL or next_class not in (DIGIT, LETTER):
        return False
    if symbol == _HYPHEN:
        return previous_class == LETTER and next_class == DIGIT
    if symbol == _COMMA:
        return previous_class == DIGIT or next_class == DIGIT
    if symbol in (_SLASH, _COLON, _EQUALS_SIGN):
        return next_class == DIGIT
    return symbol not in (_APOSTROPHE, _CURLY_APOSTROPHE, _EN_DASH, _EM_DASH, _ELLIPSIS)


@inline_kernel
def _read_plain_words(
    data: np.ndarray,
    start: np.uint64,
    end: np.uint64,
    word: np.uint64,
    hashes: np.ndarray,
    lengths: np.ndarray,
) -> tuple[np.uint64, np.uint64]:
    """Store the words of ASCII letters between spaces that follow `start`, from index `word` on.

    Returns the offset after the last of them, and the next index. These are most words of any text, and the
    loop does not branch at their ends, whose mispredictions would dominate.
    """
    plain_end = start
    word_hash = HASH_SEED
    length = np.uint64(0)
    for offset in range(start, end):
        byte = np.uint64(data[offset])
        is_letter = np.uint64(_PLAIN_BYTE_CODES[byte])
        if is_letter > 1:
            break
        hashes[word] = word_hash
        lengths[word] = length
        letter_mask = np.uint64(0) - is_letter
        ends_word = np.uint64(length > 0) & ~letter_mask
        word += ends_word
        plain_end = max(plain_end, offset * ends_word)
        word_hash = (word_hash ^ byte) * (HASH_MULTIPLIER & letter_mask) | HASH_SEED & ~letter_mask
        length = (length + np.uint64(1)) & letter_mask
    return plain_end, word


@inline_kernel
def _fill_statistics(
    data: np.ndarray,
    offsets: np.ndarray,
    class_table: np.ndarray,
    split_punctuation: bool,
    output: TextStatistics,
) -> None:
    """Write the statistics into `output`.

    A token is a run of characters between whitespace: one word, or several with `split_punctuation`.
    `offset` and `word` are unsigned, so that Numba omits the negative index check.
    """
    word_hashes = output.word_hashes
    word_lengths = output.word_lengths
    word_classes = output.word_classes
    unsigned_increment = np.uint64(1)
    word = np.uint64(0)
    line = -1
    for document in range(len(offsets) - 1):
        offset = np.uint64(offsets[document])
        end = np.uint64(offsets[document + 1])
        position = 0  # in characters, like every `*_start` below
        line_start = 0
        pending_line_feeds = _PARAGRAPH_BREAK_COUNT
        while offset < end:
            code = to_int64(data[offset])
            size = 1
            if code >= _FIRST_NON_ASCII:
                code, size = decode_code_point(data, to_int64(offset))
            if class_table[min(code, _CLASS_TABLE_SIZE)] == SPACE:
                offset += np.uint64(size)
                position += 1
                if code == _LINE_FEED:
                    pending_line_feeds += 1
                    output.line_break_counts[document] += 1
                continue

            if pending_line_feeds:
                line += 1
                line_start = position
                output.line_spans[line, 0] = offset
                output.line_starts_paragraph[line] = pending_line_feeds >= _PARAGRAPH_BREAK_COUNT
                output.line_hashes[line] = HASH_SEED
                output.line_word_counts[line] = 0
                output.line_split_word_counts[line] = 0
                output.line_max_word_lengths[line] = 0
                pending_line_feeds = 0

            token_start = position
            token_first_word = word
            word_start = position
            word_hash = HASH_SEED
            classes = SYMBOL
            previous_class = SYMBOL
            previous_code = 0
            period_count = 0
            is_url = False
            while True:
                character_class = SPACE
                if offset < end:
                    code = to_int64(data[offset])
                    size = 1
                    if code >= _FIRST_NON_ASCII:
                        code, size = decode_code_point(data, to_int64(offset))
                    character_class = to_int64(class_table[min(code, _CLASS_TABLE_SIZE)])
                ends_word = character_class == SPACE

                if character_class == SYMBOL:
                    if code == _PERIOD:
                        period_count = period_count + 1 if previous_code == _PERIOD else 1
                    completes_ellipsis = code == _PERIOD and period_count % 3 == 0
                    output.ellipsis_counts[document] += code == _ELLIPSIS or completes_ellipsis
                    output.hash_sign_counts[document] += code == _HASH_SIGN

                if split_punctuation and not ends_word and not is_url and position > word_start:
                    if character_class == SYMBOL:
                        next_offset = to_int64(offset) + size
                        next_code = _SPACE_CHARACTER
                        if next_offset < to_int64(end):
                            next_code = decode_code_point(data, next_offset)[0]
                        next_class = to_int64(class_table[min(next_code, _CLASS_TABLE_SIZE)])
                        is_url = code == _COLON and next_code == _SLASH
                        is_single_letter = previous_class == LETTER and position - word_start == 1
                        is_initial = code == _PERIOD and is_single_letter
                        is_repeated = code == previous_code and code in (_HYPHEN, _PERIOD)
                        is_internal = _is_word_internal(code, previous_class, next_class)
                        ends_word = not (is_url or is_initial or is_repeated or is_internal)
                    else:
                        is_prefix = previous_code in (_APOSTROPHE, _CURLY_APOSTROPHE, _AT_SIGN)  # 's, @name
                        ends_word = classes == SYMBOL and not is_prefix

                if ends_word:
                    word_hashes[word] = word_hash
                    word_lengths[word] = position - word_start
                    word_classes[word] = classes
                    word += unsigned_increment
                    word_start = position
                    word_hash = HASH_SEED
                    classes = SYMBOL
                    if character_class == SPACE:
                        break

                word_hash = (word_hash ^ np.uint64(code)) * HASH_MULTIPLIER
                offset += np.uint64(size)
                position += 1
                classes |= character_class
                previous_class = character_class
                previous_code = code

                # Fast path for lowercase ASCII letters, which are most of any text.
                while (
                    previous_class == LETTER
                    and offset < end
                    and np.uint8(data[offset] - _LOWERCASE_A) < _ALPHABET_SIZE
                ):
                    word_hash = (word_hash ^ np.uint64(data[offset])) * HASH_MULTIPLIER
                    offset += unsigned_increment
                    position += 1

            max_token_length = position - token_start
            first_plain_word = word
            plain_end, word = _read_plain_words(data, offset, end, word, word_hashes, word_lengths)
            position += to_int64(plain_end - offset)
            offset = plain_end
            for index in range(first_plain_word, word):
                word_classes[index] = LETTER
                max_token_length = max(max_token_length, word_lengths[index])

            line_hash = output.line_hashes[line]
            for index in range(token_first_word, word):
                word_hashes[index] = mix_hash(word_hashes[index])
                line_hash = (line_hash ^ word_hashes[index]) * HASH_MULTIPLIER
            output.line_hashes[line] = line_hash
            output.line_spans[line, 1] = offset
            output.line_lengths[line] = position - line_start
            output.line_word_counts[line] += 1 + to_int64(word - first_plain_word)
            output.line_split_word_counts[line] += to_int64(word - token_first_word)
            output.line_max_word_lengths[line] = max(output.line_max_word_lengths[line], max_token_length)
        output.word_offsets[document + 1] = word
        output.line_offsets[document + 1] = line + 1
        output.character_counts[document] = position
