"""The driver's side of a duplicate search: it groups the partitions, and runs the shuffle steps in rounds."""

import contextlib
import dataclasses
import functools
import heapq
import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import TypedDict

import numpy as np
import pydantic

from corpus.io import filesystem
from dedup import minhash
from dedup.keys import get_file_indices, get_row_indices
from dedup.settings import DedupSettings
from filters.pii import mask_pii
from filters.settings import MaskSettings
from jobs.reporting.clusters import ClusterMember, DuplicateCluster
from jobs.spark.query import Query
from jobs.spark.runner import ShufflePipeline, SparkRunner, create_temporary_url, group_by_weight
from jobs.stages.base import ShuffleEstimate, SizeEstimate
from jobs.stages.dedup import candidates, collisions, prefixes, removals, verification
from jobs.stages.dedup.against import AgainstCorpus
from jobs.stages.dedup.context import RoundCounts, SearchContext
from jobs.stages.dedup.prefixes import PendingSize
from jobs.stages.dedup.removals import GroupSummary
from jobs.stages.dedup.resolution import resolve_edges
from jobs.stages.dedup.signatures import write_signatures
from jobs.stages.dedup.sources import SignedPartition
from jobs.store.cache_keys import compute_cache_key
from jobs.store.checkpoints import CheckpointStore
from jobs.store.partitions import Partition

MAX_ROUNDS = 6
MIN_GROUP_BYTES = 4 << 20
MAX_GROUP_BYTES = 256 << 20
BANDS_PER_SHUFFLE_PARTITION = 2_000_000
SHINGLES_PER_FREQUENCY_PARTITION = 3_000_000
EXCERPT_LENGTH = 1500  # characters of each text in the report

_ROW_WEIGHT = 1000  # a document's bands and pairs cost about as much as this many bytes of text
_BAND_ROW_BYTES = 18
_DIGEST_ROW_BYTES = 100  # with the columns that rank duplicates, of which some are strings


class SearchStatistics(TypedDict):
    """Keys of the manifest's `dedup`, which docs/dedup.md describes."""

    bands: int
    rows: int
    rounds: int
    pairs_compared: int
    crowded_bands: int
    undecided: int
    cluster_sizes: dict[str, int]


@dataclasses.dataclass(frozen=True)
class SearchResult:
    changed_partitions: list[int]
    statistics: SearchStatistics
    largest_clusters: list[DuplicateCluster]


@dataclasses.dataclass(frozen=True)
class _RoundsResult:
    removals_table: str | None  # of the last resolution
    undecided_count: int
    round_count: int
    pair_count: int
    oversized_band_count: int  # of the documents that were pending in the last round


def remove_duplicates(
    checkpoints: CheckpointStore,
    partitions: Sequence[Partition],
    settings: DedupSettings,
    against: AgainstCorpus,
) -> tuple[list[Partition], SearchResult]:
    """Return `partitions` with their duplicates dropped, and a summary of the search.

    The documents of `against` are compared but never dropped.
    """

    def run_search(path_prefix: str) -> SearchResult:
        unsigned_partitions = [*partitions, *against.unsigned]
        signed_partitions = [
            *write_signatures(checkpoints, unsigned_partitions, settings, against.mask),
            *against.signed,
        ]
        runner = checkpoints.runner
        with _open_search(checkpoints, signed_partitions, len(partitions), settings) as context:
            rounds = _run_rounds(runner, context)
            send_removals = functools.partial(removals.send_removals, context, rounds.removals_table)
            merge = Query(removals.CLUSTERS, "representative", removals.merge_clusters, removals.CLUSTERS)
            summaries = (
                runner.map_partitions(send_removals, range(context.group_count))
                .shuffle_and_map(context.group_count, removals.send_clusters, context)
                .shuffle_and_map(
                    context.group_count, removals.write_removals, context, path_prefix, query=merge
                )
                .collect_results("Removing duplicates")
            )
        result = _summarize_search(settings, signed_partitions, rounds, summaries)
        clusters = [
            cluster for cluster in result.largest_clusters if not against.is_blocked(cluster.kept.location)
        ]
        return dataclasses.replace(result, largest_clusters=clusters)

    key = compute_cache_key(partitions, against, settings)
    checkpoint = checkpoints.run_once(removals.STAGE_NAME, key, run_search)
    result = pydantic.TypeAdapter(SearchResult).validate_python(checkpoint.result)
    return _add_overlays(partitions, checkpoint.path_prefix, set(result.changed_partitions)), result


def mark_shared_bands(
    checkpoints: CheckpointStore, partitions: Sequence[Partition], settings: DedupSettings
) -> list[Partition]:
    """Return `partitions` with `shares_band` set on each document that shares an LSH band with another."""

    def run_search(path_prefix: str) -> list[int]:
        signed_partitions = write_signatures(checkpoints, partitions, settings)
        with _open_search(checkpoints, signed_partitions, len(partitions), settings) as context:
            send_bands = functools.partial(collisions.send_bands, context, np.empty(0, np.int64))
            return sorted(
                checkpoints.runner.map_partitions(send_bands, range(context.group_count))
                .shuffle_and_map(context.shuffle_partition_count, collisions.find_collisions, context)
                .shuffle_and_map(context.group_count, removals.write_band_marks, context, path_prefix)
                .collect_results("Finding shared LSH bands")
            )

    checkpoint = checkpoints.run_once("bands", compute_cache_key(partitions, settings), run_search)
    return _add_overlays(partitions, checkpoint.path_prefix, set(checkpoint.result))


def estimate_search_shuffles(settings: DedupSettings, size: SizeEstimate) -> list[ShuffleEstimate]:
    """Return the shuffles that every document passes through. The others depend on the duplicates found."""
    total_weight = size.text_bytes + _ROW_WEIGHT * size.document_count
    group_count = max(1, round(total_weight / _choose_group_weight(total_weight, size.core_count)))
    band_count = size.document_count * minhash.choose_lsh_parameters(settings).band_count
    reduce_task_count = _choose_shuffle_partition_count(band_count, group_count, size.core_count)
    return [
        ShuffleEstimate("digests", group_count, reduce_task_count, _DIGEST_ROW_BYTES * size.document_count),
        ShuffleEstimate("LSH bands", group_count, reduce_task_count, _BAND_ROW_BYTES * band_count),
    ]


def _choose_group_weight(total_weight: float, core_count: int) -> float:
    return min(MAX_GROUP_BYTES, max(total_weight / core_count, MIN_GROUP_BYTES))


def _choose_shuffle_partition_count(band_count: float, group_count: int, core_count: int) -> int:
    return max(min(core_count, group_count), math.ceil(band_count / BANDS_PER_SHUFFLE_PARTITION))


def _add_overlays(
    partitions: Sequence[Partition], path_prefix: str, changed_partitions: Collection[int]
) -> list[Partition]:
    return [
        partition.add_overlay(removals.get_overlay_url(path_prefix, index))
        if index in changed_partitions
        else partition
        for index, partition in enumerate(partitions)
    ]


@contextlib.contextmanager
def _open_search(
    checkpoints: CheckpointStore,
    signed_partitions: Sequence[SignedPartition],
    input_partition_count: int,
    settings: DedupSettings,
) -> Iterator[SearchContext]:
    """Yield the context of a search, and remove its scratch files when the search has succeeded."""
    runner = checkpoints.runner
    core_count = runner.core_count
    partitions = [signed.partition for signed in signed_partitions]
    weights = [partition.text_bytes + _ROW_WEIGHT * partition.row_count for partition in partitions]
    group_weight = _choose_group_weight(sum(weights), core_count)
    groups = group_by_weight(list(enumerate(signed_partitions)), weights, group_weight) or [[]]
    document_count = sum(partition.row_count for partition in partitions)
    band_count = document_count * minhash.choose_lsh_parameters(settings).band_count
    context = SearchContext(
        settings=settings,
        scratch_directory=create_temporary_url(checkpoints.directory),
        groups=runner.share_items([dict(group) for group in groups]),
        first_partitions=runner.share_items([np.cumsum([0, *map(len, groups)])]),
        input_partition_count=input_partition_count,
        shuffle_partition_count=_choose_shuffle_partition_count(band_count, len(groups), core_count),
    )
    yield context
    filesystem.remove_directory(context.scratch_directory)


def _run_rounds(runner: SparkRunner, context: SearchContext) -> _RoundsResult:
    """Compare the documents that share a band, then filter oversized buckets while that finds new edges."""
    undecided_count = 0
    removals_tables: list[str] = []
    total_counts = RoundCounts()
    oversized_band_count = 0
    for round_index in range(MAX_ROUNDS):
        if round_index == 0:
            members = _send_band_members(runner, context)
        else:
            pending = _store_pending(runner, context, removals_tables, round_index)
            oversized_band_count = pending.band_count
            members = _send_prefix_members(
                runner, context, removals_tables, round_index, pending.shingle_count
            )
        round_counts = _compare_members(context, round_index, members)
        total_counts.add_counts(round_counts)

        has_new_edges = round_counts.edge_counts.total() > 0
        if has_new_edges:
            resolution = resolve_edges(runner, context, round_index + 1, total_counts.edge_counts)
            removals_tables.append(resolution.removals_table)
            undecided_count = resolution.undecided_count
        needs_next_round = has_new_edges if round_index else round_counts.has_oversized_bucket
        if not needs_next_round:
            break
    return _RoundsResult(
        removals_table=removals_tables[-1] if removals_tables else None,
        undecided_count=undecided_count,
        round_count=round_index + 1,
        pair_count=total_counts.pair_count,
        oversized_band_count=oversized_band_count,
    )


def _send_band_members(runner: SparkRunner, context: SearchContext) -> ShufflePipeline:
    return (
        runner.map_partitions(functools.partial(collisions.send_digests, context), range(context.group_count))
        .shuffle_and_map(context.shuffle_partition_count, collisions.find_exact_duplicates, context)
        .shuffle_and_map(context.group_count, collisions.send_distinct_bands, context)
        .shuffle_and_map(context.shuffle_partition_count, collisions.find_collisions, context)
        .shuffle_and_map(context.group_count, candidates.send_band_members, context)
    )


def _store_pending(
    runner: SparkRunner, context: SearchContext, removals_tables: Sequence[str], round_index: int
) -> PendingSize:
    store = functools.partial(prefixes.store_pending, context, removals_tables, round_index)
    pipeline = runner.map_partitions(store, range(context.group_count))
    sizes: list[PendingSize] = pipeline.collect_results("Reading oversized buckets")
    return PendingSize(sum(size.band_count for size in sizes), sum(size.shingle_count for size in sizes))


def _send_prefix_members(
    runner: SparkRunner,
    context: SearchContext,
    removals_tables: Sequence[str],
    round_index: int,
    shingle_count: int,
) -> ShufflePipeline:
    partition_count = shingle_count // SHINGLES_PER_FREQUENCY_PARTITION + 1
    send_frequencies = functools.partial(
        prefixes.send_frequencies, context, removals_tables, round_index, partition_count
    )
    return (
        runner.map_partitions(send_frequencies, range(context.group_count))
        .shuffle_and_map(partition_count, prefixes.sum_frequencies)
        .shuffle_and_map(
            context.group_count, prefixes.send_prefix_members, context, removals_tables, round_index
        )
    )


def _compare_members(context: SearchContext, round_index: int, members: ShufflePipeline) -> RoundCounts:
    """Run a round from the step that sends `members` to their buckets, and store the round's edges."""
    results = (
        members.shuffle_and_map(
            context.shuffle_partition_count, candidates.generate_pairs, context, round_index
        )
        .shuffle_and_map(context.group_count, verification.request_shingles, context, round_index)
        .shuffle_and_map(context.group_count, verification.send_shingles, context, round_index)
        .shuffle_and_map(context.group_count, verification.verify_pairs, context, round_index)
        .collect_results("Comparing candidate pairs")
    )
    round_counts = RoundCounts()
    for task_counts in results:
        round_counts.add_counts(task_counts)
    return round_counts


def _summarize_search(
    settings: DedupSettings,
    signed_partitions: Sequence[SignedPartition],
    rounds: _RoundsResult,
    summaries: Sequence[GroupSummary],
) -> SearchResult:
    band_count, rows_per_band = minhash.choose_lsh_parameters(settings)
    cluster_sizes = Counter[int]()
    for summary in summaries:
        cluster_sizes.update(summary.cluster_sizes)
    largest_clusters = heapq.nsmallest(
        removals.LARGEST_CLUSTER_COUNT,
        (cluster for summary in summaries for cluster in summary.largest_clusters),
        key=lambda cluster: (-cluster.size, cluster.representative_key),
    )
    return SearchResult(
        changed_partitions=sorted(index for summary in summaries for index in summary.changed_partitions),
        statistics=SearchStatistics(
            bands=band_count,
            rows=rows_per_band,
            rounds=rounds.round_count,
            pairs_compared=rounds.pair_count,
            crowded_bands=rounds.oversized_band_count,
            undecided=rounds.undecided_count,
            cluster_sizes={str(size): count for size, count in sorted(cluster_sizes.items())},
        ),
        largest_clusters=[
            DuplicateCluster(
                size=cluster.size,
                kept=_read_cluster_member(signed_partitions, cluster.representative_key),
                removed=_read_cluster_member(signed_partitions, cluster.first_duplicate_key),
            )
            for cluster in largest_clusters
        ],
    )


def _read_cluster_member(signed_partitions: Sequence[SignedPartition], key: int) -> ClusterMember:
    partition = signed_partitions[int(get_file_indices(key))].partition
    [(_, batch)] = partition.iter_rows(["id", "origin", "url", "text"], get_row_indices([key]))
    # Mask first: truncation could leave a partial address that masking does not recognize.
    masked_texts, _ = mask_pii(batch["text"], MaskSettings())
    excerpt = masked_texts[0].as_py()[:EXCERPT_LENGTH]
    location = batch["url"][0].as_py() or batch["id"][0].as_py()
    return ClusterMember(batch["origin"][0].as_py(), location, excerpt)
