"""Parse and serialize users' JSON, with integers of any size kept exact.

orjson parses an integer of over 64 bits as a float, and refuses to serialize one.
"""

import base64
import contextlib
import datetime
import decimal
import json
import sys
from collections.abc import Callable
from typing import Any

import orjson
import pydantic_core


class LongInteger(decimal.Decimal):
    """An integer with more digits than `int` parses or prints."""


def _parse_integer(digits: str) -> int | LongInteger:
    return LongInteger(digits) if len(digits) > sys.int_info.default_max_str_digits else int(digits)


LENIENT_DECODER = json.JSONDecoder(strict=False, parse_int=_parse_integer)


def parse_json(data: bytes | str) -> Any:
    """Return the value of a JSON text, or raise ValueError or RecursionError.

    Python's `json` writes NaN and unpaired surrogates, and concatenated files contain byte-order marks, so
    all three are accepted.
    """
    try:
        return pydantic_core.from_json(data, cache_strings="keys")
    except ValueError:
        text = data if isinstance(data, str) else data.decode("utf-8-sig")
        return replace_unpaired_surrogates(LENIENT_DECODER.decode(text.rstrip("\r\n")))


def serialize_json(value: Any, decodes_utf8: bool = False) -> bytes:
    """Return `value` as compact JSON, with a string for each Parquet value that has no JSON type.

    Bytes become Base64. With `decodes_utf8`, valid UTF-8 becomes text, which can be masked and searched.
    """
    convert = _convert_utf8_value if decodes_utf8 else _convert_value
    try:
        return orjson.dumps(value, convert)
    except orjson.JSONEncodeError:
        return orjson.dumps(_to_fragment(value, convert))


def _convert_utf8_value(value: Any) -> orjson.Fragment | str:
    if isinstance(value, bytes):
        with contextlib.suppress(UnicodeDecodeError):
            return value.decode()
    return _convert_value(value)


def _convert_value(value: Any) -> orjson.Fragment | str:
    if isinstance(value, LongInteger):
        return orjson.Fragment(str(value))
    if isinstance(value, datetime.date):
        return value.isoformat()
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def _to_fragment(value: Any, convert: Callable[[Any], object]) -> orjson.Fragment:
    """Serialize each level separately, which avoids orjson's limits on integers and on depth."""
    if type(value) is int:
        return orjson.Fragment(str(value))
    if isinstance(value, dict):
        value = {key: _to_fragment(item, convert) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        value = [_to_fragment(item, convert) for item in value]
    return orjson.Fragment(orjson.dumps(value, convert))


def replace_unpaired_surrogates(value: Any) -> Any:
    """Return `value` with U+FFFD for each unpaired surrogate, which UTF-8 cannot encode."""
    if isinstance(value, str) and not value.isascii():
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, dict):
        return {
            replace_unpaired_surrogates(key): replace_unpaired_surrogates(item) for key, item in value.items()
        }
    if isinstance(value, list):
        return [replace_unpaired_surrogates(item) for item in value]
    return value
