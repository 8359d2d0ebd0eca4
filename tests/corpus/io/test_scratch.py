import errno
import fcntl
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from corpus.io.scratch import create_scratch_directory
from tests.support.processes import wait_until

# The child inherits the lock and stdin, and outlives its parent.
KILLED_PROGRAM = """
import os, signal, subprocess
from corpus.io.scratch import create_scratch_directory

with create_scratch_directory("killed") as directory:
    subprocess.Popen(["cat"], pass_fds=[directory.lock_descriptor])
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(autouse=True)
def _set_temporary_directory(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def list_names_after_cleanup(directory: Path) -> list[str]:
    with create_scratch_directory("next"):
        pass
    return os.listdir(directory)


def test_a_directory_is_stale_once_every_lock_holder_has_exited(tmp_path: Path) -> None:
    command = [sys.executable, "-c", KILLED_PROGRAM]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.wait()
        [name] = list_names_after_cleanup(tmp_path)
        assert name.startswith("crawlmill-killed-")
        process.communicate()
    wait_until(lambda: not list_names_after_cleanup(tmp_path), 10)


@pytest.mark.parametrize("supports_flock", [True, False])
def test_an_active_directory_and_a_users_directory_are_kept(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, supports_flock: bool
) -> None:
    def reject_flock(*_: object) -> None:
        raise OSError(errno.ENOLCK, "No locks available")

    (tmp_path / "crawlmill-output").mkdir()
    if not supports_flock:
        monkeypatch.setattr(fcntl, "flock", reject_flock)
    with create_scratch_directory("active") as directory:
        assert set(list_names_after_cleanup(tmp_path)) == {"crawlmill-output", Path(directory.path).name}
    assert os.listdir(tmp_path) == ["crawlmill-output"]
