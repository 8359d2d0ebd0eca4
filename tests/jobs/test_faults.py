"""Runs that are killed, interrupted or out of disk space. Each gives the right rows or a clear error."""

import contextlib
import json
import os
import random
import resource
import shutil
import signal
import time

import psutil
import pytest

from tests.support import mock_servers, runs
from tests.support.processes import BackgroundProcess, run_to_exit, wait_until
from tests.support.small_crawl import FILE_COUNT, SmallCrawl, extract_error, read_published

pytestmark = pytest.mark.faults

CRAWL = "CC-MAIN-2025-05"
# No page is known to crash the parser, so Python starts with this, and a marked page makes a real segfault.
CRASHING_PARSER = """
import ctypes, os, resource, sys, time
if "jobs.spark.worker_daemon" in sys.orig_argv:
    from corpus.extraction import html_parser
    parse = html_parser.parse_html
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def parse_or_crash(payload, *rest):
        if b"CRASH" in payload:
            ctypes.string_at(0)
        if b"HANG" in payload and not os.path.exists(os.environ["PARSER_MARKER"]):
            with open(os.environ["PARSER_MARKER"], "w") as marker:
                marker.write(str(os.getppid()))
            time.sleep(600)
        return parse(payload, *rest)

    html_parser.parse_html = parse_or_crash
"""


@pytest.fixture(scope="module")
def crawl(tmp_path_factory):
    return SmallCrawl(tmp_path_factory.mktemp("crawl"))


@pytest.fixture(scope="module")
def server(crawl):
    with mock_servers.serve_directory(crawl.directory / "mirror") as mirror:
        mirror.add_crawl(CRAWL, [path.read_bytes() for path in sorted(crawl.warcs.iterdir())])
        mirror.fault_pattern = r"\.warc\.gz$"
        yield mirror


@pytest.fixture(scope="module")
def command(crawl, server):
    arguments = ["run", *crawl.options, "--crawl", CRAWL, "--crawl-root", server.url]
    return lambda out: [*arguments, "--set", "spark.master=local[2]", "--out", out]


@pytest.fixture(scope="module")
def reference_run(crawl, command):
    run_to_success(command(crawl.directory / "clean"))
    return crawl.directory / "clean"


@pytest.fixture
def mirror(server, crawl):
    server.requests.clear()
    yield server
    server.faults = []
    server.default_fault = None
    server.ignore_ranges = False
    crawl.resume_filtering()


def run_to_success(arguments, **options):
    assert "Traceback" not in run_to_exit(0, *arguments, **options)


def start_in_background(arguments, directory, **options):
    return BackgroundProcess([runs.COMMAND, *arguments], directory / "log", **options)


def list_files(out):
    """The whole files that a run has written so far."""
    paths = set()
    for directory, subdirectories, names in os.walk(out):
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        paths |= {os.path.relpath(f"{directory}/{name}", out) for name in names if not name.startswith(".")}
    return paths


def list_finished_inputs(out):
    results = (json.loads(path.read_text()) for path in out.glob("work/read/*.json"))
    return [name for result in results for name in result["row_counts"]]


def test_a_mirror_that_is_busy_drops_stalls_and_ignores_ranges_changes_no_row(
    reference_run, mirror, command, tmp_path
):
    mirror.faults = ["busy", "drop", "hang_up", "stall", "busy", "silent"]
    mirror.ignore_ranges = True
    run_to_success(
        [*command(tmp_path / "out"), "--set", "input.retry_seconds=0.01", "--set", "input.stall_seconds=0.5"]
    )
    assert mirror.count_requests(".warc.gz") >= 7 * FILE_COUNT
    assert read_published(tmp_path / "out") == read_published(reference_run)


def test_a_403_stops_the_run_with_the_reason_and_no_further_request(mirror, command, tmp_path):
    mirror.default_fault = "forbidden"
    assert "HTTP 403" in extract_error(run_to_exit(1, *command(tmp_path / "out")))
    requested_keys = [request.key for request in mirror.requests if request.fault]
    assert len(set(requested_keys)) == len(requested_keys) <= 2  # one for each core, which set out together


def test_twenty_kills_change_no_row_and_no_finished_file_is_read_twice(
    reference_run, mirror, command, tmp_path
):
    """A kill point is a count of files written and a short delay, so kills spread alike on any machine."""
    rng = random.Random(0)
    out = tmp_path / "out"
    total = len(list_files(reference_run))
    kill_points = [1, 1, *(2 + int((total - 5) * (index + rng.random()) / 18) for index in range(18))]
    requests = {}
    last_written = set()

    def verify_output():
        assert read_published(out) == read_published(reference_run)
        assert requests == {name: mirror.count_requests(name) for name in requests}

    while kill_points:
        before = list_files(out)
        with start_in_background(command(out), tmp_path) as run:
            file_count = max(kill_points[0], len(before) + (kill_points[0] > 1))
            wait_until(lambda: len(list_files(out)) >= file_count or run.poll() is not None)  # noqa: B023
            time.sleep(rng.uniform(0, 3 if kill_points[0] == 1 else 0.05))
            if len(kill_points) % 2:
                run.kill()  # only the driver: the JVM and its workers must follow by themselves
                wait_until(lambda: not run.list_processes(), 60)
        assert run.returncode in (0, -signal.SIGKILL), run.read_log()
        if (out / "manifest.json").exists():  # it outran the kill, which is tried again on a new directory
            verify_output()
            shutil.rmtree(out)
            requests = {}
            kill_points = [max(2, point - 10) for point in kill_points]
            continue
        kill_points.pop(0)
        requests = {name: mirror.count_requests(name) for name in list_finished_inputs(out)} | requests
        last_written |= {os.path.dirname(name) for name in list_files(out) - before}
    run_to_success(command(out))
    verify_output()
    assert len(requests) == FILE_COUNT and all(requests.values())
    assert {"work/read", "work/filter", "dropped", "shards"} <= last_written
    assert not list(out.rglob(".crawlmill-unfinished-*"))


def test_a_busy_run_listens_on_loopback_locks_its_directory_and_outlives_a_worker(
    crawl, reference_run, mirror, command, tmp_path
):
    crawl.pause_filtering()
    with start_in_background(command(tmp_path / "out"), tmp_path) as run:
        worker = run.wait_for(crawl.list_workers)[0]["pid"]
        assert run.get_listening_addresses() == {"127.0.0.1"}
        assert "Another run is using" in extract_error(run_to_exit(1, *command(tmp_path / "out")))
        os.kill(worker, signal.SIGKILL)
        crawl.resume_filtering()
        run.assert_success()
    assert "Traceback" not in run.read_log()
    assert read_published(tmp_path / "out") == read_published(reference_run)
    assert mirror.count_requests(".warc.gz") == FILE_COUNT


def test_a_page_that_crashes_the_parser_is_dropped_even_if_the_retry_is_killed(tmp_path):
    texts = [
        runs.generate_prose(0),
        f"CRASH {runs.generate_prose(1)}",
        f"HANG {runs.generate_prose(2)}",
        runs.generate_prose(3),
    ]
    warc = runs.write_warc(tmp_path / "pages.warc.gz", texts)
    marker = tmp_path / "worker"
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(CRASHING_PARSER)
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "PARSER_MARKER": str(marker)}
    with start_in_background(
        ["extract", "--input", warc, "--out", tmp_path / "out"], tmp_path, env=environment
    ) as run:
        os.kill(int(run.wait_for(lambda: marker.exists() and marker.read_text())), signal.SIGKILL)
        assert run.wait(120) == 0, run.read_log()
    assert [row["text"] for row in runs.read_rows(tmp_path / "out", "documents/*")] == [texts[0], *texts[2:]]
    assert [(row["url"][-1], row["reason"]) for row in runs.read_rows(tmp_path / "out", "dropped/*")] == [
        ("1", "crashed")
    ]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
@pytest.mark.parametrize("halfway", [False, True])
def test_a_full_disk_is_named_and_the_run_resumes(crawl, reference_run, mirror, command, tmp_path, halfway):
    """A limit on file size stands in for the disk. It spares the log, which is shorter."""
    crawl.pause_filtering()
    with start_in_background(command(tmp_path / "out"), tmp_path) as run:
        run.wait_for(crawl.list_workers if halfway else lambda: list_files(tmp_path / "out"))
        for process in run.list_processes():
            with contextlib.suppress(psutil.Error):
                process.rlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        crawl.resume_filtering()
        assert run.wait(300) == 1
    assert "The disk is full" in extract_error(run.read_log())
    finished = FILE_COUNT if halfway else 0
    assert len(list(tmp_path.glob("out/work/read/*.json"))) == finished
    assert mirror.count_requests(".warc.gz") <= max(
        finished, 2
    )  # each core may have begun a file, and no other
    mirror.requests.clear()
    run_to_success(command(tmp_path / "out"))
    assert read_published(tmp_path / "out") == read_published(reference_run)
    assert mirror.count_requests(".warc.gz") == FILE_COUNT - finished


@pytest.mark.parametrize("moment", ["Java starts", "Spark starts", "tasks run", "a scheduler stops it"])
def test_ctrl_c_ends_everything_within_seconds_with_one_line(crawl, mirror, command, tmp_path, moment):
    crawl.pause_filtering()
    with start_in_background(command(tmp_path / "out"), tmp_path) as run:
        conditions = {
            "Java starts": lambda: len(run.list_processes()) > 1,
            "Spark starts": run.get_listening_addresses,
        }
        run.wait_for(conditions.get(moment, crawl.list_workers))
        before = run.read_log()
        run.terminate() if moment == "a scheduler stops it" else run.send_interrupt()
        assert run.wait(30) == 130  # a few seconds, unless the machine is busy
        wait_until(lambda: not run.list_processes(), 10)
    assert run.read_log().removeprefix(before) == "Stopped. Rerun the command to resume.\n"


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("spark.master=lokal", "aster"),
        ("spark.master=local[none]", "local[none"),
        ('spark.config={"spark.driver.memory" = "plenty"}', "plenty"),
    ],
)
def test_a_bad_spark_setting_is_named(crawl, tmp_path, setting, cause):
    log = run_to_exit(1, "extract", "--input", crawl.warcs, "--out", tmp_path, "--set", setting)
    assert cause in extract_error(log).splitlines()[0]


def test_a_killed_jvm_is_named(crawl, mirror, command, tmp_path):
    crawl.pause_filtering()
    with start_in_background(command(tmp_path / "out"), tmp_path) as run:
        run.wait_for(crawl.list_workers)
        next(process for process in run.list_processes() if process.name() == "java").kill()
        assert run.wait(60) == 1
        wait_until(lambda: not run.list_processes(), 10)
    assert "JVM exited" in extract_error(run.read_log())


def test_a_missing_java_is_named(crawl, tmp_path):
    program = (
        "import jobs.spark.java, jobs.cli.main; "
        "jobs.spark.java.CHECKOUT_JAVA_DIRECTORY /= 'nothing'; jobs.cli.main.main()"
    )
    arguments = [
        os.path.join(os.path.dirname(runs.COMMAND), "python"),
        "-c",
        program,
        "extract",
        "--input",
        crawl.warcs,
    ]
    environment = os.environ | {"PATH": str(tmp_path), "JAVA_HOME": ""}
    with BackgroundProcess([*arguments, "--out", tmp_path / "out"], tmp_path / "log", env=environment) as run:
        assert run.wait(120) == 1
    assert "Spark needs Java" in extract_error(run.read_log())


@pytest.mark.parametrize("out", ["file/out", "s3://bucket/out", "nowhere://bucket/out"])
def test_an_output_that_cannot_be_reached_is_named(mirror, command, tmp_path, out):
    (tmp_path / "file").touch()
    log = run_to_exit(1, *command(out), cwd=tmp_path, env=os.environ | {"AWS_MAX_ATTEMPTS": "1"})
    assert out in extract_error(log)
