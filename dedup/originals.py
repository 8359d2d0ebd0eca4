"""The table originals/: hashes of the near-duplicates and the changed documents of a command."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from dedup import jaccard, minhash
from dedup.minhash import SIGNATURES, MinHasher, Shingles

# A document that was cut or dropped after deduplication has `signature` and `shingles`.
# A near-duplicate has `duplicate_of` and `similarity` instead, and so has a blocked document.
# `has_addresses` marks the hashes of a text with unmasked addresses, which no masked output may contain.
ORIGINALS = pa.schema(
    [
        *SIGNATURES,
        ("shingles", pa.large_list(pa.uint64())),
        schema.DROPPED.field("duplicate_of"),
        schema.DROPPED.field("similarity"),
        ("has_addresses", pa.bool_()),
    ]
)


def hash_changed_documents(hasher: MinHasher, documents: pa.RecordBatch) -> pa.RecordBatch:
    """Return ORIGINALS rows against which any text can be compared exactly. `row` is left to the writer."""
    shingles = jaccard.deduplicate_shingles(
        minhash.compute_document_shingles(documents, hasher.shingle_words)
    )
    return _build_rows(
        documents,
        signature=minhash.to_signature_column(hasher.compute_signatures(shingles)),
        shingles=pa.LargeListArray.from_arrays(shingles.offsets, shingles.hashes),
    )


def hash_near_duplicates(documents: pa.RecordBatch) -> pa.RecordBatch:
    """Return ORIGINALS rows that match only the identical text. `row` is left to the writer."""
    return _build_rows(documents, duplicate_of=documents["duplicate_of"], similarity=documents["similarity"])


def reduce_to_digests(originals: pa.RecordBatch, is_blocked: np.ndarray) -> pa.RecordBatch:
    """Return `originals` in which the rows `is_blocked` match only the identical text.

    A text can be reconstructed from the hashes of its shingles, but not from its digest.
    """
    is_reduced = pc.and_(is_blocked, originals["similarity"].is_null())
    retained_indices = pa.array(np.arange(len(originals)), mask=schema.to_bool_array(is_reduced))
    return schema.replace_columns(
        originals,
        signature=originals["signature"].take(retained_indices),
        shingles=originals["shingles"].take(retained_indices),
        duplicate_of=pc.if_else(is_reduced, originals["id"], originals["duplicate_of"]),
        similarity=pc.if_else(is_reduced, 1.0, originals["similarity"]),
    )


def to_shingles(shingle_lists: pa.Array) -> Shingles:
    """Return a list array of shingle hashes as Shingles, without a copy."""
    return Shingles(shingle_lists.values.to_numpy(), shingle_lists.offsets.to_numpy())


def _build_rows(documents: pa.RecordBatch, **columns: pa.Array) -> pa.RecordBatch:
    return schema.build_batch(
        ORIGINALS,
        len(documents),
        **{name: documents[name] for name in minhash.COPIED_COLUMNS},
        digest=minhash.compute_digests(documents["text"]),
        **columns,
    )
