"""Wall time and peak memory of whole commands. `time` and getrusage miss the JVM and its Python workers."""

import dataclasses
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import psutil

from corpus.manifest import RunManifest
from corpus.manifest_reader import read_manifest

PROJECT_ROOT = Path(__file__).parents[1]
BIN_DIRECTORY = Path(sys.executable).parent
SAMPLE_BENCHMARK = PROJECT_ROOT / "jobs/sample/benchmark.jsonl"
# The default rule rejects generated text, whose words are shuffled.
TOP_THIRD = ("--set", "quality.rule=top", "--set", "quality.fraction=0.33")
PROCESS_ROLES = ("worker", "JVM", "driver")
MEMORY_COLUMNS = tuple(f"Peak {role}, MB" for role in PROCESS_ROLES)
POLL_INTERVAL_SECONDS = 0.25

Argument = str | Path | int | float


class MeasurementError(Exception):
    """A command failed or its input was too small, so its time is invalid."""


@dataclasses.dataclass(frozen=True)
class Measurement:
    seconds: float
    stdout: str
    peak_bytes: dict[str, int]  # the resident size of the largest process, by role

    def format_peak_memory(self) -> list[str]:
        """Return the cells for MEMORY_COLUMNS."""
        peaks = self.peak_bytes
        return [f"{peaks[role] / 1e6:,.0f}" if role in peaks else "" for role in PROCESS_ROLES]


def measure_command(command: Sequence[Argument], track_memory: bool = False) -> Measurement:
    """Run `command` and return its measurement. `track_memory` costs CPU, so speed comparisons omit it."""
    arguments = list(map(str, command))
    timeout = POLL_INTERVAL_SECONDS if track_memory else None
    peak_bytes: dict[str, int] = {}
    with tempfile.TemporaryFile("w+", errors="replace") as stderr:
        start_time = time.monotonic()
        with psutil.Popen(arguments, stdout=subprocess.PIPE, stderr=stderr, text=True) as process:
            while True:
                try:
                    stdout, _ = process.communicate(timeout=timeout)
                    break
                except subprocess.TimeoutExpired:
                    _update_peak_memory(process, peak_bytes)
        seconds = time.monotonic() - start_time
        if process.returncode:
            stderr.seek(0)
            raise MeasurementError(
                f"{shlex.join(arguments)} exited with status {process.returncode}:\n{stderr.read()[-2000:]}"
            )
    return Measurement(seconds, stdout, peak_bytes)


def _update_peak_memory(driver: psutil.Process, peak_bytes: dict[str, int]) -> None:
    try:
        for process in [driver, *driver.children(recursive=True)]:
            name = process.name()
            if name == "java":
                role = "JVM"
            elif process is driver:
                role = "driver"
            elif name.lower().startswith("python"):
                role = "worker"
            else:
                continue  # a fork of the JVM reports the JVM's memory until it calls exec
            peak_bytes[role] = max(peak_bytes.get(role, 0), process.memory_info().rss)
    except psutil.NoSuchProcess:
        pass  # the next poll covers the remaining processes


def measure_crawlmill(*arguments: Argument, track_memory: bool = False) -> Measurement:
    return measure_command([BIN_DIRECTORY / "crawlmill", *arguments], track_memory)


def measure_uncached_run(
    scratch_directory: Path, *arguments: Argument, track_memory: bool = False
) -> tuple[Measurement, RunManifest]:
    """Run a command with a temporary --out directory, and return its measurement and manifest."""
    with tempfile.TemporaryDirectory(dir=scratch_directory) as output_directory:
        measurement = measure_crawlmill(*arguments, "--out", output_directory, track_memory=track_memory)
        manifest = read_manifest(output_directory)
    assert isinstance(manifest, RunManifest)
    return measurement, manifest


def warm_caches(scratch_directory: Path, *options: Argument) -> None:
    """Fill Numba's cache and download the tokenizer, which are one-time costs for a user."""
    log_status("Warming caches on the sample")
    measure_uncached_run(scratch_directory, "run", "--sample", *options)


def load_page_cache(paths: Iterable[Path]) -> None:
    """Flush earlier writes and read the files, so that no measurement depends on the preceding one."""
    os.sync()
    for path in paths:
        with path.open("rb") as source, open(os.devnull, "wb") as destination:
            shutil.copyfileobj(source, destination)


def log_status(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def print_header(*column_names: str) -> None:
    """Print the header of a Markdown table."""
    print_row(column_names)
    print("|---" * len(column_names) + "|")


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
