"""Builds the rows of dropped/, without any text that must not be published."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.attributes import (
    ATTRIBUTES_COLUMN,
    AttributeTypes,
    add_attributes_field,
    has_text_attributes,
    redact_text,
)
from corpus.structured_records import is_structured
from filters.blocklist import LIST_REASONS
from filters.identifier_masking import IdentifierMasker
from filters.pii import mask_pii
from jobs.stages.base import TextScreen
from jobs.store.published_attributes import publish_attributes


@dataclasses.dataclass(frozen=True)
class DroppedRowBuilder:
    includes_text: bool
    attribute_types: AttributeTypes
    masker: IdentifierMasker
    screens: Sequence[TextScreen]
    has_block_list: bool = False

    def find_blocked_copies(self, batch: pa.RecordBatch) -> np.ndarray:
        """Return a mask of the rows that may copy a blocked document of --against, whose URL is unknown."""
        return schema.to_bool_array(batch["matches_against"]) & self.has_block_list

    def get_schema(self) -> pa.Schema:
        text_fields = [schema.DOCUMENTS.field("text")] if self.includes_text else []
        return add_attributes_field(pa.schema([*schema.DROPPED, *text_fields]), self.attribute_types)

    def build_rows(self, batch: pa.RecordBatch, is_dropped: np.ndarray) -> pa.RecordBatch:
        """Return the rows `is_dropped` of a batch of ROWS, in the published schema."""
        column_names = [*schema.DROPPED.names, *(["text"] if self.includes_text else []), ATTRIBUTES_COLUMN]
        rows = batch.select(column_names).filter(is_dropped)
        rows = publish_attributes(self.masker.mask_columns(rows), self.attribute_types, self.masker.settings)
        if not len(rows) or not (self.includes_text or has_text_attributes(self.attribute_types)):
            return rows
        candidates = batch.filter(is_dropped)
        texts = candidates["text"].fill_null("") if self.includes_text else ""
        # Metadata is not published, but its layout reveals an example whose parts are in separate fields.
        needs_layout = is_structured(candidates["metadata"]) & self.includes_text
        metadata = pc.if_else(needs_layout, candidates["metadata"], None)
        candidates = schema.replace_columns(candidates, text=texts, metadata=metadata, pieces=None)
        # The extract stage keeps no text of the pages that it drops, or only an excerpt for the report.
        is_redacted = schema.to_bool_array(
            pc.or_(pc.equal(rows["stage"], "extract"), pc.is_in(rows["reason"], pa.array(LIST_REASONS)))
        ) | self.find_blocked_copies(candidates)
        for find_rows in self.screens:
            is_redacted[find_rows(candidates)] = True
        rows = redact_text(rows, is_redacted)
        if self.includes_text:
            rows = schema.replace_columns(rows, text=mask_pii(rows["text"], self.masker.settings)[0])
        return rows
