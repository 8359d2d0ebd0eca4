"""Writes dropped/, documents/ and the stages' side tables, and counts what happened to every document."""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from corpus.artifacts import Artifact
from corpus.attributes import ATTRIBUTES_COLUMN, add_attributes_field, has_text_attributes
from corpus.io import parquet
from corpus.io.filesystem import FileEntry
from corpus.schema import DOCUMENTS
from filters.settings import MaskSettings
from jobs.reporting.statistics import RunStatistics, StatisticsCollector, merge_statistics
from jobs.stages.base import LeakScanner, Outcome, PublishResult, RunContext, SideTableWriter
from jobs.stages.dropped_rows import DroppedRowBuilder
from jobs.store.cache_keys import compute_cache_key
from jobs.store.checkpoints import Checkpoint, run_tasks
from jobs.store.partitions import (
    Partition,
    expand_segments,
    get_text_sizes,
    get_weights,
    group_partitions,
    is_kept,
    select_rows,
)
from jobs.store.published_attributes import publish_attributes


@dataclasses.dataclass(frozen=True)
class _Group:
    index: int
    partitions: list[Partition]
    side_tables: dict[str, SideTableWriter]

    def get_path(self, subdirectory: str) -> str:
        return f"{subdirectory}/part-{self.index:05}.parquet"


@dataclasses.dataclass(frozen=True)
class _GroupResult:
    files: dict[str, FileEntry]
    outcome_counts: list[tuple[str, str | None, str | None, int]]
    row_count: int
    text_bytes: int
    cut_document_count: int
    has_rewritten_text: bool
    leaked_keys: list[int]
    statistics: RunStatistics


@dataclasses.dataclass(frozen=True)
class Publisher:
    output_directory: str
    seed: int
    mask: MaskSettings  # for attributes and the report's excerpts
    unquoted_list: Artifact | None
    writes_documents: bool
    leak_scanner: LeakScanner | None
    dropped: DroppedRowBuilder

    def publish_partitions(
        self,
        context: RunContext,
        partitions: Sequence[Partition],
        side_tables: Mapping[str, Sequence[SideTableWriter]],
    ) -> PublishResult:
        groups = [
            _Group(index, members, {name: writers[index] for name, writers in side_tables.items()})
            for index, members in enumerate(group_partitions(partitions))
        ]

        def write_groups(path_prefixes: dict[int, str]) -> list[Checkpoint[Any]]:
            pending = {prefix: groups[index] for index, prefix in path_prefixes.items()}
            weights = [sum(get_weights(group.partitions)) for group in pending.values()]
            return run_tasks(context.checkpoints.runner, "Writing", self._write_group, pending, weights)

        paths = [group.get_path(name) for name in [*self._get_schemas(), *side_tables] for group in groups]
        checkpoints = context.output.write_outputs(
            "publish", compute_cache_key(self, groups), paths, len(groups), _GroupResult, write_groups
        )
        results = [checkpoint.result for checkpoint in checkpoints]
        outcome_counts = Counter[Outcome]()
        for result in results:
            for source, stage, reason, count in result.outcome_counts:
                outcome_counts[Outcome(source, stage, reason)] += count
        return PublishResult(
            partitions=partitions,
            files={path: entry for result in results for path, entry in result.files.items()},
            outcome_counts=outcome_counts,
            row_count=sum(result.row_count for result in results),
            text_bytes=sum(result.text_bytes for result in results),
            cut_document_count=sum(result.cut_document_count for result in results),
            has_rewritten_text=any(result.has_rewritten_text for result in results),
            leaked_keys={key for result in results for key in result.leaked_keys},
            statistics=merge_statistics(result.statistics for result in results),
        )

    def _get_schemas(self) -> dict[str, pa.Schema]:
        schemas = {"dropped": self.dropped.get_schema()}
        if self.writes_documents:
            schemas["documents"] = add_attributes_field(DOCUMENTS, self.dropped.attribute_types)
        return schemas

    def _write_group(self, group: _Group, _path_prefix: str) -> _GroupResult:
        statistics = StatisticsCollector(self.seed, self.mask, self.unquoted_list)
        outcome_counts = Counter[Outcome]()
        leaked_keys = set[int]()
        row_count = 0
        text_bytes = 0
        cut_document_count = 0
        with contextlib.ExitStack() as stack:
            writers = {
                name: stack.enter_context(
                    parquet.open_writer(f"{self.output_directory}/{group.get_path(name)}", schema, True)
                )
                for name, schema in self._get_schemas().items()
            }
            for partition in group.partitions:
                for rows, batch in partition.iter_rows():
                    statistics.add_batch(batch, self.dropped.find_blocked_copies(batch))
                    outcome_counts.update(_count_outcomes(batch))
                    kept_mask = is_kept(batch)
                    writers["dropped"].write(self.dropped.build_rows(batch, ~kept_mask))
                    _, kept = select_rows(rows, batch, kept_mask)
                    _, documents = expand_segments(kept)
                    row_count += len(documents)
                    text_bytes += int(get_text_sizes(documents).sum())
                    cut_document_count += len(kept) - kept["pieces"].null_count
                    if self.writes_documents:
                        types = partition.attribute_types
                        writers["documents"].write(publish_attributes(documents, types, self.mask))
                    if self.leak_scanner:
                        leaked_keys.update(self.leak_scanner(kept))
        files = {group.get_path(name): writer.get_entry() for name, writer in writers.items()}
        if self.writes_documents:
            files[group.get_path("documents")]["text_bytes"] = text_bytes
        for name, write_side_table in group.side_tables.items():
            if entry := write_side_table(f"{self.output_directory}/{group.get_path(name)}"):
                files[group.get_path(name)] = entry
        return _GroupResult(
            files=files,
            outcome_counts=[(*outcome, count) for outcome, count in outcome_counts.items()],
            row_count=row_count,
            text_bytes=text_bytes,
            cut_document_count=cut_document_count,
            has_rewritten_text=any(map(_has_new_text, group.partitions)),
            leaked_keys=sorted(leaked_keys),
            statistics=statistics.get_statistics(),
        )


def _has_new_text(partition: Partition) -> bool:
    """Return whether a stage may have written text that the input lacks, in `text` or in an attribute."""
    if has_text_attributes(partition.attribute_types) and partition.has_overlay_column(ATTRIBUTES_COLUMN):
        return True
    return partition.has_overlay_column("text")


def _count_outcomes(batch: pa.RecordBatch) -> dict[Outcome, int]:
    columns = list(Outcome._fields)
    groups = pa.table(batch.select(columns)).group_by(columns, use_threads=False)
    rows = groups.aggregate([([], "count_all")]).to_pylist()
    return {Outcome(*(row[name] for name in columns)): row["count_all"] for row in rows}
