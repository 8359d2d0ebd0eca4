"""Match counts: for each n-gram, the number of documents that contain it, and a few of them as evidence."""

from collections.abc import Iterable
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema

MAX_EVIDENCE_COUNT = 3  # per n-gram, and per example
CONTEXT_CHARACTERS = 100  # in an excerpt, on each side of its match
MAX_PENDING_ROWS = 200_000  # buffered before a merge; the limit grows with the merged result

EVIDENCE_TYPE = pa.struct(
    [
        ("id", pa.string()),
        ("origin", pa.string()),
        ("url", pa.string()),
        ("excerpt", pa.string()),
        ("start", pa.int32()),
        ("end", pa.int32()),
    ]
)

MATCH_COUNTS_SCHEMA = pa.schema(
    [("ngram_id", pa.int32()), ("document_count", pa.int64()), ("evidence", pa.list_(EVIDENCE_TYPE))]
)


class Evidence(TypedDict):
    """A value of EVIDENCE_TYPE. `start` and `end` delimit the match, in characters of `excerpt`."""

    id: str
    origin: str
    url: str | None
    excerpt: str
    start: int
    end: int


def merge_match_counts(batches: Iterable[pa.RecordBatch]) -> pa.RecordBatch:
    """Return one row per n-gram, sorted by ID. The merge is commutative and associative."""
    merged = schema.build_batch(MATCH_COUNTS_SCHEMA, 0)
    pending = []
    pending_rows = 0
    for batch in batches:
        pending.append(batch)
        pending_rows += len(batch)
        if pending_rows > max(MAX_PENDING_ROWS, len(merged)):
            merged = _merge_batches([merged, *pending])
            pending = []
            pending_rows = 0
    return _merge_batches([merged, *pending])


def _merge_batches(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    ngram_ids = np.concatenate([batch["ngram_id"].to_numpy() for batch in batches])
    document_counts = np.concatenate([batch["document_count"].to_numpy() for batch in batches])
    evidence_counts = np.concatenate([batch["evidence"].value_lengths().to_numpy() for batch in batches])
    evidence = pa.concat_arrays([batch["evidence"].flatten().cast(EVIDENCE_TYPE) for batch in batches])
    evidence_ngram_ids = np.repeat(ngram_ids, evidence_counts)
    selected = select_evidence(evidence_ngram_ids, evidence.field("origin"), evidence.field("id"))
    return build_match_counts(
        ngram_ids, evidence_ngram_ids[selected], evidence.take(selected), document_counts
    )


def select_evidence(ngram_ids: np.ndarray, origins: pa.Array, document_ids: pa.Array) -> np.ndarray:
    """Return the indices of each n-gram's first MAX_EVIDENCE_COUNT matches, by n-gram, origin and ID."""
    sort_keys = pa.table({"ngram_id": ngram_ids, "origin": origins, "id": document_ids})
    order = pc.sort_indices(sort_keys, [(name, "ascending") for name in sort_keys.column_names]).to_numpy()
    sorted_ids = ngram_ids[order]
    rank_within_ngram = np.arange(len(order)) - np.searchsorted(sorted_ids, sorted_ids)
    return order[rank_within_ngram < MAX_EVIDENCE_COUNT]


def build_match_counts(
    ngram_ids: np.ndarray,
    evidence_ngram_ids: np.ndarray,
    evidence: pa.Array,
    document_counts: np.ndarray | None = None,
) -> pa.RecordBatch:
    """Return a batch of MATCH_COUNTS_SCHEMA that sums `document_counts` (default: 1 each) by n-gram.

    `evidence_ngram_ids` is sorted, and has the n-gram of each element of `evidence`.
    """
    distinct_ids, inverse = np.unique(ngram_ids, return_inverse=True)
    evidence_bounds = np.append(np.searchsorted(evidence_ngram_ids, distinct_ids), len(evidence_ngram_ids))
    return schema.build_batch(
        MATCH_COUNTS_SCHEMA,
        len(distinct_ids),
        ngram_id=distinct_ids,
        document_count=np.bincount(inverse, document_counts).astype(np.int64),
        evidence=pa.ListArray.from_arrays(evidence_bounds.astype(np.int32), evidence),
    )
