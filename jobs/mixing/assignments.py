"""Evaluates --group-by and --repeat on the input shards, once for all later steps."""

import dataclasses
import functools
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.attributes import ATTRIBUTES_COLUMN, AttributeTypes, cast_attributes
from corpus.errors import CrawlmillError
from corpus.expressions import RowExpression
from corpus.hashing import hash_to_unit_interval
from corpus.io import parquet
from jobs.mixing.input_shards import ASSIGNMENTS, InputShard, SplitGroup, get_assignments_url
from jobs.mixing.plan import MixPlan
from jobs.store.checkpoints import Checkpoint, CheckpointStore
from jobs.store.run_reader import translate_parquet_errors

NULL_GROUP = "null"
MAX_GROUP_COUNT = 5000
MAX_GROUP_LENGTH = 200  # in characters
MAX_REPEAT_COUNT = 1000

type _GroupCounts = dict[str, list[int]]  # the samples and the tokens of one epoch, by group


def assign_documents(plan: MixPlan, checkpoints: CheckpointStore) -> MixPlan:
    """Return `plan` with each shard's ASSIGNMENTS and with their counts, if it has either expression."""
    if not plan.has_expressions:
        return plan
    results = checkpoints.map_items(
        "mix-assignments",
        "Evaluating --group-by and --repeat",
        functools.partial(_write_assignments, plan.group_by, plan.repeat, plan.attribute_types, plan.seed),
        plan.shards,
        [shard.token_count for shard in plan.shards],
    )
    shards = []
    sample_counts = Counter[SplitGroup]()
    token_counts = Counter[SplitGroup]()
    groups = set[str]()
    for shard, checkpoint in zip(plan.shards, results, strict=True):
        shards.append(dataclasses.replace(shard, assignments=Checkpoint(checkpoint.path_prefix, None)))
        groups.update(checkpoint.result)
        _check_group_count(len(groups))
        for group, (sample_count, token_count) in checkpoint.result.items():
            sample_counts[SplitGroup(shard.split, group)] += sample_count
            token_counts[SplitGroup(shard.split, group)] += token_count
    plan = dataclasses.replace(plan, shards=shards, sample_counts=sample_counts, token_counts=token_counts)
    plan.validate_groups()
    return plan


def _write_assignments(
    group_by: RowExpression | None,
    repeat: RowExpression | None,
    attribute_types: AttributeTypes,
    seed: int,
    shard: InputShard,
    path_prefix: str,
) -> _GroupCounts:
    columns = {"id", "origin", "source", "input_ids"}
    columns.update(*(expression.columns for expression in (group_by, repeat) if expression))
    with translate_parquet_errors(shard.url), parquet.open_table(shard.url) as shard_file:
        if ATTRIBUTES_COLUMN not in shard_file.schema_arrow.names:
            columns.discard(ATTRIBUTES_COLUMN)
    sample_counts = Counter[str]()
    token_counts = Counter[str]()
    with parquet.open_writer(get_assignments_url(path_prefix), ASSIGNMENTS) as writer:
        for _, stored_batch in shard.iter_indexed_batches(sorted(columns)):
            batch = cast_attributes(shard.masker.mask_shard_columns(stored_batch), attribute_types)
            groups = _evaluate_groups(group_by, batch) if group_by else batch["source"]
            repeat_counts: np.ndarray = np.ones(len(batch), np.int64)
            if repeat:
                values = _evaluate_repeat(repeat, batch)
                repeat_counts = _round_randomly(values, batch, seed) if shard.split == "train" else values > 0
            assignments = schema.build_batch(
                ASSIGNMENTS, len(batch), group=groups, repeat_count=repeat_counts.astype(np.int32)
            )
            writer.write(assignments)
            tokens = repeat_counts * batch["input_ids"].value_lengths().to_numpy().astype(np.int64)
            by_group = pa.table(assignments).append_column("tokens", [tokens]).group_by("group", False)
            for row in by_group.aggregate([("repeat_count", "sum"), ("tokens", "sum")]).to_pylist():
                sample_counts[row["group"]] += row["repeat_count_sum"]
                token_counts[row["group"]] += row["tokens_sum"]
            _check_group_count(len(sample_counts))
    return {group: [sample_counts[group], token_counts[group]] for group in sample_counts}


def _evaluate_groups(group_by: RowExpression, batch: pa.RecordBatch) -> pa.Array:
    groups = group_by.evaluate_batch(batch).fill_null(NULL_GROUP)
    if pc.max(pc.utf8_length(groups)).as_py() > MAX_GROUP_LENGTH:
        raise CrawlmillError(
            f"--group-by has a value of over {MAX_GROUP_LENGTH} characters.\n"
            "Group by a category, such as language."
        )
    return groups


def _evaluate_repeat(repeat: RowExpression, batch: pa.RecordBatch) -> np.ndarray:
    column = repeat.evaluate_batch(batch)
    values = np.asarray(column.to_numpy(zero_copy_only=False))  # NaN for null
    invalid_rows = np.flatnonzero(~((values >= 0) & (values <= MAX_REPEAT_COUNT)))
    if len(invalid_rows):
        row = int(invalid_rows[0])
        value = f"{values[row]:g}" if column[row].is_valid else "null"
        raise CrawlmillError(
            f"--repeat {repeat.sql!r} is {value} for the document at {batch['origin'][row]}.\n"
            f"It must be from 0 to {MAX_REPEAT_COUNT}: use coalesce(x, 1) for null, or least(x, 10) as a cap."
        )
    return values


def _round_randomly(values: np.ndarray, batch: pa.RecordBatch, seed: int) -> np.ndarray:
    """Round each value up with the probability of its fractional part, by a hash of its document."""
    row_names = pc.binary_join_element_wise(batch["origin"], batch["id"], " ")
    is_rounded_up = hash_to_unit_interval(row_names, seed, "repeat") < values % 1
    return np.asarray(values.astype(np.int64) + is_rounded_up)


def _check_group_count(group_count: int) -> None:
    if group_count > MAX_GROUP_COUNT:
        raise CrawlmillError(
            f"--group-by has over {MAX_GROUP_COUNT:,} distinct values.\n"
            "Merge them with case, or round a score, as in round(quality, 1)."
        )
