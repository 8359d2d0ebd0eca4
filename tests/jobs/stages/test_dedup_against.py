"""--against a run that cut, masked and dropped some of its documents."""

import shutil

import pyarrow as pa
import pytest

from corpus.errors import CrawlmillError
from dedup.minhash import compute_digests, shingles
from jobs import api
from tests.support.reference_words import compute_similarity
from tests.support.runs import generate_prose, read_rows, write_jsonl
from tests.support.updates import find_text

QUESTION = generate_prose("question", 20)
EMAILS = " ".join(f"first{index}.last{index}@firm{index}.com" for index in range(40))
CUT_TEXT = f"{generate_prose('before', 100)} {QUESTION} {generate_prose('after', 100)} ann.lee@firm.com"
MASKED_TEXT = f"{generate_prose('masked', 30)} {EMAILS}"
TEXTS = {
    "cut": CUT_TEXT,
    "cut_copy": CUT_TEXT,
    "cut_near": f"{CUT_TEXT} and more",
    "emptied": f"{generate_prose('short', 10)} {QUESTION}",
    "masked": MASKED_TEXT,
    "masked_near": f"{generate_prose('prefix', 15)} {MASKED_TEXT}",  # below the threshold once it is masked
    "unchanged": generate_prose("unchanged"),
}


def write_documents(path, texts):
    return write_jsonl(path, [{"id": id, "text": text} for id, text in texts.items()])


@pytest.fixture(scope="module")
def earlier_run(spark, tmp_path_factory):
    directory = tmp_path_factory.mktemp("against")
    documents = write_documents(directory / "in.jsonl", TEXTS)
    benchmark = write_jsonl(directory / "quiz.jsonl", [{"question": QUESTION}])
    manifest = api.run(
        directory / "out", sources={"notes": documents}, benchmarks=f"quiz={benchmark}", spark=spark
    )
    assert manifest["documents"]["cut"] == 1
    assert {row["id"]: row["stage"] for row in read_rows(directory / "out", "dropped/*")} == {
        "cut_copy": "dedup",
        "cut_near": "dedup",
        "emptied": "decontaminate",
        "masked_near": "dedup",
    }
    shutil.rmtree(directory / "out/work")
    return directory / "out"


def test_only_new_documents_are_kept_against_a_run_of_the_same_input(earlier_run, spark, tmp_path):
    new_texts = {
        "cut_edited": f"A new title. {CUT_TEXT}",
        "masked_edited": f"{MASKED_TEXT} end",
        "new": f"{generate_prose('new')} bob.ray@firm.com",
        "new_half": f"{generate_prose('before', 100)} {QUESTION} {generate_prose('other', 100)}",
    }
    documents = write_documents(tmp_path / "in.jsonl", TEXTS | new_texts)
    manifest = api.run(tmp_path / "out", documents, command="dedup", against=earlier_run, spark=spark)
    kept = read_rows(tmp_path / "out", "documents/*")
    assert [row["text"] for row in kept] == [new_texts["new"], new_texts["new_half"]]
    dropped = {row["id"]: row for row in read_rows(tmp_path / "out", "dropped/*")}
    for id, row in dropped.items():
        assert row["duplicate_of"] == id.partition("_")[0]
        assert row["reason"] == ("near_duplicate" if id.endswith(("near", "edited")) else "exact_duplicate")
    expected = compute_similarity(TEXTS["masked_near"], MASKED_TEXT)
    assert dropped["masked_near"]["similarity"] == pytest.approx(expected)
    assert not manifest["notes"]
    assert not (tmp_path / "out/originals").exists()
    signatures = read_rows(tmp_path / "out", "signatures/*")
    assert [row["digest"] for row in signatures] == compute_digests(pa.array([row["text"] for row in kept]))


def test_a_recorded_near_duplicate_is_kept_under_a_higher_threshold(earlier_run, spark, tmp_path):
    documents = write_documents(tmp_path / "in.jsonl", {id: TEXTS[id] for id in ("cut_near", "masked_near")})
    settings = {"dedup.threshold": 0.97}
    api.run(tmp_path / "out", documents, command="dedup", against=earlier_run, settings=settings, spark=spark)
    assert [row["id"] for row in read_rows(tmp_path / "out", "documents/*")] == ["masked_near"]


def test_shards_alone_match_masked_documents_and_give_a_note_about_cut_ones(earlier_run, spark, tmp_path):
    documents = write_documents(tmp_path / "in.jsonl", {id: TEXTS[id] for id in ("cut", "masked")})
    manifest = api.run(
        tmp_path / "out", documents, command="dedup", against=earlier_run / "shards", spark=spark
    )
    assert [row["id"] for row in read_rows(tmp_path / "out", "dropped/*")] == ["masked"]
    assert "1 cut document of" in manifest["notes"][0]


def test_originals_hold_no_hash_of_an_unmasked_address(earlier_run):
    rows = read_rows(earlier_run, "originals/*")
    assert sorted(row["id"] for row in rows) == ["cut", "cut_near", "emptied", "masked_near"]
    [cut_row] = [row for row in rows if row["id"] == "cut"]
    unmasked_hashes = shingles(pa.array([CUT_TEXT]), 5).hashes.tolist()
    assert unmasked_hashes[0] in cut_row["shingles"]
    assert unmasked_hashes[-1] not in cut_row["shingles"]
    unmasked_digests = compute_digests(pa.array([text for text in TEXTS.values() if "@" in text]))
    assert not {row["digest"] for row in rows} & set(unmasked_digests)


def test_originals_are_carried_through_a_chain_of_commands(earlier_run, spark, tmp_path):
    documents = write_documents(tmp_path / "in.jsonl", {id: TEXTS[id] for id in ("cut", "emptied", "masked")})
    benchmark = f"quiz={earlier_run.parent / 'quiz.jsonl'}"
    api.run(tmp_path / "cut", documents, command="decontaminate", benchmarks=benchmark, spark=spark)
    settings = {"validation.fraction": 0}
    api.run(tmp_path / "tokens", tmp_path / "cut", command="tokenize", settings=settings, spark=spark)
    manifest = api.run(tmp_path / "out", documents, command="dedup", against=tmp_path / "tokens", spark=spark)
    dropped = read_rows(tmp_path / "out", "dropped/*")
    assert [(row["duplicate_of"], row["reason"]) for row in dropped] == [
        (id, "exact_duplicate") for id in ("cut", "emptied", "masked")
    ]
    assert not any("cut document" in note for note in manifest["notes"])

    address_hash = int(shingles(pa.array([CUT_TEXT]), 5).hashes[-1])
    assert any(address_hash in row["shingles"] for row in read_rows(tmp_path / "cut", "originals/*"))
    assert not any(address_hash in row["shingles"] for row in read_rows(tmp_path / "tokens", "originals/*"))


def test_the_pieces_of_a_cut_document_have_its_duplicate_count(earlier_run):
    counts = {row["id"]: row["duplicate_count"] for row in read_rows(earlier_run, "shards/*")}
    assert counts == {"cut#0": 3, "cut#1": 3, "masked": 2, "unchanged": 1}


def test_a_missing_originals_file_is_an_error(earlier_run, spark, tmp_path):
    copy = shutil.copytree(earlier_run, tmp_path / "copy", ignore=shutil.ignore_patterns("originals"))
    documents = write_documents(tmp_path / "in.jsonl", TEXTS)
    with pytest.raises(CrawlmillError, match=r"originals/part-00000\.parquet is missing"):
        api.run(tmp_path / "out", documents, command="dedup", against=copy, spark=spark)


def test_a_blocked_document_of_the_other_corpus_is_compared_but_not_stored(spark, tmp_path):
    blocked_text = f"confidential {generate_prose('blocked', 300)}"
    against = write_jsonl(tmp_path / "old.jsonl", [{"url": "https://blocked.example/", "text": blocked_text}])
    texts = {"mirror": blocked_text.removeprefix("confidential "), "other": generate_prose("other")}
    documents = write_documents(tmp_path / "new.jsonl", texts)
    (tmp_path / "domains.txt").write_text("blocked.example\n")
    settings = {"block.domains": [str(tmp_path / "domains.txt")]}
    api.run(tmp_path / "out", documents, command="dedup", against=against, settings=settings, spark=spark)
    assert [row["id"] for row in read_rows(tmp_path / "out", "documents/*")] == ["other"]
    assert find_text(tmp_path / "out", " ".join(blocked_text.split()[:7])) == []
