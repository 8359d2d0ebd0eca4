"""No validation document shares 50 consecutive words with a training row."""

import json

import pytest

from jobs import api
from jobs.stages import validation
from jobs.store import leak_index
from tests.support.reference_leaks import find_overlapping_texts
from tests.support.runs import generate_prose, read_rows, write_jsonl
from tests.support.small_tokenizers import END_TOKEN, write_number_tokenizer

POSTS = [generate_prose(f"post {number}", 80) for number in range(60)]
ARCHIVES = ["\n".join(POSTS[:30]), "\n".join(POSTS[30:])]
UNIQUE_TEXTS = [generate_prose(f"unique {number}", 80) for number in range(40)]


@pytest.fixture
def run_command(spark, tmp_path):
    base_settings = {
        "tokenize.tokenizer": write_number_tokenizer(tmp_path / "tokenizer.json"),
        "tokenize.end_token": END_TOKEN,
        "languages": [],
        "quality.rule": "off",
    }

    def run_command(name, texts, fraction, command="tokenize", **options):
        settings = base_settings | {"validation.fraction": fraction}
        source = write_jsonl(tmp_path / f"{name}.jsonl", texts)
        api.run(tmp_path / name, source, command=command, settings=settings, spark=spark, **options)
        return tmp_path / name

    return run_command


def read_texts(directory, split):
    return [row["text"] for row in read_rows(directory, f"shards/{split}-*")]


def embed_passage(passage, seed):
    """Return a text that is too unlike others with the same passage to share an LSH band with them."""
    return f"{generate_prose(f'before {seed}', 300)} {passage} {generate_prose(f'after {seed}', 300)}"


def test_overlap_is_judged_on_the_cut_and_masked_text(run_command, tmp_path, monkeypatch):
    monkeypatch.setattr(leak_index, "PARTITION_TEXT_BYTES", 40_000)
    # Some pairs are both candidates. The texts of a pair share 50 words only once they are masked.
    masked_pairs = [
        embed_passage(
            f"{generate_prose(pair, 25)} {name}@example.org {generate_prose(-1 - pair, 24)}", (name, pair)
        )
        for pair in range(100, 112)
        for name in ("ann", "bob")
    ]
    question = generate_prose("question", 60)
    cut_texts = [embed_passage(question, number) for number in range(8)]
    benchmark = write_jsonl(tmp_path / "quiz.jsonl", [{"question": question}])
    texts = POSTS + ARCHIVES + UNIQUE_TEXTS + masked_pairs + cut_texts
    directory = run_command("run", texts, 0.5, "run", benchmarks=f"quiz={benchmark}")

    held_out = read_texts(directory, "validation")
    train_texts = read_texts(directory, "train")
    assert len(held_out) + len(train_texts) == len(texts) + len(cut_texts)
    assert find_overlapping_texts(held_out, train_texts) == []
    assert not any("MaskedEmail" in text for text in held_out)
    assert 10 < len(set(held_out) & set(UNIQUE_TEXTS)) < 30
    assert any(row["id"].endswith("#1") for row in read_rows(directory, "shards/validation-*"))


def test_a_small_corpus_holds_out_the_one_document_that_no_archive_reprints(run_command):
    directory = run_command("out", [*POSTS[:30], ARCHIVES[0], UNIQUE_TEXTS[0]], 0.005)
    assert read_texts(directory, "validation") == UNIQUE_TEXTS[:1]


def read_leaked_texts(mix_directory, run_directory):
    dropped = read_rows(mix_directory, "dropped/*")
    assert {row["reason"] for row in dropped} == {"like_training_text"}
    dropped_ids = {row["id"] for row in dropped}
    return [row["text"] for row in read_rows(run_directory, "shards/*") if row["id"] in dropped_ids]


def test_mix_drops_the_validation_documents_that_another_run_reprints(run_command, spark, tmp_path):
    posts = run_command("posts", POSTS, 0.5)
    archive = run_command("archive", ARCHIVES[:1], 0)
    api.mix(tmp_path / "mix", [posts, archive], sequence_length=16, spark=spark)
    expected = find_overlapping_texts(read_texts(posts, "validation"), ARCHIVES[:1])
    assert 0 < len(expected) < len(read_texts(posts, "validation"))
    assert read_leaked_texts(tmp_path / "mix", posts) == expected


def test_mix_checks_a_run_that_did_not_check_itself(run_command, spark, tmp_path, monkeypatch):
    select_keys = validation.ValidationCandidates.select_keys
    monkeypatch.setattr(
        validation.ValidationCandidates,
        "select_keys",
        lambda self, _, row_count: select_keys(self, (), row_count),
    )
    directory = run_command("old", POSTS + ARCHIVES + UNIQUE_TEXTS, 0.2)
    manifest = json.loads((directory / "manifest.json").read_text())
    del manifest["validation_window_words"]
    (directory / "manifest.json").write_text(json.dumps(manifest))
    api.mix(tmp_path / "mix", [directory], sequence_length=16, spark=spark)
    expected = find_overlapping_texts(read_texts(directory, "validation"), read_texts(directory, "train"))
    assert expected
    assert read_leaked_texts(tmp_path / "mix", directory) == expected
