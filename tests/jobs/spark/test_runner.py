from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession, functions

from jobs.spark.query import Query
from jobs.spark.runner import MIN_TASK_BYTES, SparkRunner, _divide_items
from jobs.spark.session import CODEGEN_MODE, enable_codegen
from jobs.spark.settings import SparkSettings
from jobs.spark.task import DRIVER, Message, partition_batch


def test_a_worker_keeps_nothing_of_what_it_sent_or_received(spark, tmp_path):
    def send_batches(_):
        initial_bytes = pa.total_allocated_bytes()
        for _ in range(64):
            yield from partition_batch(pa.record_batch({"x": np.zeros(1 << 17)}), np.zeros(1 << 17, int))
        yield DRIVER, pa.total_allocated_bytes() - initial_bytes

    def receive_batches(_, batches):
        initial_bytes = pa.total_allocated_bytes()
        assert sum(batch.nbytes for batch in batches) == 64 << 20
        yield DRIVER, pa.total_allocated_bytes() - initial_bytes

    with SparkRunner(str(tmp_path), SparkSettings(), spark) as runner:
        growths = (
            runner.map_partitions(send_batches, [0])
            .shuffle_and_map(1, receive_batches)
            .collect_results("Shuffling")
        )
    assert len(growths) == 2
    assert max(growths) < 24 << 20


def test_a_query_aggregates_rows_from_all_tasks_and_every_destination_runs(spark, tmp_path):
    row_schema = pa.schema([("key", pa.int64()), ("value", pa.int64())])

    def send_rows(value):
        return partition_batch(pa.record_batch([[0, 1], [value, 10 * value]], row_schema), np.array([0, 2]))

    def sum_values(rows):
        return rows.groupBy("key", "destination").agg(functions.sum("value").alias("value"))

    def receive_rows(index, batches):
        job_name = TaskContext.get().getLocalProperty("spark.job.description")
        yield DRIVER, (index, [row for batch in batches for row in batch.to_pylist()], job_name)

    with SparkRunner(str(tmp_path), SparkSettings(), spark) as runner, runner.name_stage("dedup"):
        results = (
            runner.map_partitions(send_rows, [1, 2])
            .shuffle_and_map(3, receive_rows, query=Query(row_schema, "key", sum_values, row_schema))
            .collect_results("Summing")
        )
    assert sorted(results) == [
        (index, rows, "crawlmill dedup: Summing")
        for index, rows in enumerate([[{"key": 0, "value": 3}], [], [{"key": 1, "value": 30}]])
    ]


@given(st.lists(st.integers(0, 1 << 30), min_size=1, max_size=50), st.integers(1, 8))
def test_items_are_divided_among_tasks_of_similar_weight(weights, core_count):
    tasks = _divide_items(range(len(weights)), weights, core_count)
    assert sorted(index for task in tasks for index in task) == list(range(len(weights)))
    assert len(tasks) == len(weights) or len(tasks) % core_count == 0
    task_weights = [sum(weights[index] for index in task) for task in tasks]
    assert all(tasks) and max(task_weights) - min(task_weights) <= max(weights)


@pytest.mark.parametrize(
    ("has_query", "total_weight", "expected_mode"),
    [
        (True, MIN_TASK_BYTES + 1, "FALLBACK"),
        (True, MIN_TASK_BYTES, "NO_CODEGEN"),
        (False, MIN_TASK_BYTES + 1, "NO_CODEGEN"),
    ],
)
def test_code_is_generated_only_for_a_large_query(
    spark: SparkSession, tmp_path: Path, has_query: bool, total_weight: int, expected_mode: str
) -> None:
    def send_task_mode(*_: object) -> Iterator[Message]:
        yield DRIVER, TaskContext.get().getLocalProperty(CODEGEN_MODE)

    def keep_rows(rows: DataFrame) -> DataFrame:
        return rows

    row_schema = pa.schema([("key", pa.int64())])
    query = Query(row_schema, "key", keep_rows, row_schema) if has_query else None
    with SparkRunner(str(tmp_path), SparkSettings(), spark) as runner:
        pipeline = runner.map_partitions(lambda _: (), [0]).shuffle_and_map(1, send_task_mode, query=query)
        assert runner.run_steps(pipeline.steps, "Testing", total_weight) == [expected_mode]
    assert spark.conf.get(CODEGEN_MODE) == "NO_CODEGEN"


@pytest.mark.parametrize("user_mode", [None, "CODEGEN_ONLY"])
def test_a_users_codegen_mode_is_unchanged(spark: SparkSession, user_mode: str | None) -> None:
    user_session = spark.newSession()
    user_session.conf.unset(CODEGEN_MODE)
    if user_mode:
        user_session.conf.set(CODEGEN_MODE, user_mode)
    with enable_codegen(user_session):
        assert user_session.conf.get(CODEGEN_MODE, None) == user_mode
    assert user_session.conf.get(CODEGEN_MODE, None) == user_mode
