"""A user step's stored results are reused exactly while the data that it reads is unchanged."""

import shutil
import sqlite3
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corpus.errors import CrawlmillError
from filters.step_reads import ReadTrace
from filters.user_steps import create_callable_step, load_user_step
from jobs import api
from tests.support.runs import read_rows, write_jsonl

STEP_TEMPLATE = """
import functools
from pathlib import Path
{imports}
DIRECTORY = Path(__file__).parent

@functools.cache
def load_words():
    return set({expression})

def drop_words(batch):
    with open(DIRECTORY / "calls", "a") as log:
        log.write("." * len(batch))
    return {{"reason": ["listed" if text in load_words() else None for text in batch["text"].to_pylist()]}}
"""
PARQUET_STEP = STEP_TEMPLATE.format(
    imports="import pyarrow.parquet as pq",
    expression="pq.read_table(str(DIRECTORY / 'words.parquet'))['word'].to_pylist()",
)


@pytest.fixture
def run_step(spark, tmp_path, monkeypatch):
    """Return a function that runs words_step.py, and returns the kept texts and the step's row count."""
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "in.jsonl", [{"text": text, "language": "en"} for text in ("aa", "bb")])

    def run_filter(output_directory="out", **options):
        Path("calls").write_text("")
        settings = {"steps": ["words_step:drop_words"], "quality.rule": "off"}
        api.run(output_directory, "in.jsonl", command="filter", settings=settings, spark=spark, **options)
        kept_texts = [row["text"] for row in read_rows(output_directory, "documents/*")]
        return kept_texts, len(Path("calls").read_text())

    return run_filter


def write_word_table(word):
    pq.write_table(pa.table({"word": [word]}), "words.parquet")


def test_results_follow_the_content_of_an_opened_file(run_step, spark):
    expression = "(DIRECTORY / 'words.txt').read_text().split()"
    Path("words_step.py").write_text(STEP_TEMPLATE.format(imports="", expression=expression))
    Path("words.txt").write_text("aa")
    assert run_step() == (["bb"], 2)
    Path("words.txt").write_text("aa")
    assert run_step() == (["bb"], 0)
    assert run_step("variant", reuse=["out"]) == (["bb"], 0)

    Path("words.txt").write_text("bb")
    with pytest.raises(CrawlmillError, match=r"words\.txt, which a step reads, has changed"):
        api.run("repeated", recipe="out/manifest.json", command="filter", spark=spark)
    Path("out/manifest.json").unlink()  # as after a kill
    assert run_step() == (["aa"], 2)
    shutil.rmtree("out")
    assert run_step("variant") == (["aa"], 2)
    Path("words.txt").write_text("aa")
    assert run_step("variant") == (["bb"], 2)  # only its traces were copied from the deleted run


def test_a_native_reader_runs_again_unless_its_files_are_declared(run_step):
    Path("words_step.py").write_text(PARQUET_STEP)
    write_word_table("aa")
    assert run_step() == (["bb"], 2)
    write_word_table("bb")
    assert run_step() == (["aa"], 2)

    Path("words_step.py").write_text(f"{PARQUET_STEP}\ndrop_words.data_files = [DIRECTORY / 'words.parquet']")
    assert run_step() == (["aa"], 2)
    assert run_step() == (["aa"], 0)
    write_word_table("aa")
    assert run_step() == (["bb"], 2)


def test_a_step_that_starts_a_process_runs_again(run_step):
    expression = "subprocess.check_output(['cat', DIRECTORY / 'words.txt'], text=True).split()"
    Path("words_step.py").write_text(STEP_TEMPLATE.format(imports="import subprocess", expression=expression))
    for word, expected_texts in [("aa", ["bb"]), ("bb", ["aa"])]:
        Path("words.txt").write_text(word)
        assert run_step() == (expected_texts, 2)


def test_a_trace_has_listings_and_failed_reads_but_no_writes(tmp_path):
    trace = ReadTrace()
    with trace.record_reads():
        (tmp_path / "written").write_text("")
        list(tmp_path.glob("*.txt"))
        with pytest.raises(FileNotFoundError):
            (tmp_path / "absent").read_text()
    assert {Path(path) for path in trace.checksums} == {tmp_path, tmp_path / "absent"}
    assert trace.untraced_use is None
    with trace.record_reads():
        sqlite3.connect(":memory:").close()
    assert trace.untraced_use == "sqlite3.connect"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import json, re, joblib, pyarrow.compute as pc", None),
        ("def load():\n    import tokenizers", "tokenizers"),
        ("from pyarrow import csv", "pyarrow.csv"),
        ("import pyarrow as pa\nload = lambda: pa.memory_map('words')", "memory_map"),
        ("import os\nload = lambda: open(os.environ['WORDS'])", "environ"),
        ("import os\nload = lambda: os.path.lexists('flag')", "lexists"),
        ("import os\nload = lambda: os.access('flag', os.R_OK)", "access"),
        ("from pathlib import Path\nload = lambda: Path('flag').lstat()", "lstat"),
    ],
)
def test_untraced_names_are_found_in_local_imports(tmp_path, source, expected):
    (tmp_path / "word_loader.py").write_text(source)
    (tmp_path / "entry.py").write_text("import word_loader\nstep = len")
    assert load_user_step("entry:step", tmp_path).module.find_untraced_name() == expected


def test_untraced_names_are_found_in_callables():
    read_table = pq.read_table
    assert create_callable_step(lambda batch: pa.array([])).module.find_untraced_name() is None
    for function in (lambda batch: pq.read_table("words"), lambda batch: read_table("words")):
        assert create_callable_step(function).module.find_untraced_name() == "parquet"
