"""Encodes with gigatoken, for the tokenizers and texts on which it equals the `tokenizers` library.

gigatoken ignores some options of a tokenizer.json without an error, and has a newer Unicode database. So it
receives only the vocabulary, the merges and a known pre-tokenizer, and no text that needs anything else.
"""

import functools
import re
import sys
import unicodedata
from typing import Any

import gigatoken
import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from corpus.jit import get_string_buffers, jit_kernel
from corpus.schema import to_bool_array
from corpus.words import ASCII_LIMIT, decode_code_point

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_WHITESPACE = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_WORD_PREFIX = r"[^\r\n\p{L}\p{N}]?"
_UPPERCASE = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWERCASE = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_PUNCTUATION = r" ?[^\s\p{L}\p{N}]+"
SPLIT_PATTERNS = {
    "llama3": rf"{_CONTRACTIONS}|{_WORD_PREFIX}\p{{L}}+|\p{{N}}{{1,3}}|{_PUNCTUATION}[\r\n]*|{_WHITESPACE}",
    "qwen2": rf"{_CONTRACTIONS}|{_WORD_PREFIX}\p{{L}}+|\p{{N}}|{_PUNCTUATION}[\r\n]*|{_WHITESPACE}",
    "o200k": (
        rf"{_WORD_PREFIX}{_UPPERCASE}*{_LOWERCASE}+{_CONTRACTIONS}?"
        rf"|{_WORD_PREFIX}{_UPPERCASE}+{_LOWERCASE}*{_CONTRACTIONS}?"
        rf"|\p{{N}}{{1,3}}|{_PUNCTUATION}[\r\n/]*|{_WHITESPACE}"
    ),
}
# gigatoken caches every distinct word without a limit. A word outside the vocabulary has several tokens, so
# the tokens in excess of one per word bound the cache: this many are 400 MB of it for random words.
_MAX_EXCESS_TOKENS = 20 << 20
_UNSUPPORTED_MODEL_OPTIONS = ("byte_fallback", "continuing_subword_prefix", "end_of_word_suffix")
_BYTE_COUNT = 256
_CODE_POINT_COUNT = sys.maxunicode + 1
_SPACE = ord(" ")
_NEWLINE = ord("\n")
_APOSTROPHE = ord("'")
_LOWERCASE_A = ord("a")
_LOWERCASE_Z = ord("z")
_ASCII_CASE_BIT = 0x20
# Ranges that enclose the letters, marks and numbers of Unicode 17, which `tokenizers` treats as unassigned.
_UNICODE_17_PATTERN = re.compile(
    r"[\u088f\u0c5c\u0cdc\u1acf-\u1aeb\ua7ce-\ua7d4\ua7f1\U00010940-\U00018df2\U0001e6c0-\U0001e6ff"
    r"\U0002b73a-\U0002b73f\U0002cea2-\U0002cead\U000323b0-\U00033479]"
)
_MIN_THREE_BYTE_LEAD = 0xE0
_BLOCK_BYTES = 8
_HIGH_BITS = np.uint64(0x8080808080808080)  # of a block's bytes; all are clear in ASCII


class ByteLevelEncoder:
    def __init__(self, config: dict[str, Any]) -> None:
        """`config` is a parsed tokenizer.json for which `supports_config` is true."""
        self._serialized_config = orjson.dumps(
            {"model": config["model"], "pre_tokenizer": config["pre_tokenizer"], "added_tokens": []}
        )
        self._normalizes = config.get("normalizer") is not None
        added_tokens = _list_added_tokens(config)
        if self._normalizes:  # the reference may also normalize an added token before it searches for it
            added_tokens += [unicodedata.normalize("NFC", token) for token in added_tokens]
        self._added_token_pattern = "|".join(map(_escape_for_re2, dict.fromkeys(added_tokens)))
        self._clear_cache()

    def find_unsupported_texts(self, texts: pa.Array) -> np.ndarray:
        """Return a mask of the texts that `encode_texts` may encode differently from the reference."""
        is_unsupported = _contains_unsupported_character(texts)
        if self._added_token_pattern:
            is_unsupported |= to_bool_array(pc.match_substring_regex(texts, self._added_token_pattern))
        if self._normalizes:
            is_normalized = [unicodedata.is_normalized("NFC", text) for text in texts.to_pylist()]
            is_unsupported |= ~np.array(is_normalized, bool)
        return is_unsupported

    def encode_texts(self, texts: pa.Array) -> pa.Array:
        """Return a large list array of each text's int32 ids."""
        if self._excess_token_count > _MAX_EXCESS_TOKENS:
            self._clear_cache()
        rows = self._backend.encode_batch(texts.cast(pa.large_binary()).to_pylist(), parallel=False).layout
        word_count = np.count_nonzero(_mark_word_boundaries(get_string_buffers(texts)[0]))
        self._excess_token_count += len(rows.content) - int(word_count)
        return pa.LargeListArray.from_arrays(rows.offsets.data, rows.content.data.view(np.int32))

    def _clear_cache(self) -> None:
        self._backend = gigatoken.Tokenizer.from_json(self._serialized_config).backend
        self._excess_token_count = 0


def supports_config(config: dict[str, Any]) -> bool:
    """Return whether a parsed tokenizer.json is a byte-level BPE with a tested pre-tokenizer."""
    model = config["model"]
    return (
        model.get("type", "BPE") == "BPE"
        and "merges" in model
        and not _has_duplicates(model)
        and not any(map(model.get, _UNSUPPORTED_MODEL_OPTIONS))
        and config.get("normalizer") in (None, {"type": "NFC"})
        and _supports_pre_tokenizer(config.get("pre_tokenizer"))
        and _supports_vocabulary(model["vocab"].keys() - _list_added_tokens(config))
    )


def list_byte_symbols() -> list[str]:
    """Return the characters that stand for bytes: printable ones for themselves, the others from U+0100."""
    printable = [chr(byte) for byte in range(_BYTE_COUNT) if chr(byte).isprintable() and chr(byte) != " "]
    return printable + [chr(_BYTE_COUNT + index) for index in range(_BYTE_COUNT - len(printable))]


def _list_added_tokens(config: dict[str, Any]) -> list[str]:
    """Return the added tokens that a text can contain. Special tokens are ordinary text."""
    return [token["content"] for token in config.get("added_tokens", ()) if not token["special"]]


def _has_duplicates(model: dict[str, Any]) -> bool:
    """Return whether a merge or an id is repeated, which the two libraries resolve differently."""
    merges = {merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]}
    return len(merges) < len(model["merges"]) or len(set(model["vocab"].values())) < len(model["vocab"])


def _supports_vocabulary(tokens: set[str]) -> bool:
    """Every byte needs a token. A token with a raw space would collide with its byte-level spelling."""
    symbols = set(list_byte_symbols())
    return symbols <= tokens and symbols.issuperset("".join(tokens))


def _supports_pre_tokenizer(pre_tokenizer: object) -> bool:
    match pre_tokenizer:
        case {"type": "ByteLevel", "add_prefix_space": False, **options}:
            return bool(options.get("use_regex", True))
        case {
            "type": "Sequence",
            "pretokenizers": [
                {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False},
                {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
            ],
        }:
            return pattern in SPLIT_PATTERNS.values()
    return False


def _contains_unsupported_character(texts: pa.Array) -> np.ndarray:
    """Return a mask of the texts with a character from U+0800 on that Unicode 16 does not assign."""
    code_points = np.flatnonzero(_mark_code_points(get_string_buffers(texts)[0])).tolist()
    characters = "".join(map(chr, filter(_is_unsupported_code_point, code_points)))
    if not characters:
        return np.zeros(len(texts), bool)
    return to_bool_array(pc.match_substring_regex(texts, f"[{_escape_for_re2(characters)}]"))


@functools.lru_cache(maxsize=1 << 16)
def _is_unsupported_code_point(code_point: int) -> bool:
    character = chr(code_point)
    return unicodedata.category(character) == "Cn" or bool(_UNICODE_17_PATTERN.match(character))


@jit_kernel
def _mark_code_points(data: np.ndarray) -> np.ndarray:
    """Return a mask, indexed by code point, of the characters from U+0800 on that occur in UTF-8 `data`."""
    is_present = np.zeros(_CODE_POINT_COUNT, np.bool_)
    block_count = len(data) // _BLOCK_BYTES
    blocks = data[: block_count * _BLOCK_BYTES].view(np.uint64)
    for index in range(block_count + 1):
        if index < block_count and not blocks[index] & _HIGH_BITS:
            continue
        for offset in range(index * _BLOCK_BYTES, min((index + 1) * _BLOCK_BYTES, len(data))):
            if data[offset] >= _MIN_THREE_BYTE_LEAD:
                is_present[decode_code_point(data, offset)[0]] = True
    return is_present


@jit_kernel
def _mark_word_boundaries(data: np.ndarray) -> np.ndarray:
    """Return a mask of word boundaries in `data` at which every supported pre-tokenizer splits."""
    is_boundary = np.empty(max(len(data) - 1, 0), np.bool_)
    for offset in range(len(is_boundary)):  # without branches, so it compiles to SIMD instructions
        byte = data[offset]
        next_byte = data[offset + 1]
        follows_whitespace = ((byte == _SPACE) | (byte == _NEWLINE)) & (next_byte > _SPACE)
        is_symbol = (next_byte < ASCII_LIMIT) & (next_byte != _SPACE) & (next_byte != _APOSTROPHE)
        ends_letters = _is_ascii_letter(byte) & is_symbol & ~_is_ascii_letter(next_byte)
        is_boundary[offset] = follows_whitespace | ends_letters
    return is_boundary


@jit_kernel
def _is_ascii_letter(byte: np.uint8) -> np.bool_:
    lowercase = np.uint8(byte | _ASCII_CASE_BIT)
    return (lowercase >= _LOWERCASE_A) & (lowercase <= _LOWERCASE_Z)


def _escape_for_re2(text: str) -> str:
    return "".join(rf"\x{{{ord(character):x}}}" for character in text)
