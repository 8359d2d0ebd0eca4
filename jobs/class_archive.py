"""Build the class archive that halves Spark's start-up: `python -m jobs.class_archive [--background]`."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from corpus.errors import CrawlmillError
from jobs.spark.class_archive import get_archive_path
from jobs.spark.java import find_java_home


def build_archive() -> None:
    """Build the archive unless it exists, and delete the outdated ones.

    The archive is optional. A failed build leaves an empty file, so that every `make` does not repeat it.
    """
    archive_path = get_archive_path(find_java_home())
    if archive_path.exists():
        return
    archive_path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(archive_path.parent, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)  # a background build may be in progress
        if not archive_path.exists():
            print("Archiving Spark's classes to reduce its start-up time", file=sys.stderr)
            _replace_archives(archive_path)
    finally:
        os.close(descriptor)


def start_background_build() -> None:
    """Start a process of low priority that builds the archive, unless it exists."""
    if not get_archive_path(find_java_home()).exists():
        print("Archiving Spark's classes in the background, to start later runs sooner", file=sys.stderr)
        null = subprocess.DEVNULL
        command = [sys.executable, "-m", "jobs.class_archive"]
        os.nice(19)  # the child inherits it
        subprocess.Popen(command, stdin=null, stdout=null, stderr=null, process_group=0)


def _replace_archives(archive_path: Path) -> None:
    for outdated_path in archive_path.parent.iterdir():
        if outdated_path.is_dir():  # of a killed build
            shutil.rmtree(outdated_path)
        else:
            outdated_path.unlink()
    with tempfile.TemporaryDirectory(dir=archive_path.parent) as scratch_directory:
        temporary_path = Path(scratch_directory, "classes")
        try:
            _record_loaded_classes(scratch_directory, temporary_path)
        except CrawlmillError as error:
            print(f"Spark will start without an archive. {str(error).splitlines()[0]}", file=sys.stderr)
        temporary_path.touch()
        temporary_path.replace(archive_path)


def _record_loaded_classes(scratch_directory: str, output_path: Path) -> None:
    """Run a job with a shuffle, on a JVM that writes its loaded classes to `output_path` on exit."""
    # Every `make` runs this module, and these imports are needed only for a build.
    from jobs.spark.runner import SparkRunner
    from jobs.spark.session import start_session
    from jobs.spark.settings import SparkSettings

    settings = SparkSettings(master="local[1]")
    with (
        start_session(settings, Path(scratch_directory), output_path) as spark,
        SparkRunner(scratch_directory, settings, spark) as runner,
    ):
        pipeline = runner.map_partitions(lambda _: (), [0]).shuffle_and_map(2, lambda *_: ())
        pipeline.collect_results("Loading classes")


if __name__ == "__main__":
    try:
        if sys.argv[1:] == ["--background"]:
            start_background_build()
        else:
            build_archive()
    except (CrawlmillError, OSError) as error:
        sys.exit(str(error))
