"""Turns the rows that an update drops or cuts into document counts, and into new parts of dropped/.

The run counts a document that it cut as one, but its segments may be in any shards. It is dropped once all of
them are, so a shuffle groups the segments by origin.
"""

import dataclasses
import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.hashing import hash_strings
from corpus.io import parquet
from corpus.manifest import DocumentCounts
from corpus.origins import SEGMENT_SUFFIX, list_enclosing_ids
from corpus.schema import to_bool_array
from filters.settings import MaskSettings
from filters.url_masking import mask_urls
from jobs.spark.task import DRIVER, InputBatches, Message, partition_batches
from jobs.stages.base import Outcome
from jobs.stages.registry import UPDATE_STAGE
from jobs.store.checkpoints import CheckpointStore
from jobs.store.partitions import Partition, group_partitions, is_kept
from jobs.update.staging import FileChanges, StagedFile
from jobs.update.stored_run import DROPPED_PATHS

ROWS_PER_TASK = 200_000  # of the corpus. A task receives only those that are dropped or cut.

_COPIED_COLUMNS = ("id", "origin", "source", "url", "quality", "reason")
_ROWS = pa.schema(
    [
        *(schema.DROPPED.field(name) for name in _COPIED_COLUMNS),
        ("is_cut", pa.bool_()),  # by this update
        (
            "is_cut_record",
            pa.bool_(),
        ),  # a row of cuts/: the run or an update has cut the document with this id
    ]
)

type _Row = dict[str, Any]  # of _ROWS


@dataclasses.dataclass(frozen=True)
class DocumentChanges:
    outcome_counts: Counter[Outcome]  # of the documents that the update drops
    cut_document_count: int  # of all the kept documents, whether cut by the run or by an update
    dropped_files: list[StagedFile]


def account_documents(
    checkpoints: CheckpointStore,
    counts: DocumentCounts,
    partitions: Sequence[Partition],
    changes: FileChanges,
    mask: MaskSettings,
) -> DocumentChanges:
    """`partitions` are all the run's published rows, with the update's overlays."""
    if not any(partition.overlays for partition in partitions):
        return DocumentChanges(Counter(), counts.cut, [])
    dropped_tables = changes.list_tables(DROPPED_PATHS)
    # A directory of Parquet files must have one schema, and the run may be from an earlier version.
    dropped_schema = (
        parquet.read_schema(dropped_tables[0].partition.url) if dropped_tables else schema.DROPPED
    )
    task_count = max(1, math.ceil(counts.rows / ROWS_PER_TASK))
    cut_urls = [
        table.partition.url for table in changes.list_tables(r"cuts/part-.*") if table.partition.row_count
    ]
    items: list[list[Partition] | str] = [*group_partitions(partitions), *cut_urls]
    results = (
        checkpoints.runner.map_partitions(functools.partial(_send_rows, task_count, mask), items)
        .shuffle_and_map(task_count, _account_rows, f"{checkpoints.directory}/dropped", dropped_schema)
        .collect_results("Counting documents")
    )
    task_changes = [result for _, result in sorted(results, key=lambda indexed_result: indexed_result[0])]
    return DocumentChanges(
        outcome_counts=sum((change.outcome_counts for change in task_changes), Counter()),
        cut_document_count=sum(change.cut_document_count for change in task_changes),
        dropped_files=[file for change in task_changes for file in change.dropped_files],
    )


def _send_rows(task_count: int, mask: MaskSettings, item: list[Partition] | str) -> Iterator[Message]:
    batches = _iter_cut_records(item) if isinstance(item, str) else _iter_affected_rows(item, mask)
    routed_batches = (
        ((hash_strings(batch["origin"], 0, "update") % np.uint64(task_count)).astype(np.int32), batch)
        for batch in batches
    )
    return partition_batches(routed_batches, task_count)


def _iter_cut_records(url: str) -> Iterator[pa.RecordBatch]:
    for cuts in parquet.iter_row_groups(url, ["id", "origin"]):
        yield schema.build_batch(_ROWS, len(cuts), id=cuts["id"], origin=cuts["origin"], is_cut_record=True)


def _iter_affected_rows(partitions: list[Partition], mask: MaskSettings) -> Iterator[pa.RecordBatch]:
    for partition in partitions:
        for _, batch in partition.iter_rows([*_COPIED_COLUMNS, "pieces"]):
            is_cut = batch["pieces"].is_valid()
            is_segment = to_bool_array(pc.match_substring_regex(batch["id"], SEGMENT_SUFFIX))
            columns = {name: batch[name] for name in _COPIED_COLUMNS}
            rows = schema.build_batch(_ROWS, len(batch), **columns, is_cut=is_cut)
            rows = rows.filter(~is_kept(batch) | to_bool_array(is_cut) | is_segment)
            yield schema.replace_columns(
                rows, url=mask_urls(rows["url"], mask)
            )  # documents/ has the original


def _account_rows(
    directory: str, dropped_schema: pa.Schema, task_index: int, batches: InputBatches
) -> Iterator[Message]:
    sort_keys = [("origin", "ascending"), ("id", "ascending")]
    rows = parquet.concat_batches(_ROWS, batches).sort_by(sort_keys).to_pylist()
    dropped_rows = []
    cut_document_count = 0
    for (_, document_id), segments in _group_segments(rows).items():
        kept_segments = [row for row in segments if row["reason"] is None]
        if not kept_segments:
            dropped_rows.append(segments[0] | {"id": document_id, "stage": UPDATE_STAGE})
        cut_document_count += any(row["is_cut"] or row["id"] != document_id for row in kept_segments)
    files = []
    if dropped_rows:
        url = f"{directory}/{task_index}.parquet"
        dropped = pa.RecordBatch.from_pylist(dropped_rows, dropped_schema)
        files.append(StagedFile(url, parquet.write_batches(url, dropped_schema, [dropped], published=True)))
    outcome_counts = Counter(Outcome(row["source"], row["stage"], row["reason"]) for row in dropped_rows)
    yield DRIVER, (task_index, DocumentChanges(outcome_counts, cut_document_count, files))


def _group_segments(rows: list[_Row]) -> dict[tuple[str, str], list[_Row]]:
    """Return the rows by their document's origin and id. A segment that was an input is a document itself."""
    cut_documents = {(row["origin"], row["id"]) for row in rows if row["is_cut_record"]}
    rows_by_document = defaultdict(list)
    for row in rows:
        if not row["is_cut_record"]:
            keys = [(row["origin"], enclosing_id) for enclosing_id in list_enclosing_ids(row["id"])]
            rows_by_document[next((key for key in keys if key in cut_documents), keys[-1])].append(row)
    return rows_by_document
