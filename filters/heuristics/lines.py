"""Predicates on a column of lines, shared by the rule sets. Each returns a NumPy mask."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.jit import get_string_buffers, jit_kernel
from corpus.schema import to_bool_array
from corpus.words import decode_code_point

SENTENCE_TERMINATORS = ".?!。？！．؟۔।॥։።｡។៕။"
# Thai and Lao have no full stop, so a long run of their characters counts as a sentence.
UNPUNCTUATED_SCRIPT_CLASS = r"[\x{0E01}-\x{0EFF}]"
_UNPUNCTUATED_SCRIPT_CHARACTERS = "".join(map(chr, range(0x0E01, 0x0F00)))
MIN_UNPUNCTUATED_SENTENCE_LENGTH = 30  # characters

_CONTINUATION_BYTE_PREFIX = 0b10  # the two high bits


def starts_with_any(lines: pa.Array, characters: str) -> np.ndarray:
    """Return whether each line's first character is in `characters`."""
    return _has_edge_character(lines, characters, is_last=False)


def ends_with_any(lines: pa.Array, characters: str) -> np.ndarray:
    """Return whether each line's last character is in `characters`."""
    return _has_edge_character(lines, characters, is_last=True)


def ends_sentence(lines: pa.Array, terminators: str, is_unspaced: np.ndarray) -> np.ndarray:
    """Return whether each line ends in one of `terminators`, or as a sentence of an unspaced script does.

    `is_unspaced` is the mask of the lines of unspaced documents.
    """
    is_sentence = ends_with_any(lines, terminators)
    unspaced_lines = lines.filter(is_unspaced)
    is_long = pc.utf8_length(unspaced_lines).to_numpy() >= MIN_UNPUNCTUATED_SENTENCE_LENGTH
    is_unpunctuated = ends_with_any(unspaced_lines, _UNPUNCTUATED_SCRIPT_CHARACTERS)
    is_sentence[is_unspaced] |= ends_with_any(unspaced_lines, "」』") | (is_long & is_unpunctuated)
    return is_sentence


def has_suffix(lines: pa.Array, suffix: str) -> np.ndarray:
    return to_bool_array(pc.ends_with(lines, suffix))


def contains_pattern(lines: pa.Array, pattern: str) -> np.ndarray:
    """Return whether each line contains the case-insensitive regular expression `pattern`."""
    return to_bool_array(pc.match_substring_regex(lines, pattern, ignore_case=True))


def _has_edge_character(lines: pa.Array, characters: str, is_last: bool) -> np.ndarray:
    code_points = _decode_edge_characters(*get_string_buffers(lines), is_last)
    return to_bool_array(pc.is_in(code_points, pa.array(map(ord, characters), pa.int32())))


@jit_kernel
def _decode_edge_characters(data: np.ndarray, offsets: np.ndarray, is_last: bool) -> np.ndarray:
    """Return the code point of each string's first or last character, or -1 if the string is empty."""
    code_points = np.full(len(offsets) - 1, -1, np.int32)
    for row in range(len(code_points)):
        if offsets[row] < offsets[row + 1]:
            offset = offsets[row + 1] - 1 if is_last else offsets[row]
            while data[offset] >> 6 == _CONTINUATION_BYTE_PREFIX:
                offset -= 1
            code_points[row] = decode_code_point(data, offset)[0]
    return code_points
