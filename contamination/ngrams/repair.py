"""Words for matching: HTML character references and mojibake count as the characters that they encode.

Benchmarks and documents are both decoded, and only for comparison: the published text is unchanged.
"""

import html
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.byte_search import find_rare_true_values
from corpus.jit import get_string_buffers, jit_kernel
from corpus.words import WordHashes, hash_words

MAX_DECODING_PASSES = 4  # text can be misencoded repeatedly: `&amp;acirc;` takes three passes

# Mojibake is UTF-8 that was decoded as Windows-1252 or Latin-1. This maps its characters back to bytes.
_BYTE_BY_CHARACTER = {
    bytes([byte]).decode(encoding, "ignore"): byte
    for encoding in ("cp1252", "latin-1")
    for byte in range(0x80, 0x100)
}
_CONTINUATION = (
    "[" + "".join(character for character, byte in _BYTE_BY_CHARACTER.items() if byte < 0xC0) + "]"
)
ENCODED_CHARACTER_PATTERN = re.compile(
    r"[&Â-ô](?:"  # a leading character class lets `re` skip quickly to the next candidate
    r"(?<=&)(?:#[0-9]{1,7};?|#[xX][0-9a-fA-F]{1,6};?|[A-Za-z][A-Za-z0-9]{1,31};)"
    rf"|(?<=[Â-ß]){_CONTINUATION}|(?<=[à-ï]){_CONTINUATION}{{2}}|(?<=[ð-ô]){_CONTINUATION}{{3}}"
    r"|(?<=â)€\ufffd?|(?<=[ÂÃ])(?<![A-Z]Ã)(?!\S))"
)
# Sequences whose last byte was lost: 0x9D is undefined in Windows-1252, and 0xA0 is normalized as whitespace.
_TRUNCATED_SEQUENCES = {"â€": "”", "â€\ufffd": "”", "Ã": "à", "Â": " "}
# An accented letter before closing punctuation, as in "JOSÉ’S" or "été »", is valid UTF-8 by coincidence.
_COINCIDENCE_PATTERN = re.compile(r"(?:[ÈÉß-áã-ô]|(?<=[A-Z])[Æ-Þ])[‘’“”«»‹›…–—®™\xa0\xad]+")
_MOJIBAKE_CONTEXT_PATTERN = re.compile(rf"[Â-ô]{_CONTINUATION}")

_MAX_SEQUENCE_BYTES = 40
_WINDOW_BYTES = 3
_AMPERSAND = ord("&")
_SPACE = ord(" ")
_DIGIT_ZERO = ord("0")
_LATIN_LETTER_LEAD = 0xC3  # the first byte of À to ÿ
_A_CIRCUMFLEX_TRAIL = 0x82  # the second byte of Â
_A_TILDE_TRAIL = 0x83
_MIN_LEAD_BYTE = 0xC2


class _DecodingPass(NamedTuple):
    """A text after one pass. Offsets are in bytes."""

    text: str
    replacement_ends: list[int]  # in `text`
    shifts: list[int]  # 0, then the total bytes removed up to each replacement's end


def hash_repaired_words(texts: pa.Array, by_character: bool, positions: bool = False) -> WordHashes:
    """Return `hash_words` of the decoded `texts`. Word positions are in bytes of the original texts."""
    passes_by_row = {
        row: passes
        for row in _find_candidate_rows(texts)
        if (passes := _decode_text(texts[row].as_py() or ""))
    }
    if passes_by_row:
        is_decoded = np.zeros(len(texts), bool)
        is_decoded[list(passes_by_row)] = True
        decoded_texts = pa.array([passes[-1].text for passes in passes_by_row.values()], texts.type)
        texts = pc.replace_with_mask(texts, is_decoded, decoded_texts)
    words = hash_words(texts, positions, by_character)
    if positions:
        for row, passes in passes_by_row.items():
            for all_offsets in (words.starts, words.ends):
                _restore_offsets(all_offsets[words.offsets[row] : words.offsets[row + 1]], passes)
    return words


def _find_candidate_rows(texts: pa.Array) -> list[int]:
    """Return the ascending rows that match ENCODED_CHARACTER_PATTERN, without decoding whole texts."""
    data, text_bounds = get_string_buffers(texts)
    offsets = find_rare_true_values(_match_windows(data))
    rows = text_bounds.searchsorted(offsets, "right") - 1
    stops = np.minimum(offsets + _MAX_SEQUENCE_BYTES, text_bounds[rows + 1])
    view = data.data
    candidate_rows: list[int] = []
    for row, start, stop in zip(rows.tolist(), offsets.tolist(), stops.tolist(), strict=True):
        is_listed = candidate_rows and candidate_rows[-1] == row
        if not is_listed and ENCODED_CHARACTER_PATTERN.match(str(view[start:stop], "utf-8", "ignore")):
            candidate_rows.append(row)
    return candidate_rows


def _restore_offsets(offsets: np.ndarray, passes: list[_DecodingPass]) -> None:
    """Convert `offsets` in the decoded text to offsets in the original text, in place."""
    for decoding_pass in reversed(passes):
        replacement_counts = np.searchsorted(decoding_pass.replacement_ends, offsets, "right")
        offsets += np.array(decoding_pass.shifts, offsets.dtype)[replacement_counts]


def _decode_text(text: str) -> list[_DecodingPass]:
    """Return the passes that changed `text`. The last one has the decoded text."""
    passes: list[_DecodingPass] = []
    while len(passes) < MAX_DECODING_PASSES and (decoding_pass := _decode_once(text)):
        passes.append(decoding_pass)
        text = decoding_pass.text
    return passes


def _decode_once(text: str) -> _DecodingPass | None:
    """Remove one level of encoding. Return None if `text` has no encoded character."""
    chunks = []
    replacement_ends = []
    shifts = [0]
    copied_end = 0
    byte_count = 0
    for match in ENCODED_CHARACTER_PATTERN.finditer(text):
        character = decode_character(match)
        if len(character) != 1:
            continue
        chunks.append(text[copied_end : match.start()] + character)
        copied_end = match.end()
        byte_count += len(chunks[-1].encode())
        replacement_ends.append(byte_count)
        shifts.append(shifts[-1] + len(match[0].encode()) - len(character.encode()))
    return _DecodingPass("".join([*chunks, text[copied_end:]]), replacement_ends, shifts) if chunks else None


def decode_character(match: re.Match[str]) -> str:
    """Return the character that `match` encodes. A result of any other length means that it encodes none."""
    sequence = match[0]
    if sequence.startswith("&"):
        return html.unescape(sequence)
    if sequence in _TRUNCATED_SEQUENCES:
        return _TRUNCATED_SEQUENCES[sequence]
    if _COINCIDENCE_PATTERN.fullmatch(match.string, *match.span()) and not _adjoins_mojibake(match):
        return ""
    return bytes(map(_BYTE_BY_CHARACTER.__getitem__, sequence)).decode(errors="ignore")


def _adjoins_mojibake(match: re.Match[str]) -> bool:
    """Return whether a sequence precedes or follows `match`, as in misdecoded Cyrillic or Chinese."""
    previous_start = max(0, match.start() - len(match[0]))
    return bool(
        _MOJIBAKE_CONTEXT_PATTERN.match(match.string, previous_start, match.start())
        or _MOJIBAKE_CONTEXT_PATTERN.match(match.string, match.end())
    )


@jit_kernel
def _match_windows(data: np.ndarray) -> np.ndarray:
    """Return whether a match of ENCODED_CHARACTER_PATTERN may start at each offset.

    The loop has no branches, so it compiles to SIMD instructions.
    """
    is_match = np.empty(len(data), np.bool_)
    for offset in range(max(0, len(data) - _WINDOW_BYTES), len(data)):  # no full window starts here
        is_match[offset] = data[offset] == _LATIN_LETTER_LEAD
    for offset in range(len(data) - _WINDOW_BYTES + 1):
        byte_0 = data[offset]
        byte_1 = data[offset + 1]
        byte_2 = data[offset + 2]
        is_reference = (byte_0 == _AMPERSAND) & (byte_1 > _SPACE) & (byte_2 >= _DIGIT_ZERO)
        is_sequence = (byte_2 >= _MIN_LEAD_BYTE) & (byte_2 != _LATIN_LETTER_LEAD)
        may_be_truncated = (byte_1 == _A_CIRCUMFLEX_TRAIL) | (byte_1 == _A_TILDE_TRAIL)
        is_match[offset] = is_reference | (byte_0 == _LATIN_LETTER_LEAD) & (is_sequence | may_be_truncated)
    return is_match
