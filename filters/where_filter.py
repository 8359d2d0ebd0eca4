"""The filter for the `where` setting."""

import dataclasses
import re
from collections.abc import Mapping
from typing import ClassVar, Self

import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.attributes import AttributeTypes, add_attributes_field, cast_attributes
from corpus.errors import CrawlmillError
from corpus.expressions import RowExpression
from filters.base import DocumentFilter, FilterContext, FilterResult, build_reasons

WHERE_REASON = "where"

_ATTRIBUTE_PATTERN = re.compile(r"""\battributes"?\s*[.\[,]\s*["']?(\w+)""", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class WhereFilter(DocumentFilter):
    """Keeps the documents for which the predicate is true. As in SQL, null is not true."""

    drop_reasons: ClassVar[Mapping[str, str]] = {WHERE_REASON: "The where predicate is false or null for it."}

    predicate: RowExpression
    visible_types: AttributeTypes  # `null` for an attribute that a user step has yet to return

    @classmethod
    def create_filters(cls, context: FilterContext) -> list[Self]:
        sql = context.settings.where
        if sql is None:
            return []
        types = dict(context.attribute_types)
        known_names = {name.lower() for name in types}
        new_names = sorted({name.lower() for name in _ATTRIBUTE_PATTERN.findall(sql)} - known_names)
        if context.settings.steps:  # their attributes are checked against the first batch
            types |= dict.fromkeys(new_names, "null")
        try:
            visible_schema = add_attributes_field(schema.SHARDS, types)
            listed_columns = add_attributes_field(schema.DOCUMENTS, types).names
            predicate = RowExpression.from_sql("where", sql, "BOOLEAN", visible_schema, listed_columns)
        except CrawlmillError:
            if types or not new_names:
                raise
            raise CrawlmillError(
                f"where reads attributes.{new_names[0]}, but this run has no attributes.\n"
                "Set rules.annotate, or add a step that returns it."
            ) from None
        if "input_ids" in predicate.columns:
            raise CrawlmillError(
                "where reads input_ids, but documents are tokenized after they are filtered.\n"
                "Use length(text), or select by tokens with mix --repeat '(len(input_ids) > 100)::int'."
            )
        return [cls(predicate, types)]

    @property
    def applies_to_curated_sources(self) -> bool:
        """`source` is the same for all crawled documents, so a predicate that reads it means every source."""
        return "source" in self.predicate.columns

    def filter_batch(self, documents: pa.RecordBatch) -> FilterResult:
        columns = documents
        if documents["source"][0].as_py() != schema.CRAWL_SOURCE:  # no other filter has annotated these
            columns = cast_attributes(documents, self.visible_types)
        is_kept = self.predicate.evaluate_batch(columns).fill_null(False)
        return FilterResult(documents, build_reasons(pc.invert(is_kept), WHERE_REASON))
