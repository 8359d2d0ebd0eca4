"""The quality rule `top`: keeps an exact fraction of the corpus, by distributed radix selection.

Spark's approxQuantile cannot replace it: the result must be exact, and the driver's memory must stay bounded
when millions of documents have the same score. A DataFrame's `orderBy` and `offset` took 3.6 CPU seconds
instead of 1.0 on 308,000 documents: 20% of the command, net of start-up.
"""

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from corpus.hashing import hash_strings
from filters.quality_filter import LOW_QUALITY_REASON
from jobs.spark.runner import SparkRunner
from jobs.stages.filter.task import STAGE_NAME, is_crawled
from jobs.store.cache_keys import compute_cache_key
from jobs.store.checkpoints import CheckpointStore
from jobs.store.partitions import (
    Partition,
    build_overlay,
    get_weights,
    group_partitions,
    select_rows,
    write_overlay,
)

MAX_COLLECTED_KEYS = 1 << 20  # sort keys that the driver may hold

_KEY_BYTES = 16  # 8 from the score, then 8 of a seeded hash that breaks ties
_KEY_DTYPE = f"S{_KEY_BYTES}"
_RADIX = 256
_SIGN_BIT = np.uint64(1 << 63)


def keep_top_fraction(
    checkpoints: CheckpointStore,
    partitions: Sequence[Partition],
    fraction: float,
    scored_count: int,
    seed: int,
) -> Sequence[Partition]:
    """Return `partitions` with only the highest-scoring `fraction` of their `scored_count` documents kept."""
    keep_count = max(1, round(scored_count * fraction))
    if keep_count >= scored_count:
        return partitions
    select_cutoff = functools.partial(
        _select_sort_key, partitions=partitions, seed=seed, rank=keep_count, key_count=scored_count
    )
    cutoff = checkpoints.run_once(
        "cutoff", compute_cache_key(select_cutoff), lambda _: select_cutoff(checkpoints.runner).hex()
    )
    task = functools.partial(_drop_after_cutoff, seed, bytes.fromhex(cutoff.result))
    results = checkpoints.map_items("top", "Applying the cutoff", task, partitions, get_weights(partitions))
    return [
        partition.add_overlay(f"{checkpoint.path_prefix}.parquet" if checkpoint.result else None)
        for partition, checkpoint in zip(partitions, results, strict=True)
    ]


def _select_sort_key(
    runner: SparkRunner, partitions: Sequence[Partition], seed: int, rank: int, key_count: int
) -> bytes:
    """Return the sort key with the 1-based `rank` among `key_count` keys.

    Each pass determines one more byte of it, until the keys with that prefix fit on the driver.
    """
    groups = group_partitions(partitions)
    weights = [sum(get_weights(group)) for group in groups]
    prefix = b""
    while len(prefix) < _KEY_BYTES:
        if key_count <= MAX_COLLECTED_KEYS:
            key_arrays = runner.map_items(
                "Ranking", functools.partial(_collect_keys, seed, prefix), groups, weights
            )
            sorted_keys = np.sort(np.concatenate(key_arrays).view(_KEY_DTYPE).ravel())
            return bytes(sorted_keys[rank - 1])
        histograms = runner.map_items(
            "Ranking", functools.partial(_count_next_bytes, seed, prefix), groups, weights
        )
        histogram = np.sum(histograms, axis=0)
        next_byte = int(histogram.cumsum().searchsorted(rank))
        prefix += bytes([next_byte])
        rank -= histogram[:next_byte].sum()
        key_count = histogram[next_byte]
    return prefix


def _compute_sort_keys(seed: int, partition: Partition) -> tuple[np.ndarray, np.ndarray]:
    """Return the kept crawled rows, and for each a row of bytes that sorts the highest score first."""
    row_arrays = [np.zeros(0, np.int64)]
    key_arrays = [np.zeros((0, 2), np.uint64)]
    for rows, batch in partition.iter_kept_rows(["source", "origin", "quality"]):
        rows, batch = select_rows(rows, batch, is_crawled(batch))
        negated_bits = (0.0 - batch["quality"].to_numpy()).view(np.uint64)  # 0.0 - x is never -0.0
        # Maps IEEE 754 values to unsigned integers in the same order.
        score_keys = np.where(negated_bits & _SIGN_BIT, ~negated_bits, negated_bits | _SIGN_BIT)
        tie_breakers = hash_strings(batch["origin"], seed, "top")
        row_arrays.append(rows)
        key_arrays.append(np.stack([score_keys, tie_breakers], axis=1))
    big_endian_keys = np.concatenate(key_arrays).astype(">u8")
    return np.concatenate(row_arrays), big_endian_keys.view(np.uint8)


def _collect_keys(seed: int, prefix: bytes, group: list[Partition]) -> np.ndarray:
    """Return the sort keys in `group` that start with `prefix`."""
    keys = np.concatenate([_compute_sort_keys(seed, partition)[1] for partition in group])
    has_prefix = (keys[:, : len(prefix)] == np.frombuffer(prefix, np.uint8)).all(axis=1)
    return keys[has_prefix]


def _count_next_bytes(seed: int, prefix: bytes, group: list[Partition]) -> np.ndarray:
    """Return the histogram of the byte that follows `prefix` in the sort keys of `group`."""
    return np.bincount(_collect_keys(seed, prefix, group)[:, len(prefix)], minlength=_RADIX)


def _drop_after_cutoff(seed: int, cutoff: bytes, partition: Partition, path_prefix: str) -> bool:
    """Write an overlay that drops the rows that sort after `cutoff`. Return whether there are any."""
    rows, keys = _compute_sort_keys(seed, partition)
    dropped_rows = rows[keys.view(_KEY_DTYPE).ravel() > np.array(cutoff, _KEY_DTYPE)]
    reasons = pa.repeat(LOW_QUALITY_REASON, len(dropped_rows))
    return write_overlay(f"{path_prefix}.parquet", [build_overlay(STAGE_NAME, dropped_rows, reason=reasons)])
