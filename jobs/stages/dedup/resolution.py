"""Resolves edges to removals on Spark.

One task resolves up to MAX_EDGES_PER_TASK edges in a single pass. With several tasks, each pass asks the
other tasks for the statuses of the representatives that they own.
"""

import dataclasses
import functools
import itertools
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from corpus import schema
from corpus.io import parquet
from dedup.keys import find_key_range
from dedup.resolution import KEPT, UNDECIDED, get_statuses, resolve_duplicates, select_removal_pairs
from jobs.spark.runner import SparkRunner, group_by_weight
from jobs.spark.task import DRIVER, InputBatches, partition_batch
from jobs.stages.dedup.context import EDGES, Messages, SearchContext, map_concurrently
from jobs.stages.dedup.verification import get_edges_table

MAX_EDGES_PER_TASK = 5_000_000  # about 600 MB of memory
MAX_PASSES = 30  # the rest of a chain that crosses between tasks more often than this is kept

STATUS_QUERIES = pa.schema([("key", pa.int64()), ("status", pa.int8()), ("requester", pa.int32())])


class Resolution(NamedTuple):
    removals_table: str  # the scratch table of EDGES, one per removed document, in key order
    undecided_count: int  # documents that are kept because MAX_PASSES was reached


class _PassCounts(NamedTuple):
    pending_count: int  # documents with an undecided representative; another pass may change their edge
    undecided_count: int  # those of them that have no kept representative


@dataclasses.dataclass(frozen=True)
class _ResolutionState:
    """Assigns partition groups to resolution tasks, and names the scratch tables of each pass."""

    context: SearchContext
    round_count: int
    group_offsets: np.ndarray  # task t owns the groups in range(group_offsets[t], group_offsets[t + 1])

    def get_task_indices(self, keys: np.ndarray) -> np.ndarray:
        return np.asarray(self.group_offsets.searchsorted(self.context.get_group_indices(keys), "right") - 1)

    def list_groups(self, task_index: int) -> range:
        return range(self.group_offsets[task_index], self.group_offsets[task_index + 1])

    def get_removals_table(self, pass_index: int) -> str:
        return f"removals-{self.round_count}-{pass_index}"

    def read_edges(self, task_index: int) -> pa.RecordBatch:
        """Return the edges, of all rounds, whose duplicate the task owns."""
        names = map(get_edges_table, range(self.round_count))
        tables = itertools.product(names, self.list_groups(task_index))
        return parquet.concat_batches(
            EDGES, map_concurrently(lambda table: self.context.read_table(*table), tables)
        )

    def write_removals(self, pass_index: int, task_index: int, removals: pa.RecordBatch) -> None:
        """Store each group's slice of `removals`, which are sorted by `duplicate`."""
        removal_groups = self.context.get_group_indices(removals["duplicate"])

        def write_group(group_index: int) -> None:
            group_removals = removals[find_key_range(removal_groups, group_index, group_index)]
            self.context.write_table(self.get_removals_table(pass_index), group_index, group_removals)

        list(map_concurrently(write_group, self.list_groups(task_index)))

    def read_statuses(self, pass_index: int, task_index: int) -> np.ndarray:
        """Return the status of each edge's representative after the pass."""
        batch = self.context.read_table(self._get_statuses_table(pass_index), task_index)
        return np.asarray(batch["status"].to_numpy())

    def write_statuses(self, pass_index: int, task_index: int, statuses: np.ndarray) -> None:
        batch = pa.record_batch({"status": statuses})
        self.context.write_table(self._get_statuses_table(pass_index), task_index, batch)

    def _get_statuses_table(self, pass_index: int) -> str:
        return f"statuses-{self.round_count}-{pass_index}"


def resolve_edges(
    runner: SparkRunner, context: SearchContext, round_count: int, edge_counts: Counter[int]
) -> Resolution:
    """Resolve the edges of the first `round_count` rounds. `edge_counts` has their number by group."""
    group_indices = range(context.group_count)
    weights = [edge_counts[group_index] for group_index in group_indices]
    group_counts = [len(groups) for groups in group_by_weight(group_indices, weights, MAX_EDGES_PER_TASK)]
    task_count = len(group_counts)
    state = _ResolutionState(context, round_count, np.cumsum([0, *group_counts]))

    pipeline = runner.map_partitions(functools.partial(_run_pass, state, 0), range(task_count))
    for pass_index in range(MAX_PASSES):
        results: list[_PassCounts] = pipeline.collect_results("Resolving duplicates")
        if not any(counts.pending_count for counts in results):
            break
        pipeline = (
            runner.map_partitions(functools.partial(_query_statuses, state, pass_index), range(task_count))
            .shuffle_and_map(task_count, _answer_queries, state, pass_index)
            .shuffle_and_map(task_count, _run_pass, state, pass_index + 1)
        )
    return Resolution(state.get_removals_table(pass_index), sum(counts.undecided_count for counts in results))


def _query_statuses(state: _ResolutionState, pass_index: int, task_index: int) -> Messages:
    """Send the key of each undecided representative that another task owns to that task."""
    representatives = state.read_edges(task_index)["representative"].to_numpy()
    keys = np.unique(representatives[state.read_statuses(pass_index, task_index) == UNDECIDED])
    remote_keys = keys[state.get_task_indices(keys) != task_index]
    queries = schema.build_batch(STATUS_QUERIES, len(remote_keys), key=remote_keys, requester=task_index)
    yield from partition_batch(queries, state.get_task_indices(remote_keys))


def _answer_queries(
    state: _ResolutionState, pass_index: int, task_index: int, input_batches: InputBatches
) -> Messages:
    queries = parquet.concat_batches(STATUS_QUERIES, input_batches)
    duplicates = state.read_edges(task_index)["duplicate"].to_numpy()
    statuses = get_statuses(
        duplicates, state.read_statuses(pass_index, task_index), queries["key"].to_numpy()
    )
    yield from partition_batch(
        schema.replace_columns(queries, status=statuses), queries["requester"].to_numpy()
    )


def _run_pass(
    state: _ResolutionState, pass_index: int, task_index: int, input_batches: Iterable[pa.RecordBatch] = ()
) -> Messages:
    """Resolve the task's edges with the received statuses, and store each of its groups' removals."""
    edges = state.read_edges(task_index)
    duplicates = edges["duplicate"].to_numpy()
    representatives = edges["representative"].to_numpy()
    is_local = state.get_task_indices(representatives) == task_index
    if pass_index == 0:
        prior_statuses = np.where(is_local, KEPT, UNDECIDED)
    else:
        prior_statuses = state.read_statuses(pass_index - 1, task_index).copy()
        was_queried = (prior_statuses == UNDECIDED) & ~is_local
        answers = parquet.concat_batches(STATUS_QUERIES, input_batches).sort_by("key")
        answer_rows = answers["key"].to_numpy().searchsorted(representatives[was_queried])
        prior_statuses[was_queried] = answers["status"].to_numpy()[answer_rows]
    statuses = resolve_duplicates(duplicates, representatives, prior_statuses)
    state.write_statuses(pass_index, task_index, statuses)

    similarities = edges["similarity"].to_numpy()
    removals = edges.take(select_removal_pairs(duplicates, representatives, similarities, statuses))
    state.write_removals(pass_index, task_index, removals)

    pending_keys = np.unique(duplicates[statuses == UNDECIDED])
    is_undecided = get_statuses(duplicates, statuses, pending_keys) == UNDECIDED
    yield DRIVER, _PassCounts(len(pending_keys), int(is_undecided.sum()))
