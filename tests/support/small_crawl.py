"""A crawl on which every stage acts, with a user step that can pause the run in the filter stage."""

import json
import re
from pathlib import Path

from tests.support.runs import generate_prose, read_rows, write_jsonl, write_warc

FILE_COUNT = 6
UNIQUE_PAGES_PER_FILE = 9

STEP_SOURCE = """
import json, os, pathlib, ssl, sys, time
import corpus

def wait_while_paused(documents):
    directory = pathlib.Path({directory!r})
    worker = dict(pid=os.getpid(), python=sys.prefix, code=corpus.__file__, path=sys.path)
    worker |= dict(certificates=len(ssl.create_default_context().get_ca_certs()))
    worker |= {{name: os.environ.get(name) for name in ("SET_TWICE", "SET_ONCE")}}
    (directory / f"{{os.getpid()}}.new").write_text(json.dumps(worker))
    (directory / f"{{os.getpid()}}.new").rename(directory / f"{{os.getpid()}}.json")
    while (directory / "paused").exists():
        time.sleep(0.05)
    return dict(reason=[None] * len(documents))

wait_while_paused.data_files = []
"""
RECIPE = """
steps = ["pause_step:wait_while_paused"]
quality = {rule = "threshold", threshold = 0.0}
tokenize = {shard_bytes = 16384}
"""


class SmallCrawl:
    def __init__(self, directory):
        self.directory = directory
        self.warcs = directory / "warcs"
        self._pause_directory = directory / "pause"
        question = generate_prose("question", 30)
        for index in range(FILE_COUNT):
            texts = [generate_prose(f"{index} {page}") for page in range(UNIQUE_PAGES_PER_FILE)]
            texts += [generate_prose("copied"), f"{generate_prose('nearly copied', 400)} And {index} more."]
            texts += [f"{generate_prose(f'before {index}')} {question} {generate_prose(f'after {index}')}"]
            write_warc(self.warcs / f"{index}.warc.gz", texts)
        benchmark = write_jsonl(directory / "quiz.jsonl", [question, generate_prose("unseen", 30)])
        self._pause_directory.mkdir()
        (directory / "pause_step.py").write_text(STEP_SOURCE.format(directory=str(self._pause_directory)))
        (directory / "recipe.toml").write_text(RECIPE)
        self.options = ["--recipe", directory / "recipe.toml", "--benchmark", f"quiz={benchmark}"]

    def pause_filtering(self):
        for path in self._pause_directory.iterdir():
            path.unlink()
        (self._pause_directory / "paused").touch()

    def resume_filtering(self):
        (self._pause_directory / "paused").unlink(missing_ok=True)

    def list_workers(self):
        """Return the process id and environment of each Python worker that has entered the step."""
        return [json.loads(path.read_text()) for path in self._pause_directory.glob("*.json")]


def read_published(out):
    """Return the content of every table and JSONL file of a finished run, by path."""
    names = json.loads(Path(out, "manifest.json").read_text())["files"]
    existing = [path.relative_to(out).as_posix() for path in Path(out).glob("**/*") if path.is_file()]
    assert {name for name in existing if not name.startswith("work/")} == {*names, "manifest.json"}
    tables = {
        name: read_rows(out, name.removesuffix(".parquet")) for name in names if name.endswith(".parquet")
    }
    return tables | {name: Path(out, name).read_text() for name in names if name.endswith(".jsonl")}


def extract_error(log):
    """Return the error that ends `log`. It must have at most two lines and no stack trace before it."""
    assert not re.search(r"Traceback|^\s+at \w", log, re.MULTILINE), log
    match = re.search(r"^Error: .*\n(.*\n)?\Z", log, re.MULTILINE)
    assert match, log
    return match[0]
