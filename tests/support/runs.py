"""Inputs for whole runs, and their output read back."""

import io
import json
import random
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

COMMAND = str(Path(sys.executable).with_name("crawlmill"))
_FUNCTION_WORDS = ["the", "and", "that", "with", "this", "from", "have", "which", "were", "their"]


def generate_prose(seed, words=150):
    """Return random and function words that are detected as English and share no 5-gram across seeds."""
    rng = random.Random(seed)
    random_words = ("".join(rng.choices("abcdefghilmnoprstu", k=rng.randint(4, 8))) for _ in range(words))
    return (
        " ".join(
            rng.choice(_FUNCTION_WORDS) if index % 3 == 0 else word for index, word in enumerate(random_words)
        )
        + "."
    )


def write_jsonl(path, documents):
    """Each document is a record or just its text."""
    path.parent.mkdir(parents=True, exist_ok=True)
    records = ({"text": document} if isinstance(document, str) else document for document in documents)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def write_warc(path, texts):
    """A page for each text, at a URL made from the file's name and the page's number."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        writer = WARCWriter(file, gzip=True)
        for index, text in enumerate(texts):
            page = f"<html><body><article><p>{text}</p></article></body></html>".encode()
            http = StatusAndHeaders("200 OK", [("Content-Type", "text/html; charset=utf-8")], "HTTP/1.1")
            url = f"https://example.org/{path.name}/{index}"
            writer.write_record(
                writer.create_warc_record(url, "response", io.BytesIO(page), len(page), http_headers=http)
            )
    return path


def read_rows(out, pattern):
    """The rows of an output directory's Parquet files, such as `dropped/*` or `shards/train-*`, in order."""
    return [
        row
        for path in sorted(Path(out).glob(f"{pattern}.parquet"))
        for row in pq.read_table(path).to_pylist()
    ]


def run_cli(*arguments, **options):
    """Run the command in a process of its own."""
    return subprocess.run(
        [COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )
