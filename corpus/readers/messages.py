"""Find the text in chat messages, as OpenAI, ShareGPT, Anthropic and Gemini store them."""

import ast
import contextlib
import re
import warnings
from collections.abc import Iterator
from typing import Any

from corpus.fields import normalize_field_name
from corpus.json_values import parse_json, replace_unpaired_surrogates
from corpus.structured_records import FieldPath
from corpus.system_prompts import ROLE_KEYS

SERIALIZED_MESSAGES_PATTERN = r"^\s*\[\s*\{"

# The keys of a message or a content part that lead to text, in the order of the document's text.
_CONTENT_KEYS = (
    *("reasoning_content", "reasoning", "thinking"),
    *("content", "value", "text", "parts", "refusal"),
    *("tool_calls", "function_call", "functioncall", "function"),
    *("function_response", "functionresponse"),
)
_ARGUMENT_KEYS = ("arguments", "args", "input", "response")  # of a tool, so their keys are arbitrary
_TEXT_KEYS = (*_CONTENT_KEYS, *_ARGUMENT_KEYS)


def iter_text_paths(value: Any, path: FieldPath, is_tool_data: bool = False) -> Iterator[FieldPath]:
    """Yield the path of each string of text in `value`: a string, a message, a part, or a list of them.

    Roles, names, ids and media are not text. With `is_tool_data`, every string is.
    """
    if isinstance(value, str):
        yield path
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from iter_text_paths(item, (*path, index), is_tool_data)
    elif isinstance(value, dict) and is_tool_data:
        for key, item in value.items():
            yield from iter_text_paths(item, (*path, key), is_tool_data)
    elif isinstance(value, dict):
        keys = {normalize_field_name(key): key for key in value}
        for name in filter(keys.__contains__, _TEXT_KEYS):
            item = value[keys[name]]
            is_tool_result = name == "content" and isinstance(item, dict) and value.get("role") == "tool"
            yield from iter_text_paths(item, (*path, keys[name]), is_tool_result or name in _ARGUMENT_KEYS)


def parse_serialized_messages(text: str) -> list[dict[str, Any]] | None:
    """Return the messages that `text` stores as JSON or as a Python literal, or None for any other text."""
    if not re.match(SERIALIZED_MESSAGES_PATTERN, text):
        return None
    for parse in (parse_json, _parse_python_literal):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = parse(text)
            return value if isinstance(value, list) and all(map(_is_message, value)) else None
    return None


def convert_arrow_values(value: Any) -> Any:
    """Return `value` with an object for each Arrow map, which is a list of pairs in Python."""
    if (
        isinstance(value, list)
        and value
        and all(isinstance(item, tuple) and len(item) == 2 for item in value)
    ):
        return {str(key): convert_arrow_values(item) for key, item in value}
    if isinstance(value, list):
        return [convert_arrow_values(item) for item in value]
    if isinstance(value, dict):
        return {str(key): convert_arrow_values(item) for key, item in value.items()}
    return value


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and any(key in value for key in ROLE_KEYS)


def _parse_python_literal(text: str) -> Any:
    """Parse a CSV cell from pandas. For a NumPy array, it has a line break instead of a comma."""
    with warnings.catch_warnings(action="ignore"):  # of invalid escape sequences
        value = ast.literal_eval(re.sub(r"\}\s*\n\s*\{", "}, {", text.strip()))
    return replace_unpaired_surrogates(value)
