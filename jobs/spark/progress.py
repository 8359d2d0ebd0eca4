"""Progress on standard error: a bar on a terminal, and plain lines in a log."""

import contextlib
import datetime
import sys
import threading
import time
from collections.abc import Callable, Iterator

from corpus.terminal import escape_control_characters
from jobs.formatting import format_size

LOG_INTERVAL_SECONDS = 15
BAR_INTERVAL_SECONDS = 0.3


def log_status(line: str) -> None:
    print(escape_control_characters(line), file=sys.stderr, flush=True)


def show_activity(label: str) -> contextlib.AbstractContextManager[None]:
    """Show the elapsed time of work on the driver whose duration is unknown."""
    return track_progress(label, lambda: 0, 0)


@contextlib.contextmanager
def track_progress(label: str, get_fraction: Callable[[], float], total_bytes: float) -> Iterator[None]:
    """Poll `get_fraction` for the finished fraction of `total_bytes`, and display it until the block ends."""
    start_time = time.monotonic()
    stopped = threading.Event()

    def format_status(fraction: float) -> str:
        # rich's speed and time columns render only on a terminal, and log lines need the same figures.
        seconds = time.monotonic() - start_time
        is_partial = 0 < fraction < 1
        fields = [f"{fraction:.0%}" if is_partial else f"{seconds:.1f} s"]
        if fraction and total_bytes:
            fields.append(f"{format_size(fraction * total_bytes / seconds)}/s")
        if is_partial:
            remaining_seconds = round(seconds * (1 - fraction) / fraction)
            fields.append(f"{datetime.timedelta(seconds=remaining_seconds)} left")
        return ", ".join(fields)

    def poll_progress(display: Callable[[float, str], None]) -> None:
        interval = BAR_INTERVAL_SECONDS if sys.stderr.isatty() else LOG_INTERVAL_SECONDS
        while not stopped.wait(interval):
            with contextlib.suppress(Exception):  # if Spark has died, the job reports it
                fraction = get_fraction()
                display(fraction, format_status(fraction))

    with _open_display(label) as display:
        threading.Thread(target=poll_progress, args=(display,), daemon=True).start()
        try:
            yield
        finally:
            stopped.set()
    log_status(f"{label}: done in {format_status(1)}")


@contextlib.contextmanager
def _open_display(label: str) -> Iterator[Callable[[float, str], None]]:
    """Yield a function that displays a finished fraction and a status text."""
    if not sys.stderr.isatty():
        yield lambda _, status: log_status(f"{label}: {status}")
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    columns = ("{task.description:<28}", BarColumn(), "{task.fields[status]}")
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task_id = bar.add_task(label, total=None, status="")
        yield lambda fraction, status: bar.update(
            task_id, total=1 if fraction else None, completed=fraction, status=status
        )
