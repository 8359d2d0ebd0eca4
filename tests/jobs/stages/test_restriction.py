"""Narrowing `languages` or lengthening a block list reuses the extracted text."""

import itertools
import os
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corpus import schema
from corpus.artifacts import ArtifactStore
from corpus.readers.settings import InputSettings
from corpus.readers.splits import InputFile, InputSplit
from corpus.warc import pages as warc_pages
from corpus.warc.pages import Page
from filters.blocklist import compile_blocklist
from filters.pages import PageFilterConfig
from filters.settings import BlockSettings
from jobs import api
from jobs.planning.inputs import SourceFile
from jobs.stages.extract.blocking import DocumentBlocker
from jobs.stages.extract.task import ReadTask, list_partition_urls, write_partitions
from jobs.store.checkpoints import save_checkpoint
from tests.support.runs import generate_prose, read_rows, write_jsonl, write_warc

GERMAN = "Der Müller mahlt das Korn, und die Mühle klappert den ganzen Tag am rauschenden Bach. " * 5
FRENCH = "Le meunier moud le grain, et le moulin tourne toute la journée au bord de la rivière. " * 5


def generate_pages():
    """Pages whose crawl metadata, navigation and main text may each be in another language."""
    texts = [generate_prose(0, 80), GERMAN, FRENCH, ""]
    labels = [None, ["en"], ["de"], ["fr", "en"]]
    rng = random.Random(0)
    for index, (article, menu, languages) in enumerate(itertools.product(texts, texts, labels)):
        markup = f"<html><body><nav>{menu * 8}</nav><article><p>{article}</p></article></body></html>"
        url = f"https://site{index % 3}.example/{index}"
        reason = rng.choice([None] * 9 + ["http_status"])
        yield Page(
            str(index), f"a:{index}", url, None, None, markup.encode(), languages=languages, reason=reason
        )


@pytest.mark.parametrize(
    ("selections", "expected_read_count"),
    [
        ([((), []), (("de", "en"), []), (("de", "en"), [0]), (("en",), [0]), (("en",), [0, 1])], 1),
        ([(("de", "fr"), [2]), (("fr",), [1, 2])], 1),
        ([(("en",), [0]), (("en",), [1]), (("de", "en"), [1])], 3),
    ],
)
def test_derived_read_equals_a_fresh_one(tmp_path, monkeypatch, selections, expected_read_count):
    read_calls = []
    monkeypatch.setattr(warc_pages, "read_pages", lambda *_: read_calls.append(None) or generate_pages())
    file = InputFile("a", "a", 1, "", "archive")
    splits = ((SourceFile(file, "crawl"), InputSplit(file)),)
    artifacts = ArtifactStore(str(tmp_path))

    def read_pages(name, languages, sites, earlier_reads):
        (tmp_path / "domains").write_text("#\n" + "".join(f"site{site}.example\n" for site in sites))
        blocklist = artifacts.add_bytes(compile_blocklist(BlockSettings(domains=[str(tmp_path / "domains")])))
        artifacts.flush()
        config = PageFilterConfig("fast", languages, records_language_evidence=len(languages) != 1)
        task = ReadTask(splits, config, None, DocumentBlocker(blocklist), earlier_reads)
        path_prefix = str(tmp_path / name)
        return save_checkpoint(path_prefix, write_partitions(InputSettings(), task, path_prefix))

    def summarize_read(read):
        table = pq.read_table(list_partition_urls(read)[0])
        rows = table.drop_columns(["crawl_languages", "compatible_languages"]).to_pylist()
        return rows, read.result["partitions"], read.result["extractor_counts"]

    reads = []
    for index, selection in enumerate(selections):
        reads.append(read_pages(f"derived{index}", *selection, tuple(reads[-1:])))
    assert len(read_calls) == expected_read_count
    for read, selection in zip(reads, selections, strict=True):
        assert summarize_read(read) == summarize_read(read_pages("fresh", *selection, ()))


def test_longer_block_list_reads_no_input_and_leaves_no_blocked_text(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts = [generate_prose(index) for index in range(4)]
    archive = write_warc(tmp_path / "in/a.warc.gz", texts[:2])
    write_jsonl(
        tmp_path / "in/b.jsonl", [{"url": "https://example.org/b", "text": texts[2], "copy": texts[2]}]
    )
    write_jsonl(tmp_path / "in/c.jsonl", [texts[3]])
    (tmp_path / "quoting.py").write_text(
        "def quote(batch):\n"
        f"    open({str(tmp_path / 'calls')!r}, 'a').write('.' * len(batch))\n"
        "    return {'quote': batch['text']}\n"
    )
    settings = {"quality.rule": "off", "steps": ["quoting:quote"], "dropped.include_text": True}
    api.run("out", "in", command="filter", settings=settings, spark=spark)

    status = archive.stat()
    archive.write_bytes(archive.read_bytes()[:100].ljust(status.st_size))  # a second read would fail
    os.utime(archive, ns=(status.st_atime_ns, status.st_mtime_ns))
    (tmp_path / "calls").write_text("")
    (tmp_path / "urls.txt").write_text("https://example.org/a.warc.gz/0\nhttps://example.org/b\n")
    api.run("out", "in", command="filter", settings=settings | {"block.urls": ["urls.txt"]}, spark=spark)

    assert [row["text"] for row in read_rows("out", "documents/*")] == [texts[1], texts[3]]
    assert (tmp_path / "calls").read_text() == ""
    for path in filter(Path.is_file, (tmp_path / "out").rglob("*")):
        is_table = path.suffix == ".parquet"
        content = str(pq.read_table(path).to_pylist()).encode() if is_table else path.read_bytes()
        assert not any(text[:60].encode() in content for text in (texts[0], texts[2])), path


@pytest.mark.parametrize("blocked_index", [0, 2, 3])
def test_an_arrow_partition_has_no_byte_of_a_blocked_text(tmp_path, monkeypatch, blocked_index):
    """Arrow IPC pads a slice with the bytes that follow it, and keeps the bytes behind a null."""
    monkeypatch.setattr(schema, "BATCH_BYTES", 100)
    texts = ["secret " * 10 if index == blocked_index else "public " * 10 for index in range(6)]
    path = tmp_path / "in.parquet"
    pq.write_table(pa.table({"text": texts, "url": [f"http://{text[:6]}.example/" for text in texts]}), path)
    (tmp_path / "domains").write_text("secret.example\n")
    artifacts = ArtifactStore(str(tmp_path))
    blocklist = artifacts.add_bytes(compile_blocklist(BlockSettings(domains=[str(tmp_path / "domains")])))
    artifacts.flush()
    file = InputFile(str(path), path.name, path.stat().st_size, "", "parquet")
    task = ReadTask(((SourceFile(file, "crawl"), InputSplit(file)),), None, None, DocumentBlocker(blocklist))
    write_partitions(InputSettings(), task, str(tmp_path / "read"))
    data = (tmp_path / "read-0.arrow").read_bytes()
    assert data.count(b"public ") == 50
    assert b"secret " not in data
