"""Records where a run's inputs came from and which versions it read, so that the run can be repeated."""

import contextlib
import dataclasses
import glob
import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping

import xxhash

from contamination.benchmarks.examples import Benchmark
from corpus.artifacts import Artifact
from corpus.io import filesystem
from corpus.io.listing import get_local_version
from corpus.manifest import FileVersion, Provenance, TokenizerSummary
from corpus.schema import CRAWL_SOURCE
from filters.blocklist import compute_list_checksums
from filters.user_sources import UserModule
from jobs.planning.context import PlanningContext
from jobs.planning.inputs import SourceFile, list_paths
from jobs.planning.options import RunOptions
from jobs.planning.recipe import list_recipe_paths
from jobs.store.cache_keys import hash_values

INPUT_GROUP = "--input"
CRAWL_GROUP = "--crawl"
AGAINST_GROUP = "--against"
REFERENCES_GROUP = "quality.references"
MAX_HASHED_BYTES = 1 << 30  # in total; hashing more would be a second pass over a large corpus


def build_provenance(
    options: RunOptions, context: PlanningContext, stages: Mapping[str, object]
) -> Provenance:
    """Return the provenance of a planned run. `options` lack the paths that --sample adds to the context's.

    The fields of `stages` contain everything that they read, so models and user code are looked up there.
    """
    modules = list(_iter_instances(stages.get("filter"), UserModule))
    local_roots = (module.import_root for module in modules if not module.is_installed)
    return Provenance(
        inputs=[filesystem.normalize_url(path) for path in options.inputs],
        sources=[[name, filesystem.normalize_url(path)] for name, path in options.sources],
        sample=options.sample,
        limit=options.limit,
        all_files=options.all_files,
        crawl_root=options.crawl_root and filesystem.normalize_url(options.crawl_root),
        max_pages=options.max_pages,
        paths={
            path: os.path.abspath(path) for path in list_recipe_paths(context.recipe) if _is_relative(path)
        },
        step_directory=next(local_roots, None),
        files=_list_file_versions(context),
        checksums=_compute_checksums(context, stages, modules),
    )


def add_input_checksums(provenance: Provenance) -> Provenance:
    """Return `provenance` with a checksum for the smallest local files that are still as they were listed."""
    versions = {url: version for group in provenance.files.values() for url, version in group.items()}
    remaining_bytes = MAX_HASHED_BYTES
    for url in sorted(filter(filesystem.is_local, versions), key=lambda url: versions[url].bytes or 0):
        remaining_bytes -= versions[url].bytes or 0
        if remaining_bytes < 0:
            break
        with contextlib.suppress(OSError):  # it was deleted after it was read
            checksum = hash_input_file(url)
            if get_local_version(os.stat(url)) == versions[url].version:
                versions[url] = versions[url].model_copy(update={"checksum": checksum})
    files = {name: {url: versions[url] for url in group} for name, group in provenance.files.items()}
    return provenance.model_copy(update={"files": files})


def hash_input_file(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def get_group_name(source: str, is_snapshot_file: bool = False) -> str:
    """Return the key of a source's files in `Provenance.files`."""
    if is_snapshot_file:
        return CRAWL_GROUP
    return INPUT_GROUP if source == CRAWL_SOURCE else f"--source {source}"


def _is_relative(path: str) -> bool:
    """Return whether `path` matches a file in the working directory, as opposed to naming a model."""
    if os.path.isabs(path) or path == "gpt2":
        return False
    return os.path.exists(path) or bool(glob.glob(path, recursive=True))


def _list_file_versions(context: PlanningContext) -> dict[str, dict[str, FileVersion]]:
    def list_group(paths: Iterable[str]) -> list[SourceFile]:
        return list_paths(list(paths), context.recipe.input, context.output_directory)

    references = context.recipe.quality.references if "filter" in context.stage_names else []
    grouped_files = [
        *(
            (get_group_name(item.source, bool(item.file.snapshot)), item.file)
            for item in context.inputs.files
        ),
        *((AGAINST_GROUP, source_file.file) for source_file in list_group(context.options.against)),
        *((REFERENCES_GROUP, source_file.file) for source_file in list_group(references)),
    ]
    versions: dict[str, dict[str, FileVersion]] = {}
    for group, file in grouped_files:
        if not file.is_remote_snapshot_file:
            version = FileVersion(bytes=file.size, version=file.version)
            versions.setdefault(group, {})[filesystem.redact_url(file.url)] = version
    return versions


def _compute_checksums(
    context: PlanningContext, stages: Mapping[str, object], modules: list[UserModule]
) -> dict[str, str]:
    checksums = {}
    block = context.recipe.block
    if block.domains or block.urls or (block.allow and context.options.command != "overlap"):
        for name, checksum in compute_list_checksums(context.compiled_lists).items():
            if getattr(block, name):
                checksums[f"block.{name}"] = checksum
    artifacts = dict.fromkeys(_iter_instances(stages.get("filter"), Artifact))
    if model_checksums := [artifact.sha256 for artifact in artifacts if artifact != context.blocklist]:
        is_single_file = len(model_checksums) == 1
        checksums["quality.model"] = model_checksums[0] if is_single_file else hash_values(model_checksums)
    if modules:
        checksums["steps"] = hash_values(
            [module.source for step in modules for module in (step, *step.imports)]
        )
    for benchmark in _iter_instances([stages.get("decontaminate"), stages.get("overlap")], Benchmark):
        checksums[f"benchmarks.{benchmark.name}"] = benchmark.sha256
    for tokenizer in _iter_instances(stages.get("tokenize"), TokenizerSummary):
        checksums["tokenize.tokenizer"] = tokenizer.sha256
    return checksums


def _iter_instances[Instance](value: object, instance_type: type[Instance]) -> Iterator[Instance]:
    """Yield the outermost objects of `instance_type` in nested dataclasses, sequences and dictionaries."""
    if isinstance(value, instance_type):
        yield value
        return
    children: Iterable[object] = ()
    if dataclasses.is_dataclass(value):
        children = (getattr(value, field.name) for field in dataclasses.fields(value))
    elif isinstance(value, dict):
        children = value.values()
    elif isinstance(value, list | tuple):
        children = value
    for child in children:
        yield from _iter_instances(child, instance_type)
