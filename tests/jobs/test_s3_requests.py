"""Requests that are made for each file overlap, on an S3 server that holds each of them open briefly."""

import numpy as np
import pyarrow as pa
import pytest

from corpus.io import parquet
from dedup.settings import DedupSettings
from jobs.plan import create_plan
from jobs.planning.options import RunOptions
from jobs.spark.runner import SparkRunner
from jobs.spark.shared_list import MAX_INLINE_BYTES, SharedList
from jobs.stages.dedup.context import SearchContext
from jobs.stages.dedup.sources import SignedPartition
from jobs.stages.extract import reader
from jobs.store.checkpoints import CheckpointStore, save_checkpoint
from jobs.store.partitions import Partition, build_overlay, write_overlay
from tests.support.mock_s3 import BUCKET_URL, serve_bucket

FILE_COUNT = 12


@pytest.fixture(scope="module")
def server():
    with serve_bucket(latency_seconds=0) as server, pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", server.url)
        yield server


@pytest.fixture
def count_serial_requests(server):
    """A function that calls `action`, and counts its requests for `key_part` that overlapped no other."""

    def run_and_count(action, key_part):
        server.requests.clear()
        server.latency_seconds = 0.15
        action()
        server.latency_seconds = 0
        requests = [request for request in server.requests if key_part in request.key]
        assert len(requests) >= FILE_COUNT
        return sum(request.is_serial for request in requests)

    return run_and_count


def test_the_driver_inspects_large_inputs_concurrently(server, count_serial_requests, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MIN_SPLIT_BYTES", 1)
    monkeypatch.setattr(reader, "MAX_UNSPLIT_JSONL_BYTES", 0)
    monkeypatch.setattr(reader, "TARGET_SPLIT_COUNT", 1)
    server.objects |= {f"input/{index}.jsonl": b'{"text": "a b"}\n' for index in range(FILE_COUNT)}
    plan = create_plan(RunOptions(str(tmp_path), command="extract", inputs=[f"{BUCKET_URL}/input"]))
    checkpoints = CheckpointStore(str(tmp_path), [], runner=SparkRunner(str(tmp_path), None))
    input_reader = plan.stages["extract"].reader
    assert count_serial_requests(lambda: input_reader._create_tasks(checkpoints), ".jsonl") < FILE_COUNT / 2


def test_the_driver_loads_checkpoints_concurrently(server, count_serial_requests):
    keys = [str(index) for index in range(FILE_COUNT)]
    for key in keys:
        save_checkpoint(f"{BUCKET_URL}/out/work/step/{key}", key)
    checkpoints = CheckpointStore(f"{BUCKET_URL}/out", [], runner=None)
    assert count_serial_requests(lambda: checkpoints.load_checkpoints("step", keys), ".json") < FILE_COUNT / 2


def test_a_partitions_overlays_are_read_concurrently(server, count_serial_requests):
    rows = pa.record_batch({"id": [str(index) for index in range(FILE_COUNT)]})
    partition = Partition("", f"{BUCKET_URL}/partition.parquet", FILE_COUNT, 0)
    parquet.write_batches(partition.url, rows.schema, [rows])
    for index in range(FILE_COUNT):
        url = f"{BUCKET_URL}/overlay-{index}.parquet"
        write_overlay(url, [build_overlay("filter", np.array([index]), quality=float(index))])
        partition = partition.add_overlay(url)
    batches = []
    assert (
        count_serial_requests(lambda: batches.extend(partition.iter_rows(["quality"])), "overlay")
        < FILE_COUNT / 2
    )
    [(_, batch)] = batches
    assert batch["quality"].to_pylist() == list(range(FILE_COUNT))


def test_a_groups_signature_files_are_read_concurrently_and_in_order(server, count_serial_requests):
    rows = pa.record_batch({"row": pa.array([0], pa.int32())})
    group = {index: SignedPartition(None, f"{BUCKET_URL}/signatures-{index}") for index in range(FILE_COUNT)}
    for signed in group.values():
        parquet.write_batches(signed.signatures_url, rows.schema, [rows])
    context = SearchContext(DedupSettings(), "", SharedList([group], ""), None, FILE_COUNT, 1)
    batches = []
    assert (
        count_serial_requests(lambda: batches.extend(context.iter_signatures(0, [])), "signatures")
        < FILE_COUNT / 2
    )
    assert [int(batch.keys[0]) for batch in batches] == [index << 32 for index in range(FILE_COUNT)]


def test_a_shared_list_that_is_too_large_for_a_task_is_read_by_byte_range(server):
    items = [bytes([index]) * MAX_INLINE_BYTES for index in range(3)]
    shared_list = SharedList(items, f"{BUCKET_URL}/work/shared")
    assert shared_list.is_stored
    assert [shared_list[index] for index in range(3)] == items
