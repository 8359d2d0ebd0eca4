"""Validates an update against the run, and fetches what it needs, before Spark starts."""

import dataclasses
from typing import Self

from contamination.benchmarks.examples import Benchmark
from contamination.benchmarks.loading import load_benchmarks
from contamination.ngrams.index import build_index
from contamination.settings import DecontaminationSettings
from contamination.splits.summary import BenchmarkIdentity
from corpus.artifacts import Artifact, ArtifactStore
from corpus.errors import CrawlmillError
from corpus.io import filesystem
from corpus.manifest import RunManifest
from corpus.tokens.tokenizer import load_tokenizer
from dedup.minhash import MinHasher, get_signature_parameters
from dedup.settings import DedupSettings
from filters.blocklist import compile_blocklist
from jobs.planning.options import RunOptions
from jobs.planning.recipe import Recipe, load_recipe
from jobs.stages.decontaminate import DecontaminateStage
from jobs.update.options import UpdateOptions

_INHERITED_SETTINGS = ("seed", "mask", "decontaminate", "tokenize", "dedup")
_BENCHMARK_SETTINGS = ("benchmarks.", "decontaminate.", "tokenize.tokenizer")


@dataclasses.dataclass(frozen=True)
class UpdatePlan:
    """Omits a block list or benchmark that the run already has, so that a repeated update changes nothing."""

    recipe: Recipe
    blocklist: Artifact | None
    decontamination: DecontaminateStage | None
    tokenizer_file: Artifact | None  # None unless text is cut from token shards
    hasher: MinHasher

    @classmethod
    def from_options(cls, options: UpdateOptions, manifest: RunManifest, artifacts: ArtifactStore) -> Self:
        recipe = _load_update_recipe(options, manifest)
        blocklist = None
        if options.block_urls or options.block_domains:
            blocklist = artifacts.add_bytes(compile_blocklist(recipe.block))
            if any(update.blocklist_sha256 == blocklist.sha256 for update in manifest.updates):
                blocklist = None
        benchmarks = [
            benchmark
            for benchmark in load_benchmarks(recipe.benchmarks)
            if _needs_check(benchmark, recipe, manifest)
        ]
        decontamination = None
        tokenizer_file = None
        if benchmarks:
            index = artifacts.add_bytes(build_index(benchmarks, recipe.decontaminate))
            decontamination = DecontaminateStage(benchmarks, index, recipe.decontaminate, recipe.mask)
            tokenizer_file = _load_run_tokenizer(recipe, manifest, artifacts)
        return cls(recipe, blocklist, decontamination, tokenizer_file, _create_hasher(recipe.dedup, manifest))


def _load_update_recipe(options: UpdateOptions, manifest: RunManifest) -> Recipe:
    """Return the run's own settings, with the update's block lists, benchmarks and overrides."""
    for key in options.settings:
        if not key.startswith(("spark.", *_BENCHMARK_SETTINGS)):
            raise CrawlmillError(
                f"update cannot change {key}: it uses the run's own settings.\n"
                "It accepts benchmarks.NAME.*, decontaminate.*, tokenize.tokenizer and spark.*."
            )
        if not key.startswith("spark.") and not options.benchmarks:
            raise CrawlmillError(f"update would ignore {key} without a benchmark. Pass --benchmark.")
    paths = RunOptions(options.run, inputs=[options.run], benchmarks=options.benchmarks).parse_benchmarks()
    stored_benchmarks = {
        name: values
        for source in (manifest.recipe, *(update.recipe for update in manifest.updates))
        for name, values in source["benchmarks"].items()
        if name in paths
    }
    inherited = {name: manifest.recipe[name] for name in _INHERITED_SETTINGS} | {
        "block": {
            "urls": [filesystem.normalize_url(path) for path in options.block_urls],
            "domains": [filesystem.normalize_url(path) for path in options.block_domains],
        },
        "benchmarks": stored_benchmarks,
    }
    return load_recipe(None, inherited | dict(options.settings), paths)


def _needs_check(benchmark: Benchmark, recipe: Recipe, manifest: RunManifest) -> bool:
    """Return False if the run was decontaminated against `benchmark` in the same way.

    A second pass could cut more: an n-gram that was exempt as frequent may be rare after the first.
    """
    summary = manifest.benchmarks.get(benchmark.name)
    if summary is None:
        return True
    if (summary.sha256, summary.total) != (benchmark.sha256, len(benchmark.examples)):
        raise CrawlmillError(
            f"The run has another version of the benchmark {benchmark.name}, to whose examples its cuts/ "
            f"refers.\nGive the new version its own name: --benchmark {benchmark.name}-2=PATH."
        )
    identity = dataclasses.replace(
        BenchmarkIdentity.from_benchmark(benchmark), location=summary.location, revision=summary.revision
    )
    recipes = [update.recipe for update in manifest.updates if benchmark.name in update.benchmarks]
    applied_values = [manifest.recipe, *recipes][-1]["decontaminate"]
    applied_settings = DecontaminationSettings.model_validate(applied_values)
    return identity != BenchmarkIdentity.from_summary(summary) or applied_settings != recipe.decontaminate


def _load_run_tokenizer(recipe: Recipe, manifest: RunManifest, artifacts: ArtifactStore) -> Artifact | None:
    if manifest.tokenizer is None:
        return None
    remedy = "Pass the run's own file: --set tokenize.tokenizer=PATH."
    try:
        tokenizer_file = artifacts.add_bytes(load_tokenizer(recipe.tokenize).data)
    except CrawlmillError as error:
        cause = str(error).partition("\n")[0]
        raise CrawlmillError(f"update needs the run's tokenizer. {cause}\n{remedy}") from error
    if tokenizer_file.sha256 != manifest.tokenizer.sha256:
        raise CrawlmillError(
            f"The tokenizer {recipe.tokenize.tokenizer} does not have the checksum in the run's manifest.\n"
            f"{remedy}"
        )
    return tokenizer_file


def _create_hasher(settings: DedupSettings, manifest: RunManifest) -> MinHasher:
    if manifest.signatures and manifest.signatures != get_signature_parameters(settings):
        raise CrawlmillError(
            "The run's signatures are of a version that this crawlmill does not compute.\n"
            "Update it with the crawlmill that wrote it, or update the output of `crawlmill dedup` on it."
        )
    return MinHasher.from_settings(settings)
