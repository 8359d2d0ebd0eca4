"""The `overlap` stage counts benchmark n-grams in the corpus; `decontaminate` also cuts the rare ones."""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from contamination.benchmarks.examples import Benchmark
from contamination.ngrams.index import NgramIndex, build_index
from contamination.ngrams.match_counts import MATCH_COUNTS_SCHEMA, merge_match_counts
from contamination.ngrams.scan import SCANNED_COLUMNS, count_matches
from contamination.removal.spans import CUTS_SCHEMA, RemovalResult, find_frequent_ngrams, remove_matches
from contamination.settings import DecontaminationSettings
from contamination.splits.files import list_output_paths
from contamination.splits.writer import SplitsResult, write_benchmark_splits
from corpus.artifacts import Artifact
from corpus.errors import CrawlmillError
from corpus.io import parquet
from corpus.io.filesystem import FileEntry
from corpus.schema import replace_columns, to_bool_array
from dedup.minhash import MinHasher
from filters.identifier_masking import IdentifierMasker
from filters.pii import mask_pii
from filters.settings import MaskSettings
from jobs.planning.context import PlanningContext
from jobs.stages.base import (
    PublishResult,
    RunContext,
    SideTableWriter,
    Stage,
    StageOutput,
    StageResult,
    TextScreen,
)
from jobs.stages.dedup.originals import OriginalsPublisher
from jobs.stages.dedup.sources import NO_MASK
from jobs.store.cache_keys import compute_cache_key
from jobs.store.checkpoints import Checkpoint, CheckpointStore
from jobs.store.erased_documents import ErasedDocuments
from jobs.store.partitions import (
    SEGMENT_OFFSETS,
    Partition,
    build_overlay,
    get_weights,
    group_partitions,
    is_kept,
    write_overlay,
)

MERGE_FAN_IN = 64  # match count files merged by one task, or by the driver
_READ_AHEAD_COUNT = 4  # match count files; each can be as large as the index
_MATCHED_ROWS = pa.schema([("partition", pa.int32()), ("row", pa.int64())])
NO_BENCHMARK_NOTE = "No benchmark was named, so this command cut nothing. Add --benchmark NAME."


@dataclasses.dataclass(frozen=True)
class CutResult:
    partitions: list[Partition]  # with the overlays of the cuts
    counts_before: pa.RecordBatch  # the corpus's match counts
    counts_after: pa.RecordBatch
    cut_writers: Sequence[SideTableWriter]  # of cuts/, for each of `group_partitions(partitions)`


@dataclasses.dataclass(frozen=True)
class OverlapStage(Stage):
    publishes_documents: ClassVar[bool] = False

    benchmarks: list[Benchmark]  # stays on the driver: workers only get the index
    index: Artifact | None  # None if there is no benchmark
    settings: DecontaminationSettings
    mask: MaskSettings  # masked text is scanned too, and the evidence in examples.parquet is masked
    blocklist: Artifact | None = None  # for `overlap`, which scans blocked documents but must not quote them

    @classmethod
    def from_context(cls, context: PlanningContext) -> Self:
        recipe = context.recipe
        if not recipe.benchmarks:
            if len(context.stage_names) == 1:
                raise CrawlmillError(
                    f"{context.options.command} needs a benchmark. Pass --benchmark NAME or NAME=PATH."
                )
            return cls([], None, recipe.decontaminate, recipe.mask)
        from contamination.benchmarks.loading import load_benchmarks

        benchmarks = load_benchmarks(recipe.benchmarks)
        index = context.artifacts.add_bytes(build_index(benchmarks, recipe.decontaminate))
        blocklist = context.takedown_list if "overlap" in context.stage_names else None
        return cls(benchmarks, index, recipe.decontaminate, recipe.mask, blocklist)

    def process_partitions(self, context: RunContext, partitions: Sequence[Partition]) -> StageResult:
        assert self.index
        _, counts = _scan_groups(context.checkpoints, self.index, self.mask, group_partitions(partitions))
        if self.blocklist:
            evidence = ErasedDocuments(self.blocklist).erase_evidence(counts["evidence"])
            counts = replace_columns(counts, evidence=evidence)
        finalize = functools.partial(self._publish_splits, context, counts, counts)
        return StageResult(partitions, finalize, unquoted_list=self.blocklist)

    def write_splits(
        self, directory: str, counts_before: pa.RecordBatch, counts_after: pa.RecordBatch
    ) -> SplitsResult:
        """Write benchmarks/ below `directory`."""
        assert self.index
        mask_texts = functools.partial(_mask_texts, self.mask)
        masked_after = _mask_evidence(counts_after, self.mask)
        is_uncut = counts_before is counts_after  # the writer then classifies the examples only once
        masked_before = masked_after if is_uncut else _mask_evidence(counts_before, self.mask)
        return write_benchmark_splits(
            directory, self.benchmarks, open_index(self.index), masked_before, masked_after, mask_texts
        )

    def create_text_screen(self) -> TextScreen:
        assert self.index
        return functools.partial(_find_matched_rows, self.index, self.mask)

    def create_excerpt_screen(self) -> TextScreen | None:
        """Return None if the report may quote every benchmark."""
        may_quote = all(benchmark.has_published_text for benchmark in self.benchmarks)
        return None if may_quote else self.create_text_screen()

    def _publish_splits(
        self,
        context: RunContext,
        counts_before: pa.RecordBatch,
        counts_after: pa.RecordBatch,
        _: PublishResult,
    ) -> StageOutput:
        context.output.claim_paths("benchmarks", compute_cache_key(self), list_output_paths(self.benchmarks))
        splits = self.write_splits(context.output.url, counts_before, counts_after)
        summaries = {name: summary.model_dump() for name, summary in splits.benchmarks.items()}
        return StageOutput(
            manifest_fields={"benchmarks": summaries},
            notes=[note for summary in splits.benchmarks.values() for note in summary.notes],
            files=splits.files,
            excerpt_screen=self.create_excerpt_screen(),
        )


@dataclasses.dataclass(frozen=True)
class DecontaminateStage(OverlapStage):
    publishes_documents: ClassVar[bool] = True
    drop_reasons: ClassVar = {
        "too_many_pieces": "Removing benchmark text split it into too many segments.",
        "nothing_left": "Too little text remained after benchmark text was removed.",
        "match_in_text": "Its text contains benchmark text, and decontaminate.action is drop, "
        "or the match cannot be cut.",
        "match_in_column": "A column other than text, such as metadata, contains benchmark text.",
    }

    originals_hasher: MinHasher | None = None  # None if the stage `dedup` publishes originals/
    masks_ids: bool = False  # of cuts/

    @classmethod
    def from_context(cls, context: PlanningContext) -> Self:
        hasher = None if "dedup" in context.stage_names else MinHasher.from_settings(context.recipe.dedup)
        masks_ids = context.identifier_masker.masks_ids
        return dataclasses.replace(
            super().from_context(context), originals_hasher=hasher, masks_ids=masks_ids
        )

    def process_partitions(self, context: RunContext, partitions: Sequence[Partition]) -> StageResult:
        if not self.index:
            return StageResult(partitions, lambda _: StageOutput(notes=[NO_BENCHMARK_NOTE]))
        result = self.cut_partitions(context.checkpoints, partitions)

        def create_output(corpus: PublishResult) -> StageOutput:
            output = self._publish_splits(context, result.counts_before, result.counts_after, corpus)
            if not self.originals_hasher or list(partitions) == corpus.partitions:
                return output
            publisher = OriginalsPublisher(context.output.url, self.originals_hasher, NO_MASK)
            originals_files = publisher.publish_files(context, partitions, corpus.partitions)
            return dataclasses.replace(output, files={**output.files, **originals_files})

        text_screen = self.create_text_screen()
        return StageResult(
            result.partitions, create_output, {"cuts": result.cut_writers}, text_screen=text_screen
        )

    def cut_partitions(self, checkpoints: CheckpointStore, partitions: Sequence[Partition]) -> CutResult:
        assert self.index
        groups = group_partitions(partitions)
        scans, counts_before = _scan_groups(checkpoints, self.index, self.mask, groups)
        frequent_ngrams = find_frequent_ngrams(open_index(self.index), counts_before, self.settings)
        frequent_file = checkpoints.write_artifact(frequent_ngrams.astype(np.int32).tobytes())
        matched_indices = [index for index, scan in enumerate(scans) if scan.result]
        removals = checkpoints.map_items(
            "cut",
            "Removing benchmark text",
            functools.partial(_cut_group, self.index, frequent_file, self.settings, self.mask),
            [(groups[index], scans[index]) for index in matched_indices],
        )
        removal_by_group: dict[int, Checkpoint[list[int]] | None] = dict.fromkeys(range(len(groups)))
        for group_index, removal in zip(matched_indices, removals, strict=True):
            for index in removal.result:
                overlay_url = f"{removal.path_prefix}-{index}.parquet"
                groups[group_index][index] = groups[group_index][index].add_overlay(overlay_url)
            if removal.result:
                removal_by_group[group_index] = removal
        counts_after = _merge_counts(checkpoints, removals)
        masker = IdentifierMasker(self.mask, self.masks_ids)
        cut_writers = [
            functools.partial(_copy_cuts, masker, removal, index == 0)
            for index, removal in removal_by_group.items()
        ]
        return CutResult(
            list(itertools.chain.from_iterable(groups)), counts_before, counts_after, cut_writers
        )


@functools.lru_cache(maxsize=1)
def open_index(index: Artifact) -> NgramIndex:
    return NgramIndex(index.get_local_path())


def _mask_texts(mask: MaskSettings, texts: pa.Array) -> pa.Array:
    return mask_pii(texts, mask)[0]


def _mask_evidence(match_counts: pa.RecordBatch, mask: MaskSettings) -> pa.RecordBatch:
    evidence = IdentifierMasker(mask).mask_evidence(match_counts["evidence"])
    return replace_columns(match_counts, evidence=evidence)


def _find_matched_rows(index: Artifact, mask: MaskSettings, documents: pa.RecordBatch) -> np.ndarray:
    mask_texts = functools.partial(_mask_texts, mask)
    return count_matches(open_index(index), documents.select(SCANNED_COLUMNS), mask_texts).matched_rows


def _scan_groups(
    checkpoints: CheckpointStore, index: Artifact, mask: MaskSettings, groups: Sequence[list[Partition]]
) -> tuple[list[Checkpoint[int]], pa.RecordBatch]:
    """Return each group's scan, and the match counts of the corpus, which are no larger than the index."""
    weights = [sum(get_weights(group)) for group in groups]
    task = functools.partial(_scan_group, index, mask)
    scans = checkpoints.map_items("scan", "Scanning for benchmarks", task, groups, weights)
    return scans, _merge_counts(checkpoints, [scan for scan in scans if scan.result])


def _scan_group(index: Artifact, mask: MaskSettings, group: list[Partition], path_prefix: str) -> int:
    """Write the group's match counts and its matched rows, the only ones to cut. Returns their number."""
    mask_texts = functools.partial(_mask_texts, mask)
    matched_batches = []

    def iter_match_counts() -> Iterator[pa.RecordBatch]:
        for partition_index, partition in enumerate(group):
            for rows, batch in partition.iter_kept_rows(SCANNED_COLUMNS):
                scan = count_matches(open_index(index), batch, mask_texts)
                partition_indices = np.full(len(scan.matched_rows), partition_index, np.int32)
                matched_batches.append(
                    pa.record_batch([partition_indices, rows[scan.matched_rows]], _MATCHED_ROWS)
                )
                yield scan.match_counts

    _write_counts(path_prefix, merge_match_counts(iter_match_counts()))
    return parquet.write_batches(f"{path_prefix}-rows.parquet", _MATCHED_ROWS, matched_batches)["rows"]


def _cut_group(
    index: Artifact,
    frequent_file: Artifact,
    settings: DecontaminationSettings,
    mask: MaskSettings,
    scanned_group: tuple[list[Partition], Checkpoint[int]],
    path_prefix: str,
) -> list[int]:
    """Write overlays, cuts and the remaining match counts. Returns the indices of the changed partitions."""
    group, scan = scanned_group
    mask_texts = functools.partial(_mask_texts, mask)
    frequent_ngrams = np.frombuffer(frequent_file.read_bytes(), np.int32).copy()
    matched = parquet.read_file(f"{scan.path_prefix}-rows.parquet")
    partition_indices = matched["partition"].to_numpy()
    changed_indices = []

    def iter_match_counts() -> Iterator[pa.RecordBatch]:
        with parquet.open_writer(f"{path_prefix}-cuts.parquet", CUTS_SCHEMA) as cuts_writer:
            for partition_index in np.unique(partition_indices).tolist():
                matched_rows = matched["row"].to_numpy()[partition_indices == partition_index]
                overlay_batches = []
                for rows, batch in group[partition_index].iter_rows(SCANNED_COLUMNS, matched_rows):
                    removal = remove_matches(open_index(index), frequent_ngrams, batch, settings, mask_texts)
                    overlay_batches.append(_build_removal_overlay(rows, removal))
                    cuts_writer.write(removal.cuts)
                    yield removal.match_counts
                if write_overlay(f"{path_prefix}-{partition_index}.parquet", overlay_batches):
                    changed_indices.append(partition_index)

    _write_counts(path_prefix, merge_match_counts(iter_match_counts()))
    return changed_indices


def _build_removal_overlay(rows: np.ndarray, removal: RemovalResult) -> pa.RecordBatch:
    offsets_by_row = defaultdict[int, list[int]](list)
    for segment in removal.segments.to_pylist():
        offsets_by_row[segment["row"]] += [segment["start"], segment["end"]]
    offsets = pa.array([offsets_by_row.get(row) for row in range(len(rows))], SEGMENT_OFFSETS)
    overlay = build_overlay("decontaminate", rows, reason=removal.drop_reasons, pieces=offsets)
    return overlay.filter(to_bool_array(offsets.is_valid()) | ~is_kept(overlay))


def _copy_cuts(
    masker: IdentifierMasker, removal: Checkpoint[list[int]] | None, is_first_group: bool, url: str
) -> FileEntry | None:
    """Publish a group's cuts. The first group always has a file, so that readers find the schema."""
    if not (removal or is_first_group):
        return None
    batches = parquet.iter_row_groups(f"{removal.path_prefix}-cuts.parquet") if removal else ()
    return parquet.write_batches(url, CUTS_SCHEMA, map(masker.mask_columns, batches), published=True)


def _merge_counts(checkpoints: CheckpointStore, sources: Sequence[Checkpoint[Any]]) -> pa.RecordBatch:
    """Return the sum of the checkpoints' match counts. Each level of the merge tree is checkpointed."""
    while len(sources) > MERGE_FAN_IN:
        chunks = list(itertools.batched(sources, MERGE_FAN_IN, strict=False))
        sources = checkpoints.map_items("match_counts", "Merging match counts", _write_merged_counts, chunks)
    return _read_merged_counts(sources)


def _read_merged_counts(sources: Sequence[Checkpoint[Any]]) -> pa.RecordBatch:
    urls = (f"{source.path_prefix}.parquet" for source in sources)
    with ThreadPoolExecutor(_READ_AHEAD_COUNT) as pool:
        return merge_match_counts(pool.map(parquet.read_file, urls, buffersize=_READ_AHEAD_COUNT))


def _write_merged_counts(sources: Sequence[Checkpoint[Any]], path_prefix: str) -> None:
    _write_counts(path_prefix, _read_merged_counts(sources))


def _write_counts(path_prefix: str, match_counts: pa.RecordBatch) -> None:
    parquet.write_batches(f"{path_prefix}.parquet", MATCH_COUNTS_SCHEMA, [match_counts])
