"""Filters that call a model or user code, whose results are stored apart from the decisions."""

import abc
from typing import ClassVar

import pyarrow as pa

from corpus import schema
from corpus.attributes import ENCODED_ATTRIBUTES
from filters.base import DocumentFilter, FilterResult

# `text` is null where it is unchanged. `attributes` has only the filter's own.
ANNOTATIONS = pa.schema(
    [
        schema.DOCUMENTS.field("quality"),
        schema.DOCUMENTS.field("text"),
        schema.DROPPED.field("reason"),
        ENCODED_ATTRIBUTES,
    ]
)


class AnnotatingFilter(DocumentFilter):
    """The filter stage stores each document's annotation, and computes it again only if its input differs."""

    reads_only_text: ClassVar[bool]
    """If true, annotations depend on no other column, and do not quote the text."""

    @abc.abstractmethod
    def get_annotator(self) -> object | None:
        """Return everything that `annotate_batch` reads, as its cache key, or None to store nothing."""

    @abc.abstractmethod
    def annotate_batch(self, documents: pa.RecordBatch) -> pa.RecordBatch:
        """Return a row of ANNOTATIONS for each of `documents`."""

    @abc.abstractmethod
    def apply_annotations(self, documents: pa.RecordBatch, annotations: pa.RecordBatch) -> FilterResult:
        """Return the decisions for `documents`, from the results of `annotate_batch`."""

    def filter_batch(self, documents: pa.RecordBatch) -> FilterResult:
        return self.apply_annotations(documents, self.annotate_batch(documents))
