"""Decides whether adjacent inline elements without whitespace between them are separate words."""

import re

import numpy as np
from turbohtml import Element

from corpus.extraction.fast import xml_lexer
from corpus.extraction.fast.vocabulary import hash_class_name
from corpus.extraction.normalization import dom
from corpus.jit import jit_kernel

_LABEL_NAME_WORDS = ["answer", "badge", "choice", "label", "marker", "num", "number", "option", "question"]
_LABEL_TOKENS = np.array([hash_class_name(word) for word in _LABEL_NAME_WORDS], np.uint32)
_LETTER_TOKEN = hash_class_name("letter")

# The UTF-8 lead bytes of accented Latin, Greek, Cyrillic, Hebrew and Arabic letters.
_MIN_LETTER_LEAD_BYTE = 0xC3
_MAX_LETTER_LEAD_BYTE = 0xDB
_DOLLAR_SIGN = ord("$")
# The UTF-8 bytes of "А" to "Я" are this lead byte, and a continuation byte in this range.
_CYRILLIC_LEAD_BYTE = 0xD0
_MIN_CYRILLIC_CAPITAL_BYTE = 0x90
_MAX_CYRILLIC_CAPITAL_BYTE = 0xAF
_MIN_CONTINUATION_BYTE = 0x80


def are_separate_words(first: Element, second: Element) -> bool:
    """Apply is_word_boundary to two adjacent elements of a tree."""
    first_bytes, second_bytes = first.text[-1:].encode(), second.text[:3].encode()
    if not first_bytes.strip() or not second_bytes.strip():
        return False
    first_class, second_class = (
        re.sub(r"\d", "", element.attr("class") or "") for element in (first, second)
    )
    is_label = first_class == "letter" or not dom.get_name_words(first).isdisjoint(_LABEL_NAME_WORDS)
    is_same_class = first_class == second_class
    return is_word_boundary(
        first_bytes[-1],
        second_bytes[0],
        np.frombuffer(second_bytes + b"  ", np.uint8),  # padded for the two bytes of lookahead
        1,
        bool(second_class) and not is_same_class,
        is_label and not is_same_class,
    )


@jit_kernel
def _is_lowercase(byte: int) -> bool:
    return xml_lexer.LOWER_A <= byte <= xml_lexer.LOWER_Z


@jit_kernel
def _is_uppercase(byte: int) -> bool:
    return xml_lexer.UPPER_A <= byte <= xml_lexer.UPPER_Z


@jit_kernel
def _is_digit(byte: int) -> bool:
    return xml_lexer.DIGIT_ZERO <= byte <= xml_lexer.DIGIT_NINE


@jit_kernel
def _ends_cyrillic_capital(byte: int) -> bool:
    return _MIN_CYRILLIC_CAPITAL_BYTE <= byte <= _MAX_CYRILLIC_CAPITAL_BYTE


@jit_kernel
def has_label_name(tokens: np.ndarray, start: int, end: int) -> bool:
    """Return whether the class tokens in tokens[start:end] name a label, such as an option's letter."""
    for index in range(start, end):
        for label_token in _LABEL_TOKENS:
            if tokens[index] == label_token:
                return True
    # The last token of a drop cap's "first-letter" is the bigram.
    return end > start and tokens[end - 1] == _LETTER_TOKEN


@jit_kernel
def is_word_boundary(
    previous_byte: int,
    next_byte: int,
    xml: np.ndarray,
    offset: int,
    has_other_class: bool,
    follows_label: bool,
) -> bool:
    """Return whether `next_byte`, which xml[offset:] follows, starts a word after `previous_byte`.

    Style sheets separate <span>Price</span><span>Ten</span>, but not <b>W</b><i>ord</i>. Editors split
    numbers into elements too, so a digit starts a word only if its element has another class name.
    """
    follows_lowercase = _is_lowercase(previous_byte)
    follows_digit = _is_digit(previous_byte)
    is_letter = (
        _is_lowercase(next_byte)
        or _is_uppercase(next_byte)
        or _MIN_LETTER_LEAD_BYTE <= next_byte <= _MAX_LETTER_LEAD_BYTE
    )
    if _is_digit(next_byte):
        follows_letter = follows_lowercase or _is_uppercase(previous_byte)
        return (follows_label and follows_letter) or (
            (has_other_class or follows_label) and (follows_lowercase or follows_digit)
        )
    if follows_label and is_letter:
        return True
    if next_byte == _DOLLAR_SIGN:  # a price
        return _is_digit(xml[offset]) and (follows_lowercase or follows_digit)
    if next_byte == _CYRILLIC_LEAD_BYTE and _ends_cyrillic_capital(xml[offset]):
        is_non_ascii = previous_byte >= _MIN_CONTINUATION_BYTE
        return (
            follows_lowercase or follows_digit or (is_non_ascii and not _ends_cyrillic_capital(previous_byte))
        )
    if _is_uppercase(next_byte):
        is_capitalized_word = _is_uppercase(previous_byte) and _is_lowercase(xml[offset])
        return follows_lowercase or follows_digit or previous_byte == xml_lexer.COLON or is_capitalized_word
    # Ordinal suffixes and most unit symbols have fewer than three letters.
    return follows_digit and is_letter and _is_lowercase(xml[offset]) and _is_lowercase(xml[offset + 1])
