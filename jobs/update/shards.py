"""Rewrites the files of documents/ or shards/ that have a dropped or cut row, and their signatures."""

import contextlib
import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.artifacts import Artifact
from corpus.io import parquet
from corpus.io.filesystem import FileEntry
from corpus.manifest import TokenizerSummary
from corpus.schema import to_bool_array
from corpus.tokens.tokenizer import encode_texts
from dedup.minhash import SIGNATURES, MinHasher
from filters.pii import mask_pii
from filters.settings import MaskSettings
from jobs.store.partitions import Partition, expand_segments, get_text_sizes, is_kept
from jobs.update.staging import TaskFiles
from jobs.update.stored_run import PublishedTable


@dataclasses.dataclass(frozen=True)
class RewriteResult:
    files: TaskFiles
    source_deltas: dict[str, dict[str, int]]  # the change in `documents` and `tokens`, by source
    masked_counts: dict[str, int]


class _RewrittenBatch(NamedTuple):
    stored: pa.RecordBatch
    updated: pa.RecordBatch  # with the stored schema, whichever version wrote it
    masked_counts: dict[str, int]


@dataclasses.dataclass(frozen=True)
class ShardRewriter:
    """Keeps the rows in their order and split. A cut row's segments take its position."""

    mask: MaskSettings
    tokenizer: TokenizerSummary | None  # None for documents/
    tokenizer_file: Artifact | None  # None if no row is cut
    hasher: MinHasher | None  # None if the run has no signatures
    retained_path: str  # is written even if empty, so that readers find the schema

    def rewrite_table(self, table: PublishedTable, path_prefix: str) -> RewriteResult:
        signatures_path = f"signatures/{table.path.rpartition('/')[2]}"
        schemas = {table.path: parquet.read_schema(table.partition.url)}
        if self.hasher:
            schemas[signatures_path] = SIGNATURES
        source_deltas = defaultdict[str, Counter[str]](Counter)
        masked_counts = Counter[str]()
        text_bytes = 0
        token_count = 0
        with contextlib.ExitStack() as stack:
            writers = {
                path: stack.enter_context(parquet.open_writer(f"{path_prefix}/{path}", table_schema, True))
                for path, table_schema in schemas.items()
            }
            for stored, updated, batch_masked_counts in self._iter_batches(table.partition):
                if self.hasher and len(updated):
                    rows = writers[table.path].row_count + np.arange(len(updated))
                    writers[signatures_path].write(self.hasher.compute_signature_batch(rows, updated))
                writers[table.path].write(updated)
                text_bytes += int(get_text_sizes(updated).sum())
                masked_counts.update(batch_masked_counts)
                if self.tokenizer:
                    for source, counts in _count_by_source(stored).items():
                        source_deltas[source].subtract(counts)
                    for source, counts in _count_by_source(updated).items():
                        source_deltas[source].update(counts)
                        token_count += counts["tokens"]
        entries: dict[str, FileEntry] = {path: writer.get_entry() for path, writer in writers.items()}
        entries[table.path]["text_bytes"] = text_bytes
        if self.tokenizer:
            entries[table.path]["tokens"] = token_count
        is_published = writers[table.path].row_count or table.path == self.retained_path
        files = {path: entry if is_published else None for path, entry in entries.items()}
        return RewriteResult(files, dict(source_deltas), masked_counts)

    def _iter_batches(self, partition: Partition) -> Iterator[_RewrittenBatch]:
        stored_batches = filter(len, parquet.iter_row_groups(partition.url))
        for stored, (_, batch) in zip(stored_batches, partition.iter_rows(), strict=True):
            kept_rows = np.flatnonzero(is_kept(batch))
            kept = batch.take(kept_rows)
            parent_rows, documents = expand_segments(kept)
            updated = stored.take(kept_rows[parent_rows])
            updated = schema.replace_columns(updated, id=documents["id"], text=documents["text"])
            is_segment = to_bool_array(kept["pieces"].is_valid())[parent_rows]
            if self.tokenizer and is_segment.any():
                yield _RewrittenBatch(stored, *self._tokenize_segments(updated, is_segment))
            else:
                yield _RewrittenBatch(stored, updated, {})

    def _tokenize_segments(
        self, batch: pa.RecordBatch, is_segment: np.ndarray
    ) -> tuple[pa.RecordBatch, dict[str, int]]:
        """Mask and tokenize the segments. A cut can turn the rest of a version number into an IP address."""
        assert self.tokenizer and self.tokenizer_file
        segments = batch.filter(is_segment)
        texts, masked_counts = mask_pii(segments["text"], self.mask)
        token_ids = encode_texts(
            self.tokenizer_file.url, texts, self.tokenizer.start_id, self.tokenizer.end_id
        )
        segments = schema.replace_columns(segments, text=texts, input_ids=token_ids)
        indices = np.arange(len(batch))
        indices[is_segment] = len(batch) + np.arange(len(segments))
        return pa.concat_batches([batch, segments]).take(indices), masked_counts


def _count_by_source(batch: pa.RecordBatch) -> dict[str, dict[str, int]]:
    lengths = pa.table({"source": batch["source"], "tokens": pc.list_value_length(batch["input_ids"])})
    totals = lengths.group_by("source", use_threads=False).aggregate([([], "count_all"), ("tokens", "sum")])
    return {
        row["source"]: {"documents": row["count_all"], "tokens": row["tokens_sum"]}
        for row in totals.to_pylist()
    }
