"""Converts the `attributes` column of partitions to its published form."""

import pyarrow as pa

from corpus.attributes import AttributeTypes, decode_attributes_column, get_text_attributes, set_attributes
from filters.pii import mask_pii
from filters.settings import MaskSettings


def publish_attributes(batch: pa.RecordBatch, types: AttributeTypes, mask: MaskSettings) -> pa.RecordBatch:
    """Return `batch` with a masked struct of `types` as its last column, or without one if it is empty."""
    batch = decode_attributes_column(batch, types)
    masked = {name: _mask_values(values, mask) for name, values in get_text_attributes(batch).items()}
    return set_attributes(batch, masked)


def _mask_values(values: pa.Array, mask: MaskSettings) -> pa.Array:
    if not isinstance(values, pa.ListArray):
        return mask_pii(values, mask)[0]
    return pa.ListArray.from_arrays(values.offsets, _mask_values(values.values, mask), mask=values.is_null())
