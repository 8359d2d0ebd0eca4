"""Decodes the escapes of JSON, Python literals and URLs."""

import json
import re
import urllib.parse
from collections.abc import Iterator

_JSON_PREFIXES = ("{", "[", '"')
_BACKSLASH_ESCAPE_PATTERN = re.compile(
    r"""\\(?:[\\/"'bfnrt]|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5})"""
)
_PERCENT_ESCAPES_PATTERN = re.compile(r"%[0-9a-fA-F]{2}(?:%[0-9a-fA-F]{2})*")
_CONTROL_CHARACTERS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}


def decode_backslash_escapes(text: str) -> str:
    """Remove one level of JSON or Python escapes. A lone surrogate becomes U+FFFD."""
    if "\\" not in text:
        return text
    decoded = _BACKSLASH_ESCAPE_PATTERN.sub(_decode_escape, text)
    return decoded.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins surrogate pairs


def decode_percent_escapes(text: str) -> str:
    """Return `urllib.parse.unquote(text)`, which is slow on the long texts that have few escapes."""
    return _PERCENT_ESCAPES_PATTERN.sub(lambda match: urllib.parse.unquote(match[0]), text)


def _decode_escape(match: re.Match[str]) -> str:
    letter = match[0][1]
    digits = match[0][2:]
    return chr(int(digits, 16)) if digits else _CONTROL_CHARACTERS.get(letter, letter)


def iter_json_scalars(root: str) -> Iterator[str]:
    """Yield the keys and scalars of JSON in order. A string that is itself JSON is expanded too."""
    pending: list[object] = [root]
    while pending:
        value = pending.pop()
        if isinstance(value, list | tuple):
            pending += reversed(value)
        elif not isinstance(value, str):
            yield json.dumps(value)
        elif not value.lstrip().startswith(_JSON_PREFIXES):
            yield value
        else:
            try:
                pending.append(json.loads(value, object_pairs_hook=list, parse_int=str, parse_float=str))
            except ValueError, RecursionError:
                yield value
