"""Finds settings that were changed from their default but cannot take effect."""

import dataclasses
import typing
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from corpus.errors import CrawlmillError
from corpus.schema import CRAWL_SOURCE
from filters.heuristics.settings import RuleSetName
from jobs.planning.context import PlanningContext
from jobs.planning.recipe import Recipe

_RULE_SET_KEYS = ("rules.use", "rules.annotate")


@dataclasses.dataclass(frozen=True)
class _Dependency:
    key: str  # a setting or a table
    enabling_keys: tuple[str, ...]  # the settings that `is_enabled` reads
    is_enabled: Callable[[Recipe], object]
    remedy: str


def _create_rule_set_dependency(name: str) -> _Dependency:
    return _Dependency(
        f"rules.{name}",
        _RULE_SET_KEYS,
        lambda recipe: name in recipe.rules.use + recipe.rules.annotate,
        f"Add {name} to rules.use or rules.annotate",
    )


_DEPENDENCIES = [
    *map(_create_rule_set_dependency, typing.get_args(RuleSetName)),
    _Dependency(
        "dedup.min_paragraph_length",
        ("dedup.paragraphs",),
        lambda recipe: recipe.dedup.paragraphs,
        "Set dedup.paragraphs=true",
    ),
    _Dependency(
        "rules.split_punctuation",
        _RULE_SET_KEYS,
        lambda recipe: recipe.rules.use + recipe.rules.annotate,
        "Add a rule set to rules.use or rules.annotate",
    ),
    _Dependency(
        "rules.gopher_quality.stop_words",
        ("rules.gopher_quality.min_stop_words",),
        lambda recipe: recipe.rules.gopher_quality.min_stop_words,
        "Set rules.gopher_quality.min_stop_words above 0",
    ),
    _Dependency(
        "quality.references",
        ("quality.rule",),
        lambda recipe: recipe.quality.rule != "off",
        "Set quality.rule to pareto, threshold or top",
    ),
    _Dependency(
        "quality.training_documents",
        ("quality.references", "quality.model", "quality.column"),
        lambda recipe: recipe.quality.references,
        "Set quality.references",
    ),
    _Dependency(
        "decontaminate.copy_share",
        ("decontaminate.cut_copies",),
        lambda recipe: recipe.decontaminate.cut_copies,
        "Set decontaminate.cut_copies=true",
    ),
    _Dependency(
        "validation.max_documents",
        ("validation.fraction",),
        lambda recipe: recipe.validation.fraction,
        "Set validation.fraction above 0",
    ),
]
_CRAWL_FILTER_KEYS = ("languages", "block.allow", "steps", "rules", "quality")
# The stages that read each setting or table. Every command reads the others.
_STAGES_BY_KEY = {
    **dict.fromkeys(("languages", "block.allow"), ("extract", "filter")),
    **dict.fromkeys(("steps", "rules", "quality", "where"), ("filter",)),
    "dropped": ("filter", "dedup", "decontaminate"),  # the extract stage keeps no text of what it drops
    **dict.fromkeys(("benchmarks", "decontaminate"), ("decontaminate", "overlap")),
    **dict.fromkeys(("tokenize", "validation"), ("tokenize",)),
    "dedup": ("dedup", "tokenize"),  # the validation split excludes near-duplicates
}


def reject_disabled_settings(
    recipe: Recipe, override_keys: Collection[str], is_repetition: bool = False
) -> None:
    """Raise CrawlmillError for a setting that another setting disables.

    An override may disable settings of the recipe file, as `--recipe fineweb --set rules.use=c4` does.
    The recipe of such a run retains them, so its repetition checks only the overrides.
    """
    for key in _iter_changed_keys(recipe):
        for dependency in _DEPENDENCIES:
            if not _is_within(key, [dependency.key]) or dependency.is_enabled(recipe):
                continue
            is_disabled_by_override = any(
                _is_within(name, override_keys) for name in dependency.enabling_keys
            )
            if _is_within(key, override_keys) or not (is_disabled_by_override or is_repetition):
                raise CrawlmillError(
                    f"{key} is set but would have no effect.\n{dependency.remedy}, or remove {key}."
                )


def describe_unused_settings(context: PlanningContext) -> list[str]:
    """Return a warning for the settings that this command, or its inputs, give no effect.

    These are not errors, because a chain of commands may share its settings. A recipe file's settings for
    other stages are expected, and get no warning.
    """
    options = context.options
    changed_keys = list(_iter_changed_keys(context.recipe))
    unused_keys = [
        key for key, stages in _STAGES_BY_KEY.items() if set(stages).isdisjoint(context.stage_names)
    ]
    warnings = []
    if keys := [
        key for key in changed_keys if _is_within(key, options.settings) and _is_within(key, unused_keys)
    ]:
        warnings.append(f"Warning: `{options.command}` does not use {', '.join(keys)}.")
    is_all_curated = all(source_file.source != CRAWL_SOURCE for source_file in context.inputs.files)
    keys = [key for key in changed_keys if _is_within(key, _CRAWL_FILTER_KEYS)]
    if keys and is_all_curated and "filter" in context.stage_names:
        warnings.append(
            f"Warning: every input is a --source, which is exempt from {', '.join(keys)}. "
            "Pass it as --input to filter it."
        )
    return warnings


def _iter_changed_keys(recipe: Recipe) -> Iterator[str]:
    return _iter_dotted_keys(recipe.model_dump(exclude_defaults=True, exclude={"spark"}))


def _iter_dotted_keys(table: Mapping[str, Any]) -> Iterator[str]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from (f"{name}.{key}" for key in _iter_dotted_keys(value))
        else:
            yield name


def _is_within(key: str, parent_keys: Iterable[str]) -> bool:
    """Return whether `key` is one of `parent_keys`, or a setting in one of those tables."""
    return any(f"{key}.".startswith(f"{parent_key}.") for parent_key in parent_keys)
