import os
import subprocess
import sys

from jobs.spark import class_archive
from jobs.spark.java import find_java_home
from tests.support.runs import COMMAND, read_rows, write_jsonl


def run_python(archive_directory, code, *arguments, **options):
    """Run `code` with its class archive in `archive_directory`, in a process that has no active session."""
    setup_code = (
        "import pathlib, runpy, jobs.spark.class_archive\n"
        f"jobs.spark.class_archive.ARCHIVE_DIRECTORY = pathlib.Path({str(archive_directory)!r})\n"
    )
    command = [sys.executable, "-c", setup_code + code, *arguments]
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process


def test_the_archive_builds_and_spark_loads_its_classes_from_it(tmp_path):
    archive_directory = tmp_path / "archives"
    build = run_python(archive_directory, "runpy.run_module('jobs.class_archive', run_name='__main__')")
    assert "without an archive" not in build.stderr
    [archive_path] = archive_directory.iterdir()
    assert archive_path.stat().st_size > 0

    input_path = write_jsonl(tmp_path / "in.jsonl", ["One document."])
    arguments = ["dedup", "--input", input_path, "--out", tmp_path / "out"]
    environment = os.environ | {"JAVA_TOOL_OPTIONS": f"-Xlog:class+load:file={tmp_path}/classes-%p.log"}
    run_python(
        archive_directory,
        f"runpy.run_path({str(COMMAND)!r}, run_name='__main__')",
        *arguments,
        env=environment,
    )
    assert len(read_rows(tmp_path / "out", "documents/*")) == 1
    class_log = "".join(path.read_text() for path in tmp_path.glob("classes-*.log"))
    assert " org.apache.spark.SparkContext source: shared objects file" in class_log
    archive_path.unlink()  # it is large, and pytest keeps its temporary directories


def test_java_starts_with_a_missing_empty_or_corrupt_archive(tmp_path, monkeypatch):
    monkeypatch.setattr(class_archive, "ARCHIVE_DIRECTORY", tmp_path)
    java_home = find_java_home()
    archive_path = class_archive.get_archive_path(java_home)
    assert class_archive.get_java_options(java_home) == []
    archive_path.touch()
    assert class_archive.get_java_options(java_home) == []
    archive_path.write_bytes(b"corrupt" * 1000)
    [option] = class_archive.get_java_options(java_home)
    assert subprocess.run([java_home / "bin/java", option, "-version"], capture_output=True).returncode == 0
