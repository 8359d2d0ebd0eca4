"""The recipe: every setting of a run, from a TOML file and from `--set`.

`--set` values are TOML, or bare strings and lists as a shell leaves them. pydantic-settings reads JSON and
splits Spark's dotted keys, so it would reject or misread these.
"""

import contextlib
import copy
import glob
import os
import re
import tomllib
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import ErrorDetails

from contamination.benchmarks.settings import BenchmarkSettings
from contamination.settings import DecontaminationSettings
from corpus.errors import CrawlmillError, find_closest_names
from corpus.extraction.settings import ExtractSettings
from corpus.io.streams import open_text
from corpus.readers.settings import InputSettings, SourceSettings, TextColumn
from corpus.tokens.settings import TokenizeSettings, ValidationSettings
from dedup.settings import DedupSettings
from filters.quality.bundled import BUNDLED_MODEL_PATHS
from filters.settings import DroppedSettings, FilterSettings, MaskSettings
from jobs.spark.settings import SparkSettings

BUNDLED_RECIPE_DIRECTORY = Path(__file__).with_name("recipes")
_PATH_SETTINGS = ("quality.model", "quality.references", "block.*", "benchmarks.*.path", "tokenize.tokenizer")
_SCORE_SOURCES = ("model", "references", "column")
_RULE_PARAMETERS = ("threshold", "fraction")

type _TomlTable = dict[str, Any]


class Recipe(FilterSettings):
    """A stage's settings are a field here. The filters' settings are inherited."""

    input: InputSettings = InputSettings()
    sources: dict[str, SourceSettings] = Field(default_factory=dict)
    extract: ExtractSettings = ExtractSettings()
    dedup: DedupSettings = DedupSettings()
    benchmarks: dict[str, BenchmarkSettings] = Field(default_factory=dict)
    decontaminate: DecontaminationSettings = DecontaminationSettings()
    mask: MaskSettings = MaskSettings()
    dropped: DroppedSettings = DroppedSettings()
    tokenize: TokenizeSettings = TokenizeSettings()
    validation: ValidationSettings = ValidationSettings()
    spark: SparkSettings = SparkSettings()


def load_recipe(
    name_or_path: str | None, overrides: Mapping[str, object], benchmarks: Mapping[str, str | None] = {}
) -> Recipe:
    """Return a bundled recipe or a file, if any, with `overrides` applied by dotted name."""
    values = _read_recipe_file(find_recipe_file(name_or_path)) if name_or_path else {}
    return build_recipe(values, overrides, benchmarks)


def build_recipe(
    values: _TomlTable, overrides: Mapping[str, object], benchmarks: Mapping[str, str | None]
) -> Recipe:
    """Return the recipe of `values`, after applying `overrides` and `benchmarks` to them in place."""
    _remove_overridden_quality_settings(values, overrides)
    for key, value in overrides.items():
        *table_names, name = _split_key(key)
        table = values
        for table_name in table_names:
            if not isinstance(table.get(table_name), dict):
                table[table_name] = {}
            table = table[table_name]
        table[name] = os.fspath(value) if isinstance(value, os.PathLike) else copy.deepcopy(value)
    for name, path in benchmarks.items():
        with contextlib.suppress(AttributeError):  # the recipe has no table there, which validation reports
            benchmark = values.setdefault("benchmarks", {}).setdefault(name, {})
            if path is not None:  # a bare name keeps the recipe's path
                benchmark.update(path=path)
    try:
        return Recipe.model_validate(values)
    except ValidationError as error:
        raise CrawlmillError(_describe_validation_error(error.errors()[0])) from None


def parse_overrides(assignments: Iterable[str]) -> dict[str, object]:
    """Return the value of each `KEY=VALUE` by key. A string or a list needs no quotes or brackets."""
    overrides = {}
    for assignment in assignments:
        key, separator, text = (part.strip() for part in assignment.partition("="))
        if not (key and separator):
            raise CrawlmillError(f"--set {assignment} is not KEY=VALUE. Example: --set dedup.threshold=0.9")
        overrides[key] = _parse_value(text, _get_annotation(_split_key(key)))
    return overrides


def find_recipe_file(name_or_path: str) -> Path:
    bundled_paths = {path.stem: path for path in sorted(BUNDLED_RECIPE_DIRECTORY.glob("*.toml"))}
    path = bundled_paths.get(name_or_path.lower()) or Path(name_or_path).expanduser()
    if not path.is_file():
        raise CrawlmillError(
            f"There is no recipe {name_or_path}. Pass a TOML file, or {' or '.join(bundled_paths)}."
        )
    return path.absolute()


def list_recipe_paths(recipe: Recipe) -> list[str]:
    """Return the files, directories and globs that the recipe's settings name."""
    values = recipe.model_dump()
    return [
        path
        for pattern in _PATH_SETTINGS
        for path in _iter_strings(values, pattern.split("."))
        if not _is_bundled_model_name(pattern, path)
    ]


def replace_recipe_paths(values: _TomlTable, replacements: Mapping[str, str]) -> None:
    """Replace in place each path in the settings `values` that is a key of `replacements`."""
    _transform_paths(values, lambda path: replacements.get(path, path))


def list_setting_names(model: type[BaseModel] = Recipe, prefix: str = "") -> list[str]:
    """Return the dotted name of every setting."""
    names = []
    for name, field in model.model_fields.items():
        annotation = field.annotation
        if isinstance(annotation, type) and issubclass(annotation, BaseModel):
            names += list_setting_names(annotation, f"{prefix}{name}.")
        else:
            names.append(prefix + name)
    return names


def _remove_overridden_quality_settings(values: _TomlTable, overrides: Mapping[str, object]) -> None:
    """An override that selects another score source or rule replaces the recipe's, instead of conflicting."""
    quality = values.get("quality")
    if not isinstance(quality, dict):
        return
    removed_names: list[str] = []
    if any(f"quality.{name}" in overrides for name in _SCORE_SOURCES):
        removed_names += [*_SCORE_SOURCES, "label", "device"]
    if overrides.get("quality.rule", quality.get("rule")) != quality.get("rule"):
        removed_names += _RULE_PARAMETERS
    for name in removed_names:
        quality.pop(name, None)


def _parse_value(text: str, annotation: object) -> object:
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        value = text
    string_value = value if isinstance(value, str) else text
    is_text_column = annotation == TextColumn
    if annotation in (str, str | None) or (is_text_column and not text.startswith("[")):
        return string_value
    if (is_text_column or typing.get_origin(annotation) is list) and not isinstance(value, list):
        if os.path.exists(string_value):  # a path may contain commas
            return [string_value.strip()]
        items = re.sub(r"^\[(.*)\]$", r"\1", string_value).split(",")
        return [item.strip() for item in items if item.strip()]
    return value


def _read_recipe_file(path: Path) -> _TomlTable:
    try:
        with open_text(str(path)) as file:
            values = tomllib.loads(re.sub("\r\n?", "\n", file.read()))
    except tomllib.TOMLDecodeError as error:
        raise CrawlmillError(f"The recipe {path} is not valid TOML: {error}.") from None
    _transform_paths(values, lambda setting_path: _resolve_path(setting_path, path.parent))
    return values


def _transform_paths(values: _TomlTable, transform: Callable[[Any], object]) -> None:
    for pattern in _PATH_SETTINGS:
        if not any(
            _is_bundled_model_name(pattern, value) for value in _iter_strings(values, pattern.split("."))
        ):
            _transform_values(values, pattern.split("."), transform)


def _is_bundled_model_name(setting: str, value: object) -> bool:
    return setting == "quality.model" and isinstance(value, str) and value in BUNDLED_MODEL_PATHS


def _transform_values(table: object, key_pattern: list[str], transform: Callable[[Any], object]) -> None:
    """Apply `transform` in place to the settings that match `key_pattern`, where `*` matches any name."""
    if not isinstance(table, dict):
        return
    for name, value in table.items():
        if key_pattern[0] not in (name, "*"):
            continue
        if key_pattern[1:]:
            _transform_values(value, key_pattern[1:], transform)
        elif isinstance(value, list):
            table[name] = list(map(transform, value))
        else:
            table[name] = transform(value)


def _iter_strings(value: object, key_pattern: list[str]) -> Iterator[str]:
    """Yield the strings in the settings that match `key_pattern`, where `*` matches any name."""
    if isinstance(value, dict):
        for name, item in value.items():
            if key_pattern[0] in (name, "*"):
                yield from _iter_strings(item, key_pattern[1:])
    elif isinstance(value, list):
        yield from value
    elif isinstance(value, str):
        yield value


def _resolve_path(path: object, recipe_directory: Path) -> object:
    """Return `path` joined to the recipe's directory if it matches anything there, or else unchanged."""
    if not isinstance(path, str) or not path or path == "gpt2":
        return path
    joined_path = recipe_directory / path
    if not (joined_path.exists() or glob.glob(path, root_dir=recipe_directory, recursive=True)):
        return path
    if os.path.exists(path) and not os.path.samefile(path, joined_path):
        raise CrawlmillError(
            f"The recipe names {path}, which exists both in {recipe_directory} and in the working "
            "directory.\nUse an absolute path."
        )
    return str(joined_path)


def _split_key(key: str) -> list[str]:
    if key.startswith("spark.config."):  # Spark's own keys contain dots
        return ["spark", "config", key.removeprefix("spark.config.").strip("\"'")]
    return [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|([^."]+)', key)] or [key]


def _get_annotation(key_parts: Iterable[str]) -> Any:
    """Return the type of a setting, or None if there is no such setting."""
    annotation: Any = Recipe
    for name in key_parts:
        if typing.get_origin(annotation) is dict:
            annotation = typing.get_args(annotation)[1]
        else:
            field = getattr(annotation, "model_fields", {}).get(name)
            annotation = field and field.annotation
    return annotation


def _describe_validation_error(error: ErrorDetails) -> str:
    key_parts = [part for part in error["loc"] if isinstance(part, str)]
    key = ".".join(key_parts)
    value = error["input"]
    if error["type"] == "extra_forbidden":
        return _describe_unknown_setting(key_parts, value)
    if error["type"] == "value_error":
        message = str(error["ctx"]["error"])
        return message if f"{key}." in message else f"{key}: {message}"
    if error["type"] == "model_type":
        first_name = next(iter(_get_annotation(key_parts).model_fields))
        return f"{key} is a table of settings. Set one of them, such as {key}.{first_name}."
    remedy = error["msg"].replace("Input", "It", 1)
    if error["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", error["ctx"]["expected"])
        remedy += f"; the nearest is {find_closest_names(str(value).lower(), choices)[0]!r}"
    return f"{key} cannot be {value!r:.80}. {remedy}."


def _describe_unknown_setting(key_parts: list[str], value: object) -> str:
    if key_parts[0] == "benchmarks":
        valid_names = list_setting_names(BenchmarkSettings, f"benchmarks.{key_parts[1]}.")
    elif key_parts[0] == "sources":
        valid_names = list_setting_names(SourceSettings, f"sources.{key_parts[1]}.")
    else:
        valid_names = list_setting_names()
    while isinstance(value, dict) and value:  # the unknown name is a table: report its first setting
        name, value = next(iter(value.items()))
        key_parts = [*key_parts, name]
    key = ".".join(key_parts)
    in_other_tables = [name for name in valid_names if name.rpartition(".")[2] == key_parts[-1]]
    nearest_name = find_closest_names(key, in_other_tables or valid_names)[0]
    return f"There is no setting {key}. The nearest is {nearest_name}."
