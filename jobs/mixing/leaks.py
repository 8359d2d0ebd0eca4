"""Finds the validation documents that share a window of words with a training row of any run."""

import functools
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from dedup.keys import pack_keys
from jobs.mixing.input_shards import InputShard, SplitGroup
from jobs.spark.runner import SparkRunner
from jobs.store.leak_index import KeyedTexts, LeakIndex, build_leak_index

_BYTES_PER_TOKEN = 4


def find_leaked_documents(
    runner: SparkRunner,
    work_directory: str,
    shards: Sequence[InputShard],
    split_groups: Collection[SplitGroup],
) -> np.ndarray:
    """Return the sorted keys of those documents. Those that are never sampled are ignored."""
    validation_shards = [shard for shard in shards if shard.split == "validation"]
    validation_runs = {shard.run_index for shard in validation_shards}
    train_shards = [
        shard
        for shard in shards
        if shard.split == "train"
        and (validation_runs - {shard.run_index} if shard.is_leak_checked else validation_runs)
    ]
    if not train_shards:
        return np.zeros(0, np.int64)
    result = build_leak_index(
        runner,
        work_directory,
        functools.partial(_read_documents, split_groups),
        validation_shards,
        _BYTES_PER_TOKEN * sum(shard.token_count for shard in validation_shards),
    )
    key_sets = runner.map_items(
        "Checking validation documents",
        functools.partial(_scan_shard, result.index, split_groups),
        train_shards,
        [_BYTES_PER_TOKEN * shard.token_count for shard in train_shards],
    )
    return np.array(sorted(set[int]().union(*key_sets)), np.int64)


def _read_documents(split_groups: Collection[SplitGroup], shard: InputShard) -> Iterator[KeyedTexts]:
    is_selected = shard.select_rows(split_groups)
    for rows, batch in shard.iter_indexed_batches(["text"]):
        mask = is_selected[rows]
        yield KeyedTexts(pack_keys(shard.index, rows[mask]), batch["text"].filter(mask))


def _scan_shard(index: LeakIndex, split_groups: Collection[SplitGroup], shard: InputShard) -> set[int]:
    return set[int]().union(*map(index.find_leaked_keys, _read_documents(split_groups, shard)))
