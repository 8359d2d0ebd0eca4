"""Masks the addresses in the columns that identify a document, in the same way in every table."""

import dataclasses

import pyarrow as pa
import pyarrow.compute as pc

from corpus.schema import replace_columns, to_bool_array
from filters.id_hashes import add_id_hash
from filters.metadata_masking import mask_metadata
from filters.pii import mask_pii
from filters.settings import MaskSettings
from filters.url_masking import mask_urls

_ID_COLUMNS = ("id", "duplicate_of")
_LABEL_COLUMNS = ("snapshot", "date")  # an input may fill them with any string
IDENTIFIER_COLUMNS = (*_ID_COLUMNS, *_LABEL_COLUMNS, "url")


@dataclasses.dataclass(frozen=True)
class IdentifierMasker:
    settings: MaskSettings
    masks_ids: bool = True  # False in an output with documents/, whose original ids the other tables refer to

    def mask_columns(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Return `batch` with those of IDENTIFIER_COLUMNS that it has masked."""
        names = batch.schema.names
        columns = {"url": mask_urls(batch["url"], self.settings)} if "url" in names else {}
        if self.masks_ids:
            columns |= {name: mask_ids(batch[name], self.settings) for name in _ID_COLUMNS if name in names}
            columns |= {
                name: mask_pii(batch[name], self.settings)[0] for name in _LABEL_COLUMNS if name in names
            }
        return replace_columns(batch, **columns)

    def mask_shard_columns(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Return `mask_columns(batch)` with `metadata` masked too, if `batch` has it."""
        if "metadata" in batch.schema.names:
            batch = replace_columns(batch, metadata=mask_metadata(batch["metadata"], self.settings))
        return self.mask_columns(batch)

    def mask_evidence(self, evidence_lists: pa.Array) -> pa.Array:
        """Mask a benchmark's `evidence` column. Its ids are always masked: splits are published alone."""
        evidence = pa.RecordBatch.from_struct_array(evidence_lists.values)
        masked = IdentifierMasker(self.settings).mask_columns(evidence)
        return pa.ListArray.from_arrays(evidence_lists.offsets, masked.to_struct_array())


def mask_ids(ids: pa.Array, settings: MaskSettings) -> pa.Array:
    """Return `ids` with placeholders for addresses. Distinct ids stay distinct, and masking is idempotent.

    A changed id gets the hash of the original before its segment suffix, so masking commutes with cutting.
    """
    if ids.null_count == len(ids):
        return ids
    masked_ids, _ = mask_pii(ids, settings)
    is_changed = to_bool_array(pc.not_equal(masked_ids, ids))
    if not is_changed.any():
        return ids
    original_ids = ids.filter(is_changed).to_pylist()
    replacements = map(add_id_hash, original_ids, masked_ids.filter(is_changed).to_pylist(), strict=True)
    return pc.replace_with_mask(ids, is_changed, pa.array(replacements, ids.type))
