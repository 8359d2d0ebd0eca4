"""The plan of a mix, validated against the runs' manifests before Spark starts."""

import dataclasses
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from contamination.splits.merge import merge_benchmark_splits
from corpus.attributes import ATTRIBUTES_COLUMN, AttributeTypes, add_attributes_field, merge_attribute_types
from corpus.errors import CrawlmillError, find_closest_names
from corpus.expressions import RowExpression
from corpus.io import filesystem
from corpus.manifest import BenchmarkSummary, RunManifest, TokenizerSummary
from corpus.schema import SHARDS
from corpus.tokens.packing import allocate_token_quotas
from dedup.minhash import get_signature_parameters
from dedup.settings import DedupSettings
from filters.identifier_masking import IdentifierMasker
from filters.settings import MaskSettings
from jobs.history.tables import EarlierRun, History
from jobs.mixing.input_shards import InputShard, SplitGroup
from jobs.planning.recipe import load_recipe
from jobs.spark.settings import SparkSettings
from jobs.store.run_reader import SPLITS, Run, Split, open_run

MAX_SEQUENCE_LENGTH = 1 << 24
MAX_EPOCHS = 100_000  # a task keeps every sample of its shard's documents in memory
MAX_WEIGHT_ERROR = 0.01  # between a group's fraction of the weights and its fraction of the tokens
_MAX_LISTED_GROUPS = 20
_TOKENIZER_FIELD_LABELS = {"sha256": "tokenizers", "start_id": "start tokens", "end_id": "end tokens"}


@dataclasses.dataclass(frozen=True)
class InputRun:
    reader: Run
    manifest: RunManifest
    tokenizer: TokenizerSummary
    shard_urls: dict[Split, list[str]]

    @property
    def directory(self) -> str:
        return self.reader.directory

    @property
    def masker(self) -> IdentifierMasker:
        """crawlmill 0.1.0 applied the run's `mask` settings only to `text`."""
        return IdentifierMasker(MaskSettings(**self.manifest.recipe["mask"]))


@dataclasses.dataclass(frozen=True)
class MixPlan:
    output_directory: str
    runs: list[InputRun]
    shards: list[InputShard]
    seed: int
    spark_settings: SparkSettings
    dedup_settings: DedupSettings
    weights: dict[str, float]  # empty if groups are weighted by size
    group_by: RowExpression | None  # None if the groups are the sources
    repeat: RowExpression | None
    attribute_types: AttributeTypes  # as the expressions see them: null in a run that lacks one
    # One epoch of the inputs. These ignore the expressions until `assign_documents` has evaluated them.
    sample_counts: Mapping[SplitGroup, int]
    token_counts: Mapping[SplitGroup, int]
    token_budget: int | None  # None for one epoch of every group
    sequence_length: int
    benchmarks: dict[str, BenchmarkSummary]
    benchmark_files: dict[str, bytes]  # by path in the output directory
    history: History

    @property
    def tokenizer(self) -> TokenizerSummary:
        return self.runs[0].tokenizer

    @property
    def has_expressions(self) -> bool:
        return bool(self.group_by or self.repeat)

    @property
    def _group_noun(self) -> str:
        return "group" if self.group_by else "source"

    def list_groups(self) -> list[SplitGroup]:
        """Return the groups to sample from, in sorted order: those with samples and without the weight 0."""
        return sorted(
            key for key, count in self.sample_counts.items() if count and self.weights.get(key.group) != 0
        )

    def validate_groups(self) -> None:
        """Raise CrawlmillError unless the weights and the token budget suit the groups of the inputs."""
        noun = self._group_noun
        train_counts = {key.group: count for key, count in self.sample_counts.items() if key.split == "train"}
        for group in self.weights:
            if group not in train_counts:
                names = ", ".join(find_closest_names(group, sorted(train_counts), _MAX_LISTED_GROUPS))
                raise CrawlmillError(
                    f"No run has training text of the {noun} {group}. Their {noun}s: {names or 'none'}."
                )
            if self.weights[group] and not train_counts[group]:
                raise CrawlmillError(
                    f"--repeat is 0 for every training document of the {noun} {group}. Omit its --weight."
                )
        unweighted = sorted(
            group for group, count in train_counts.items() if count and group not in self.weights
        )
        if self.weights and unweighted:
            suffix = ", ..." if len(unweighted) > _MAX_LISTED_GROUPS else "."
            raise CrawlmillError(
                f"No weight is given for {', '.join(unweighted[:_MAX_LISTED_GROUPS])}{suffix}\n"
                f"Add --weight {unweighted[0]}=W, where 0 excludes the {noun}."
            )
        # The final quotas are known only after duplicate removal, but most invalid budgets already fail here.
        self.compute_quotas({key: self.token_counts[key] for key in self.list_groups()})

    def compute_quotas(self, available_tokens: Mapping[SplitGroup, int]) -> dict[SplitGroup, int]:
        """Return the number of tokens to sample from each non-empty group. Validation gets one epoch."""
        quotas = {key: token_count for key, token_count in sorted(available_tokens.items()) if token_count}
        train_tokens = {key.group: token_count for key, token_count in quotas.items() if key.split == "train"}
        for group, quota in self._compute_train_quotas(train_tokens).items():
            quotas[SplitGroup("train", group)] = quota
        return quotas

    def _compute_train_quotas(self, available_tokens: Mapping[str, int]) -> dict[str, int]:
        weights = {group: weight for group, weight in self.weights.items() if weight} or available_tokens
        if empty_groups := sorted(weights.keys() - available_tokens.keys()):
            raise CrawlmillError(
                f"Every document of {empty_groups[0]} is also in another {self._group_noun}, so it is empty."
                f"\nPass --weight {empty_groups[0]}=0, or omit its run."
            )
        total_tokens = sum(available_tokens.values())
        budget = total_tokens
        if self.token_budget is not None:
            budget = self.token_budget - self.token_budget % self.sequence_length
        if not total_tokens or budget < self.sequence_length:
            raise CrawlmillError(
                f"{total_tokens:,} training tokens are too few for a sequence of {self.sequence_length:,}.\n"
                "Mix more text, or lower --sequence-length."
            )
        quotas = allocate_token_quotas(weights, budget)
        total_weight = sum(weights.values())
        for group, quota in quotas.items():
            weight_error = abs(quota / budget - weights[group] / total_weight)
            if self.weights and (not quota or weight_error > MAX_WEIGHT_ERROR):
                raise CrawlmillError(
                    f"{budget:,} tokens are too few for the weight of {group}. Raise --tokens."
                )
            if quota > MAX_EPOCHS * available_tokens[group]:
                raise CrawlmillError(
                    f"{self._group_noun.capitalize()} {group} has {available_tokens[group]:,} tokens, "
                    f"and would be repeated more than {MAX_EPOCHS:,} times.\n"
                    "Lower its --weight, or lower --tokens."
                )
        return quotas


def create_mix_plan(
    run_paths: Sequence[str],
    output_directory: str,
    weights: Mapping[str, float],
    token_budget: int | None,
    sequence_length: int,
    settings: Mapping[str, Any],
    group_by: str | None,
    repeat: str | None,
) -> MixPlan:
    """Return the plan, or raise CrawlmillError for an invalid option. Nothing is written to the output."""
    if unsupported_keys := [key for key in settings if key != "seed" and not key.startswith("spark.")]:
        raise CrawlmillError(
            f"mix has no setting {unsupported_keys[0]}. It accepts seed, spark.master and spark.config."
        )
    recipe = load_recipe(None, settings)
    _validate_lengths(sequence_length, token_budget)
    runs = _open_input_runs(run_paths)
    if weights:
        _validate_weights(weights, token_budget)
    sample_counts, token_counts = _count_sources(runs)
    # The lowest threshold has the shortest bands, so it matches every pair that any run's threshold would.
    run_dedup_settings = [DedupSettings(**run.manifest.recipe["dedup"]) for run in runs]
    dedup_settings = min(run_dedup_settings, key=lambda candidate: candidate.threshold)
    merged_splits = merge_benchmark_splits(
        [run.directory for run in runs], {run.directory: [run.masker.mask_evidence] for run in runs}
    )
    attribute_types = _merge_attribute_types(runs, f"{group_by} {repeat}")
    plan = MixPlan(
        output_directory=filesystem.normalize_url(output_directory),
        runs=runs,
        shards=_list_shards(runs, dedup_settings),
        seed=recipe.seed,
        spark_settings=recipe.spark,
        dedup_settings=dedup_settings,
        weights={source: float(weight) for source, weight in sorted(weights.items())},
        group_by=_parse_expression("--group-by", group_by, "VARCHAR", attribute_types),
        repeat=_parse_expression("--repeat", repeat, "DOUBLE", attribute_types),
        attribute_types=attribute_types,
        sample_counts=sample_counts,
        token_counts=token_counts,
        token_budget=token_budget,
        sequence_length=sequence_length,
        benchmarks=merged_splits.benchmarks,
        benchmark_files=merged_splits.contents,
        history=History.from_runs([EarlierRun(run.manifest, run.directory, run.masker) for run in runs]),
    )
    if not plan.has_expressions:
        plan.validate_groups()
    return plan


def _parse_expression(
    option: str, sql: str | None, result_type: str, attribute_types: AttributeTypes
) -> RowExpression | None:
    shard_schema = add_attributes_field(SHARDS, attribute_types)
    return None if sql is None else RowExpression.from_sql(option, sql, result_type, shard_schema)


def _merge_attribute_types(runs: Sequence[InputRun], sql: str) -> AttributeTypes:
    """Return the attributes that `sql` names. The types of the others may differ between runs."""
    words = set(re.findall(r"\w+", sql.lower()))
    type_sets = [run.manifest.attributes for run in runs]
    named_types = merge_attribute_types(
        {name: type_name for name, type_name in types.items() if name.lower() in words} for types in type_sets
    )
    if named_types or ATTRIBUTES_COLUMN not in words:
        return named_types
    return merge_attribute_types(type_sets)  # for the whole struct, or for the error about an unknown name


def _count_sources(runs: Sequence[InputRun]) -> tuple[Counter[SplitGroup], Counter[SplitGroup]]:
    """Return the document counts and the token counts of the runs' sources."""
    document_counts = Counter[SplitGroup]()
    token_counts = Counter[SplitGroup]()
    for run in runs:
        for split in SPLITS:
            for source, counts in run.manifest.splits[split].items():
                document_counts[SplitGroup(split, source)] += counts.documents or 0
                token_counts[SplitGroup(split, source)] += counts.tokens
    return document_counts, token_counts


def _validate_lengths(sequence_length: int, token_budget: int | None) -> None:
    if not 2 <= sequence_length <= MAX_SEQUENCE_LENGTH:
        raise CrawlmillError(
            f"--sequence-length is {sequence_length:,}. It must be from 2 to {MAX_SEQUENCE_LENGTH:,}."
        )
    if token_budget is not None and token_budget < sequence_length:
        raise CrawlmillError(
            f"--tokens is {token_budget:,}, less than one sequence. It must be at least {sequence_length:,}."
        )


def _open_input_runs(paths: Sequence[str]) -> list[InputRun]:
    """Return the runs, after checking that they are distinct and have the same tokenizer settings."""
    if not paths:
        raise CrawlmillError("There are no runs to mix. Pass the output directory of at least one run.")
    runs = list(map(_open_input_run, paths))
    runs_by_checksums: dict[tuple[str, ...], InputRun] = {}
    for run in runs:
        for field, label in _TOKENIZER_FIELD_LABELS.items():
            if getattr(run.tokenizer, field) != getattr(runs[0].tokenizer, field):
                raise CrawlmillError(
                    f"{runs[0].directory} and {run.directory} were made with different {label}.\n"
                    "Repeat them with the same tokenize settings; --reuse skips the earlier stages."
                )
        checksums = tuple(
            run.reader.get_file_entry(url)["sha256"] for urls in run.shard_urls.values() for url in urls
        )
        first_run = runs_by_checksums.setdefault(checksums, run)
        if run.manifest.tokens and first_run is not run:
            raise CrawlmillError(
                f"The same run is given twice, as {first_run.directory} and {run.directory}.\n"
                "Pass it once. To repeat its text, use --weight and --tokens."
            )
    return runs


def _open_input_run(path: str) -> InputRun:
    reader = open_run(path)
    manifest = reader.typed_manifest
    if not isinstance(manifest, RunManifest) or manifest.tokenizer is None:
        raise CrawlmillError(
            f"{reader.directory} is the output of `crawlmill {manifest.command}`.\n"
            "mix requires the token shards of `crawlmill run` or `crawlmill tokenize`."
        )
    return InputRun(reader, manifest, manifest.tokenizer, {split: reader.files(split) for split in SPLITS})


def _validate_weights(weights: Mapping[str, float], token_budget: int | None) -> None:
    for group, weight in weights.items():
        if not (math.isfinite(weight) and weight >= 0):
            raise CrawlmillError(f"The weight of {group} is {weight}. It must be finite and at least 0.")
    if not any(weights.values()):
        raise CrawlmillError("Every weight is 0. At least one must be positive.")
    if token_budget is None:
        raise CrawlmillError(
            "--weight needs --tokens, the length of the training stream, such as --tokens 10B."
        )


def _list_shards(runs: Sequence[InputRun], dedup_settings: DedupSettings) -> list[InputShard]:
    shards: list[InputShard] = []
    for run_index, run in enumerate(runs):
        signature_urls = _find_signatures(run, dedup_settings) if len(runs) > 1 else {}
        for split, urls in run.shard_urls.items():
            for url in urls:
                entry = run.reader.get_file_entry(url)
                if entry["rows"]:
                    shard = InputShard(
                        index=len(shards),
                        run_index=run_index,
                        split=split,
                        url=url,
                        row_count=entry["rows"],
                        token_count=entry["tokens"],
                        sha256=entry["sha256"],
                        signatures_url=signature_urls.get(url.rpartition("/")[2]),
                        is_leak_checked=run.manifest.validation_window_words is not None,
                        masker=run.masker,
                    )
                    shards.append(shard)
    return shards


def _find_signatures(run: InputRun, dedup_settings: DedupSettings) -> dict[str, str]:
    """Return the URLs of the run's intact signature files by file name, if their parameters match.

    Signatures can be recomputed from the text, so a copy of a run may omit them.
    """
    if run.manifest.signatures != get_signature_parameters(dedup_settings):
        return {}
    urls = {}
    for name, size in filesystem.list_file_sizes(f"{run.directory}/signatures").items():
        entry = run.manifest.files.get(f"signatures/{name}")
        if entry and entry["bytes"] == size:
            urls[name] = f"{run.directory}/signatures/{name}"
    return urls
