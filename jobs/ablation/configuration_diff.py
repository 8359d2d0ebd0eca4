"""Compares what two runs were made from: settings, options, input files, benchmarks, models and libraries."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from corpus.manifest import RunManifest
from jobs.planning.recipe import Recipe
from jobs.planning.recorded_run import get_provenance, get_recorded_recipe


@dataclasses.dataclass(frozen=True)
class Difference:
    """`a` or `b` is None if that run lacks the key."""

    key: str
    a: Any
    b: Any


def compare_configurations(a: RunManifest, b: RunManifest) -> dict[str, list[Difference]]:
    """Return the differences by section: `settings`, `inputs`, `benchmarks`, `models` and `versions`."""
    return {
        "settings": _compare_values(_list_settings(a), _list_settings(b))
        + _compare_shared_values(_list_earlier_settings(a), _list_earlier_settings(b)),
        "inputs": _compare_inputs(a, b),
        "benchmarks": _compare_values(_list_benchmarks(a), _list_benchmarks(b)),
        "models": _compare_shared_values(_list_models(a), _list_models(b)),
        "versions": _compare_shared_values(a.versions, b.versions),
    }


def _compare_values(a: Mapping[str, Any], b: Mapping[str, Any]) -> list[Difference]:
    return [Difference(key, a.get(key), b.get(key)) for key in {**a, **b} if a.get(key) != b.get(key)]


def _compare_shared_values(a: Mapping[str, Any], b: Mapping[str, Any]) -> list[Difference]:
    """Ignore the keys that only one run records."""
    return [Difference(key, a[key], b[key]) for key in a if key in b and a[key] != b[key]]


def _iter_dotted_items(table: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from ((f"{name}.{key}", item) for key, item in _iter_dotted_items(value))
        else:
            yield name, value


def _list_settings(manifest: RunManifest) -> dict[str, Any]:
    """A setting that an earlier release lacked counts as its default."""
    recipe = get_recorded_recipe(manifest)
    benchmarks = recipe.pop("benchmarks")
    defaults = Recipe().model_dump(mode="json", exclude={"spark"})
    provenance = get_provenance(manifest)
    settings = {
        "command": manifest.command,
        "earlier commands": [entry.command for entry in manifest.history],
        "updates": len(manifest.updates),
        "--crawl": [crawl.id for crawl in manifest.crawls],
        "--limit": provenance.limit,
        "--max-pages": provenance.max_pages,
        "--against": manifest.against,
    }
    settings |= dict(_iter_dotted_items(defaults)) | dict(_iter_dotted_items(recipe))
    benchmark_settings = _iter_dotted_items({"benchmarks": benchmarks})
    return settings | {key: value for key, value in benchmark_settings if value and value != "words"}


def _list_earlier_settings(manifest: RunManifest) -> dict[str, Any]:
    return {
        f"history.{index}.{entry.command}: {key}": value
        for index, entry in enumerate(manifest.history)
        for key, value in _iter_dotted_items(entry.recipe)
        if not key.startswith("spark.")
    }


def _compare_inputs(a: RunManifest, b: RunManifest) -> list[Difference]:
    """A file is identified by its source and its name, as in origins, so a moved directory is unchanged."""
    sizes_a, sizes_b = (
        {
            f"{file.source}: {file.name}": {"bytes": file.bytes, "documents": file.documents}
            for file in run.inputs
        }
        for run in (a, b)
    )
    versions_a, versions_b = (
        {
            f"version of {url}": file.version
            for files in get_provenance(run).files.values()
            for url, file in files.items()
            if file.version
        }
        for run in (a, b)
    )
    return _compare_values(sizes_a, sizes_b) + _compare_shared_values(versions_a, versions_b)


def _list_benchmarks(manifest: RunManifest) -> dict[str, Any]:
    return {
        name: {"sha256": summary.sha256, "examples": summary.total, "dirty": summary.dirty}
        for name, summary in manifest.benchmarks.items()
    }


def _list_models(manifest: RunManifest) -> dict[str, str]:
    """Return the checksums of the models, block lists and user code, by setting."""
    checksums = get_provenance(manifest).checksums
    models = {key: checksum for key, checksum in checksums.items() if not key.startswith("benchmarks.")}
    if trained_model := manifest.files.get("quality.model"):
        models["quality.model"] = trained_model["sha256"]
    return models
