"""The shards that a mix reads, and the group and repeat count of each of their rows."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.io import parquet
from filters.identifier_masking import IdentifierMasker
from jobs.store.checkpoints import Checkpoint
from jobs.store.run_reader import Split, create_token_mismatch_error, iter_batches

# One row for each row of a shard. `repeat_count` is the number of the document's samples in an epoch.
ASSIGNMENTS = pa.schema([("group", pa.string()), ("repeat_count", pa.int32())])


class SplitGroup(NamedTuple):
    """One group in one split. A group has one weight: it is a source, or else a value of --group-by."""

    split: Split
    group: str


@dataclasses.dataclass(frozen=True)
class InputShard:
    """A non-empty shard of a run. A document's key packs the shard's `index` with its row index."""

    index: int
    run_index: int
    split: Split
    url: str
    row_count: int
    token_count: int
    sha256: str
    signatures_url: str | None  # if the run published signatures with this mix's parameters
    is_leak_checked: bool  # against the other split of its own run, which older versions did not do
    masker: IdentifierMasker
    assignments: Checkpoint[None] | None = None  # a file of ASSIGNMENTS, with --group-by or --repeat

    def get_cache_key(self) -> str:
        assignments_key = self.assignments.get_cache_key() if self.assignments else ""
        return f"{self.run_index}:{self.split}:{self.sha256}:{self.masker.settings}:{assignments_key}"

    def iter_indexed_batches(self, columns: Sequence[str]) -> Iterator[tuple[np.ndarray, pa.RecordBatch]]:
        """Yield each batch with the indices of its rows in the shard."""
        first_row = 0
        for batch in iter_batches(self.url, columns):
            yield np.arange(first_row, first_row + len(batch)), batch
            first_row += len(batch)
        if first_row != self.row_count:
            raise create_token_mismatch_error(self.url)

    def read_assignments(self) -> pa.RecordBatch:
        if self.assignments:
            return parquet.read_file(get_assignments_url(self.assignments.path_prefix))
        batches = (
            schema.build_batch(ASSIGNMENTS, len(batch), group=batch["source"], repeat_count=1)
            for _, batch in self.iter_indexed_batches(["source"])
        )
        return parquet.concat_batches(ASSIGNMENTS, batches)

    def select_rows(self, split_groups: Collection[SplitGroup]) -> np.ndarray:
        """Return a mask of the rows that are in one of `split_groups`, and have a positive repeat count."""
        assignments = self.read_assignments()
        groups = pa.array([group for split, group in split_groups if split == self.split], pa.string())
        has_group = schema.to_bool_array(pc.is_in(assignments["group"], groups))
        return np.asarray(has_group & (assignments["repeat_count"].to_numpy() > 0))


def get_assignments_url(path_prefix: str) -> str:
    return f"{path_prefix}.parquet"
