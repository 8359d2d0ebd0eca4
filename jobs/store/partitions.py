"""Partitions of the corpus: a file of text that is written once, and the overlays of later stages.

An overlay is a small table with a `row` column and any columns of ROWS. Its non-null values replace the
partition's, so a stage that only scores or drops documents never copies their text.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.attributes import (
    ENCODED_ATTRIBUTES,
    AttributeTypes,
    encode_attributes_column,
    merge_attribute_types,
)
from corpus.io import parquet
from corpus.schema import to_bool_array
from jobs.spark.runner import group_by_weight
from jobs.spark.task import report_progress
from jobs.store.cache_keys import compute_cache_key
from jobs.store.partition_files import iter_partition_file

MAX_PARTITION_BYTES = 64 << 20
SEGMENT_OFFSETS = pa.list_(pa.int64())  # the start and end of each segment, in bytes

ANNOTATED_DOCUMENTS = schema.DOCUMENTS.append(ENCODED_ATTRIBUTES)
ROWS = pa.schema(
    [
        *ANNOTATED_DOCUMENTS,
        ("stage", pa.string()),  # with `reason`, null while the document is kept
        ("reason", pa.string()),
        ("duplicate_of", pa.string()),
        ("similarity", pa.float64()),
        ("matches_against", pa.bool_()),  # `duplicate_of` is a document of --against
        ("size", pa.int64()),  # bytes as read: of a page's markup, or of a document's text
        ("removed_bytes", pa.int64()),  # by which `dedup.paragraphs` shortened `text`
        ("shares_band", pa.bool_()),  # such a document cannot be in the validation split
        ("pieces", SEGMENT_OFFSETS),  # the segments that remain of a document that was cut
    ]
)
OVERLAY = ROWS.append(pa.field("row", pa.int32()))

_ROW_WEIGHT = 100  # processing a row costs about as much as this many bytes of text
_TARGET_GROUP_COUNT = 32
_MIN_GROUP_WEIGHT = 16 << 20
_MAX_GROUP_WEIGHT = 256 << 20


@dataclasses.dataclass(frozen=True)
class Partition:
    key: str  # identifies the text and its overlays, wherever they are stored
    url: str
    row_count: int
    text_bytes: int  # before any overlay
    overlays: tuple[str, ...] = ()
    # Identifies the document at each row index, whichever of them `languages` and the block lists dropped.
    input_key: str = ""
    attribute_types: AttributeTypes = dataclasses.field(default_factory=dict, compare=False)  # of the corpus

    def get_cache_key(self) -> str:
        return self.key

    @property
    def weight(self) -> int:
        """The cost of processing it, in bytes of text."""
        return self.text_bytes + _ROW_WEIGHT * self.row_count

    def add_overlay(self, url: str | None) -> Partition:
        """Return the partition with the overlay at `url`, whose file name must contain its checkpoint's key.

        `url` is None if the stage changed no row of the partition.
        """
        if url is None:
            return self
        key = compute_cache_key(self.key, url.rpartition("/")[2])
        return dataclasses.replace(self, key=key, overlays=(*self.overlays, url))

    def add_attribute_types(self, types: AttributeTypes) -> Partition:
        merged_types = merge_attribute_types([self.attribute_types, types])
        if merged_types == self.attribute_types:
            return self
        key = compute_cache_key(self.key, merged_types)
        return dataclasses.replace(self, key=key, attribute_types=merged_types)

    def has_overlay_column(self, name: str) -> bool:
        """Return whether a stage has replaced a value in the column `name`."""
        for url in self.overlays:
            with parquet.open_table(url) as file:
                if name in file.schema_arrow.names:
                    return True
        return False

    def find_changed_rows(self, earlier: Partition, columns: Sequence[str]) -> np.ndarray:
        """Return the sorted rows in which an overlay that was added to `earlier` sets any of `columns`."""
        changed_rows = [np.empty(0, np.int64)]
        for overlay in _start_overlay_reads(self.overlays[len(earlier.overlays) :], columns):
            for values in overlay.columns[1:]:
                changed_rows.append(overlay["row"].filter(values.is_valid()).to_numpy())
        return np.unique(np.concatenate(changed_rows))

    def iter_rows(
        self, columns: Sequence[str] = ROWS.names, selected_rows: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        """Yield row indices and their batches, dropped rows included. `selected_rows` must be sorted."""
        output_schema = pa.schema([ROWS.field(name) for name in columns])
        overlay_reads = _start_overlay_reads(self.overlays, columns)
        overlays: list[pa.RecordBatch] = []
        for row_range, stored in iter_partition_file(self.url, columns, selected_rows):
            overlays += overlay_reads  # they were read while the file was opened
            stored = encode_attributes_column(stored)  # if the file is published
            arrays = dict(zip(stored.schema.names, stored.columns, strict=True))
            batch = schema.build_batch(output_schema, len(row_range), **arrays)
            for overlay in overlays:
                batch = _apply_overlay(batch, row_range.start, overlay)
            if selected_rows is None:
                yield np.arange(row_range.start, row_range.stop), batch
                if "text" in columns:
                    report_progress(self.weight * len(batch) / self.row_count)
            else:
                rows = selected_rows[slice(*selected_rows.searchsorted([row_range.start, row_range.stop]))]
                yield rows, batch.take(rows - row_range.start)

    def iter_kept_rows(
        self, columns: Sequence[str] = schema.DOCUMENTS.names
    ) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        """Yield row indices and non-empty batches of the documents that no stage has dropped."""
        for rows, batch in self.iter_rows([*columns, "reason"]):
            rows, batch = select_rows(rows, batch, is_kept(batch))
            if len(rows):
                yield rows, batch.drop_columns(["reason"])


def is_kept(batch: pa.RecordBatch) -> np.ndarray:
    return to_bool_array(batch["reason"].is_null())


def select_rows(
    rows: np.ndarray, batch: pa.RecordBatch, mask: np.ndarray
) -> tuple[np.ndarray, pa.RecordBatch]:
    """Return `rows` and `batch` filtered by `mask`, without a copy if it selects everything."""
    return (rows, batch) if mask.all() else (rows[mask], batch.filter(mask))


def get_text_sizes(batch: pa.RecordBatch) -> np.ndarray:
    return np.asarray(pc.binary_length(batch["text"]).fill_null(0).to_numpy(), np.int64)


def build_overlay(stage: str, rows: np.ndarray, **columns: object) -> pa.RecordBatch:
    """Return a batch of an overlay. Rows with a `reason` are marked as dropped by `stage`."""
    batch = schema.build_batch(OVERLAY, len(rows), row=rows.astype(np.int32), **columns)
    return schema.replace_columns(batch, stage=pc.if_else(batch["reason"].is_valid(), stage, None))


def write_overlay(url: str, batches: Sequence[pa.RecordBatch]) -> bool:
    """Write `batches` in row order without their all-null columns. Returns False if they have no rows."""
    overlay = parquet.concat_batches(OVERLAY, batches).sort_by("row")
    if not len(overlay):
        return False
    overlay = overlay.select([name for name in OVERLAY.names if overlay[name].null_count < len(overlay)])
    parquet.write_batches(url, overlay.schema, [overlay])
    return True


def expand_segments(batch: pa.RecordBatch) -> tuple[np.ndarray, pa.RecordBatch]:
    """Return the published rows, one for each segment of a cut document, after their indices in `batch`."""
    documents = batch.select([name for name in ANNOTATED_DOCUMENTS.names if name in batch.schema.names])
    is_cut = to_bool_array(batch["pieces"].is_valid())
    if not is_cut.any():
        return np.arange(len(batch)), documents
    segment_counts = batch["pieces"].value_lengths().fill_null(2).to_numpy() // 2
    parent_rows = np.repeat(np.arange(len(batch)), segment_counts)
    ids = []
    texts = []
    for row in np.flatnonzero(is_cut):
        text = batch["text"][row].as_buffer()
        offsets = batch["pieces"][row].as_py()
        for index, (start, end) in enumerate(zip(offsets[::2], offsets[1::2], strict=True)):
            ids.append(f"{batch['id'][row].as_py()}#{index}")
            texts.append(text[start:end].to_pybytes().decode())
    documents = documents.take(parent_rows)
    is_segment = is_cut[parent_rows]
    return parent_rows, schema.replace_columns(
        documents,
        id=pc.replace_with_mask(documents["id"], is_segment, pa.array(ids)),
        text=pc.replace_with_mask(documents["text"], is_segment, pa.array(texts)),
    )


def get_corpus_attribute_types(partitions: Sequence[Partition]) -> AttributeTypes:
    return partitions[0].attribute_types if partitions else {}


def get_weights(partitions: Sequence[Partition]) -> list[int]:
    return [partition.weight for partition in partitions]


def group_partitions(partitions: Sequence[Partition]) -> list[list[Partition]]:
    """Return the adjacent partitions that make up each published file, whatever the number of cores."""
    weights = get_weights(partitions)
    return group_by_weight(partitions, weights, choose_group_weight(sum(weights))) or [[]]


def choose_group_weight(total_weight: float) -> float:
    return min(max(total_weight / _TARGET_GROUP_COUNT, _MIN_GROUP_WEIGHT), _MAX_GROUP_WEIGHT)


def _start_overlay_reads(urls: Sequence[str], columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """Return the overlays, which threads read concurrently: each takes several requests on S3."""
    pool = ThreadPoolExecutor(max(1, len(urls)))
    overlays = pool.map(lambda url: _read_overlay(url, columns), urls)
    pool.shutdown(wait=False)
    return overlays


def _read_overlay(url: str, columns: Sequence[str]) -> pa.RecordBatch:
    with parquet.open_table(url) as file:
        stored_columns = [name for name in file.schema_arrow.names if name in columns]
        return parquet.to_record_batch(file.read(["row", *stored_columns], use_threads=False))


def _apply_overlay(batch: pa.RecordBatch, first_row: int, overlay: pa.RecordBatch) -> pa.RecordBatch:
    rows = overlay["row"].to_numpy()
    start, stop = rows.searchsorted([first_row, first_row + len(batch)])
    replacements = {}
    for name in overlay.schema.names[1:]:
        values = overlay[name][start:stop]
        if values.null_count == len(values):
            continue
        if len(values) < len(batch):
            indices = np.full(len(batch), -1)
            indices[rows[start:stop] - first_row] = np.arange(len(values))
            values = values.take(pa.array(indices, mask=indices < 0))
        replacements[name] = pc.coalesce(values, batch[name]) if values.null_count else values
    return schema.replace_columns(batch, **replacements) if replacements else batch
