"""The files that a duplicate search reads: each partition's text and signatures."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.io import parquet
from dedup import jaccard, minhash
from dedup.keys import is_in_sorted
from dedup.minhash import Shingles
from dedup.originals import to_shingles
from filters.pii import mask_pii
from filters.settings import MaskSettings
from jobs.store.partitions import Partition

NO_MASK = MaskSettings(emails=False, ip_addresses=False)
FULL_MASK = MaskSettings(emails=True, ip_addresses=True)

type ShingleRows = Iterator[tuple[np.ndarray, pa.Array, Shingles]]  # row indices, ids and distinct shingles


@dataclasses.dataclass(frozen=True)
class SignedPartition:
    partition: Partition
    signatures_url: str
    mask: MaskSettings = NO_MASK  # is applied to the text before it is hashed
    is_originals: bool = False  # both URLs name a file of originals/, which has shingles in place of text

    def iter_signatures(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        """Yield non-empty batches with `row` and `columns`, for the documents that have a signature."""
        if not self.is_originals:
            return parquet.iter_row_groups(self.signatures_url, ["row", *columns])
        return self._iter_originals(columns, pc.field("similarity").is_null())

    def iter_near_duplicates(self, columns: Sequence[str], threshold: float) -> Iterator[pa.RecordBatch]:
        """Yield the earlier run's near-duplicates whose `similarity` reaches `threshold`."""
        if self.is_originals:
            yield from self._iter_originals(columns, pc.field("similarity") >= threshold)

    def iter_shingles(self, sorted_rows: np.ndarray, shingle_words: int) -> ShingleRows:
        if self.is_originals:
            for batch in self.iter_signatures(["id", "shingles"]):
                batch = batch.filter(is_in_sorted(batch["row"].to_numpy(), sorted_rows))
                if len(batch):
                    yield batch["row"].to_numpy(), batch["id"], to_shingles(batch["shingles"])
            return
        for rows, batch in self.partition.iter_rows(["id", *minhash.SHINGLE_INPUT_COLUMNS], sorted_rows):
            shingles = minhash.compute_document_shingles(mask_documents(batch, self.mask), shingle_words)
            yield rows, batch["id"], jaccard.deduplicate_shingles(shingles)

    def _iter_originals(self, columns: Sequence[str], predicate: pc.Expression) -> Iterator[pa.RecordBatch]:
        for batch in parquet.iter_row_groups(self.signatures_url, ["row", "similarity", *columns]):
            selected = pa.table(batch).filter(predicate)
            if len(selected):
                yield parquet.to_record_batch(selected)


def mask_documents(documents: pa.RecordBatch, mask: MaskSettings) -> pa.RecordBatch:
    """Return `documents` with the addresses in `text` masked."""
    return schema.replace_columns(documents, text=mask_pii(documents["text"], mask)[0])
