"""The one definition of a word: converts an Arrow string column to 64-bit word hashes.

After NFKC normalization and case folding, a word is a run of letters, digits and combining marks. Apostrophes
and invisible characters are ignored, and every other character is a separator. In scripts written without
spaces, each character with its combining marks is a word.

Letters are hashed in decomposed form. That makes "é" and "e" + "◌́" the same word, as NFKC does, while each
character is still looked up independently and so keeps its offset in the original text.
"""

import functools
import unicodedata
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from corpus.io.array_cache import load_cached_array
from corpus.jit import HASH_MULTIPLIER, get_string_buffers, jit_kernel, mix_hash

HASH_SEED = np.uint64(0x243F6A8885A308D3)

# Character classes. A table entry is `value << _CLASS_BITS | class`. Entries are hashed, so stored signatures
# and classifiers depend on these numbers.
_SEPARATOR = 0
_LETTER = 1
_UNSPACED_LETTER = 2
_COMBINING_MARK = 3
_IGNORED = 4
_EXPANSION = 5  # normalizes to several characters; the value is an offset into the expansion list
_CLASS_BITS = 3
_CLASS_MASK = np.uint64((1 << _CLASS_BITS) - 1)

_APOSTROPHES = "'‘’‛ʼ´＇"
_ASCII_APOSTROPHE = ord("'")

# Inclusive code point ranges.
_INVISIBLE_RANGES = [  # variation selectors and fillers, which Unicode classifies as marks or letters
    (0x34F, 0x34F),
    (0x115F, 0x1160),
    (0x180B, 0x180F),
    (0x3164, 0x3164),
    (0xFE00, 0xFE0F),
    (0xFFA0, 0xFFA0),
]
_UNSPACED_RANGES = [
    (0x0E00, 0x0EFF),  # Thai, Lao
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
    (0x3005, 0x312F),  # Han marks, kana, Bopomofo
    (0x31F0, 0x31FF),
    (0x3400, 0x9FFF),  # Han
    (0xF900, 0xFAFF),
    (0x20000, 0x3FFFF),
]
_HANGUL_TRAILING_JAMO_RANGES = [(0x1161, 0x11FF)]  # vowels and final consonants
_HAN_RANGES = [(0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0x20000, 0x3FFFF)]  # unchanged by normalization
_NORMALIZED_RANGES = [(0, 0x33FF), (0xA000, 0xD7FF), (0xF900, 0x1FFFF), (0x2F800, 0x2FA1D)]

_TABLE_SIZE = 0x40000  # higher code points are only tags, variation selectors and private use
_FIRST_TAG = 0xE0000  # tags and variation selectors are invisible
_LAST_TAG = 0xE0FFF
_MAX_EXPANSION_LENGTH = 32  # an upper bound: the longest expansion, of U+FDFA, has 18 characters

# UTF-8.
ASCII_LIMIT = 0x80
_THREE_BYTE_LEAD = 0xE0
_FOUR_BYTE_LEAD = 0xF0
_CONTINUATION_BITS = 6
_CONTINUATION_MASK = 0x3F


class WordHashes(NamedTuple):
    """The words of document d are hashes[offsets[d] : offsets[d + 1]]."""

    hashes: np.ndarray  # uint64
    offsets: np.ndarray  # int64
    starts: np.ndarray  # each word's first byte, relative to its document; empty unless `positions` is set
    ends: np.ndarray  # one past each word's last byte


def hash_words(texts: pa.Array, positions: bool = False, characters: bool = False) -> WordHashes:
    """Return the hash of every word in `texts`.

    `positions` also returns each word's byte range. `characters` makes each letter or digit a word.
    """
    data, text_offsets = get_string_buffers(texts)
    table, expansions = _load_character_table()
    word_offsets = np.zeros(len(text_offsets), np.int64)
    # A larger array would exceed the size up to which malloc reuses memory, and be zeroed for each batch.
    capacity = len(data) * (9 if characters else 5) // 8 + len(texts) + 2 * _MAX_EXPANSION_LENGTH
    while True:
        hashes = np.empty(capacity, np.uint64)
        starts, ends = np.empty((2, capacity if positions else 1), np.int32)
        word_count = _fill_word_hashes(
            data, text_offsets, table, expansions, characters, hashes, word_offsets, starts, ends
        )
        if word_count >= 0:
            position_count = word_count if positions else 0
            return WordHashes(
                hashes[:word_count], word_offsets, starts[:position_count], ends[:position_count]
            )
        capacity *= 4  # ligatures can expand to more words than the text has bytes


def _is_in_ranges(character: str, ranges: list[tuple[int, int]]) -> bool:
    code_point = ord(character)
    return any(first <= code_point <= last for first, last in ranges)


def _classify_character(character: str) -> int:
    category = unicodedata.category(character)
    if character in _APOSTROPHES or category == "Cf":
        return _IGNORED
    if category[0] not in "LNM":
        return _SEPARATOR
    if _is_in_ranges(character, _INVISIBLE_RANGES):
        return _IGNORED
    if category[0] == "M":
        return _COMBINING_MARK
    return _UNSPACED_LETTER if _is_in_ranges(character, _UNSPACED_RANGES) else _LETTER


def _compute_entries(character: str) -> list[int]:
    """Return the table entry of each character that `character` normalizes to."""
    if _classify_character(character) == _IGNORED:
        return [_IGNORED]
    entries = []
    for folded in unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", character).casefold()):
        folded_class = _classify_character(folded)
        if folded_class in (_SEPARATOR, _IGNORED):
            entries.append(folded_class)
            continue
        for component in unicodedata.normalize("NFD", folded):
            # A Hangul syllable's vowel and final consonant combine with its initial consonant, as marks do.
            is_trailing_jamo = _is_in_ranges(component, _HANGUL_TRAILING_JAMO_RANGES)
            component_class = _COMBINING_MARK if is_trailing_jamo else _classify_character(component)
            entries.append(ord(component) << _CLASS_BITS | component_class)
    return entries


@functools.cache
def _load_character_table() -> tuple[np.ndarray, np.ndarray]:
    """Return `_build_character_table()`, cached on disk because building it takes a third of a second."""
    source_checksum = zlib.crc32(Path(__file__).read_bytes())
    key = f"characters-{unicodedata.unidata_version}-{source_checksum:x}"
    entries = load_cached_array(key, lambda: np.concatenate(_build_character_table()))
    return entries[:_TABLE_SIZE], entries[_TABLE_SIZE:]


def _build_character_table() -> tuple[np.ndarray, np.ndarray]:
    """Return the entries by code point, and the expansion list: each is a length, then that many entries."""
    table = np.zeros(_TABLE_SIZE, np.uint32)
    expansions: list[int] = []
    for first, last in _HAN_RANGES:
        table[first : last + 1] = np.arange(first, last + 1) << _CLASS_BITS | _UNSPACED_LETTER
    for first, last in _NORMALIZED_RANGES:
        for code_point in range(first, last + 1):
            if unicodedata.category(chr(code_point)) == "Cn":  # unassigned
                continue
            entries = _compute_entries(chr(code_point))
            if len(entries) == 1:
                table[code_point] = entries[0]
            else:
                table[code_point] = len(expansions) << _CLASS_BITS | _EXPANSION
                expansions += [len(entries), *entries]
    return table, np.array(expansions, np.uint32)


@jit_kernel
def decode_code_point(data: np.ndarray, offset: int | np.int64) -> tuple[Any, int]:
    """Return the code point that starts at `offset` in valid UTF-8, and its length in bytes."""
    lead_byte = np.int64(data[offset])
    if lead_byte < ASCII_LIMIT:
        return lead_byte, 1
    byte_count = 2 if lead_byte < _THREE_BYTE_LEAD else 3 if lead_byte < _FOUR_BYTE_LEAD else 4
    code_point = lead_byte & (0xFF >> (byte_count + 1))
    for index in range(1, byte_count):
        code_point = code_point << _CONTINUATION_BITS | data[offset + index] & _CONTINUATION_MASK
    return code_point, byte_count


@jit_kernel
def _fill_word_hashes(
    data: np.ndarray,
    text_offsets: np.ndarray,
    table: np.ndarray,
    expansions: np.ndarray,
    split_characters: bool,
    hashes: np.ndarray,
    word_offsets: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
) -> np.int64:
    """Fill the last four arrays and return the word count, or -1 if `hashes` is too small.

    Indices and flags are uint64, which avoids Numba's negative-index check and allows branchless updates.
    """
    with_positions = len(starts) > 1
    word_count = np.uint64(0)
    for document in range(len(text_offsets) - 1):
        text_start = np.uint64(text_offsets[document])
        text_end = np.uint64(text_offsets[document + 1])
        offset = text_start
        state = HASH_SEED
        in_word = np.uint64(0)
        is_single_character_word = False
        while offset < text_end:
            if not (with_positions or split_characters or is_single_character_word):
                # The ASCII fast path. It does not branch at word ends, whose mispredictions would dominate.
                while offset < text_end and data[offset] < ASCII_LIMIT and data[offset] != _ASCII_APOSTROPHE:
                    entry = np.uint64(table[data[offset]])
                    is_letter = entry & np.uint64(_LETTER)
                    hashes[word_count] = state
                    word_count += in_word & ~is_letter
                    state = (state ^ entry) * HASH_MULTIPLIER if is_letter else HASH_SEED
                    in_word = is_letter
                    offset += np.uint64(1)
                if offset == text_end:
                    break

            # The fast path checks no bounds, and adds at most a word for every two bytes and for each text.
            reserve = (np.uint64(len(data)) - offset >> np.uint64(1)) + np.uint64(
                len(text_offsets) - document
            )
            if word_count + reserve + np.uint64(_MAX_EXPANSION_LENGTH) > np.uint64(len(hashes)):
                return np.int64(-1)
            code_point, byte_count = decode_code_point(data, np.int64(offset))
            if code_point < _TABLE_SIZE:
                entry = np.uint64(table[code_point])
            else:
                entry = np.uint64(_IGNORED if _FIRST_TAG <= code_point <= _LAST_TAG else _SEPARATOR)
            is_expansion = entry & _CLASS_MASK == _EXPANSION
            expansion_offset = np.int64(entry >> np.uint64(_CLASS_BITS))
            for index in range(np.int64(expansions[expansion_offset]) if is_expansion else 1):
                if is_expansion:
                    entry = np.uint64(expansions[expansion_offset + 1 + index])
                character_class = np.int64(entry & _CLASS_MASK)
                if character_class == _IGNORED:
                    continue
                continues_word = character_class == _COMBINING_MARK or (
                    character_class == _LETTER and not is_single_character_word
                )
                if in_word and not continues_word:
                    hashes[word_count] = state
                    word_count += np.uint64(1)
                    state = HASH_SEED
                    in_word = np.uint64(0)
                    is_single_character_word = False
                if character_class != _SEPARATOR:
                    if not in_word:
                        in_word = np.uint64(1)
                        is_single_character_word = split_characters or character_class == _UNSPACED_LETTER
                        if with_positions:
                            starts[word_count] = offset - text_start
                    state = (state ^ entry) * HASH_MULTIPLIER
                    if with_positions:
                        ends[word_count] = offset - text_start + np.uint64(byte_count)
            offset += np.uint64(byte_count)
        hashes[word_count] = state
        word_count += in_word
        word_offsets[document + 1] = word_count

    # The salt keeps a character's hash distinct from that of a one-letter word.
    salt = np.uint64(split_characters)
    for word in range(np.int64(word_count)):
        hashes[word] = mix_hash(hashes[word] + salt)
    return np.int64(word_count)
