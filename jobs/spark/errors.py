"""Carries a task's error to the driver, and turns Spark's stack traces into short messages."""

import contextlib
import errno
import re
from collections.abc import Iterator

from corpus.errors import CrawlmillError
from corpus.io import filesystem
from corpus.io.errors import get_io_error_types

DISK_FULL_MESSAGE = "The disk is full.\nFree some space and rerun the command: finished files are kept."

# Precedes a hex-encoded message, which survives the quoting and line wrapping of Spark's stack traces.
_MESSAGE_PREFIX = "crawlmill-error:"
_MAX_CAUSE_LENGTH = 300


def get_user_message(error: BaseException) -> str | None:
    """Return the message for an error that the user can fix, or None for any other error."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return DISK_FULL_MESSAGE
    return str(error) if isinstance(error, CrawlmillError) else None


@contextlib.contextmanager
def abort_job_on_error(abort_marker: str) -> Iterator[None]:
    """Run a task only while the file `abort_marker` exists and is empty, and write the first error to it.

    Later tasks and Spark's retries then fail at once, without contacting a server that refused a request.
    """
    try:
        _check_abort_marker(abort_marker)
        yield
    except (CrawlmillError, OSError) as error:
        message = get_user_message(error)
        if not message:
            raise
        encoded = message.encode(errors="replace")
        with contextlib.suppress(*get_io_error_types(abort_marker)):
            if filesystem.path_exists(abort_marker):
                filesystem.write_bytes(abort_marker, encoded)
        raise RuntimeError(_MESSAGE_PREFIX + encoded.hex()) from None


def _check_abort_marker(abort_marker: str) -> None:
    try:
        message = filesystem.read_bytes(abort_marker).decode()
    except FileNotFoundError:
        output_directory = abort_marker.rpartition("/work/")[0]
        remedy = (
            "Set --out to a directory that every machine mounts, or to an object store URL."
            if filesystem.is_local(abort_marker)
            else "Give them the driver's endpoint, and check that no other run uses the directory."
        )
        message = f"The executors cannot see the driver's files in {output_directory}.\n{remedy}"
    if message:
        raise CrawlmillError(message)


def translate_job_error(error: Exception, label: str, log_url: str) -> CrawlmillError:
    """Return a short error for the failed job `label`. An unknown failure's trace is written to `log_url`."""
    from py4j.protocol import Py4JError, Py4JJavaError

    trace = str(error)
    if match := re.search(rf"{_MESSAGE_PREFIX}([0-9a-f]+)", trace):
        return CrawlmillError(bytes.fromhex(match[1]).decode())
    if re.search("No space left on device|Disk quota exceeded|File too large", trace):
        return CrawlmillError(DISK_FULL_MESSAGE)
    if isinstance(error, ConnectionError | Py4JError) and not isinstance(error, Py4JJavaError):
        return CrawlmillError(
            "The Spark JVM exited, possibly out of memory.\n"
            "Increase spark.driver.memory if so, and rerun the command to resume."
        )
    if match := re.search(r"No module named '(\w+)|PYTHON_VERSION_MISMATCH|Cannot run program", trace):
        return CrawlmillError(
            f"The executors' Python cannot run crawlmill ({match[0]}).\n"
            "Ship the environment from `make cluster-env`, as docs/clusters.md shows."
        )
    causes = re.findall(r"^\s*(?:Caused by: |: )?([\w.]*(?:Error|Exception)\b.*)", trace, re.MULTILINE)
    python_causes = [cause for cause in causes if not cause.startswith(("org.", "py4j", "pyspark"))]
    cause = [*python_causes, *causes, type(error).__name__][0]
    with contextlib.suppress(OSError):
        filesystem.write_bytes(log_url, trace.encode(errors="replace"))
    return CrawlmillError(
        f"{label} failed: {cause[:_MAX_CAUSE_LENGTH]}\n"
        f"Rerun the command to resume. Spark's stack trace is in {log_url}."
    )
