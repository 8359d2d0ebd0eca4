"""What every task of a duplicate search receives: settings, partition groups and scratch files."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from corpus.io import parquet
from dedup import lsh
from dedup.buckets import PAIRS
from dedup.keys import get_file_indices, is_in_sorted, pack_keys, select_file_rows
from dedup.minhash import Shingles
from dedup.originals import to_shingles
from dedup.settings import DedupSettings
from jobs.spark.shared_list import SharedList
from jobs.spark.task import Message, partition_batch
from jobs.stages.dedup.sources import SignedPartition

type Messages = Iterator[Message]
type Group = dict[int, SignedPartition]  # by partition index

# Verified pairs. The representative ranks higher, so the duplicate is the one to remove.
# `similarity` reaches the threshold, or is null for an exact duplicate.
EDGES = pa.schema([*PAIRS, ("representative_id", pa.string()), ("similarity", pa.float64())])
SHINGLES = pa.schema([("key", pa.int64()), ("id", pa.string()), ("shingles", pa.large_list(pa.uint64()))])

_IO_THREAD_COUNT = 16  # a task may have thousands of files, and an object store takes about 30 ms a request


class SignatureBatch(NamedTuple):
    keys: np.ndarray  # sorted
    signatures: pa.RecordBatch
    is_against: bool


class ShingleBatch(NamedTuple):
    keys: np.ndarray  # sorted
    ids: pa.Array
    shingles: Shingles  # distinct within each document

    def to_record_batch(self) -> pa.RecordBatch:
        shingle_lists = pa.LargeListArray.from_arrays(self.shingles.offsets, self.shingles.hashes)
        return pa.record_batch([self.keys, self.ids, shingle_lists], SHINGLES)


@dataclasses.dataclass
class RoundCounts:
    """What the tasks of one round of comparisons send to the driver."""

    has_oversized_bucket: bool = False
    pair_count: int = 0
    edge_counts: Counter[int] = dataclasses.field(default_factory=Counter)  # by group

    def add_counts(self, other: RoundCounts) -> None:
        self.has_oversized_bucket |= other.has_oversized_bucket
        self.pair_count += other.pair_count
        self.edge_counts.update(other.edge_counts)


@dataclasses.dataclass(frozen=True)
class SearchContext:
    """A group is a range of adjacent partitions that one task processes.

    A document's key packs its partition's index and its row (see dedup.keys).
    """

    settings: DedupSettings
    scratch_directory: str
    groups: SharedList[Group]
    first_partitions: SharedList[np.ndarray]  # one item: the index of each group's first partition
    input_partition_count: int  # the partitions of --against have the indices from here on
    shuffle_partition_count: int  # for the shuffles by digest and by bucket

    @property
    def group_count(self) -> int:
        return len(self.groups)

    @functools.cached_property
    def read_group(self) -> Callable[[int], Group]:
        """Returns the group with an index. Each task reads it from storage once."""
        return functools.cache(self.groups.__getitem__)

    def read_input_group(self, group_index: int) -> Group:
        """Return the group without the partitions of --against."""
        group = self.read_group(group_index)
        return {index: signed for index, signed in group.items() if index < self.input_partition_count}

    @functools.cached_property
    def _first_partitions(self) -> np.ndarray:
        return self.first_partitions[0]

    def get_group_indices(self, keys: npt.ArrayLike) -> np.ndarray:
        return np.asarray(self._first_partitions.searchsorted(get_file_indices(keys), "right") - 1)

    def is_against(self, keys: npt.ArrayLike) -> np.ndarray:
        return np.asarray(get_file_indices(keys) >= self.input_partition_count)

    def send_to_groups(self, batch: pa.RecordBatch, key_column: str) -> Messages:
        """Send each row to the group of the document in `key_column`."""
        return partition_batch(batch, self.get_group_indices(batch[key_column]))

    def send_to_buckets(self, batch: pa.RecordBatch) -> Messages:
        """Send each row to the shuffle partition of its `bucket`."""
        return partition_batch(batch, batch["bucket"].to_numpy() % self.shuffle_partition_count)

    def write_table(self, name: str, index: int, batch: pa.RecordBatch) -> None:
        parquet.write_batches(f"{self.scratch_directory}/{name}-{index}", batch.schema, [batch])

    def read_table(self, name: str, index: int) -> pa.RecordBatch:
        return parquet.read_file(f"{self.scratch_directory}/{name}-{index}")

    def iter_signatures(self, group_index: int, columns: list[str]) -> Iterator[SignatureBatch]:
        """Yield `columns` of the group's signature files, in key order."""
        group = self.read_group(group_index)
        files = map_concurrently(lambda signed: list(signed.iter_signatures(columns)), group.values())
        for partition_index, batches in zip(group, files, strict=True):
            is_against = partition_index >= self.input_partition_count
            for batch in batches:
                yield SignatureBatch(pack_keys(partition_index, batch["row"]), batch, is_against)

    def build_rank_columns(self, batch: SignatureBatch) -> dict[str, pa.Array]:
        scope_by_snapshot = self.settings.scope == "snapshot"
        return lsh.build_rank_columns(batch.signatures, batch.keys, batch.is_against, scope_by_snapshot)

    def iter_shingles(
        self, round_index: int, group_index: int, sorted_keys: np.ndarray
    ) -> Iterator[ShingleBatch]:
        """Yield the shingles of `sorted_keys`: from the text in round 0, and later the stored ones."""
        if round_index == 0:
            yield from self._iter_text_shingles(group_index, sorted_keys)
        elif len(sorted_keys):
            for batch in parquet.iter_row_groups(self._get_shingles_url(round_index, group_index)):
                batch = batch.filter(is_in_sorted(batch["key"].to_numpy(), sorted_keys))
                if len(batch):
                    yield ShingleBatch(batch["key"].to_numpy(), batch["id"], to_shingles(batch["shingles"]))

    def store_shingles(self, round_index: int, group_index: int, sorted_keys: np.ndarray) -> int:
        """Store the shingles of a later round's documents, and return the number of shingles.

        A round reads them four times. Even a few documents touch most row groups of the text.
        """
        source_round = round_index - 1
        if source_round:
            stored_keys = parquet.read_file(self._get_shingles_url(source_round, group_index), ["key"])["key"]
            if not is_in_sorted(sorted_keys, stored_keys.to_numpy()).all():
                source_round = 0
        shingle_count = 0
        with parquet.open_writer(self._get_shingles_url(round_index, group_index), SHINGLES) as writer:
            for batch in self.iter_shingles(source_round, group_index, sorted_keys):
                writer.write(batch.to_record_batch())
                shingle_count += len(batch.shingles.hashes)
        return shingle_count

    def _get_shingles_url(self, round_index: int, group_index: int) -> str:
        return f"{self.scratch_directory}/shingles-{round_index}-{group_index}"

    def _iter_text_shingles(self, group_index: int, sorted_keys: np.ndarray) -> Iterator[ShingleBatch]:
        for partition_index, signed in self.read_group(group_index).items():
            selected_rows = select_file_rows(sorted_keys, partition_index)
            if len(selected_rows):
                for rows, ids, shingles in signed.iter_shingles(selected_rows, self.settings.shingle_words):
                    yield ShingleBatch(pack_keys(partition_index, rows), ids, shingles)


def map_concurrently[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield `function(item)` in order, from threads, for a function that waits for an object store."""
    with ThreadPoolExecutor(_IO_THREAD_COUNT) as pool:
        yield from pool.map(function, items, buffersize=_IO_THREAD_COUNT)


def split_by_schema(batches: Iterable[pa.RecordBatch], *schemas: pa.Schema) -> list[pa.RecordBatch]:
    """Return, for each of `schemas`, the concatenation of the batches that have it."""
    received = list(batches)
    return [
        parquet.concat_batches(schema, (batch for batch in received if batch.schema == schema))
        for schema in schemas
    ]
