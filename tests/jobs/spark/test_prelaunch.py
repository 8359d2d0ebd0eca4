"""Commands launch the JVM before they plan, and leave neither a process nor a directory if they stop."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support.processes import BackgroundProcess, wait_until

# Planning blocks until the file `fail` exists. The JVM is a script that never listens.
PROGRAM = """
import os, signal, sys, time
from jobs import api, plan
from jobs.cli.main import main
from jobs.mixing import plan as mix_plan
from jobs.update import transaction

def fail_planning(*_, **__):
    open("planning", "w").close()
    while not os.path.exists("fail"):
        time.sleep(0.02)
    raise api.CrawlmillError("planning failed")

plan.create_plan = mix_plan.create_mix_plan = transaction.apply_update = fail_planning
signal.signal(signal.SIGHUP, signal.SIG_DFL)
exec(sys.argv[1])
"""
RUN_STATEMENT = 'main(["run", "--sample"])'


@contextlib.contextmanager
def start_planning(directory: Path, statement: str) -> Iterator[BackgroundProcess]:
    """Yield the driver of `statement`, once it is planning and its JVM has started."""
    java_path = directory / "java/bin/java"
    java_path.parent.mkdir(parents=True, exist_ok=True)
    java_path.write_text("#!/bin/sh\ntouch started\nexec sleep 600\n")
    java_path.chmod(0o755)
    (directory / "java/release").write_text('JAVA_VERSION="21"')
    (directory / "tmp").mkdir(exist_ok=True)
    environment = os.environ | {"JAVA_HOME": str(directory / "java"), "TMPDIR": str(directory / "tmp")}
    command = [sys.executable, "-c", PROGRAM, statement]
    with BackgroundProcess(command, directory / "log", cwd=directory, env=environment) as process:
        for marker_path in (directory / "planning", directory / "started"):
            wait_until(marker_path.exists, 60)
            marker_path.unlink()
        assert len(os.listdir(directory / "tmp")) == 1
        yield process


def assert_clean_exit(process: BackgroundProcess, directory: Path, expected_status: int) -> None:
    assert process.wait(60) == expected_status, process.read_log()
    wait_until(lambda: not process.list_processes(), 10)
    assert not os.listdir(directory / "tmp")


@pytest.mark.parametrize(
    "statement",
    [
        RUN_STATEMENT,
        'main(["mix", "run", "--out", "mix"])',
        'main(["update", "run"])',
        'api.run("run", sample=True)',
        'api.mix("mix", "run")',
        'api.update("run")',
    ],
)
def test_a_planning_error_leaves_no_process_or_directory(tmp_path: Path, statement: str) -> None:
    with start_planning(tmp_path, statement) as process:
        (tmp_path / "fail").touch()
        assert_clean_exit(process, tmp_path, 1)
    assert process.read_log().endswith("Error: planning failed\n")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_process_or_directory(tmp_path: Path, signal_number: int) -> None:
    with start_planning(tmp_path, RUN_STATEMENT) as process:
        process.send_signal(signal_number)
        assert_clean_exit(process, tmp_path, 130)


def test_a_signal_during_a_finalizer_is_not_lost(tmp_path: Path) -> None:
    statement = f"""
class SlowFinalizer:
    __del__ = fail_planning

def plan_after_finalizer(*_):
    SlowFinalizer()
    time.sleep(600)

plan.create_plan = plan_after_finalizer
{RUN_STATEMENT}
"""
    with start_planning(tmp_path, statement) as process:
        process.send_signal(signal.SIGINT)
        assert_clean_exit(process, tmp_path, 130)
    assert process.read_log() == "Stopped. Rerun the command to resume.\n"


def test_an_ignored_sighup_stays_ignored(tmp_path: Path) -> None:
    statement = f"signal.signal(signal.SIGHUP, signal.SIG_IGN); {RUN_STATEMENT}"
    with start_planning(tmp_path, statement) as process:
        process.send_signal(signal.SIGHUP)
        (tmp_path / "fail").touch()
        assert_clean_exit(process, tmp_path, 1)


def test_the_next_command_deletes_the_directory_of_a_killed_one(tmp_path: Path) -> None:
    with start_planning(tmp_path, RUN_STATEMENT) as process:
        process.kill_all()
    [stale_directory] = (tmp_path / "tmp").iterdir()
    with start_planning(tmp_path, RUN_STATEMENT):
        assert not stale_directory.exists()
