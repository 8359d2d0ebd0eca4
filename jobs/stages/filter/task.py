"""The filter stage's Spark task: passes one partition through the filters, and writes an overlay."""

import dataclasses
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus.attributes import (
    AttributeTypes,
    decode_attributes_column,
    encode_attributes,
    get_attribute_types,
    get_attributes,
    merge_attribute_types,
)
from corpus.schema import CRAWL_SOURCE, to_bool_array
from corpus.structured_records import is_structured
from filters.annotations import AnnotatingFilter
from filters.base import DocumentFilter, FilterResult
from filters.quality_filter import NO_SCORE_REASON
from filters.scorers import devices
from filters.structured_rewrites import realign_fields
from jobs.stages.filter.annotation_cache import AnnotationCache
from jobs.store.partitions import ANNOTATED_DOCUMENTS, Partition, build_overlay, select_rows, write_overlay

STAGE_NAME = "filter"


@dataclasses.dataclass(frozen=True)
class FilterInput:
    partition: Partition
    annotation_urls: Sequence[str] = ()  # they save work and change no result

    def get_cache_key(self) -> str:
        return self.partition.key


class FilterTaskResult(TypedDict):
    has_overlay: bool
    scored_count: int  # crawled documents that were kept and have a score
    unscored_count: int  # documents that were dropped for having no score
    attribute_types: AttributeTypes


def is_crawled(documents: pa.RecordBatch) -> np.ndarray:
    """Return a mask of the documents that every filter applies to. The others are curated."""
    return to_bool_array(pc.equal(documents["source"], CRAWL_SOURCE))


def filter_partition(
    filters: Sequence[DocumentFilter], item: FilterInput, path_prefix: str
) -> FilterTaskResult:
    """Write each document's language, score, attributes, drop reason and modified text as an overlay."""
    from filters.language import fill_languages  # imports Numba, which `crawlmill explain` does not need

    _register_task_resources()
    partition = item.partition
    crawl_chain = _FilterChain(filters, item, path_prefix)
    curated_filters = [entry for entry in filters if entry.applies_to_curated_sources]
    curated_chain = _FilterChain(curated_filters, item, path_prefix)
    try:
        for rows, batch in partition.iter_kept_rows(ANNOTATED_DOCUMENTS.names):
            documents = fill_languages(decode_attributes_column(batch, partition.attribute_types))
            crawled_mask = is_crawled(documents)
            crawl_chain.filter_rows(*select_rows(rows, documents, crawled_mask))
            curated_chain.filter_rows(*select_rows(rows, documents, ~crawled_mask))
    finally:  # an error in a later filter must not discard the scores
        crawl_chain.save_annotations()
    return FilterTaskResult(
        has_overlay=write_overlay(f"{path_prefix}.parquet", crawl_chain.overlays + curated_chain.overlays),
        scored_count=crawl_chain.scored_count,
        unscored_count=crawl_chain.unscored_count,
        attribute_types=crawl_chain.attribute_types,
    )


def _register_task_resources() -> None:
    """Tell the scorers, which do not import Spark, the GPUs of the current task."""
    from pyspark import TaskContext

    if context := TaskContext.get():
        gpus = context.resources().get("gpu")
        devices.register_task(context.partitionId(), gpus.addresses if gpus else [])


class _FilterChain:
    """Each filter receives only the documents that earlier ones kept."""

    def __init__(self, filters: Sequence[DocumentFilter], item: FilterInput, path_prefix: str) -> None:
        self._filters = filters
        self._caches = {
            index: AnnotationCache(entry, item.partition, item.annotation_urls, path_prefix)
            for index, entry in enumerate(filters)
            if isinstance(entry, AnnotatingFilter) and entry.get_annotator() is not None
        }
        self.overlays: list[pa.RecordBatch] = []
        self.scored_count = 0
        self.unscored_count = 0
        self.attribute_types: AttributeTypes = {}

    def filter_rows(self, rows: np.ndarray, documents: pa.RecordBatch) -> None:
        """Add the overlays for one batch."""
        input_texts = documents["text"]
        modified_texts = pa.nulls(len(rows), pa.string())  # null where the text is the partition's
        for index in range(len(self._filters)):
            if not len(rows):
                return
            result = self._run_filter(index, rows, documents, modified_texts)
            if not result.documents["text"].equals(documents["text"]):
                result = realign_fields(self._filters[index], documents, result)
                texts = result.documents["text"]
                modified_texts = pc.if_else(pc.equal(texts, input_texts), None, texts)
            documents = result.documents
            types = get_attribute_types(documents.schema)
            self.attribute_types = merge_attribute_types([self.attribute_types, types])
            is_dropped = to_bool_array(result.reasons.is_valid())
            if is_dropped.any():
                reasons = result.reasons.drop_null()
                self._add_overlay(
                    rows[is_dropped], documents.drop_columns(["text"]).filter(is_dropped), reasons
                )
                self.unscored_count += pc.equal(reasons, NO_SCORE_REASON).true_count
                is_unmodified = modified_texts.null_count == len(rows)
                rows, documents = select_rows(rows, documents, ~is_dropped)
                input_texts = documents["text"] if is_unmodified else input_texts.filter(~is_dropped)
                modified_texts = modified_texts.filter(~is_dropped)
        self._add_overlay(rows, documents, texts=modified_texts)
        self.scored_count += pc.count(documents["quality"]).as_py()

    def save_annotations(self) -> None:
        for cache in self._caches.values():
            cache.save_annotations()

    def _run_filter(
        self, index: int, rows: np.ndarray, documents: pa.RecordBatch, modified_texts: pa.Array
    ) -> FilterResult:
        document_filter = self._filters[index]
        if index not in self._caches or not isinstance(document_filter, AnnotatingFilter):
            return document_filter.filter_batch(documents)
        changes = modified_texts
        if not document_filter.reads_only_text:
            attributes = encode_attributes(get_attributes(documents), len(rows))
            scores = documents["quality"].cast(pa.string())
            changes = pc.binary_join_element_wise(scores, attributes, changes, "\n", null_handling="replace")
        annotations = self._caches[index].annotate_rows(rows, documents, changes)
        return document_filter.apply_annotations(documents, annotations)

    def _add_overlay(
        self,
        rows: np.ndarray,
        documents: pa.RecordBatch,
        reasons: pa.Array | None = None,
        texts: pa.Array | None = None,
    ) -> None:
        columns = {name: documents[name] for name in ("language", "language_score", "quality")}
        if texts is not None and texts.null_count < len(texts):
            has_new_layout = to_bool_array(texts.is_valid()) & is_structured(documents["metadata"])
            columns["metadata"] = pc.if_else(has_new_layout, documents["metadata"], None)
        attributes = encode_attributes(get_attributes(documents), len(rows))
        self.overlays.append(
            build_overlay(STAGE_NAME, rows, **columns, attributes=attributes, reason=reasons, text=texts)
        )
