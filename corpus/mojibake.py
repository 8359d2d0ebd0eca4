"""Repairs mojibake: UTF-8 that was decoded with a single-byte encoding, such as `â€™` for `’`.

ftfy decides whether a line is mojibake. It is slow, so it reads only the lines that match a pre-check.
"""

import re

import pyarrow as pa
import pyarrow.compute as pc

from corpus.schema import to_bool_array

# UTF-8's continuation bytes, as Latin-1 and Windows-1252 decode them.
_CONTINUATION = "[\x80-\xbf" + bytes(range(0x80, 0xA0)).decode("cp1252", "ignore") + "]"
# Every alternative starts with a literal, so that `re` skips other characters quickly. RE2 reads it too.
_CANDIDATE_PATTERN = re.compile(
    "|".join(
        [
            *(chr(lead_byte) + _CONTINUATION for lead_byte in range(0xC2, 0xE0)),
            *(chr(lead_byte) + _CONTINUATION * 2 for lead_byte in range(0xE0, 0xF5)),
            *map(chr, range(0x80, 0xA0)),  # Windows-1252 punctuation, as Latin-1 decodes it
            *("Â ", "Ã ", "â€"),  # the last byte became a space or was lost
            *("вЂ", "Р[°µ»ѕё][РС]"),  # punctuation and frequent Cyrillic letters, in Windows-1251
            "‚Ä",  # punctuation, in Mac OS Roman
        ]
    )
)


def may_contain_mojibake(text: str) -> bool:
    """Return whether `repair_mojibake` may change `text`."""
    return not text.isascii() and _CANDIDATE_PATTERN.search(text) is not None


def find_mojibake_candidates(texts: pa.Array) -> list[int]:
    """Return the indices of the `texts` for which `may_contain_mojibake` is true."""
    is_candidate = pc.match_substring_regex(texts, _CANDIDATE_PATTERN.pattern)
    return to_bool_array(is_candidate).nonzero()[0].tolist()


def repair_mojibake(text: str) -> str:
    """Return `text` with its mojibake decoded. Each line is repaired independently."""
    if not may_contain_mojibake(text):
        return text
    import ftfy  # slow to import, and most texts do not need it

    lines = text.split("\n")
    return "\n".join(ftfy.fix_encoding(line) if may_contain_mojibake(line) else line for line in lines)
