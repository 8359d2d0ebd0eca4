"""Selects the documents whose origins have the smallest seeded hashes, which is a uniform sample.

It does not depend on the files' layout, and is a prefix of every larger sample with the same seed. DuckDB's
reservoir sampling has neither property.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.errors import CrawlmillError
from corpus.expressions import RowExpression
from corpus.hashing import hash_strings
from corpus.io import parquet
from corpus.manifest import RunManifest
from jobs.ablation.published_rows import (
    READ_THREAD_COUNT,
    ROW_BITS,
    PublishedFiles,
    Row,
    get_run_manifest,
    join_segments,
    list_kept_files,
)
from jobs.store.run_reader import Run, iter_batches, translate_parquet_errors


@dataclasses.dataclass(frozen=True)
class SampleRequest:
    count: int
    seed: int
    is_dropped: bool = False
    reasons: Sequence[str] = ()  # of dropped documents; empty for any reason
    predicate: str | None = None


@dataclasses.dataclass(frozen=True)
class DocumentSample:
    documents: list[Row]  # in the order of their hashes
    matching_row_count: int


@dataclasses.dataclass
class _Candidates:
    """The rows with the `max_count` smallest distinct hashes. The segments of a document share one hash."""

    max_count: int
    hashes: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint64))
    positions: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))
    row_count: int = 0  # of all the rows that were offered

    def add_rows(self, hashes: np.ndarray, positions: np.ndarray, row_count: int) -> None:
        hashes = np.concatenate([self.hashes, hashes])
        order = np.argsort(hashes, kind="stable")
        if len(order):
            max_hash = np.unique(hashes)[: self.max_count][-1]
            order = order[hashes[order] <= max_hash]
        self.hashes = hashes[order]
        self.positions = np.concatenate([self.positions, positions])[order]
        self.row_count += row_count


def sample_documents(run: Run, request: SampleRequest) -> DocumentSample:
    """Return up to `request.count` documents. Text is scanned only if the predicate reads it."""
    _check_reasons(run.directory, get_run_manifest(run), request.reasons)
    files = PublishedFiles(run.list_files("dropped") if request.is_dropped else list_kept_files(run))
    predicate = None
    if request.predicate is not None and files.urls:
        file_schema = _read_schema(files.urls[0], request.is_dropped)
        predicate = RowExpression.from_sql("--where", request.predicate, "BOOLEAN", file_schema)
    candidates = _Candidates(request.count)
    with ThreadPoolExecutor(READ_THREAD_COUNT) as pool:
        scan_file = functools.partial(_scan_file, request, predicate)
        for result in pool.map(scan_file, enumerate(files.urls), buffersize=2 * READ_THREAD_COUNT):
            candidates.add_rows(result.hashes, result.positions, result.row_count)
    positions = candidates.positions.tolist()
    rows = files.read_rows(positions)
    groups = itertools.groupby(zip(candidates.hashes.tolist(), positions, strict=True), lambda item: item[0])
    documents = [join_segments([rows[position] for _, position in group]) for _, group in groups]
    return DocumentSample(documents, candidates.row_count)


def _check_reasons(directory: str, manifest: RunManifest, reasons: Sequence[str]) -> None:
    run_reasons = list(dict.fromkeys(reason for stage in manifest.stages for reason in stage.dropped))
    for reason in reasons:
        if reason not in run_reasons:
            remedy = f"Its reasons are {', '.join(run_reasons):.600}." if run_reasons else "It dropped none."
            raise CrawlmillError(f"{directory} dropped no document for the reason {reason!r}.\n{remedy}")


def _read_schema(url: str, is_dropped: bool) -> pa.Schema:
    """Return the file's schema, with the optional columns that an earlier release did not write."""
    with translate_parquet_errors(url), parquet.open_table(url) as file:
        empty_batch = pa.RecordBatch.from_pylist([], file.schema_arrow)
    names = () if is_dropped else schema.DOCUMENTS.names
    return schema.fill_optional_columns(empty_batch, names).schema


def _scan_file(
    request: SampleRequest, predicate: RowExpression | None, indexed_url: tuple[int, str]
) -> _Candidates:
    file_index, url = indexed_url
    columns = ["origin", *(["reason"] if request.reasons else ()), *(predicate.columns if predicate else ())]
    candidates = _Candidates(request.count)
    first_position = file_index << ROW_BITS
    for batch in iter_batches(url, list(dict.fromkeys(columns))):
        positions = first_position + np.arange(len(batch))
        first_position += len(batch)
        if request.reasons:
            has_reason = schema.to_bool_array(pc.is_in(batch["reason"], pa.array(request.reasons)))
            batch = batch.filter(has_reason)
            positions = positions[has_reason]
        if predicate and len(batch):
            is_match = schema.to_bool_array(predicate.evaluate_batch(batch))
            batch = batch.filter(is_match)
            positions = positions[is_match]
        candidates.add_rows(hash_strings(batch["origin"], request.seed, "sample"), positions, len(batch))
    return candidates
