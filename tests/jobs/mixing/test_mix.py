"""Mixes of real runs whose words are numbers, so that each token id equals its word."""

import dataclasses
import itertools
import json
import random
import shutil
from collections import Counter
from pathlib import Path

import duckdb
import pytest

from corpus.errors import CrawlmillError
from jobs import api
from jobs.cli.main import app
from jobs.mixing import duplicates, index, ordering, packing
from tests.support.runs import read_rows, write_jsonl
from tests.support.small_tokenizers import END_TOKEN, write_number_tokenizer

END_ID = 1002
SEQUENCE_LENGTH = 32
WEIGHTED_OPTIONS = {"weights": {"crawl": 7, "books": 3}, "tokens": 20_010, "sequence_length": SEQUENCE_LENGTH}


def generate_text(seed, word_count):
    return " ".join(map(str, random.Random(seed).choices(range(1000), k=word_count)))


WEB_TEXTS = [generate_text(seed, 20 + seed % 50) for seed in range(120)]
BOOK_TEXTS = [generate_text(1000 + seed, 4000) for seed in range(3)]


@dataclasses.dataclass(frozen=True)
class Mix:
    directory: Path
    manifest: dict


@pytest.fixture(scope="module")
def runs(spark, tmp_path_factory):
    """Two runs. The second has no signatures, and has exact and near duplicates of the first's documents."""
    directory = tmp_path_factory.mktemp("runs")
    first_run = directory / "first"
    second_run = directory / "second"
    settings = {
        "tokenize.tokenizer": write_number_tokenizer(directory / "tokenizer.json"),
        "tokenize.end_token": END_TOKEN,
        "tokenize.shard_bytes": 20_000,
    }
    api.run(
        first_run,
        write_jsonl(directory / "web.jsonl", WEB_TEXTS),
        settings=settings | {"validation.fraction": 0.2, "languages": [], "quality.rule": "off"},
        spark=spark,
    )
    train_texts = [row["text"] for row in read_rows(first_run, "shards/train-*")]
    validation_texts = [row["text"] for row in read_rows(first_run, "shards/validation-*")]
    near_duplicate = max(validation_texts[1:], key=len) + " 5"
    api.run(
        second_run,
        write_jsonl(directory / "more.jsonl", [train_texts[0], validation_texts[0], near_duplicate]),
        sources={"books": write_jsonl(directory / "books.jsonl", [*BOOK_TEXTS, train_texts[1]])},
        command="tokenize",
        settings=settings | {"validation.fraction": 0},
        spark=spark,
    )
    return first_run, second_run


@pytest.fixture(scope="module")
def weighted_mix(runs, spark, tmp_path_factory):
    directory = tmp_path_factory.mktemp("mix") / "out"
    return Mix(directory, api.mix(directory, runs, **WEIGHTED_OPTIONS, spark=spark))


def read_mix_documents(directory):
    """Return the training stream, split after each end token."""
    stream = [token for row in read_rows(directory, "shards/train-*") for token in row["input_ids"]]
    boundaries = [0, *(offset + 1 for offset, token in enumerate(stream) if token == END_ID), len(stream)]
    return [tuple(stream[start:stop]) for start, stop in itertools.pairwise(boundaries) if stop > start]


def read_run_documents(run):
    return [tuple(row["input_ids"]) for row in read_rows(run, "shards/train-*")]


def test_token_counts_match_the_weights_even_for_a_source_of_few_long_documents(weighted_mix):
    rows = read_rows(weighted_mix.directory, "shards/train-*")
    assert [len(row["input_ids"]) for row in rows] == [SEQUENCE_LENGTH] * 625
    token_counts = Counter()
    for row in rows:
        for source, length in zip(row["document_sources"], row["document_lengths"], strict=True):
            token_counts[source] += length
    assert token_counts == {"crawl": 14_000, "books": 6_000}
    sources = weighted_mix.manifest["sources"]
    assert {name: source["tokens"] for name, source in sources.items()} == token_counts
    assert sources["books"]["epochs"] == pytest.approx(0.5, abs=0.01)


def test_no_document_repeats_within_an_epoch(weighted_mix, runs):
    books = {tuple(row["input_ids"]) for row in read_rows(runs[1], "shards/*") if row["source"] == "books"}
    crawl = {*read_run_documents(runs[0]), *read_run_documents(runs[1])} - books
    originals = crawl | books
    documents = read_mix_documents(weighted_mix.directory)
    truncated_prefixes = [document[:-1] for document in documents if document not in originals]
    assert len(truncated_prefixes) <= 2
    for prefix in truncated_prefixes:
        assert any(original[: len(prefix)] == prefix for original in originals)
    crawl_samples = [document for document in documents if document in crawl]
    epochs = list(itertools.batched(crawl_samples, len(crawl), strict=False))
    assert len(epochs) > 2
    assert [len(set(epoch)) for epoch in epochs] == list(map(len, epochs))
    assert epochs[0] != epochs[1]
    assert weighted_mix.manifest["sources"]["crawl"]["documents"] == len(crawl)


def test_duplicates_and_leaked_validation_documents_are_dropped_and_counted(weighted_mix, runs):
    directory = weighted_mix.directory
    manifest = weighted_mix.manifest
    assert manifest["dropped"] == {"train": {"in_another_run": 2}, "validation": {"like_training_text": 2}}
    dropped = [row for batch in api.open_run(directory).dropped() for row in batch.to_pylist()]
    assert Counter((row["source"], row["reason"]) for row in dropped) == {
        ("crawl", "in_another_run"): 2,  # the curated duplicate is retained, although its run is the second
        ("crawl", "like_training_text"): 2,
    }
    leaked_ids = {row["id"] for row in dropped if row["reason"] == "like_training_text"}
    retained = [row for row in read_rows(runs[0], "shards/validation-*") if row["id"] not in leaked_ids]
    sequences = read_rows(directory, "shards/validation-*")
    packed_ids = {document_id for row in sequences for document_id in row["document_ids"]}
    assert packed_ids <= {row["id"] for row in retained}
    retained_tokens = sum(len(row["input_ids"]) for row in retained)
    leftover_tokens = manifest["leftover_tokens"]["validation"]
    assert divmod(retained_tokens, SEQUENCE_LENGTH) == (len(sequences), leftover_tokens)
    assert {tuple(row["input_ids"]) for row in retained}.isdisjoint(read_mix_documents(directory))


def test_datasets_and_duckdb_read_a_mix(weighted_mix, tmp_path):
    import datasets

    directory = weighted_mix.directory
    dataset = datasets.load_dataset(str(directory), cache_dir=str(tmp_path))
    assert {split: len(rows) for split, rows in dataset.items()} == weighted_mix.manifest["sequences"]
    assert dataset["train"][0] == read_rows(directory, "shards/train-*")[0]
    query = duckdb.sql(f"select sum(len(input_ids)) from '{directory}/shards/train-*.parquet'")
    assert query.fetchall() == [(20_000,)]


def test_partitioning_changes_no_row_and_only_a_deleted_shard_is_rewritten(
    weighted_mix, runs, spark, tmp_path, monkeypatch
):
    monkeypatch.setattr(packing, "MAX_SHARD_TOKENS", 7_000)
    monkeypatch.setattr(ordering, "SAMPLES_PER_PARTITION", 150)
    monkeypatch.setattr(duplicates, "KEYS_PER_PARTITION", 1_500)
    api.mix(tmp_path, runs, **WEIGHTED_OPTIONS, spark=spark)
    (tmp_path / "shards/train-00001.parquet").unlink()
    modification_times = {path: path.stat().st_mtime_ns for path in tmp_path.glob("shards/*")}
    api.mix(tmp_path, runs, **WEIGHTED_OPTIONS, spark=spark)
    assert {path: path.stat().st_mtime_ns for path in modification_times} == modification_times
    assert len(modification_times) == 3
    assert read_rows(tmp_path, "shards/*") == read_rows(weighted_mix.directory, "shards/*")


def test_an_unweighted_mix_packs_each_document_once_and_replaces_an_earlier_mix(
    weighted_mix, runs, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(index, "BLOCK_DOCUMENTS", 60)
    directory = shutil.copytree(weighted_mix.directory, tmp_path / "out")
    app(["mix", str(runs[0]), "--out", str(directory), "--sequence-length", "50"], standalone_mode=False)
    documents = read_mix_documents(directory)
    complete_documents = documents[:-1]
    originals = read_run_documents(runs[0])
    assert len(set(complete_documents)) == len(complete_documents)
    assert set(complete_documents) <= set(originals)
    leftover_tokens = api.open_run(directory).manifest["leftover_tokens"]["train"]
    assert divmod(sum(map(len, originals)), 50) == (sum(map(len, documents)) // 50, leftover_tokens)
    assert f"and {leftover_tokens} tokens left over" in capsys.readouterr().out
    assert not (directory / "dropped").exists()


def test_a_source_of_weight_0_is_excluded_and_removes_no_duplicates(runs, spark, tmp_path):
    weights = {"crawl": 1, "books": 0}
    manifest = api.mix(
        tmp_path, runs, weights=weights, tokens=64, sequence_length=SEQUENCE_LENGTH, spark=spark
    )
    assert manifest["splits"]["train"] == {"crawl": {"tokens": 64}}
    assert manifest["dropped"]["train"] == {"in_another_run": 1}


def test_a_mix_has_its_runs_benchmark_splits(sample_run, spark, tmp_path):
    api.mix(tmp_path, sample_run, sequence_length=1024, spark=spark)
    mix = api.open_run(tmp_path)
    assert mix.examples("sample", "dirty") == api.open_run(sample_run).examples("sample", "dirty") != []
    assert mix.files("validation") == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": {"crawl": 1, "book": 1}, "tokens": 4096}, "source book. Their sources: books, crawl"),
        ({"weights": {"crawl": 1}, "tokens": 4096}, "No weight is given for books"),
        ({"weights": {"crawl": 1, "books": 1}}, "needs --tokens"),
        ({"weights": {"crawl": 0, "books": 0}, "tokens": 4096}, "Every weight is 0"),
        ({"weights": {"crawl": float("nan"), "books": 1}, "tokens": 4096}, "weight of crawl is nan"),
        ({"weights": {"crawl": 1e9, "books": 1}, "tokens": 4096}, "too few for the weight of books"),
        ({"tokens": 10**15}, "repeated more than"),
        ({"tokens": 100}, "less than one sequence"),
        ({"sequence_length": 100_000}, "too few for a sequence"),
        ({"sequence_length": 0}, "must be from 2 to"),
        ({"settings": {"dedup.threshold": 0.9}}, "mix has no setting dedup.threshold"),
    ],
)
def test_an_invalid_option_is_rejected_before_anything_is_written(runs, tmp_path, options, message):
    with pytest.raises(CrawlmillError, match=message):
        api.mix(tmp_path / "out", runs, **options)
    assert not (tmp_path / "out").exists()


def test_incompatible_runs_are_rejected(runs, weighted_mix, sample_run, tmp_path):
    copied_run = shutil.copytree(runs[0], tmp_path / "copy")
    run_with_benchmarks = shutil.copytree(runs[1], tmp_path / "with-benchmarks")
    manifest = api.open_run(runs[1]).manifest | {"benchmarks": api.open_run(sample_run).benchmarks}
    (run_with_benchmarks / "manifest.json").write_text(json.dumps(manifest))
    for other_run, message in [
        (runs[0], "same run is given twice"),
        (copied_run, "same run is given twice"),
        (sample_run, "different tokenizers"),
        (run_with_benchmarks, "not checked against the same benchmarks"),
        (weighted_mix.directory, "output of `crawlmill mix`"),
    ]:
        with pytest.raises(CrawlmillError, match=message):
            api.mix(tmp_path / "out", [runs[0], other_run])


def test_a_run_is_never_replaced_by_a_mix(runs):
    with pytest.raises(CrawlmillError, match="output of another command"):
        api.mix(runs[0], runs)
    assert api.open_run(runs[0]).files()
