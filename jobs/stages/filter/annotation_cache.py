"""Stores the scores and step results of single documents, whatever decisions a run derives from them.

A task writes the annotations that it computed to `work/STEP/INPUT_KEY-ANNOTATOR_KEY-PARTITION_KEY-HASH`,
and later tasks read every file with the same first two keys. A row is found by its index and by a hash of
the values that earlier filters changed, so unmodified text is not hashed.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.hashing import hash_strings
from corpus.io import filesystem, parquet
from filters.annotations import ANNOTATIONS, AnnotatingFilter
from jobs.store.cache_keys import compute_cache_key, hash_values
from jobs.store.checkpoints import CheckpointStore
from jobs.store.partitions import Partition

SCORE_STEP = "scores"  # its files quote no document
USER_STEP = "steps"

_STORED_ANNOTATIONS = pa.schema([*ANNOTATIONS, ("key", pa.uint64()), ("row", pa.int64())])
_SUFFIX = ".parquet"


def list_annotation_files(checkpoints: CheckpointStore) -> dict[str, list[str]]:
    """Return the URLs of the stored annotations, by `Partition.input_key`."""
    urls_by_input = defaultdict[str, list[str]](list)
    for work_directory in checkpoints.search_directories:
        for step in (SCORE_STEP, USER_STEP):
            for name in sorted(filesystem.list_file_sizes(f"{work_directory}/{step}")):
                if name.endswith(_SUFFIX):
                    urls_by_input[name.partition("-")[0]].append(f"{work_directory}/{step}/{name}")
    return dict(urls_by_input)


def get_step_name(annotator: AnnotatingFilter) -> str:
    return SCORE_STEP if annotator.reads_only_text else USER_STEP


def get_name_prefix(annotator: AnnotatingFilter, partition: Partition) -> str:
    """Return the start of the paths below work/ that contain the annotator's results for `partition`."""
    return f"{get_step_name(annotator)}/{partition.input_key}-{compute_cache_key(annotator.get_annotator())}-"


def list_outdated_files(partition: Partition, annotation_urls: Sequence[str]) -> list[str]:
    """Return the files that were computed from the same input with other languages or block lists."""
    return [url for url in annotation_urls if url.rsplit("-", 2)[1] != partition.key]


def copy_kept_annotations(item: tuple[Partition, Sequence[str]]) -> None:
    """Copy outdated files to the partition's key, without the rows that the partition has dropped."""
    partition, outdated_urls = item
    row_arrays = [rows for rows, _ in partition.iter_kept_rows(["source"])]
    kept_rows = np.concatenate([np.zeros(0, np.int64), *row_arrays])
    for url in outdated_urls:
        annotations = parquet.read_file(url)
        kept_annotations = annotations.filter(np.isin(annotations["row"].to_numpy(), kept_rows))
        url_prefix, _, url_suffix = url.rsplit("-", 2)
        parquet.write_batches(
            f"{url_prefix}-{partition.key}-{url_suffix}", _STORED_ANNOTATIONS, [kept_annotations]
        )


class AnnotationCache:
    """One annotator's results for one partition."""

    def __init__(
        self, annotator: AnnotatingFilter, partition: Partition, stored_urls: Sequence[str], path_prefix: str
    ) -> None:
        """`path_prefix` is that of the task's checkpoint."""
        work_directory = path_prefix.rsplit("/", 2)[0]
        name_prefix = get_name_prefix(annotator, partition)
        self._annotator = annotator
        self._url_prefix = f"{work_directory}/{name_prefix}{partition.key}"
        batches = [parquet.read_file(url) for url in stored_urls if name_prefix in url]
        self._stored = parquet.concat_batches(_STORED_ANNOTATIONS, batches)
        self._new_batches: list[pa.RecordBatch] = []

    def annotate_rows(self, rows: np.ndarray, documents: pa.RecordBatch, changes: pa.Array) -> pa.RecordBatch:
        """Return ANNOTATIONS for `documents`. `changes` identifies each one's modifications, or is null."""
        keys = rows.astype(np.uint64)
        is_changed = schema.to_bool_array(changes.is_valid())
        keys[is_changed] ^= hash_strings(changes.drop_null(), 0, "annotation")
        indices = pc.index_in(pa.array(keys), self._stored["key"])
        is_missing = schema.to_bool_array(indices.is_null())
        annotations = self._stored.take(indices.drop_null())
        if is_missing.any():
            missing = documents if is_missing.all() else documents.filter(is_missing)
            computed = self._annotator.annotate_batch(missing)
            computed = computed.append_column("key", pa.array(keys[is_missing]))
            computed = computed.append_column("row", pa.array(rows[is_missing], pa.int64()))
            self._new_batches.append(computed)
            annotations = pa.concat_batches([annotations, computed])
        order = np.argsort(np.argsort(is_missing, kind="stable"))
        return annotations.take(order).select(ANNOTATIONS.names)

    def save_annotations(self) -> None:
        if self._new_batches:
            keys_hash = hash_values([batch["key"].to_numpy() for batch in self._new_batches])
            url = f"{self._url_prefix}-{keys_hash}{_SUFFIX}"
            parquet.write_batches(url, _STORED_ANNOTATIONS, self._new_batches)
