"""Allows one run at a time in an output directory."""

import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Iterator

import filelock

from corpus.errors import CrawlmillError
from corpus.io import filesystem

LOCK_FILE = "work/.lock"
HEARTBEAT_SECONDS = 3
_LEASE_TIMEOUT_SECONDS = 4 * HEARTBEAT_SECONDS
_WRITE_RACE_SECONDS = 0.5


def lock_directory(directory: str) -> contextlib.AbstractContextManager[Callable[[], None]]:
    """Return a context that holds the lock, and yields a function that raises if the lock has been lost."""
    return _hold_file_lock(directory) if filesystem.is_local(directory) else _hold_lease(directory)


def _create_in_use_error(directory: str) -> CrawlmillError:
    return CrawlmillError(
        f"Another run is using {directory}. Wait for it to end, or set --out to another directory."
    )


@contextlib.contextmanager
def _hold_file_lock(directory: str) -> Iterator[Callable[[], None]]:
    try:
        lock = filelock.FileLock(f"{directory}/{LOCK_FILE}").acquire(blocking=False)
    except filelock.Timeout:
        raise _create_in_use_error(directory) from None
    with lock:
        yield lambda: None  # the operating system holds it until the process exits


@contextlib.contextmanager
def _hold_lease(directory: str) -> Iterator[Callable[[], None]]:
    """Hold a lease by rewriting a file. A run that is suspended or disconnected for a while may lose it.

    A conditional PUT cannot replace this: taking over a dead run's lease needs If-Match, which fsspec does
    not expose, and an S3-compatible store that ignores the condition would admit both runs.
    """
    url = f"{directory}/{LOCK_FILE}"
    owner_id = uuid.uuid4().hex.encode()
    released = threading.Event()

    def read_lease() -> bytes:
        with contextlib.suppress(FileNotFoundError):
            return filesystem.read_bytes(url)
        return b""

    def check_lease() -> None:
        if not read_lease().startswith(owner_id):
            raise _create_in_use_error(directory)

    def renew_lease() -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(Exception):  # the run's own writes report an outage
                check_lease()
                filesystem.write_bytes(url, owner_id + uuid.uuid4().hex.encode())

    if existing_lease := read_lease():
        for _ in range(_LEASE_TIMEOUT_SECONDS):
            time.sleep(1)
            if read_lease() not in (existing_lease, b""):
                raise _create_in_use_error(directory)
    filesystem.write_bytes(url, owner_id)
    time.sleep(_WRITE_RACE_SECONDS)  # of two runs that start together, the later write wins
    check_lease()
    heartbeat_thread = threading.Thread(target=renew_lease, daemon=True)
    heartbeat_thread.start()
    try:
        yield check_lease
    finally:
        released.set()
        heartbeat_thread.join()
        with contextlib.suppress(Exception):  # a stale lease only delays the next run
            check_lease()
            filesystem.remove_files([url])
