import sys

import psutil
import pytest

from corpus.errors import CrawlmillError
from jobs.spark import jvm
from tests.support.processes import wait_until


@pytest.fixture
def create_options(tmp_path):
    """Return a factory of options whose spark-submit is a shell script."""

    def write_script(script, **config):
        path = tmp_path / "bin/spark-submit"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return jvm.JvmOptions(config, {"SPARK_HOME": str(tmp_path)})

    return write_script


def list_processes(marker):
    return [
        process for process in psutil.process_iter(["cmdline"]) if marker in (process.info["cmdline"] or ())
    ]


def test_an_unused_reserved_process_is_killed_with_its_children(create_options, tmp_path):
    marker = str(tmp_path)
    options = create_options(f"'{sys.executable}' -c 'import time; time.sleep(600)' '{marker}'; exit")
    with pytest.raises(CrawlmillError, match="planning"), jvm.reserve_jvm(options):
        wait_until(lambda: list_processes(marker), 30)
        raise CrawlmillError("planning failed")
    wait_until(lambda: not list_processes(marker), 30)


@pytest.mark.parametrize(("master", "is_reused"), [("reserved", True), ("other", False)])
def test_a_reserved_process_is_used_only_with_equal_options(create_options, tmp_path, master, is_reused):
    script = "read line"
    reserved_options = create_options(script, master=f"{tmp_path}/reserved")
    options = create_options(script, master=f"{tmp_path}/{master}")
    with jvm.reserve_jvm(reserved_options):
        [reserved_process] = wait_until(lambda: list_processes(f"master={tmp_path}/reserved"), 30)
        with jvm.open_jvm(options):
            [process] = wait_until(lambda: list_processes(f"master={tmp_path}/{master}"), 30)
            assert (process == reserved_process) == is_reused == reserved_process.is_running()
        assert not process.is_running()


@pytest.mark.parametrize("exit_status", [0, 1])
def test_an_early_exit_is_reported_with_its_log(create_options, exit_status):
    options = create_options(f"echo banner; echo Invalid heap size >&2; exit {exit_status}")
    with jvm.open_jvm(options) as process, pytest.raises(CrawlmillError, match="start: Invalid heap size\n"):
        process.connect_gateway()
