"""Describes the extractor, models and thresholds of a run, for its report and its data set card.

Cards get published, so a file is named without its directory.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from corpus.io import filesystem
from corpus.manifest import HistoryEntry, JsonObject, RunManifest
from filters.quality.bundled import DEFAULT_MODEL_NAME, is_bundled_model

CHECKSUM_LENGTH = 12

type Entry = tuple[str, str]  # a label and its description


def describe_method(manifest: RunManifest) -> list[Entry]:
    """Return an entry for each choice that took effect, starting with those of the earlier commands."""
    entries = [
        (f"{label} (earlier {record.command})", description)
        for record in manifest.history
        for label, description in _iter_entries(record)
    ]
    entries += _iter_entries(manifest)
    if tokenizer := manifest.tokenizer:
        name = _name_tokenizer(tokenizer.name, manifest) + _format_checksum(tokenizer.sha256)
        entries.append(("Tokenizer", f"{name}, with {tokenizer.vocabulary:,} tokens"))
    return list(dict.fromkeys(entries))


def _iter_entries(record: RunManifest | HistoryEntry) -> Iterator[Entry]:
    recipe = record.recipe
    stage_names = [stage.name for stage in record.stages]
    if extractor := _describe_extractor(record):
        yield "Extractor", extractor
    languages = ", ".join(recipe["languages"]) or "all"
    if record.command in ("run", "filter"):
        yield "Languages", languages
    elif record.command == "extract" and extractor:
        yield "Languages", f"{languages}, for web archives"
    if "filter" in stage_names:
        for name in recipe["rules"]["use"]:
            yield f"Rule set {name}", _format_thresholds(recipe["rules"][name])
        if recipe["steps"]:
            yield "Steps", ", ".join(recipe["steps"])
        yield "Quality model", _describe_quality_model(record)
        yield "Quality rule", _describe_quality_rule(recipe["quality"])
        if predicate := recipe.get("where"):
            yield "Predicate", predicate
    if "dedup" in stage_names:
        yield "Duplicates", _describe_dedup(recipe["dedup"])
    if "decontaminate" in stage_names and recipe["benchmarks"]:
        settings = recipe["decontaminate"]
        action = "drop the document" if settings.get("action") == "drop" else "cut the span"
        yield "Decontamination", f"{action}; {_format_thresholds(settings)}"


def _describe_extractor(record: RunManifest | HistoryEntry) -> str | None:
    name: str = record.recipe["extract"]["extractor"]
    if isinstance(record, HistoryEntry):  # it does not record its inputs
        return f"{name}, for any web archive" if record.command in ("run", "extract") else None
    if not any(file.kind == "archive" for file in record.inputs):
        return None
    page_counts = (record.model_extra or {}).get("extractors", {})
    counts = ", ".join(f"{extractor} {count:,}" for extractor, count in page_counts.items())
    return f"{name} (pages: {counts})" if counts else name


def _describe_quality_model(record: RunManifest | HistoryEntry) -> str:
    settings = record.recipe["quality"]
    manifest = record if isinstance(record, RunManifest) else None
    if settings["column"]:
        return f"none: the scores are the field {settings['column']}"
    if settings["references"]:
        return "trained by this run on " + ", ".join(map(_get_base_name, settings["references"]))
    if not settings["model"] and settings["rule"] == "off":
        return "none"
    if manifest is None and not settings["model"]:
        return "the default of that crawlmill version"
    if is_bundled_model(settings["model"]):
        name = f"{settings['model'] or DEFAULT_MODEL_NAME}, bundled"
    else:
        name = settings["model"]
        name = name if name.startswith("hf://") else _get_base_name(name)
    if label := settings.get("label"):
        name += f", label {label}"
    checksums = manifest.provenance.checksums if manifest and manifest.provenance else {}
    return name + _format_checksum(checksums.get("quality.model"))


def _describe_quality_rule(settings: JsonObject) -> str:
    match settings["rule"]:
        case "pareto":
            return "pareto: kept with probability (2 - score)^-9"
        case "threshold":
            return f"threshold: a score of {settings['threshold']} or more"
        case "top":
            return f"top: the highest-scoring {100 * settings['fraction']:g}%"
    return str(settings["rule"])


def _describe_dedup(settings: JsonObject) -> str:
    scope = "within each snapshot" if settings["scope"] == "snapshot" else "across snapshots"
    text = (
        f"a Jaccard similarity of {settings['threshold']} or more over "
        f"{settings['shingle_words']}-word shingles, {scope}"
    )
    if settings.get("paragraphs"):
        text += f"; repeated paragraphs, with min_paragraph_length {settings['min_paragraph_length']}"
    return text


def _format_thresholds(settings: Mapping[str, Any]) -> str:
    """Return the settings whose values are numbers or lists of numbers."""
    return ", ".join(
        f"{name} {value}"
        for name, value in settings.items()
        if type(value[0] if isinstance(value, list) and value else value) in (int, float)
    )


def _name_tokenizer(location: str, manifest: RunManifest) -> str:
    """Return a name on the Hub in full, and only the last component of any other location."""
    relative_paths = manifest.provenance.paths if manifest.provenance else {}
    is_path = location.startswith(("/", "~", ".")) or location in relative_paths or "://" in location
    return _get_base_name(location) if is_path and not location.startswith("hf://") else location


def _get_base_name(location: str) -> str:
    return filesystem.get_file_name(location.rstrip("/"))


def _format_checksum(checksum: str | None) -> str:
    return f" (checksum {checksum[:CHECKSUM_LENGTH]})" if checksum else ""
