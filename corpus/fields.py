"""Look up the fields of user-supplied records, whose names may differ in letter case."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

MISSING: Any = object()  # distinguishes an absent field from one that holds null


def normalize_field_name(name: str) -> str:
    """Return `name` case-folded and without surrounding whitespace."""
    return name.strip().casefold()


def find_field_name(field: str, names: Collection[str]) -> str | None:
    """Return the element of `names` that equals `field`, exactly or else ignoring case, or None."""
    if field in names:
        return field
    folded_field = field.casefold()
    return next((name for name in names if normalize_field_name(name) == folded_field), None)


def get_nested_value(
    value: Any, path: str, normalize_name: Callable[[str], str] = normalize_field_name
) -> Any:
    """Return the value at the dotted `path`, MISSING if there is no such field, or None below a null.

    A key may itself contain dots. Keys match exactly, or else after `normalize_name`. An integer component
    indexes a list; any other component is looked up in each of the list's items.
    """
    if not path or value is None:
        return value
    if isinstance(value, dict):
        if path in value:
            return value[path]
        for key, remaining_path in iter_matching_keys(value, path, normalize_name):
            result = get_nested_value(value[key], remaining_path, normalize_name)
            if result is not MISSING:
                return result
        return MISSING
    component, _, remaining_path = path.partition(".")
    if component.removeprefix("-").isdecimal():
        items = value if isinstance(value, list) else [value]
        index = int(component)
        is_in_range = -len(items) <= index < len(items)
        return get_nested_value(items[index], remaining_path, normalize_name) if is_in_range else None
    if isinstance(value, list):
        results = [get_nested_value(item, path, normalize_name) for item in value]
        present_results = [result for result in results if result is not MISSING]
        return present_results if present_results or not value else MISSING
    return MISSING


def iter_matching_keys(
    record: Collection[str], path: str, normalize_name: Callable[[str], str] = normalize_field_name
) -> Iterator[tuple[str, str]]:
    """Yield each key that matches a prefix of `path`, with the rest of the path. Exact matches come first."""
    components = path.split(".")
    remaining_paths = {
        ".".join(components[:length]): ".".join(components[length:])
        for length in range(1, len(components) + 1)
    }
    for prefix, remaining_path in remaining_paths.items():
        if prefix in record:
            yield prefix, remaining_path
    for prefix, remaining_path in remaining_paths.items():
        normalized_prefix = normalize_name(prefix)
        for key in record:
            if key != prefix and normalize_name(key) == normalized_prefix:
                yield key, remaining_path
