"""Nulls the text and the string attributes of rows that are already in dropped/ or history/."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from contamination.ngrams.scan import SCANNED_COLUMNS
from corpus import schema
from corpus.attributes import get_text_attributes, redact_text
from corpus.io import parquet
from corpus.structured_records import build_paragraph_layout
from dedup.keys import is_in_sorted
from jobs.stages.base import TextScreen
from jobs.store.checkpoints import CheckpointStore
from jobs.update.staging import FileChanges, TaskFiles
from jobs.update.stored_run import ALL_DROPPED_PATHS, PublishedTable


def redact_benchmark_text(checkpoints: CheckpointStore, screen: TextScreen, changes: FileChanges) -> None:
    """Stage the dropped tables without the text that `screen` matches: `clean` covers every column."""
    task = functools.partial(_redact_matches, screen)
    tables = changes.list_tables(ALL_DROPPED_PATHS)
    weights = [table.partition.weight for table in tables]
    for checkpoint in checkpoints.map_items("redact", "Scanning dropped text", task, tables, weights):
        changes.add_files(checkpoint.path_prefix, checkpoint.result)


def redact_rows(table: PublishedTable, sorted_rows: np.ndarray, path_prefix: str) -> TaskFiles:
    """Write `table` with `sorted_rows` redacted, unless that would change nothing."""
    url = table.partition.url
    table_schema = parquet.read_schema(url)
    if not (len(sorted_rows) and _has_text(table_schema)):
        return {}

    def iter_redacted_batches() -> Iterator[pa.RecordBatch]:
        offset = 0
        for batch in parquet.iter_row_groups(url):
            yield redact_text(batch, is_in_sorted(offset + np.arange(len(batch)), sorted_rows))
            offset += len(batch)

    entry = parquet.write_batches(f"{path_prefix}/{table.path}", table_schema, iter_redacted_batches(), True)
    return {table.path: entry}


def _has_text(table_schema: pa.Schema) -> bool:
    return "text" in table_schema.names or bool(get_text_attributes(schema.build_batch(table_schema, 0)))


def _redact_matches(screen: TextScreen, table: PublishedTable, path_prefix: str) -> TaskFiles:
    if not _has_text(parquet.read_schema(table.partition.url)):
        return {}
    matched_rows = [np.empty(0, np.int64)]
    for rows, batch in table.partition.iter_rows(SCANNED_COLUMNS):
        texts = batch["text"].fill_null("")
        layouts = list(map(build_paragraph_layout, texts.to_pylist()))  # dropped/ has no `metadata`
        matched_rows.append(rows[screen(schema.replace_columns(batch, text=texts, metadata=layouts))])
    return redact_rows(table, np.unique(np.concatenate(matched_rows)), path_prefix)
