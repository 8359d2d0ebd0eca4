"""The stage `dedup`: drops exact and near-duplicates, and publishes the kept documents' signatures."""

import dataclasses
import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

from corpus.artifacts import Artifact
from corpus.io import filesystem
from dedup.minhash import MinHasher, get_signature_parameters
from dedup.paragraphs import DUPLICATE_PARAGRAPHS
from dedup.settings import DedupSettings
from filters.identifier_masking import IdentifierMasker
from filters.settings import MaskSettings
from jobs.planning.context import PlanningContext
from jobs.stages.base import (
    PublishResult,
    RunContext,
    ShuffleEstimate,
    SideTableWriter,
    SizeEstimate,
    Stage,
    StageOutput,
    StageResult,
)
from jobs.stages.dedup.against import AgainstCorpus, SignedRun, resolve_against
from jobs.stages.dedup.job import SearchResult, estimate_search_shuffles, remove_duplicates
from jobs.stages.dedup.originals import OriginalsPublisher
from jobs.stages.dedup.paragraphs import remove_duplicate_paragraphs
from jobs.stages.dedup.removals import EXACT_DUPLICATE, NEAR_DUPLICATE, STAGE_NAME
from jobs.stages.dedup.signatures import publish_signatures, write_signatures
from jobs.stages.dedup.sources import NO_MASK, SignedPartition
from jobs.stages.extract.purge import purge_blocked_reads
from jobs.stages.extract.reader import InputReader, ReadSummary
from jobs.store.checkpoints import CheckpointStore
from jobs.store.partitions import Partition, group_partitions


@dataclasses.dataclass(frozen=True)
class DedupStage(Stage):
    drop_reasons: ClassVar = {
        EXACT_DUPLICATE: "Another document has the same text.",
        NEAR_DUPLICATE: "Another document has nearly the same words.",
        DUPLICATE_PARAGRAPHS: "Each of its paragraphs is kept in another document.",
    }

    settings: DedupSettings
    against_urls: list[str]
    against_reader: InputReader
    against_runs: list[SignedRun]
    against_mask: MaskSettings
    against_notes: list[str]
    against_blocklist: Artifact | None  # None without --against, or without domain and URL lists
    output_mask: MaskSettings
    publishes_signatures: bool  # otherwise `tokenize` computes them for its shards

    @classmethod
    def from_context(cls, context: PlanningContext) -> Self:
        against = resolve_against(context)
        has_tokenize = "tokenize" in context.stage_names
        return cls(
            settings=context.recipe.dedup,
            against_urls=[filesystem.normalize_url(path) for path in context.options.against],
            against_reader=InputReader.from_context(context, against.unsigned_files),
            against_runs=against.signed_runs,
            against_mask=against.mask,
            against_notes=against.notes,
            against_blocklist=context.takedown_list if context.options.against else None,
            output_mask=context.recipe.mask if has_tokenize else NO_MASK,
            publishes_signatures=not has_tokenize,
        )

    def estimate_shuffles(self, size: SizeEstimate) -> list[ShuffleEstimate]:
        return estimate_search_shuffles(self.settings, size)

    def process_partitions(self, context: RunContext, partitions: Sequence[Partition]) -> StageResult:
        against = self.against_reader.read_files(context.checkpoints)
        against_corpus = AgainstCorpus.from_runs(
            self.against_runs, against.partitions, self.against_mask, self.against_blocklist
        )
        deduplicated, result = remove_duplicates(
            context.checkpoints, partitions, self.settings, against_corpus
        )
        if self.against_blocklist:
            purge_blocked_reads(context.checkpoints, self.against_blocklist, against.partitions)
        side_tables = {}
        remaining = deduplicated
        paragraph_fields = {}
        if self.settings.paragraphs:
            paragraphs = remove_duplicate_paragraphs(
                context.checkpoints, deduplicated, self.settings, IdentifierMasker(self.output_mask)
            )
            remaining = paragraphs.partitions
            side_tables["paragraphs"] = paragraphs.table_writers
            paragraph_fields["paragraphs"] = paragraphs.summary.model_dump()
        if self.publishes_signatures:
            signed = remaining if self.settings.paragraphs else partitions  # those with the published text
            side_tables["signatures"] = self._create_signature_writers(context.checkpoints, signed, remaining)
        finalize = functools.partial(
            self._create_output, context, deduplicated, against, result, paragraph_fields
        )
        return StageResult(remaining, finalize, side_tables)

    def _create_signature_writers(
        self, checkpoints: CheckpointStore, partitions: Sequence[Partition], deduplicated: Sequence[Partition]
    ) -> list[SideTableWriter]:
        """Return a writer for each published file. They reuse the signatures of `partitions`."""
        signed_inputs = write_signatures(checkpoints, partitions, self.settings)
        signed_outputs = (
            SignedPartition(partition, signed_input.signatures_url)
            for partition, signed_input in zip(deduplicated, signed_inputs, strict=True)
        )
        return [
            functools.partial(publish_signatures, list(itertools.islice(signed_outputs, len(group))))
            for group in group_partitions(deduplicated)
        ]

    def _create_output(
        self,
        context: RunContext,
        deduplicated: Sequence[Partition],
        against: ReadSummary,
        result: SearchResult,
        paragraph_fields: Mapping[str, object],
        corpus: PublishResult,
    ) -> StageOutput:
        removed_by_source = dict.fromkeys(sorted({outcome.source for outcome in corpus.outcome_counts}), 0)
        for outcome, count in corpus.outcome_counts.items():
            if outcome.stage == STAGE_NAME:
                removed_by_source[outcome.source] += count
        publisher = OriginalsPublisher(
            context.output.url, MinHasher.from_settings(self.settings), self.output_mask
        )
        notes = [*against.notes, *self.against_notes]
        if undecided_count := result.statistics["undecided"]:
            notes.append(
                f"{undecided_count:,} documents at the end of long chains of duplicates were kept undecided."
            )
        return StageOutput(
            manifest_fields={
                "against": [filesystem.redact_url(url) for url in self.against_urls],
                "damage": against.corrupt_files,
                "dedup": {**result.statistics, "removed_by_source": removed_by_source, **paragraph_fields},
                "signatures": get_signature_parameters(self.settings),
            },
            notes=notes,
            files=publisher.publish_files(context, deduplicated, corpus.partitions),
            largest_clusters=result.largest_clusters,
        )
