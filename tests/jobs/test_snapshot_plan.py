"""The jobs that the real planner submits for a whole snapshot on 1,000 cores. None of them is run."""

import gzip
import itertools
from collections import Counter

import pytest
from pyspark import cloudpickle

from jobs.ablation.forecast import RunForecast
from jobs.cli.dry_run import format_dry_run
from jobs.plan import create_plan
from jobs.planning.options import RunOptions
from jobs.spark.runner import SparkRunner
from jobs.spark.shuffle import insert_routers
from jobs.stages.base import PublishResult, RunContext
from jobs.stages.dedup import job as dedup_job
from jobs.stages.dedup.sources import SignedPartition
from jobs.store.checkpoints import CheckpointStore
from jobs.store.output_access import open_output
from jobs.store.partitions import Partition
from tests.support.mock_servers import serve_directory

CRAWL = "CC-MAIN-2025-05"
FILE_COUNT = 90_000
PAGES_PER_FILE = 33_000
TEXT_BYTES_PER_FILE = 70_000_000


class JobSubmitted(Exception):
    pass


class RecordingRunner(SparkRunner):
    """Raises the first job's steps instead of running them."""

    core_count = 1000

    def run_steps(self, steps, label, total_weight):
        raise JobSubmitted(insert_routers(steps))


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    directory = tmp_path_factory.mktemp("snapshot")
    with serve_directory(directory / "mirror") as mirror:
        keys = (
            f"crawl-data/{CRAWL}/segments/{index % 100}/warc/{index:05}.warc.gz"
            for index in range(FILE_COUNT)
        )
        mirror.add_file(f"crawl-data/{CRAWL}/warc.paths.gz", gzip.compress("\n".join(keys).encode()))
        options = RunOptions(
            str(directory / "out"),
            crawls=[CRAWL],
            crawl_root=mirror.url,
            all_files=True,
            settings={"validation.fraction": 0},
        )
        return create_plan(options)


@pytest.fixture
def context(plan):
    directory = plan.context.output_directory
    with open_output(directory) as output, RecordingRunner(f"{directory}/work", None) as runner:
        yield RunContext(CheckpointStore(directory, [], runner), output)


@pytest.fixture(scope="module")
def partitions():
    return [
        Partition(
            f"{index:024}", f"s3://bucket/work/read/{index:024}.parquet", PAGES_PER_FILE, TEXT_BYTES_PER_FILE
        )
        for index in range(FILE_COUNT)
    ]


def assert_within_limits(submit_job, min_task_count):
    with pytest.raises(JobSubmitted) as submitted:
        submit_job()
    [steps] = submitted.value.args
    task_counts = [step.partition_count for step in steps]
    assert task_counts[0] >= min_task_count
    assert all(first * second <= 25_000_000 for first, second in itertools.pairwise(task_counts))
    assert max(len(cloudpickle.dumps(step.function)) for step in steps) < 1_000_000


def test_extraction_tasks_are_small(plan, context):
    assert_within_limits(lambda: plan.stages["extract"].process_partitions(context, []), FILE_COUNT)


def test_dedup_has_small_tasks_and_bounded_shuffles(plan, context, partitions, monkeypatch):
    def name_signatures(_checkpoints, partitions, _settings, mask):
        return [SignedPartition(partition, f"{partition.url}.signatures", mask) for partition in partitions]

    monkeypatch.setattr(dedup_job, "write_signatures", name_signatures)
    assert_within_limits(lambda: plan.stages["dedup"].process_partitions(context, partitions), 20_000)


def test_tokenization_has_small_tasks_and_a_bounded_shuffle(plan, context, partitions):
    corpus = PublishResult(
        partitions=partitions,
        files={},
        outcome_counts=Counter(),
        row_count=FILE_COUNT * PAGES_PER_FILE,
        text_bytes=FILE_COUNT * TEXT_BYTES_PER_FILE,
        cut_document_count=0,
        has_rewritten_text=False,
        leaked_keys=set(),
        statistics=None,
    )
    result = plan.stages["tokenize"].process_partitions(context, partitions)
    assert_within_limits(lambda: result.finalize(corpus), 20_000)


def test_a_dry_run_prints_two_levels_for_a_large_shuffle(plan):
    [line] = [
        line
        for line in format_dry_run(plan, RunForecast([])).splitlines()
        if line.startswith("tokenize: text")
    ]
    assert line.count(" to ") == 2
    assert line.endswith("TB")
