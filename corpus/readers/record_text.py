"""Take a document's text out of its record: one string, several fields, or chat messages."""

import itertools
from collections.abc import Collection, Iterable
from typing import TypeGuard

from corpus.errors import CrawlmillError
from corpus.fields import find_field_name, normalize_field_name
from corpus.json_values import LongInteger, serialize_json
from corpus.readers import messages, text_field
from corpus.readers.settings import TextColumn
from corpus.structured_records import FieldPath, Record, get_field, join_fields, set_field

# These hold whole documents, such as a JSON file in a code corpus, so they are never parsed as messages.
_VERBATIM_FIELDS = ("text", "content")
_MAX_LISTED_FIELDS = 20


def list_field_names(text_column: TextColumn, record: Record) -> list[str]:
    """Return the fields that `text_column` names. Commas separate names, unless `record` has that field."""
    if isinstance(text_column, list):
        return text_column
    if "," not in text_column or text_field.find_key_path(record, text_column):
        return [text_column]
    return [name.strip() for name in text_column.split(",")]


def is_verbatim(text_column: TextColumn) -> TypeGuard[str]:
    """Return whether `text_column` is one field whose strings are taken as they are."""
    return text_column in _VERBATIM_FIELDS


def may_contain_messages(keys: list[str]) -> bool:
    """Return whether a string in the field at `keys` is parsed if it has the form of chat messages."""
    return normalize_field_name(keys[-1]) not in _VERBATIM_FIELDS


def pop_text(record: Record, text_column: TextColumn) -> str | None:
    """Remove and return the record's text. If it has none, its fields stay and the result is None."""
    if is_verbatim(text_column) and isinstance(record.get(text_column), str):  # the common case
        return str(record.pop(text_column))
    names = list_field_names(text_column, record)
    paths: dict[FieldPath, None] = {}  # an ordered set, since fields may overlap
    top_level_names = []
    for name in names:
        keys = text_field.find_key_path(record, name)
        if not keys:
            continue
        value = _decode_field(record, keys)
        if len(names) == 1 and (value is None or isinstance(value, str)):
            text_field.remove_field(record, keys)
            return value
        top_level_names.append(keys[0])
        paths |= dict.fromkeys(_list_text_paths(value, keys, is_only_field=len(names) == 1))
    texts = {path: text for path in paths if (text := _format_value(get_field(record, path))).strip()}
    for path in texts:
        is_url = len(path) == 1 and normalize_field_name(str(path[0])) == "url"  # block lists need it
        if isinstance(get_field(record, path), str) and not is_url:
            set_field(record, path, None)
    empty_names = [name for name in top_level_names if all(path[0] != name for path in texts)]
    return join_fields(record, list(texts), list(texts.values()), empty_names) if texts else None


def has_text(record: Record, text_column: TextColumn) -> bool:
    """Return whether any field of `text_column` has a value that can be text, even if it is blank."""
    names = list_field_names(text_column, record)
    return any(_has_text_field(record, name, len(names) == 1) for name in names)


def check_text_fields(records: Iterable[Record], text_column: TextColumn, file_name: str) -> None:
    """Raise CrawlmillError if a field of `text_column` is in none of `records`, or never contains text.

    A field that exists and is null or empty throughout is accepted.
    """
    field_paths: dict[str, None] = {}
    names: list[str] = []
    text_names = set()
    existing_names = set()
    wrong_type_names = set()
    for record in records:
        names = list_field_names(text_column, record)
        field_paths |= dict.fromkeys(text_field.list_field_paths(record))
        for name in names:
            keys = text_field.find_key_path(record, name)
            if _has_text_field(record, name, len(names) == 1):
                text_names.add(name)
            elif keys:
                existing_names.add(name)
                if get_field(record, keys) not in (None, []):
                    wrong_type_names.add(name)
        if text_names.issuperset(names):
            return
    for name in names:
        is_absent = bool(field_paths) and name not in existing_names
        if name not in text_names and (is_absent or name in wrong_type_names):
            raise create_text_column_error(file_name, name, field_paths)


def create_text_column_error(file_name: str, name: str, field_names: Collection[str]) -> CrawlmillError:
    """Return the error for a file whose field `name` is absent or contains no text."""
    if find_field_name(name, field_names):
        cause = f"In {file_name}, {name!r} does not contain strings or chat messages."
    else:
        cause = f"{file_name} has no field {name!r}."
    listed_names = ", ".join(repr(field[:40]) for field in itertools.islice(field_names, _MAX_LISTED_FIELDS))
    return CrawlmillError(
        f"{cause} Its fields are: {listed_names or 'none'}.\nName the text with --set input.text_column=NAME."
    )


def _has_text_field(record: Record, name: str, is_only_field: bool) -> bool:
    keys = text_field.find_key_path(record, name)
    return bool(keys and _list_text_paths(_decode_field(record, keys), keys, is_only_field))


def _decode_field(record: Record, keys: list[str]) -> object:
    """Convert binary text, serialized messages and Arrow maps in the field at `keys`, and return it."""
    value = get_field(record, keys)
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, str) and may_contain_messages(keys):
        value = messages.parse_serialized_messages(value) or value
    value = messages.convert_arrow_values(value)
    set_field(record, keys, value)
    return value


def _list_text_paths(value: object, keys: list[str], is_only_field: bool) -> list[FieldPath]:
    """Return the paths of the text in a field. A number or an object is text only in a list of fields."""
    if is_only_field and not isinstance(value, str | list):
        return []
    if isinstance(value, int | float | LongInteger):
        return [tuple(keys)] if value == value else []  # NaN is pandas' missing value
    return list(messages.iter_text_paths(value, tuple(keys)))


def _format_value(value: object) -> str:
    return value if isinstance(value, str) else serialize_json(value).decode()
