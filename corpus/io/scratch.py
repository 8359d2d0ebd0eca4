"""Scratch directories in the system's temporary directory. A later process deletes those of a killed one."""

import contextlib
import fcntl
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

_PREFIX = "crawlmill-"


class ScratchDirectory(NamedTuple):
    path: str  # only this user can open it
    lock_descriptor: int  # a child process that inherits it holds the lock too


@contextlib.contextmanager
def create_scratch_directory(label: str) -> Iterator[ScratchDirectory]:
    """Yield a new locked directory that is deleted on exit, and first delete those of killed processes."""
    _remove_stale_directories()
    with tempfile.TemporaryDirectory(prefix=f"{_PREFIX}{label}-", ignore_cleanup_errors=True) as path:
        # The file is locked before it gets its name, so that no other process finds it unlocked.
        descriptor, temporary_path = tempfile.mkstemp(dir=path)
        try:
            with contextlib.suppress(OSError):  # without flock support, the directory never counts as stale
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                os.rename(temporary_path, _get_lock_path(Path(path)))
            yield ScratchDirectory(path, descriptor)
        finally:
            os.close(descriptor)


def _get_lock_path(directory: Path) -> Path:
    """Include the host name, because a network file system may not share locks between hosts."""
    return directory / f".crawlmill-{socket.gethostname()}.lock"


def _remove_stale_directories() -> None:
    """Delete this user's scratch directories whose lock no process holds."""
    for directory in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):  # the lock is held, or there is no lock file
            if directory.lstat().st_uid == os.getuid():
                with _get_lock_path(directory).open("r+b") as lock_file:
                    fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(directory)
