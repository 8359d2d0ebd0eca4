"""Complete runs with `dedup.paragraphs`, checked against a brute-force reference."""

import random
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dedup.minhash import SIGNATURE_INPUT_COLUMNS, MinHasher
from dedup.settings import DedupSettings
from jobs import api
from jobs.reporting.explain import explain_document
from jobs.spark import shuffle
from jobs.spark.shared_list import SharedList
from jobs.stages.dedup import paragraphs
from jobs.stages.registry import describe_drop_reason
from jobs.store import partitions
from jobs.store.partitions import Partition
from tests.support.reference_paragraphs import find_removals, list_remaining_lines
from tests.support.runs import generate_prose, read_rows, write_jsonl

SETTINGS = {"dedup.paragraphs": True}
FOOTER = generate_prose(-1, 12).replace("e", "é")
SHARED_LINES = [*(generate_prose(1000 + seed, 12) for seed in range(30)), "Too short to remove."]


def build_document(number):
    rng = random.Random(number)
    lines = [generate_prose(number, 60), *rng.choices(SHARED_LINES, k=3), FOOTER]
    rng.shuffle(lines)
    return {
        "id": f"{rng.randrange(100):02}-{number}",
        "source": "books" if number >= 57 else "crawl",
        "snapshot": rng.choice(["2024-10", "2024-18", None]),
        "quality": rng.choice([0.25, 0.5, None]),
        "text": rng.choice(["\n", "\n\n", "\r\n"]).join(lines),
    }


EMPTIED = build_document(0) | {"id": "emptied", "quality": None, "text": f"{FOOTER}\n\n{FOOTER}\n"}
EXACT_COPY = EMPTIED | {"id": "emptied-copy"}
DOCUMENTS = [EMPTIED, *map(build_document, range(60))]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    crawled = [EXACT_COPY, *(document for document in DOCUMENTS if document["source"] == "crawl")]
    for index in range(4):
        write_jsonl(directory / f"crawl/{index}.jsonl", crawled[index::4])
    books = write_jsonl(directory / "books.jsonl", DOCUMENTS[-3:])
    return {"inputs": directory / "crawl", "sources": {"books": books}}


@pytest.fixture(scope="module")
def output(inputs, spark, tmp_path_factory):
    directory = tmp_path_factory.mktemp("paragraphs") / "out"
    api.run(directory, **inputs, command="dedup", settings=SETTINGS, spark=spark)
    return directory


def assert_matches_reference(directory, scope):
    expected = find_removals(DOCUMENTS, min_length=50, scope=scope)
    rows = read_rows(directory, "paragraphs/*")
    assert sorted((row["id"], row["start"], row["end"], row["duplicate_of"]) for row in rows) == sorted(
        expected
    )
    spans_by_id = defaultdict(list)
    for document_id, start, end, _ in expected:
        spans_by_id[document_id].append((start, end))
    kept_lines = {
        row["id"]: list_remaining_lines(row["text"], []) for row in read_rows(directory, "documents/*")
    }
    assert kept_lines == {
        document["id"]: list_remaining_lines(document["text"], spans_by_id[document["id"]])
        for document in DOCUMENTS[1:]
    }
    dropped = {row["id"]: row["reason"] for row in read_rows(directory, "dropped/*")}
    assert dropped == {"emptied": "duplicate_paragraphs", "emptied-copy": "exact_duplicate"}


def test_removals_match_the_reference(output):
    assert_matches_reference(output, "snapshot")


def test_removals_match_the_reference_across_snapshots_and_many_tasks(inputs, spark, tmp_path, monkeypatch):
    monkeypatch.setattr(partitions, "_MIN_GROUP_WEIGHT", 20_000)
    monkeypatch.setattr(shuffle, "MAX_SHUFFLE_BLOCKS", 1)
    api.run(tmp_path, **inputs, command="dedup", settings=SETTINGS | {"dedup.scope": "all"}, spark=spark)
    assert len(list(tmp_path.glob("paragraphs/*"))) > 1
    assert_matches_reference(tmp_path, "all")


def test_a_partition_sends_one_row_for_a_paragraph_that_all_its_documents_have(tmp_path):
    url = str(tmp_path / "partition.parquet")
    pq.write_table(pa.table({"id": list(map(str, range(5000))), "text": [FOOTER] * 5000}), url, 1000)
    groups = SharedList([[Partition("key", url, 5000, 0)]], str(tmp_path / "groups"))
    search = paragraphs._ParagraphSearch(DedupSettings(), str(tmp_path), groups, np.array([0, 1]))
    assert [batch["id"].to_pylist() for _, batch in search.send_digests(0)] == [["0"]]


def test_signatures_describe_the_published_text(output):
    documents = pa.concat_batches(list(api.open_run(output).batches(columns=SIGNATURE_INPUT_COLUMNS)))
    hasher = MinHasher.from_settings(DedupSettings())
    expected = hasher.compute_signature_batch(np.arange(len(documents)), documents)
    assert read_rows(output, "signatures/*") == expected.to_pylist()


def test_the_input_keeps_nothing_against_its_own_output(inputs, output, spark, tmp_path):
    manifest = api.run(tmp_path, **inputs, command="dedup", against=output, settings=SETTINGS, spark=spark)
    assert manifest["documents"]["kept"] == 0


def test_the_manifest_and_the_report_count_the_removals(output):
    texts = {document["id"]: document["text"] for document in DOCUMENTS}
    sizes = [
        len(texts[row["id"]].encode()) - len(row["text"].encode()) for row in read_rows(output, "documents/*")
    ]
    assert api.open_run(output).manifest["dedup"]["paragraphs"] == {
        "removed": len(read_rows(output, "paragraphs/*")),
        "documents_changed": np.count_nonzero(sizes),
        "text_bytes_removed": sum(sizes),
    }
    assert (
        f"repeated paragraphs in {np.count_nonzero(sizes)} documents" in (output / "report.html").read_text()
    )
    assert "See `paragraphs/`" in (output / "README.md").read_text()


def test_explain_shows_the_removals_after_a_later_command(output, spark, tmp_path):
    api.run(
        tmp_path, output, command="filter", settings={"quality.rule": "off", "languages": []}, spark=spark
    )
    document_id, start, end, kept_id = find_removals(DOCUMENTS, 50, "snapshot")[2]
    for directory in (output, tmp_path):
        run = api.open_run(directory)
        explanation = explain_document(run, document_id, describe_drop_reason)
        assert "Kept, with repeated paragraphs cut out." in explanation
        assert f"Characters {start} to {end}: a paragraph kept in {kept_id}" in explanation
        assert "later dropped: duplicate_paragraphs" in explain_document(
            run, "emptied-copy", describe_drop_reason
        )


def test_a_full_run_cuts_benchmark_text_from_the_shortened_document(spark, tmp_path):
    question = generate_prose(100, 30)
    before = generate_prose(101, 200)
    after = generate_prose(102, 200)
    documents = [
        {"id": "a", "text": f"{FOOTER}\n{generate_prose(103)}"},
        {"id": "b", "text": f"{FOOTER}\n{before}\n{question}\n{after}\n{FOOTER}"},
    ]
    benchmark = write_jsonl(tmp_path / "quiz.jsonl", [{"question": question}])
    directory = tmp_path / "out"
    api.run(
        directory,
        write_jsonl(tmp_path / "input.jsonl", documents),
        benchmarks=f"quiz={benchmark}",
        settings=SETTINGS | {"quality.rule": "off", "languages": []},
        spark=spark,
    )
    texts = {row["id"]: row["text"] for row in read_rows(directory, "shards/*")}
    assert sorted(texts) == ["a", "b#0", "b#1"]
    assert texts["a"] == documents[0]["text"]
    assert before.startswith(texts["b#0"])
    assert after.endswith(texts["b#1"])
    explanation = explain_document(api.open_run(directory), "b", describe_drop_reason)
    assert "Kept, with repeated paragraphs and benchmark text cut out." in explanation
