"""Runs on `--crawl`, from a mirror on loopback."""

import os

import pytest

from corpus.errors import CrawlmillError
from corpus.warc import commoncrawl
from jobs import api
from jobs.cli import main
from jobs.plan import create_plan
from jobs.planning.options import RunOptions
from jobs.spark.runner import SparkRunner
from jobs.spark.settings import SparkSettings
from jobs.store.checkpoints import CheckpointStore
from tests.support import mock_servers
from tests.support.runs import generate_prose, read_rows, write_warc

CRAWL = "CC-MAIN-2025-05"
FAST = {"extract.extractor": "fast"}


@pytest.fixture
def mirror(tmp_path):
    with mock_servers.serve_directory(tmp_path / "mirror") as server:
        yield server


def add_crawl(mirror, count, crawl=CRAWL):
    files = (
        write_warc(
            mirror.directory / "new.warc.gz", [generate_prose(n), generate_prose(f"b{n}")]
        ).read_bytes()
        for n in range(count)
    )
    return mirror.add_crawl(crawl, list(files))


def test_a_higher_limit_or_another_snapshot_fetches_only_the_new_files(spark, mirror, tmp_path):
    keys = add_crawl(mirror, 6) + add_crawl(mirror, 1, "CC-MAIN-2025-08")
    for crawls, limit, files in [([CRAWL], 2, 2), ([CRAWL], 5, 5), ([CRAWL, "CC-MAIN-2025-08"], 5, 6)]:
        options = {"crawls": crawls, "limit": limit, "crawl_root": mirror.url, "settings": FAST}
        api.run(tmp_path / "out", command="extract", spark=spark, **options)
        assert sorted(map(mirror.count_requests, keys)) == [0] * (7 - files) + [1] * files
    snapshots = [row["snapshot"] for row in read_rows(tmp_path / "out", "documents/*")]
    assert snapshots == [CRAWL] * 10 + ["CC-MAIN-2025-08"] * 2


def test_a_skipped_damaged_file_is_read_again_after_the_mirror_is_repaired(spark, mirror, tmp_path):
    def run_pipeline():
        settings = FAST | {"input.on_damaged": "skip", "quality.rule": "off", "languages": []}
        return api.run(tmp_path / "out", crawls=CRAWL, crawl_root=mirror.url, settings=settings, spark=spark)

    damaged_key, intact_key = add_crawl(mirror, 2)
    content = (mirror.directory / damaged_key).read_bytes()
    mirror.add_file(damaged_key, content[:-100])
    assert run_pipeline()["damage"]
    assert len(read_rows(tmp_path / "out", "shards/*")) == 3
    mirror.add_file(damaged_key, content)
    assert run_pipeline()["damage"] == {}
    assert len(read_rows(tmp_path / "out", "shards/*")) == 4
    assert mirror.count_requests(intact_key) == 1


def test_a_whole_job_keeps_to_the_connections_that_common_crawl_allows(spark, mirror, tmp_path, monkeypatch):
    add_crawl(mirror, 6)
    mirror.delay_seconds = 0.1
    monkeypatch.setattr(commoncrawl, "HTTPS_ROOT", mirror.url)
    monkeypatch.setattr(commoncrawl, "MAX_CONNECTIONS", 1)
    api.run(tmp_path / "out", crawls=CRAWL, command="extract", settings=FAST, spark=spark)
    assert mirror.max_connection_count == 1 and len(read_rows(tmp_path / "out", "documents/*")) == 12


def test_a_large_crawl_needs_all_and_a_dry_run_only_counts_it(mirror, tmp_path, capsys):
    keys = mirror.add_crawl(CRAWL, [b""] * 150)
    arguments = ["extract", "--crawl", CRAWL, "--crawl-root", mirror.url, "--out", str(tmp_path / "out")]
    with pytest.raises(CrawlmillError, match=r"(?s)150 files.*--all"):
        main.app(arguments, standalone_mode=False)
    main.app([*arguments, "--dry-run"], standalone_mode=False)
    stdout = capsys.readouterr().out
    assert "150 files, about 165.0 GB" in stdout and "Disk needed" in stdout
    assert not any(map(mirror.count_requests, keys)) and not (tmp_path / "out").exists()


def test_a_repeated_task_does_not_redo_the_items_that_it_finished(spark, tmp_path):
    def run_task(item, path_prefix):
        with open(tmp_path / "calls", "a") as calls:
            calls.write(str(item))
        if (tmp_path / "calls").read_text() == "012":
            os._exit(1)
        return item

    (tmp_path / "work").mkdir()
    with SparkRunner(str(tmp_path / "work"), SparkSettings(), spark) as runner:
        checkpoints = CheckpointStore(str(tmp_path), [], runner).map_keyed_items(
            "step", "Working", run_task, list("0123"), range(4), max_tasks=1
        )
    assert [checkpoint.result for checkpoint in checkpoints] == [0, 1, 2, 3] and (
        tmp_path / "calls"
    ).read_text() == "01223"


def test_a_mirrors_file_size_is_measured_and_changes_no_cache_key(mirror, tmp_path):
    mirror.add_crawl(CRAWL, [b"x" * 2000] * 3)
    options = RunOptions(str(tmp_path / "out"), "extract", crawls=[CRAWL], crawl_root=mirror.url)
    plan = create_plan(options)
    assert [source_file.weight for source_file in plan.context.inputs.files] == [2000] * 3
    mirror.send_length = False
    unmeasured_plan = create_plan(options)
    assert unmeasured_plan.context.inputs.files[0].weight == commoncrawl.TYPICAL_FILE_BYTES
    assert unmeasured_plan.key == plan.key
