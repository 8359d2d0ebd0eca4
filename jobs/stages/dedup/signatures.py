"""Computes, checkpoints and publishes the MinHash signatures of each partition."""

import functools
from collections.abc import Sequence

import numpy as np

from corpus import schema
from corpus.io import parquet
from corpus.io.filesystem import FileEntry
from dedup.minhash import SIGNATURE_INPUT_COLUMNS, SIGNATURES, MinHasher
from dedup.settings import DedupSettings
from filters.settings import MaskSettings
from jobs.stages.dedup.sources import NO_MASK, SignedPartition, mask_documents
from jobs.store.checkpoints import CheckpointStore
from jobs.store.partitions import Partition, get_weights


def write_signatures(
    checkpoints: CheckpointStore,
    partitions: Sequence[Partition],
    settings: DedupSettings,
    mask: MaskSettings = NO_MASK,
) -> list[SignedPartition]:
    """Return each partition with the URL of the signatures of its kept documents, masked by `mask`."""
    task = functools.partial(_write_signature_file, MinHasher.from_settings(settings), mask)
    results = checkpoints.map_items("sign", "Computing signatures", task, partitions, get_weights(partitions))
    return [
        SignedPartition(partition, f"{checkpoint.path_prefix}.parquet", mask)
        for partition, checkpoint in zip(partitions, results, strict=True)
    ]


def publish_signatures(signed_partitions: Sequence[SignedPartition], url: str) -> FileEntry:
    """Write the signatures of the kept documents, with their row indices in the published file."""
    with parquet.open_writer(url, SIGNATURES, published=True) as writer:
        for signed in signed_partitions:
            is_kept = np.zeros(signed.partition.row_count, bool)
            for rows, _ in signed.partition.iter_kept_rows([]):
                is_kept[rows] = True
            for batch in parquet.iter_row_groups(signed.signatures_url):
                kept_batch = batch.filter(is_kept[batch["row"].to_numpy()])
                published_rows = writer.row_count + np.arange(len(kept_batch))
                writer.write(schema.replace_columns(kept_batch, row=published_rows))
    return writer.get_entry()


def _write_signature_file(
    hasher: MinHasher, mask: MaskSettings, partition: Partition, path_prefix: str
) -> None:
    batches = (
        hasher.compute_signature_batch(rows, mask_documents(documents, mask))
        for rows, documents in partition.iter_kept_rows(SIGNATURE_INPUT_COLUMNS)
    )
    parquet.write_batches(f"{path_prefix}.parquet", SIGNATURES, batches)
