from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from pyspark import SparkFiles

from jobs.spark import file_exchange, shuffle
from jobs.spark.runner import SparkRunner
from jobs.spark.settings import SparkSettings
from jobs.spark.task import DRIVER, get_attempt_number, partition_batch


@pytest.mark.parametrize("max_block_count", [10, 100], ids=["routed", "direct"])
def test_large_and_small_batches_arrive_once_after_a_retry(spark, tmp_path, monkeypatch, max_block_count):
    root_directory = Path(SparkFiles.getRootDirectory())
    row_count = 40_000

    def send_rows(index):
        values = np.arange(index * row_count, (index + 1) * row_count)
        for chunk in np.split(values, [8, row_count // 2]):
            yield from partition_batch(pa.record_batch({"number": chunk}), chunk % 4)
        if index == 1 and not get_attempt_number():
            raise RuntimeError("The first attempt fails after it has sent its rows.")
        yield DRIVER, ("sent", index)

    def receive_rows(index, batches):
        values = sorted(value for batch in batches for value in batch["number"].to_pylist())
        stored_bytes = sum(path.stat().st_size for path in root_directory.glob("*/*"))
        yield DRIVER, ("received", index, values, stored_bytes > 2 * row_count * 8)

    monkeypatch.setattr(shuffle, "MAX_SHUFFLE_BLOCKS", max_block_count)
    with SparkRunner(str(tmp_path), SparkSettings(), spark) as runner:
        pipeline = runner.map_partitions(send_rows, range(3)).shuffle_and_map(5, receive_rows)
        results = pipeline.collect_results("Test")
    assert sorted(results) == [
        *(("received", index, list(range(index, 3 * row_count, 4)), True) for index in range(4)),
        ("received", 4, [], True),
        *(("sent", index) for index in range(3)),
    ]
    assert list(root_directory.iterdir()) == []


@pytest.mark.parametrize(
    ("master", "config"),
    [
        ("spark://head:7077", {"spark.shuffle.compress": "false"}),
        ("local-cluster[2,1,1024]", {"spark.shuffle.compress": "false"}),
        ("local[2]", {}),
        ("local[2]", {"spark.shuffle.compress": "false", "spark.io.encryption.enabled": "true"}),
    ],
)
def test_remote_compressed_and_encrypted_shuffles_stay_in_spark(master, config):
    spark = SimpleNamespace(sparkContext=SimpleNamespace(master=master), conf=config)
    steps = [shuffle.PartitionedStep(1, print), shuffle.PartitionedStep(1, print)]
    with file_exchange.exchange_through_files(spark, steps) as job_steps:
        assert job_steps == steps
