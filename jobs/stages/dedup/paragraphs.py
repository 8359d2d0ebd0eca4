"""Removes each repeated paragraph from every document but the top-ranked one that has it.

    groups -digests-> Spark's window functions -removals-> groups

A partition sends one row for each distinct paragraph, so no task receives a row for each copy of a paragraph.
A paragraph's key packs its partition's index with its index among that partition's paragraphs.
"""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from corpus import schema
from corpus.io import parquet
from corpus.io.filesystem import FileEntry
from corpus.manifest import ParagraphSummary
from corpus.structured_records import is_structured
from dedup import lsh
from dedup.keys import find_key_range, get_file_indices, pack_keys
from dedup.paragraphs import (
    DUPLICATE_PARAGRAPHS,
    PARAGRAPHS,
    REMOVED_PARAGRAPHS,
    find_paragraphs,
    remove_paragraphs,
)
from dedup.settings import DedupSettings
from filters.identifier_masking import IdentifierMasker
from jobs.spark.query import Query
from jobs.spark.runner import SparkRunner
from jobs.spark.shared_list import SharedList
from jobs.spark.task import DRIVER, InputBatches, Message, partition_batch
from jobs.stages.base import SideTableWriter
from jobs.stages.dedup.removals import STAGE_NAME, get_overlay_url
from jobs.store.cache_keys import compute_cache_key
from jobs.store.checkpoints import CheckpointStore
from jobs.store.partitions import Partition, build_overlay, get_weights, group_partitions, write_overlay

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame

_RANK_COLUMNS = pa.schema([schema.DOCUMENTS.field(name) for name in lsh.RANK_INPUT_COLUMNS])
_RANKED_PARAGRAPHS = pa.schema([*PARAGRAPHS, *_RANK_COLUMNS])  # `row` is in the partition
_DIGESTS = pa.schema([*lsh.RANKS, ("digest", pa.binary())])  # Spark has no fixed-size binary type
_REMOVALS = pa.schema([("key", pa.int64()), ("duplicate_of", pa.string())])


@dataclasses.dataclass(frozen=True)
class ParagraphResult:
    partitions: list[Partition]
    summary: ParagraphSummary
    table_writers: list[SideTableWriter]  # for paragraphs/


@dataclasses.dataclass(frozen=True)
class _GroupResult:
    index: int
    changed_partitions: list[int]
    counts: dict[str, int]  # by field of ParagraphSummary


def remove_duplicate_paragraphs(
    checkpoints: CheckpointStore,
    partitions: Sequence[Partition],
    settings: DedupSettings,
    masker: IdentifierMasker,
) -> ParagraphResult:
    """Return `partitions` with overlays that replace the changed texts and drop the emptied documents."""
    checkpoint = checkpoints.run_once(
        "paragraphs",
        compute_cache_key(partitions, settings),
        functools.partial(_run_search, checkpoints.runner, partitions, settings),
    )
    results = pydantic.TypeAdapter(list[_GroupResult]).validate_python(checkpoint.result)
    path_prefix = checkpoint.path_prefix
    rewritten = list(partitions)
    counts = Counter(dict.fromkeys(ParagraphSummary.model_fields, 0))
    for result in results:
        counts.update(result.counts)
        for index in result.changed_partitions:
            rewritten[index] = partitions[index].add_overlay(get_overlay_url(path_prefix, index))
    writers: list[SideTableWriter] = [
        functools.partial(_publish_table, masker, _get_table_url(path_prefix, result.index))
        for result in results
    ]
    return ParagraphResult(rewritten, ParagraphSummary(**counts), writers)


def _run_search(
    runner: SparkRunner, partitions: Sequence[Partition], settings: DedupSettings, path_prefix: str
) -> list[_GroupResult]:
    groups = group_partitions(partitions)
    search = _ParagraphSearch(
        settings=settings,
        path_prefix=path_prefix,
        groups=runner.share_items(groups),
        first_partitions=np.cumsum([0, *map(len, groups)], dtype=np.int32),
    )
    query = Query(_DIGESTS, "digest", _select_removals, _REMOVALS)
    results = (
        runner.map_partitions(search.send_digests, range(len(groups)))
        .shuffle_and_map(len(groups), search.rewrite_group, query=query)
        .collect_results("Removing repeated paragraphs", 2 * sum(get_weights(partitions)))
    )
    return sorted(results, key=lambda result: result.index)


@dataclasses.dataclass(frozen=True)
class _ParagraphSearch:
    settings: DedupSettings
    path_prefix: str
    groups: SharedList[list[Partition]]
    first_partitions: np.ndarray  # the index of each group's first partition

    def send_digests(self, group_index: int) -> Iterator[Message]:
        """Send the DIGESTS of the paragraphs that rank first among their copies in their partition."""
        for partition_index, partition in self._enumerate_group(group_index):
            _, digests = self._read_paragraphs(partition_index, partition)
            is_representative = np.ones(len(digests), bool)
            is_representative[lsh.find_exact_duplicates(digests).duplicates] = False
            digests = digests.filter(is_representative).select(_DIGESTS.names).cast(_DIGESTS)
            yield from partition_batch(digests, np.full(len(digests), group_index))

    def rewrite_group(self, group_index: int, input_batches: InputBatches) -> Iterator[Message]:
        """Write the group's overlays and its REMOVED_PARAGRAPHS, and send its _GroupResult to the driver."""
        removals = parquet.concat_batches(_REMOVALS, input_batches).sort_by("key")
        removal_partitions = get_file_indices(removals["key"])
        changed_partitions = []
        counts = Counter[str]()
        table_url = _get_table_url(self.path_prefix, group_index)
        with parquet.open_writer(table_url, REMOVED_PARAGRAPHS) as writer:
            for index, partition in self._enumerate_group(group_index):
                paragraphs, digests = self._read_paragraphs(index, partition)
                partition_removals = removals[find_key_range(removal_partitions, index, index)]
                duplicates = _select_duplicates(paragraphs, digests, partition_removals)
                overlays = []
                for overlay, records in _rewrite_documents(partition, duplicates):
                    overlays.append(overlay)
                    writer.write(records)
                    counts.update(
                        removed=len(records),
                        documents_changed=len(overlay) - overlay["text"].null_count,
                        text_bytes_removed=pc.sum(overlay["removed_bytes"], min_count=0).as_py(),
                    )
                if write_overlay(get_overlay_url(self.path_prefix, index), overlays):
                    changed_partitions.append(index)
        yield DRIVER, _GroupResult(group_index, changed_partitions, dict(counts))

    def _enumerate_group(self, group_index: int) -> Iterator[tuple[int, Partition]]:
        return enumerate(self.groups[group_index], int(self.first_partitions[group_index]))

    def _read_paragraphs(self, index: int, partition: Partition) -> tuple[pa.RecordBatch, pa.RecordBatch]:
        """Return the PARAGRAPHS of the kept documents, with `row` in the partition, and their DIGESTS."""
        batches = []
        for rows, documents in partition.iter_kept_rows([*_RANK_COLUMNS.names, "text", "metadata"]):
            # A structured record stays whole: a chat must not lose its system prompt or a turn.
            texts = pc.if_else(is_structured(documents["metadata"]), "", documents["text"])
            batch = find_paragraphs(texts, self.settings.min_paragraph_length)
            ranks = documents.select(_RANK_COLUMNS.names).take(batch["row"])
            batch = schema.replace_columns(batch, row=rows[batch["row"].to_numpy()])
            batches.append(pa.record_batch([*batch.columns, *ranks.columns], _RANKED_PARAGRAPHS))
        paragraphs = parquet.concat_batches(_RANKED_PARAGRAPHS, batches)
        keys = pack_keys(index, np.arange(len(paragraphs)))
        rank_columns = lsh.build_rank_columns(
            paragraphs, keys, is_against=False, scope_by_snapshot=self.settings.scope == "snapshot"
        )
        digests = schema.build_batch(lsh.DIGESTS, len(keys), digest=paragraphs["digest"], **rank_columns)
        return paragraphs.select(PARAGRAPHS.names), digests


def _select_removals(digests: DataFrame) -> DataFrame:
    """Return the key of each paragraph that has a higher-ranked copy in its own or in the global scope."""
    from pyspark.sql import Window, functions

    # The order of lsh.rank_rows, in which NaN is last. Both windows use the same sort.
    ranks: list[Column | str] = ["tier", functions.isnan("quality"), functions.desc("quality"), "id", "key"]
    copies = Window.partitionBy("digest").orderBy("scope", *ranks)
    scope_copies = Window.partitionBy("digest", "scope").orderBy(*ranks)
    paragraph = functions.struct("scope", "key", "id")
    first_copy = functions.first(paragraph).over(copies)
    representative = functions.when(first_copy["scope"] == lsh.GLOBAL_SCOPE, first_copy).otherwise(
        functions.first(paragraph).over(scope_copies)
    )
    return (
        digests.withColumn("representative", representative)
        .where("representative.key != key")
        .selectExpr("key", "representative.id as duplicate_of", "destination")
    )


def _select_duplicates(
    paragraphs: pa.RecordBatch, digests: pa.RecordBatch, removals: pa.RecordBatch
) -> pa.RecordBatch:
    """Return the `paragraphs` of a partition that another document keeps, with its id in `duplicate_of`."""
    pairs = lsh.find_exact_duplicates(digests)
    representatives = np.arange(len(digests))
    representatives[pairs.duplicates] = pairs.representatives
    rows = paragraphs["row"].to_numpy()
    local_ids = digests["id"].take(pa.array(representatives, mask=rows[representatives] == rows))
    removal_indices = pc.index_in(digests["key"].take(representatives), removals["key"])
    kept_ids = pc.coalesce(removals["duplicate_of"].take(removal_indices), local_ids)
    return paragraphs.append_column("duplicate_of", kept_ids).filter(kept_ids.is_valid())


def _rewrite_documents(
    partition: Partition, duplicates: pa.RecordBatch
) -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
    """Yield batches of the overlay that removes `duplicates`, each with its REMOVED_PARAGRAPHS."""
    duplicate_rows = duplicates["row"].to_numpy()
    for rows, documents in partition.iter_rows(["id", "origin", "text"], np.unique(duplicate_rows)):
        removed = duplicates[find_key_range(duplicate_rows, rows[0], rows[-1])]
        document_indices = rows.searchsorted(removed["row"].to_numpy())
        spans = zip(removed["start"].to_pylist(), removed["end"].to_pylist(), strict=True)
        span_counts = np.bincount(document_indices).tolist()
        remaining_texts = [
            remove_paragraphs(text, list(itertools.islice(spans, span_count))) or None
            for text, span_count in zip(documents["text"].to_pylist(), span_counts, strict=True)
        ]
        texts = pa.array(remaining_texts, pa.string())  # an emptied document keeps its text, for the report
        overlay = build_overlay(
            STAGE_NAME,
            rows,
            text=texts,
            reason=pc.if_else(texts.is_null(), DUPLICATE_PARAGRAPHS, None),
            removed_bytes=pc.subtract(pc.binary_length(documents["text"]), pc.binary_length(texts)),
        )
        records = schema.build_batch(
            REMOVED_PARAGRAPHS,
            len(removed),
            id=documents["id"].take(document_indices),
            origin=documents["origin"].take(document_indices),
            start=removed["start"],
            end=removed["end"],
            duplicate_of=removed["duplicate_of"],
        )
        yield overlay, records


def _publish_table(masker: IdentifierMasker, source_url: str, url: str) -> FileEntry:
    batches = map(masker.mask_columns, parquet.iter_row_groups(source_url))
    return parquet.write_batches(url, REMOVED_PARAGRAPHS, batches, published=True)


def _get_table_url(path_prefix: str, group_index: int) -> str:
    return f"{path_prefix}-removed-{group_index}.parquet"
