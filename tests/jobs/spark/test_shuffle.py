import itertools
import pickle

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobs.spark import shuffle
from jobs.spark.runner import SparkRunner
from jobs.spark.settings import SparkSettings
from jobs.spark.shared_list import SharedList
from jobs.spark.task import DRIVER, partition_batch


@given(st.integers(1, 1_000_000), st.integers(1, 1_000_000))
def test_no_shuffle_exceeds_the_block_limit(map_task_count, reduce_task_count):
    task_counts = shuffle.plan_task_counts(map_task_count, reduce_task_count)
    assert [task_counts[0], task_counts[-1]] == [map_task_count, reduce_task_count]
    assert all(first * second <= 25_000_000 for first, second in itertools.pairwise(task_counts))


def test_routers_deliver_every_row_and_every_driver_message(spark, tmp_path, monkeypatch):
    def send_rows(item):
        index, _padding = item
        values = np.arange(index * 20, index * 20 + 20)
        yield from partition_batch(pa.record_batch({"number": values}), values % 4)
        yield 2, pa.record_batch({"name": [f"task {index}"]})
        yield DRIVER, ("sent", index)

    def receive_rows(index, batches):
        values = [str(value) for batch in batches for value in batch.column(0).to_pylist()]
        yield DRIVER, ("received", index, sorted(values))

    monkeypatch.setattr(shuffle, "MAX_SHUFFLE_BLOCKS", 10)
    assert shuffle.plan_task_counts(3, 5) == [3, 2, 5]
    items = [(index, bytes(100_000)) for index in range(3)]  # too large to travel with the tasks
    with SparkRunner(str(tmp_path), SparkSettings(), spark) as runner:
        results = (
            runner.map_partitions(send_rows, items).shuffle_and_map(5, receive_rows).collect_results("Test")
        )
    expected = [[str(value) for value in range(index, 60, 4)] for index in range(4)] + [[]]
    expected[2] += ["task 0", "task 1", "task 2"]
    assert sorted(results) == [
        *(("received", index, sorted(values)) for index, values in enumerate(expected)),
        *(("sent", index) for index in range(3)),
    ]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("item_count", [0, 3, 90_000])
def test_a_shared_list_of_any_length_is_small_when_pickled(tmp_path, item_count):
    data = pickle.dumps(SharedList([f"part {index}" for index in range(item_count)], str(tmp_path / "items")))
    items = pickle.loads(data)
    assert len(data) < 1000
    assert len(items) == item_count
    assert all(items[index] == f"part {index}" for index in range(0, item_count, 1 + item_count // 7))
    with pytest.raises(IndexError):
        items[item_count]
