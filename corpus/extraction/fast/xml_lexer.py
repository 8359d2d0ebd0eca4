"""Kernels that read tags, attributes and text from the XML that turbohtml serializes.

In that XML every tag is closed, every attribute value is in double quotes, and "<" and ">" are escaped
everywhere except in comments. Hot loops index with np.uint64 to avoid Numba's negative-index check.
"""

import numpy as np

from corpus.byte_search import find_byte
from corpus.extraction.fast import vocabulary
from corpus.extraction.fast.vocabulary import WORD_SEED, hash_name, lookup_flags, update_hash
from corpus.jit import inline_kernel, to_int64

MAX_ELEMENT_TOKENS = 32  # utility CSS frameworks put hundreds of classes on one element

LINE_FEED = ord("\n")
CARRIAGE_RETURN = ord("\r")
SPACE = ord(" ")
QUOTE = ord('"')
AMPERSAND = ord("&")
HYPHEN = ord("-")
SLASH = ord("/")
LESS_THAN = ord("<")
GREATER_THAN = ord(">")
EXCLAMATION_MARK = ord("!")
QUESTION_MARK = ord("?")
NUMBER_SIGN = ord("#")
DIGIT_ZERO = ord("0")
DIGIT_NINE = ord("9")
COLON = ord(":")
UPPER_A = ord("A")
UPPER_Z = ord("Z")
LOWER_A = ord("a")
LOWER_F = ord("f")
LOWER_L = ord("l")
LOWER_Z = ord("z")
LOWERCASE_BIT = 0x20

INVISIBLE = 0  # what read_text_byte returns for a character that is not rendered
LATIN1_LEAD_BYTE = 0xC2  # the first UTF-8 byte of U+0080 to U+00BF, whose second byte is the code point
_NO_BREAK_SPACE = 0xA0  # the C1 control characters precede it
_SOFT_HYPHEN = 0xAD
_PUNCTUATION_LEAD_BYTE = 0xE2
_ZERO_WIDTH_SPACE = int.from_bytes("\u200b".encode())
_BYTE_ORDER_MARK = int.from_bytes("\ufeff".encode())
_BYTE_ORDER_MARK_LEAD_BYTE = 0xEF
_IS_PLAIN = np.arange(256) > SPACE
_IS_PLAIN[[AMPERSAND, LESS_THAN, LATIN1_LEAD_BYTE, _PUNCTUATION_LEAD_BYTE, _BYTE_ORDER_MARK_LEAD_BYTE]] = (
    False
)
_IS_WHITESPACE = np.isin(np.arange(256), list(b" \t\n"))

_SHORTEST_COMMENT_BYTES = len("<!---->")
_DISPLAY_NONE_SUFFIX = int.from_bytes(b"ay:none")  # the 7 bytes of "display:none" that fit in an int64
_SIX_BYTE_MASK = (1 << 48) - 1
_HREF_HASH = hash_name(vocabulary.ATTRIBUTE_SEED, "href")
_HIDDEN_TOKEN = hash_name(WORD_SEED, "hidden")


@inline_kernel
def read_text_byte(xml: np.ndarray, offset: int) -> tuple[int, int]:
    """Return the unescaped text byte at `offset` (or INVISIBLE), and the number of XML bytes consumed."""
    byte = to_int64(xml[offset])
    if byte == AMPERSAND:
        next_byte = xml[offset + 1]
        if next_byte == LOWER_A:
            return AMPERSAND, 5  # &amp;
        if next_byte == NUMBER_SIGN:
            return CARRIAGE_RETURN, 5  # &#13;
        return (LESS_THAN if next_byte == LOWER_L else GREATER_THAN), 4  # &lt; or &gt;
    if byte == LATIN1_LEAD_BYTE:
        code_point = xml[offset + 1]
        if code_point == _NO_BREAK_SPACE:
            return SPACE, 2
        if code_point < _NO_BREAK_SPACE or code_point == _SOFT_HYPHEN:
            return INVISIBLE, 2
    if byte >= _PUNCTUATION_LEAD_BYTE:
        sequence = byte << 16 | to_int64(xml[offset + 1]) << 8 | xml[offset + 2]
        if sequence in (_ZERO_WIDTH_SPACE, _BYTE_ORDER_MARK):
            return INVISIBLE, 3
    return byte, 1


@inline_kernel
def copy_plain_text(xml: np.ndarray, offset: int, text: np.ndarray, text_size: int) -> int:
    """Append to `text` the bytes at `offset` that need no conversion, and return their count.

    Those are visible characters and single spaces before them. The loop has no branch between words.
    """
    start = index = np.uint64(offset)
    destination = np.uint64(text_size)
    step = np.uint64(1)
    while _IS_PLAIN[xml[index + np.uint64(xml[index] == SPACE)]]:
        text[destination] = xml[np.uint64(index)]
        destination += step
        index += step
    return to_int64(index - start)


@inline_kernel
def skip_whitespace(xml: np.ndarray, offset: int) -> int:
    while _IS_WHITESPACE[xml[np.uint64(offset)]]:
        offset += 1
    return offset


@inline_kernel
def find_markup_end(xml: np.ndarray, offset: int) -> int:
    """Return the offset of the ">" that ends the end tag, comment or processing instruction at `offset`."""
    if xml[offset + 1] == EXCLAMATION_MARK:
        offset += _SHORTEST_COMMENT_BYTES - 1  # a comment's text may start with ">"
        while (
            xml[np.uint64(offset)] != GREATER_THAN or xml[offset - 1] != HYPHEN or xml[offset - 2] != HYPHEN
        ):
            offset += 1
    else:
        while xml[np.uint64(offset)] != GREATER_THAN:
            offset += 1
    return offset


@inline_kernel
def read_tag_name(xml: np.ndarray, offset: int) -> tuple[int, int]:
    """Return the hash of the tag name that starts at `offset`, and the offset of the byte after it."""
    name_hash = to_int64(vocabulary.TAG_SEED)
    while (
        xml[np.uint64(offset)] != SPACE
        and xml[np.uint64(offset)] != SLASH
        and xml[np.uint64(offset)] != GREATER_THAN
    ):
        name_hash = update_hash(name_hash, xml[offset])
        offset += 1
    return name_hash, offset


@inline_kernel
def read_attributes(
    xml: np.ndarray, offset: int, flags_table: np.ndarray, tokens: np.ndarray, token_count: int
) -> tuple[int, int, bool]:
    """Append the tokens of the attributes at `offset` to `tokens`.

    Returns the offset after the attributes, the new token count, and whether there is an href.
    """
    max_token_count = token_count + MAX_ELEMENT_TOKENS
    has_href = False
    while xml[offset] == SPACE:
        name_start = offset + 1
        while xml[np.uint64(offset)] != QUOTE:
            offset += 1
        name_hash = to_int64(vocabulary.ATTRIBUTE_SEED)
        for index in range(name_start, offset - 1):  # up to the "="
            name_hash = update_hash(name_hash, xml[np.uint64(index)])
        has_href |= name_hash == _HREF_HASH

        offset += 1
        value_start = offset
        offset = find_byte(xml, QUOTE, offset)

        attribute_type = lookup_flags(flags_table, name_hash)
        is_hidden = False
        if attribute_type == vocabulary.HIDING_ATTRIBUTE:
            is_hidden = xml[value_start] != LOWER_F  # aria-hidden="false"
        elif attribute_type == vocabulary.STYLE_ATTRIBUTE:
            is_hidden = _contains_display_none(xml, value_start, offset)
        elif attribute_type == vocabulary.NAME_ATTRIBUTE:
            token_count = _append_name_tokens(xml, value_start, offset, tokens, token_count, max_token_count)
        if is_hidden:
            tokens[token_count] = _HIDDEN_TOKEN
            token_count += 1
        offset += 1
    return offset, token_count, has_href


@inline_kernel
def _contains_display_none(xml: np.ndarray, start: int, end: int) -> bool:
    """Return whether the style in xml[start:end] contains "display:none", ignoring case and spaces."""
    window = 0
    for index in range(start, end):
        if xml[np.uint64(index)] != SPACE:
            window = (window & _SIX_BYTE_MASK) << 8 | to_int64(xml[np.uint64(index)]) | LOWERCASE_BIT
            if window == _DISPLAY_NONE_SUFFIX:
                return True
    return False


@inline_kernel
def _append_name_tokens(
    xml: np.ndarray, start: int, end: int, tokens: np.ndarray, token_count: int, max_token_count: int
) -> int:
    """Append a token for each word in xml[start:end] and return the new token count.

    Words end at non-letters and camelCase boundaries. Adjacent words of one class name also get a bigram
    token, because "entry-content" is more informative than either of its words.
    """
    word_hash = to_int64(WORD_SEED)
    previous_word_hash = 0
    follows_lowercase = False
    for index in range(start, end + 1):  # the closing quote ends the last word
        byte = xml[np.uint64(index)]
        is_letter = LOWER_A <= byte | LOWERCASE_BIT <= LOWER_Z
        is_boundary = not is_letter or (follows_lowercase and byte < LOWER_A)
        if is_boundary and word_hash != WORD_SEED:
            if token_count >= max_token_count:
                break
            tokens[np.uint64(token_count)] = word_hash
            tokens[np.uint64(token_count + 1)] = update_hash(previous_word_hash, word_hash)
            token_count += 2 if previous_word_hash else 1
            previous_word_hash = 0 if byte == SPACE else word_hash
            word_hash = WORD_SEED
        if is_letter:
            word_hash = update_hash(word_hash, byte | LOWERCASE_BIT)
        follows_lowercase = byte >= LOWER_A
    return token_count
