"""Finds exact duplicates across runs, and validation documents that resemble another run's training text.

input shards -DEDUP_KEYS-> hash partitions -REMOVALS-> input shards
"""

import dataclasses
import functools
import math
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.io import parquet
from dedup import lsh, minhash
from dedup.keys import get_file_indices, pack_keys
from dedup.settings import DedupSettings
from jobs.mixing.input_shards import InputShard, SplitGroup
from jobs.spark.runner import ShufflePipeline, SparkRunner
from jobs.spark.task import InputBatches, Message, partition_batch
from jobs.store import run_reader

KEYS_PER_PARTITION = 2_000_000
# A reason's code is its index. If several apply to a document, the highest code is reported.
DROP_REASONS = ("in_another_run", "like_training_text", "repeat_zero")
DUPLICATE_CODE = 0
LEAK_CODE = 1
REPEAT_ZERO_CODE = 2

# A row is either a 128-bit digest, in `bucket` and `digest_suffix`, or an LSH band, with a null suffix.
DEDUP_KEYS = pa.schema(
    [("bucket", pa.int64()), ("digest_suffix", pa.int64()), ("key", pa.int64()), ("is_curated", pa.bool_())]
)
REMOVALS = pa.schema([("key", pa.int64()), ("reason_code", pa.int8())])


@dataclasses.dataclass(frozen=True)
class _SearchConfig:
    split_groups: Collection[SplitGroup]  # documents of other groups are ignored
    hasher: minhash.MinHasher | None  # None if every shard has signatures
    lsh_parameters: minhash.LshParameters
    run_index_by_shard: np.ndarray
    is_train_by_shard: np.ndarray
    partition_count: int


def create_removal_pipeline(
    runner: SparkRunner,
    shards: Sequence[InputShard],
    split_groups: Collection[SplitGroup],
    settings: DedupSettings,
) -> ShufflePipeline:
    """Return a pipeline whose last step sends REMOVALS to the index of each removed document's shard."""
    lsh_parameters = minhash.choose_lsh_parameters(settings)
    key_count = sum(shard.row_count for shard in shards) * (lsh_parameters.band_count + 1)
    has_all_signatures = all(shard.signatures_url for shard in shards)
    config = _SearchConfig(
        split_groups=split_groups,
        hasher=None if has_all_signatures else minhash.MinHasher.from_settings(settings),
        lsh_parameters=lsh_parameters,
        run_index_by_shard=np.array([shard.run_index for shard in shards]),
        is_train_by_shard=np.array([shard.split == "train" for shard in shards]),
        partition_count=math.ceil(key_count / KEYS_PER_PARTITION),
    )
    pipeline = runner.map_partitions(functools.partial(_send_dedup_keys, config), shards)
    return pipeline.shuffle_and_map(config.partition_count, _send_removals, config)


def _iter_signatures(shard: InputShard, hasher: minhash.MinHasher | None) -> Iterator[pa.RecordBatch]:
    if shard.signatures_url:
        yield from run_reader.iter_batches(shard.signatures_url, ["row", "source", "digest", "signature"])
        return
    assert hasher is not None
    for rows, batch in shard.iter_indexed_batches(["source", *minhash.SHINGLE_INPUT_COLUMNS]):
        yield hasher.compute_signature_batch(rows, batch)


def _send_dedup_keys(config: _SearchConfig, shard: InputShard) -> Iterator[Message]:
    is_selected = shard.select_rows(config.split_groups)
    band_count, rows_per_band = config.lsh_parameters
    has_validation_split = not config.is_train_by_shard.all()
    key_batches = []
    for batch in _iter_signatures(shard, config.hasher):
        batch = batch.filter(is_selected[batch["row"].to_numpy()])
        if not len(batch):
            continue
        keys = pack_keys(shard.index, batch["row"].to_numpy())
        digest_halves = np.frombuffer(b"".join(batch["digest"].to_pylist()), "<i8").reshape(-1, 2)
        digests = schema.build_batch(
            DEDUP_KEYS,
            len(keys),
            bucket=digest_halves[:, 0],
            digest_suffix=digest_halves[:, 1],
            key=keys,
            is_curated=pc.not_equal(batch["source"], schema.CRAWL_SOURCE),
        )
        key_batches.append(digests)
        if has_validation_split:
            signatures = minhash.to_signature_matrix(batch["signature"])
            band_hashes = minhash.compute_band_hashes(signatures, band_count, rows_per_band).ravel()
            bands = schema.build_batch(
                DEDUP_KEYS, len(band_hashes), bucket=band_hashes, key=keys.repeat(band_count)
            )
            key_batches.append(bands)
    dedup_keys = parquet.concat_batches(DEDUP_KEYS, key_batches)
    yield from partition_batch(dedup_keys, dedup_keys["bucket"].to_numpy() % config.partition_count)


def _send_removals(config: _SearchConfig, _: int, input_batches: InputBatches) -> Iterator[Message]:
    dedup_keys = parquet.concat_batches(DEDUP_KEYS, input_batches)
    collisions = dedup_keys.filter(lsh.find_collisions(dedup_keys["bucket"].to_numpy()))
    shard_indices = get_file_indices(collisions["key"].to_numpy())
    table = (
        pa.table(collisions)
        .append_column("run", [config.run_index_by_shard[shard_indices]])
        .append_column("is_train", [config.is_train_by_shard[shard_indices]])
    )
    is_band = pc.field("digest_suffix").is_null()
    keys_by_reason = {
        DUPLICATE_CODE: _find_duplicate_keys(table.filter(~is_band)),
        LEAK_CODE: _find_leaked_keys(table.filter(is_band)),
    }
    for reason_code, keys in keys_by_reason.items():
        removals = schema.build_batch(REMOVALS, len(keys), key=keys, reason_code=reason_code)
        yield from partition_batch(removals, get_file_indices(keys))


def _find_duplicate_keys(digests: pa.Table) -> np.ndarray:
    """Return the keys of documents whose text another run retains in the same split.

    A text is retained by the first run that has it in a curated source, or else by the first run that has it.
    """
    run_indices = digests["run"].to_numpy()
    run_count = run_indices.max(initial=0) + 1
    ranks = np.where(digests["is_curated"].to_numpy(), run_indices, run_indices + run_count)
    digests = digests.append_column("rank", [ranks])
    group_columns = ["bucket", "digest_suffix", "is_train"]
    min_ranks = digests.group_by(group_columns, use_threads=False).aggregate([("rank", "min")])
    joined = digests.join(min_ranks, group_columns, join_type="inner", use_threads=False)
    retaining_runs = joined["rank_min"].to_numpy() % run_count
    return np.asarray(joined["key"].to_numpy()[joined["run"].to_numpy() != retaining_runs])


def _find_leaked_keys(bands: pa.Table) -> np.ndarray:
    """Return the keys of validation documents that share a bucket with another run's training text."""
    train_buckets = bands.filter(pc.field("is_train")).group_by("bucket", use_threads=False)
    run_ranges = train_buckets.aggregate([("run", "min"), ("run", "max")])
    validation_bands = bands.filter(~pc.field("is_train"))
    joined = validation_bands.join(run_ranges, "bucket", join_type="inner", use_threads=False)
    has_other_run = (pc.field("run_min") != pc.field("run")) | (pc.field("run_max") != pc.field("run"))
    return np.unique(joined.filter(has_other_run)["key"].to_numpy())
