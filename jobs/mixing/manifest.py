"""Builds a mix's manifest from its plan and from the counts of the shards that were written."""

from collections import Counter
from collections.abc import Mapping, Sequence

from corpus.manifest import FORMAT_VERSION, MixInput, MixManifest, MixSourceSummary, SplitCounts
from jobs.history.benchmarks import describe_missing_splits
from jobs.mixing.index import DocumentIndex
from jobs.mixing.input_shards import SplitGroup
from jobs.mixing.packing import ShardResult
from jobs.mixing.plan import MixPlan
from jobs.store.cache_keys import get_library_versions
from jobs.store.run_reader import SPLITS


def build_mix_manifest(
    plan: MixPlan, index: DocumentIndex, quotas: Mapping[SplitGroup, int], shards: Sequence[ShardResult]
) -> MixManifest:
    """Return the manifest. Its `files` does not yet list the card, the benchmarks and the history."""
    written_tokens: dict[str, Counter[str]] = {split: Counter() for split in SPLITS}  # by source
    files = dict(index.files)
    for shard in shards:
        written_tokens[shard.split].update(shard.tokens_by_source)
        files.update(shard.files)
    split_tokens = {split: counts.total() for split, counts in written_tokens.items()}
    return MixManifest(
        format_version=FORMAT_VERSION,
        command="mix",
        versions=get_library_versions(),
        runs=[MixInput(folder=run.directory, fingerprint=run.manifest.fingerprint) for run in plan.runs],
        seed=plan.seed,
        sequence_length=plan.sequence_length,
        tokens_asked=plan.token_budget,
        tokenizer=plan.tokenizer,
        group_by=plan.group_by.sql if plan.group_by else None,
        repeat=plan.repeat.sql if plan.repeat else None,
        sources=_summarize_groups(plan, index, shards),
        splits={
            split: {source: SplitCounts(tokens=count) for source, count in sorted(counts.items())}
            for split, counts in written_tokens.items()
        },
        sequences={split: count // plan.sequence_length for split, count in split_tokens.items()},
        tokens=sum(split_tokens.values()),
        leftover_tokens={
            split: sum(quota for key, quota in quotas.items() if key.split == split) - count
            for split, count in split_tokens.items()
        },
        dropped=index.dropped_counts,
        benchmarks=plan.benchmarks,
        history=plan.history.entries,
        notes=_list_notes(plan, index, has_validation_split=split_tokens["validation"] > 0),
        files=files,
    )


def _summarize_groups(
    plan: MixPlan, index: DocumentIndex, shards: Sequence[ShardResult]
) -> dict[str, MixSourceSummary]:
    """Return the paper's Table 2.2 for the training split."""
    written_tokens = Counter[str]()
    for shard in shards:
        if shard.split == "train":
            written_tokens.update(shard.tokens_by_group)
    epoch_tokens = {key.group: count for key, count in index.count_tokens().items() if key.split == "train"}
    weights = plan.weights or epoch_tokens
    summaries = {}
    for group, token_count in epoch_tokens.items():
        blocks = index.blocks[SplitGroup("train", group)]
        summaries[group] = MixSourceSummary(
            documents=sum(block.counts.document_count for block in blocks),
            tokens_held=sum(block.counts.document_token_count for block in blocks),
            tokens_per_epoch=token_count,
            weight=weights[group] / sum(weights.values()),
            tokens=written_tokens[group],
            share=written_tokens[group] / written_tokens.total(),
            epochs=written_tokens[group] / token_count if token_count else 0.0,
        )
    return summaries


def _list_notes(plan: MixPlan, index: DocumentIndex, has_validation_split: bool) -> list[str]:
    notes = []
    if excluded_groups := [group for group, weight in plan.weights.items() if not weight]:
        notes.append(f"Excluded, with weight 0: {', '.join(excluded_groups)}.")
    if duplicate_count := sum(counts.get("in_another_run", 0) for counts in index.dropped_counts.values()):
        notes.append(f"Dropped as duplicates of another run's documents: {duplicate_count:,}.")
    if excluded_count := sum(counts.get("repeat_zero", 0) for counts in index.dropped_counts.values()):
        notes.append(f"Documents dropped because --repeat gave them no copy: {excluded_count:,}.")
    if leak_count := index.dropped_counts["validation"].get("like_training_text"):
        notes.append(
            f"Validation documents dropped for resembling another run's training text: {leak_count:,}."
        )
    if not has_validation_split:
        notes.append("There is no validation split: the validation documents do not fill one sequence.")
    if not plan.benchmarks:
        notes.append("The runs were checked against no benchmark, so there are no clean and dirty splits.")
    notes += plan.history.notes + describe_missing_splits(plan.history.entries, plan.benchmarks, causes={})
    return notes + [note for benchmark in plan.benchmarks.values() for note in benchmark.notes]
