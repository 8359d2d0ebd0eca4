"""Runs under spark-submit, on a real cluster and on S3. `make test-cluster` installs their prerequisites."""

import json
import os
import sys
import time
from pathlib import Path

import pytest

from jobs.store.lock import HEARTBEAT_SECONDS
from tests.support import runs
from tests.support.processes import BackgroundProcess, run_to_exit
from tests.support.small_crawl import SmallCrawl, extract_error, read_published
from tests.support.standalone_cluster import (
    JOB_SCRIPT,
    ROOT,
    SPARK_SUBMIT,
    StandaloneCluster,
    find_free_ports,
    start_s3_server,
)

pytestmark = pytest.mark.cluster

RUN_TIMEOUT_SECONDS = 600
CONNECT_PROGRAM = """
import sys
from pyspark.sql import SparkSession
from jobs import api

port, out, inputs, recipe, benchmark = sys.argv[1:]
spark = SparkSession.builder.remote(f"sc://127.0.0.1:{port}").getOrCreate()
api.run(out, inputs, recipe=recipe, benchmarks=benchmark, spark=spark)
"""


class ObjectStore:
    def __init__(self, client, variables):
        self.client = client
        self.variables = variables
        self.environment = os.environ | variables | {"SPARK_LOCAL_IP": "127.0.0.1"}

    def download_published_rows(self, run_name, directory):
        self.client.get(f"corpus/{run_name}", str(directory / run_name), recursive=True)
        return read_published(directory / run_name)


@pytest.fixture(scope="module")
def crawl(tmp_path_factory):
    return SmallCrawl(tmp_path_factory.mktemp("crawl"))


@pytest.fixture(autouse=True)
def _resume_filtering(crawl):
    crawl.resume_filtering()


@pytest.fixture(scope="module")
def local_rows(crawl, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("local") / "out"
    options = [*crawl.options, "--input", crawl.warcs, "--out", output_directory]
    run_to_exit(0, "run", *options, "--set", "spark.master=local[2]")
    assert len(list(output_directory.glob("shards/train-*"))) > 1
    assert runs.read_rows(output_directory, "cuts/*")
    assert any(row["duplicate_of"] for row in runs.read_rows(output_directory, "dropped/*"))
    return read_published(output_directory)


@pytest.fixture(scope="module")
def store(crawl, tmp_path_factory):
    with start_s3_server(tmp_path_factory.mktemp("s3")) as (client, variables):
        client.put(str(crawl.warcs), "corpus/warcs", recursive=True)
        yield ObjectStore(client, variables)


@pytest.fixture(scope="module")
def shared_cluster(store, tmp_path_factory):
    with StandaloneCluster(tmp_path_factory.mktemp("cluster"), store.variables) as cluster:
        cluster.start_master()
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    shared_cluster.start_missing_workers()
    yield shared_cluster
    shared_cluster.remove_application_files()


def build_s3_options(crawl, run_name):
    return [*crawl.options, "--input", "s3://corpus/warcs", "--out", f"s3://corpus/{run_name}"]


def test_local_spark_submit_gives_the_same_rows_without_info_logs(crawl, local_rows, tmp_path):
    options = [*crawl.options, "--input", crawl.warcs, "--out", "out"]
    command = [SPARK_SUBMIT, "--master", "local[2]", JOB_SCRIPT, *options]
    crawl.pause_filtering()
    with BackgroundProcess(command, tmp_path / "log", cwd=tmp_path) as process:
        process.wait_for(crawl.list_workers)
        assert process.get_listening_addresses() == {"127.0.0.1"}
        crawl.resume_filtering()
        process.assert_success()
    assert read_published(tmp_path / "out") == local_rows
    assert " INFO DAGScheduler" not in process.read_log()


def test_a_cluster_on_s3_gives_the_local_rows_with_the_users_settings(
    crawl, local_rows, store, cluster, tmp_path
):
    config = '{"spark.executorEnv.SET_TWICE" = "recipe", "spark.executorEnv.SET_ONCE" = "recipe"}'
    command = [
        *cluster.build_submit_command("--name", "custom", "--conf", "spark.executorEnv.SET_TWICE=submit"),
        *build_s3_options(crawl, "complete"),
        *("--set", "spark.master=local[1]", "--set", f"spark.config={config}"),
    ]
    crawl.pause_filtering()
    with BackgroundProcess(command, tmp_path / "log", env=store.environment, cwd=tmp_path) as process:
        process.wait_for(lambda: len(crawl.list_workers()) == 2)
        assert [(app["name"], app["cores"]) for app in cluster.get_status()["activeapps"]] == [("custom", 2)]
        for worker_info in crawl.list_workers():
            assert worker_info["SET_TWICE"] == "submit"
            assert worker_info["SET_ONCE"] == "recipe"
            assert Path(worker_info["code"]).is_relative_to(worker_info["python"])
            assert not Path(worker_info["python"]).is_relative_to(ROOT)
            assert str(ROOT) not in worker_info["path"]
            assert worker_info["certificates"] > 50  # needed to read Common Crawl over HTTPS
        crawl.resume_filtering()
        process.assert_success()
    assert store.download_published_rows("complete", tmp_path) == local_rows


def test_killing_a_worker_during_a_run_changes_no_row(crawl, local_rows, store, cluster, tmp_path):
    crawl.pause_filtering()
    command = [*cluster.build_submit_command(), *build_s3_options(crawl, "worker-killed")]
    with BackgroundProcess(command, tmp_path / "log", env=store.environment, cwd=tmp_path) as process:
        process.wait_for(lambda: len(crawl.list_workers()) == 2)
        worker = cluster.workers[0]
        paused_pids = {worker_info["pid"] for worker_info in crawl.list_workers()}
        assert paused_pids & {descendant.pid for descendant in worker.list_processes()}
        worker.kill_all()
        crawl.resume_filtering()
        process.assert_success()
    assert store.download_published_rows("worker-killed", tmp_path) == local_rows


def test_dynamic_allocation_and_speculation_change_no_row(crawl, local_rows, store, cluster, tmp_path):
    properties = {
        "pyspark.python": sys.executable,
        "executor.cores": 1,
        "dynamicAllocation.enabled": "true",
        "dynamicAllocation.shuffleTracking.enabled": "true",
        "dynamicAllocation.maxExecutors": 3,
        "speculation": "true",
        "speculation.quantile": 0.1,
        "speculation.multiplier": 0.1,
        "speculation.efficiency.enabled": "false",
    }
    command = [
        *(SPARK_SUBMIT, "--master", cluster.url),
        *(f"--conf=spark.{name}={value}" for name, value in properties.items()),
        *(JOB_SCRIPT, *build_s3_options(crawl, "dynamic")),
    ]
    with BackgroundProcess(command, tmp_path / "log", env=store.environment, cwd=tmp_path) as process:
        process.assert_success()
    assert store.download_published_rows("dynamic", tmp_path) == local_rows
    assert json.loads((tmp_path / "dynamic/manifest.json").read_text())["time"]["cores"] == 3


def test_a_spark_connect_session_gives_the_local_rows(crawl, local_rows, store, cluster, tmp_path):
    _, recipe, _, benchmark = crawl.options
    [port] = find_free_ports(1)
    server_command = [
        *(SPARK_SUBMIT, "--master", cluster.url),
        *("--class", "org.apache.spark.sql.connect.service.SparkConnectServer"),
        *("--conf", "spark.connect.grpc.binding.address=127.0.0.1"),
        *("--conf", f"spark.connect.grpc.binding.port={port}"),
    ]
    command = [sys.executable, "-c", CONNECT_PROGRAM, port, tmp_path / "out", crawl.warcs, recipe, benchmark]
    options = {"env": store.environment | {"PYSPARK_PYTHON": sys.executable}, "cwd": tmp_path}
    with BackgroundProcess(server_command, tmp_path / "server.log", **options) as server:
        server.wait_for(lambda: "Spark Connect server started" in server.read_log())
        with BackgroundProcess(command, tmp_path / "log", **options) as process:
            process.assert_success()
    assert read_published(tmp_path / "out") == local_rows


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_an_unshared_output_directory_fails_before_any_work(crawl, store, cluster, tmp_path):
    output_directory = "/proc/self/cwd/out"  # differs for each process, as on machines with local disks
    command = [
        *(SPARK_SUBMIT, "--master", cluster.url, "--total-executor-cores", 1),
        *("--conf", f"spark.pyspark.python={sys.executable}"),
        *(JOB_SCRIPT, "--input", crawl.warcs, "--out", output_directory),
    ]
    with BackgroundProcess(command, tmp_path / "log", env=store.environment, cwd=tmp_path) as process:
        assert process.wait(RUN_TIMEOUT_SECONDS) == 1
    assert f"The executors cannot see the driver's files in {output_directory}" in extract_error(
        process.read_log()
    )
    assert not list(tmp_path.parent.glob("cluster*/work-*/*/*/out/work/read"))


def test_an_s3_directory_is_locked_during_a_run_and_available_after_a_kill(
    crawl, local_rows, store, tmp_path
):
    arguments = ["run", *build_s3_options(crawl, "contended"), "--set", "spark.master=local[1]"]
    crawl.pause_filtering()
    with BackgroundProcess(
        [runs.COMMAND, *arguments], tmp_path / "log", env=store.environment
    ) as first_process:
        first_process.wait_for(crawl.list_workers)
        assert "Another run is using" in extract_error(run_to_exit(1, *arguments, env=store.environment))
    crawl.resume_filtering()
    assert store.client.exists("corpus/contended/work/.lock")
    run_to_exit(0, *arguments, env=store.environment)
    # This also shows that one core gives the same rows as two.
    assert store.download_published_rows("contended", tmp_path) == local_rows


def test_a_run_stops_when_another_has_acquired_its_s3_lock(crawl, store, tmp_path):
    lock_path = "corpus/lock-lost/work/.lock"

    def acquire_lock():
        store.client.pipe_file(lock_path, b"another")
        time.sleep(1.5 * HEARTBEAT_SECONDS)
        return store.client.cat_file(lock_path) == b"another"

    crawl.pause_filtering()
    command = [runs.COMMAND, "run", *build_s3_options(crawl, "lock-lost")]
    with BackgroundProcess(command, tmp_path / "log", env=store.environment) as process:
        process.wait_for(crawl.list_workers)
        process.wait_for(acquire_lock)
        crawl.resume_filtering()
        assert process.wait(RUN_TIMEOUT_SECONDS) == 1
    assert "Another run is using" in extract_error(process.read_log())
    assert store.client.cat_file(lock_path) == b"another"
    assert all("/work/" in name for name in store.client.find("corpus/lock-lost"))


@pytest.mark.parametrize(
    ("output_url", "variables", "cause"),
    [
        ("s3://missing/out", {}, "bucket"),
        ("s3://corpus/out", {"AWS_ACCESS_KEY_ID": "reader", "AWS_SECRET_ACCESS_KEY": "reader"}, "Denied"),
        ("s3://corpus/out", {"AWS_SECRET_ACCESS_KEY": "wrong"}, "Forbidden"),
    ],
)
def test_an_unwritable_bucket_is_reported_before_spark_starts(crawl, store, output_url, variables, cause):
    environment = store.environment | variables
    output = run_to_exit(1, "extract", "--input", crawl.warcs, "--out", output_url, env=environment)
    assert output_url in extract_error(output)
    assert cause in extract_error(output)
    assert "Starting Spark" not in output
