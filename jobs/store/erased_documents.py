"""Finds the documents of a finished run whose hashes and excerpts a block list must erase.

A duplicate that was dropped in favour of a blocked document has the same text, so it is erased too.
"""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from corpus.artifacts import Artifact
from corpus.hashing import hash_strings
from corpus.io import filesystem
from corpus.manifest import RunManifest
from corpus.origins import list_enclosing_ids
from corpus.schema import to_bool_array
from dedup.keys import is_in_sorted
from filters.blocklist import Blocklist
from jobs.store.checkpoints import Checkpoint, CheckpointStore, create_artifact_store
from jobs.store.partitions import Partition


@dataclasses.dataclass(frozen=True)
class ErasedDocuments:
    """The block lists, and the sorted hashes of the erased documents' origins and ids, memory-mapped."""

    blocklist: Artifact
    hashes: Artifact | None = None  # None if there is no hash

    def match_documents(self, rows: pa.RecordBatch) -> np.ndarray:
        """Return a mask of the erased documents among `rows`, which have `origin`, and optionally `url`."""
        is_erased = self._match_values(rows["origin"], "origin")
        return is_erased | self.match_urls(rows["url"]) if "url" in rows.schema.names else is_erased

    def match_urls(self, urls: pa.Array) -> np.ndarray:
        blocklist = Blocklist(self.blocklist.get_local_path())
        return to_bool_array(blocklist.get_drop_reasons(urls, use_allow_list=False).is_valid())

    def match_ids(self, ids: pa.Array) -> np.ndarray:
        return self._match_values(ids, "id")

    def erase_evidence(self, evidence_lists: pa.Array) -> pa.Array:
        """Return a benchmark's `evidence` column without the erased documents."""
        evidence = evidence_lists.flatten()
        is_retained = ~self.match_documents(pa.RecordBatch.from_struct_array(evidence))
        list_rows = evidence_lists.value_parent_indices().to_numpy()[is_retained]
        offsets = list_rows.searchsorted(np.arange(len(evidence_lists) + 1)).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, evidence.filter(is_retained))

    def _match_values(self, values: pa.Array, column: str) -> np.ndarray:
        if self.hashes is None:
            return np.zeros(len(values), bool)
        sorted_hashes = np.memmap(self.hashes.get_local_path(), np.uint64, "r")
        is_member = is_in_sorted(hash_strings(values, 0, column), sorted_hashes)
        return np.asarray(is_member & to_bool_array(values.is_valid()))


def count_dedup_commands(manifest: RunManifest) -> int:
    return sum(map(bool, [manifest.dedup, *(entry.dedup for entry in manifest.history)]))


def find_erased_documents(
    checkpoints: CheckpointStore,
    blocklist: Artifact,
    document_partitions: Sequence[Partition],
    dropped_partitions: Sequence[Partition],
    dedup_count: int,
) -> ErasedDocuments:
    """Search a run's published files. `dedup_count` is the `count_dedup_commands` of its manifest."""
    sources = _hash_partitions(
        checkpoints, ErasedDocuments(blocklist), [*document_partitions, *dropped_partitions]
    )
    erased = _merge_hashes(checkpoints, blocklist, sources)
    # Each command that deduplicated can lengthen a chain of `duplicate_of` by one.
    for _ in range(dedup_count if sources else 0):
        sources += _hash_partitions(checkpoints, erased, dropped_partitions)
        erased = _merge_hashes(checkpoints, blocklist, sources)
    return erased


def _hash_partitions(
    checkpoints: CheckpointStore, erased: ErasedDocuments, partitions: Sequence[Partition]
) -> list[Checkpoint[bool]]:
    task = functools.partial(_write_hashes, erased)
    results = checkpoints.map_items("erased_hashes", "Finding blocked documents", task, partitions)
    return [checkpoint for checkpoint in results if checkpoint.result]


def _write_hashes(erased: ErasedDocuments, partition: Partition, path_prefix: str) -> bool:
    """Hash the rows that are blocked or duplicate an erased document. Returns whether there are any."""
    arrays = []
    for _, batch in partition.iter_rows(["id", "origin", "url", "duplicate_of"]):
        rows = batch.filter(erased.match_urls(batch["url"]) | erased.match_ids(batch["duplicate_of"]))
        if len(rows):
            # A duplicate names its representative by the id that it had before it was cut.
            ids = [enclosing for row_id in rows["id"].to_pylist() for enclosing in list_enclosing_ids(row_id)]
            arrays += [hash_strings(rows["origin"], 0, "origin"), hash_strings(pa.array(ids), 0, "id")]
    if arrays:
        filesystem.write_bytes(f"{path_prefix}.bin", np.concatenate(arrays).tobytes())
    return bool(arrays)


def _merge_hashes(
    checkpoints: CheckpointStore, blocklist: Artifact, sources: Sequence[Checkpoint[bool]]
) -> ErasedDocuments:
    """Merge on a worker, which needs 16 bytes for each erased document, so that the driver holds none."""
    if not sources:
        return ErasedDocuments(blocklist)
    task = functools.partial(_write_merged_hashes, checkpoints.directory)
    [hashes] = checkpoints.runner.map_items("Indexing blocked documents", task, [list(sources)])
    return ErasedDocuments(blocklist, hashes)


def _write_merged_hashes(work_directory: str, sources: list[Checkpoint[bool]]) -> Artifact:
    data = b"".join(filesystem.read_bytes(f"{source.path_prefix}.bin") for source in sources)
    artifacts = create_artifact_store(work_directory)
    artifact = artifacts.add_bytes(np.unique(np.frombuffer(data, np.uint64)).tobytes())
    artifacts.flush()
    return artifact
