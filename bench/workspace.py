"""The scratch inputs of bench.commands, and the functions that print its rows."""

import argparse
import dataclasses
import functools
import math
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from bench import made_text, measure
from bench.input_subsets import LocalInput
from bench.measure import Argument, Measurement

NO_FILTER_SETTINGS = {"languages": [], "quality.rule": "off"}  # so that any text reaches every stage
NO_FILTERS = tuple(f"--set={name}={value}" for name, value in NO_FILTER_SETTINGS.items())


@dataclasses.dataclass(frozen=True)
class FinishedRun:
    arguments: tuple[Argument, ...]
    directory: Path


class Workspace:
    """Creates the cases' inputs in a scratch directory. Sizes are multiplied by --scale."""

    def __init__(self, args: argparse.Namespace, scratch_directory: Path) -> None:
        self.args = args
        self.scratch_directory = scratch_directory
        self.benchmark_option = ("--benchmark", f"benchmark={args.benchmark}")

    def create_path(self, name: str = "directory") -> Path:
        """Return a path that does not exist, in a new directory."""
        return Path(tempfile.mkdtemp(dir=self.scratch_directory), name)

    def scale_count(self, count: int) -> int:
        return math.ceil(count * self.args.scale)

    def read_texts(self) -> Iterator[str]:
        return made_text.read_texts(LocalInput.from_paths([self.args.text], is_crawl=False).files)

    def write_texts(self, texts: Iterable[str], megabytes: float, file_count: int = 4) -> Path:
        directory = self.create_path()
        made_text.write_documents(directory, texts, file_count, megabytes * self.args.scale)
        return directory

    def write_pages(self, page_count: int) -> Path:
        crawl = LocalInput.from_paths([self.args.crawl], is_crawl=True)
        return crawl.write_subset(self.create_path(), 1, self.scale_count(page_count)).directory

    @functools.cached_property
    def finished_run(self) -> FinishedRun:
        input_directory = self.write_texts(self.read_texts(), 100)
        directory = self.create_path()
        arguments = (
            "run",
            "--input",
            input_directory,
            *self.benchmark_option,
            *NO_FILTERS,
            "--out",
            directory,
        )
        measure.measure_crawlmill(*arguments)
        return FinishedRun(arguments, directory)


def print_measurement(title: str, measurement: Measurement, note: str = "") -> None:
    measure.print_row([title, f"{measurement.seconds:.2f} s", *measurement.format_peak_memory(), note])


def report_command(title: str, *arguments: Argument) -> None:
    print_measurement(title, measure.measure_crawlmill(*arguments, track_memory=True))


def report_stages(workspace: Workspace, title: str, *arguments: Argument) -> float:
    """Print a command's row with the time of each stage, and return the total seconds."""
    measurement, manifest = measure.measure_uncached_run(
        workspace.scratch_directory, *arguments, track_memory=True
    )
    megabytes = sum(input_file.bytes for input_file in manifest.inputs) / 1e6
    seconds_by_stage = {"Spark's start": manifest.time.spark_start_seconds}
    seconds_by_stage |= {stage.name: stage.seconds for stage in manifest.stages}
    stage_times = ", ".join(f"{name} {seconds:.1f} s" for name, seconds in seconds_by_stage.items())
    counts = manifest.documents
    note = f"{megabytes:,.0f} MB, kept {counts.kept:,} of {counts.read:,}; {stage_times}"
    print_measurement(title, measurement, note)
    return measurement.seconds


def report_run(workspace: Workspace, title: str, input_directory: Path) -> float:
    options = (*NO_FILTERS, *workspace.benchmark_option)
    return report_stages(workspace, title, "run", "--input", input_directory, *options)
