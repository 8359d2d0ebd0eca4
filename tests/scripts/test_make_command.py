"""The translation of the Makefile's variables into options."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from scripts.make_command import build_run_options, split_settings
from tests.support.executables import write_executable

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def run_make(tmp_path):
    """Runs the real Makefile with a mock `crawlmill`. Returns the mock's arguments, or stderr on failure."""
    shutil.copy(ROOT / "Makefile", tmp_path)
    shutil.copy(ROOT / ".python-version", tmp_path)
    for module in ("jobs/__init__.py", "jobs/class_archive.py"):  # skips the step after the run
        write_executable(tmp_path / module, "")
    write_executable(tmp_path / "setup-python", "#!/bin/sh\n")
    write_executable(
        tmp_path / ".venv/bin/crawlmill", '#!/bin/sh\nexec "$REAL_PYTHON" -c "$MOCK_CODE" "$@"\n'
    )
    (tmp_path / ".venv/bin/python").symlink_to(Path(sys.executable).resolve())
    environment = {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": str(ROOT),
        "PYTHON": str(tmp_path / "setup-python"),  # skips the set-up
        "REAL_PYTHON": sys.executable,
        "MOCK_CODE": "import json, sys; print(json.dumps(sys.argv[1:]))",
    }

    def run_crawl_snapshot(*variables):
        command = ["make", "crawl-snapshot", *variables]
        process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return process.stderr if process.returncode else json.loads(process.stdout)

    return run_crawl_snapshot


def test_make_runs_the_sample_without_an_input(run_make):
    assert run_make() == ["run", "--sample", "--out=out"]


def test_make_forwards_every_variable(run_make):
    arguments = run_make(
        *("CRAWL=a b", "LIMIT=2", "MAX_PAGES=9", "CRAWL_ROOT=r", "RECIPE=gpt3", "SOURCES=w=x", "SET=seed=1"),
        *("BENCHMARKS=mmlu g=t", "OUT=o", "ARGS=--reuse old"),
    )
    assert " ".join(arguments) == (
        "run --crawl=a --crawl=b --source=w=x --benchmark=mmlu --benchmark=g=t "
        "--out=o --crawl-root=r --limit=2 --max-pages=9 --recipe=gpt3 --set=seed=1 --reuse old"
    )


def test_make_does_not_expand_variable_values(run_make, tmp_path):
    name = 'Ann\'s $HOME $(shell touch ran) `touch ran`; #1 & "2" \\ ü'
    (tmp_path / name).mkdir()
    assert run_make(f"INPUT={name}", f"OUT={name}") == ["run", f"--input={name}", f"--out={name}"]
    assert not (tmp_path / "ran").exists()


def test_make_rejects_an_unknown_variable(run_make):
    assert "Unknown variable INPTU" in run_make("INPTU=warcs")


def test_lists_are_split_at_spaces_outside_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("my", "my data"):
        Path(name).mkdir()
    Path("my data/a b.jsonl").touch()
    variables = {"INPUT": "my data/*.jsonl 's3://b/c d' my", "BENCHMARKS": "mmlu q=my data/a b.jsonl piqa"}
    assert [option.partition("=")[2] for option in build_run_options(variables)] == [
        *("my data/*.jsonl", "s3://b/c d", "my"),
        *("mmlu", "q=my data/a b.jsonl", "piqa", "out"),
    ]


def test_an_input_in_args_replaces_the_sample():
    assert "--sample" not in build_run_options({"ARGS": "--input warcs"})


def test_settings_keep_their_toml_syntax():
    expected = ['languages=["en", "de"]', "quality.model=my model", 'a="b c=d"', "t={x=1, y=2}", "seed=1"]
    assert split_settings("  ".join(expected)) == expected
