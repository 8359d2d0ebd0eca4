"""Runs a command in its own session, so that every process that it starts can be inspected and killed."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from tests.support.runs import COMMAND


def wait_until(condition, timeout=300):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out after {timeout} s"
        time.sleep(0.02)
    return value


class BackgroundProcess(subprocess.Popen):
    def __init__(self, arguments, log_path, **options):
        self.log_path = log_path
        with log_path.open("wb") as file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            super().__init__(list(map(str, arguments)), start_new_session=True, **streams, **options)

    def __exit__(self, *_):
        self.kill_all()

    def read_log(self):
        return self.log_path.read_text(errors="replace")

    def list_processes(self):
        """Return the live processes of its session, orphans included."""
        processes = []
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                if os.getsid(pid) == self.pid and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                    processes.append(psutil.Process(pid))
        return processes

    def get_listening_addresses(self):
        addresses = set()
        for process in self.list_processes():
            with contextlib.suppress(psutil.Error):
                for connection in process.net_connections():
                    if connection.status == psutil.CONN_LISTEN:
                        addresses.add(connection.laddr.ip.removeprefix("::ffff:"))
        return addresses

    def wait_for(self, condition):
        """Return the first true value of `condition`. Fails if the command exits before that."""

        def check_condition():
            has_exited = self.poll() is not None
            value = condition()
            assert value or not has_exited, self.read_log()
            return value

        return wait_until(check_condition)

    def assert_success(self):
        assert self.wait(600) == 0, self.read_log()

    def send_interrupt(self):
        """Send what Ctrl-C sends."""
        os.killpg(self.pid, signal.SIGINT)

    def kill_all(self):
        while processes := self.list_processes():
            for process in processes:
                with contextlib.suppress(psutil.Error):
                    process.kill()
        self.wait()


def run_to_exit(expected_status, *arguments, **options):
    """Run crawlmill, assert its exit status, and return its output."""
    with (
        tempfile.TemporaryDirectory() as directory,
        BackgroundProcess([COMMAND, *arguments], Path(directory, "log"), **options) as process,
    ):
        assert process.wait(600) == expected_status, process.read_log()
        return process.read_log()
