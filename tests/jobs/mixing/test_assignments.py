"""Mixes with --group-by and --repeat."""

import random
from collections import Counter

import pytest

from corpus.errors import CrawlmillError
from jobs import api
from jobs.cli.main import app
from jobs.mixing import index
from tests.support.runs import read_rows, write_jsonl
from tests.support.small_tokenizers import END_TOKEN, write_number_tokenizer

DOCUMENT_TOKENS = 20  # also the sequence length, so that a row is a document
LANGUAGES = ["en", "de", "fr", None]


def build_record(number):
    words = random.Random(number).choices(range(1000), k=DOCUMENT_TOKENS - 1)
    text = " ".join(map(str, words))
    return {"id": str(number), "text": text, "language": LANGUAGES[number % 4], "copies": number % 3}


@pytest.fixture(scope="module")
def runs(spark, tmp_path_factory):
    """Two runs. The second has the first's document 2, as German."""
    directory = tmp_path_factory.mktemp("runs")
    settings = {
        "tokenize.tokenizer": write_number_tokenizer(directory / "tokenizer.json"),
        "tokenize.end_token": END_TOKEN,
        "tokenize.shard_bytes": 20_000,
    }
    first_input = write_jsonl(directory / "first.jsonl", map(build_record, range(200)))
    first_settings = settings | {"validation.fraction": 0.1}
    api.run(directory / "first", first_input, command="tokenize", settings=first_settings, spark=spark)
    second_input = write_jsonl(
        directory / "second.jsonl", [build_record(2) | {"id": "1001", "language": "de"}]
    )
    second_settings = settings | {"validation.fraction": 0}
    api.run(directory / "second", second_input, command="tokenize", settings=second_settings, spark=spark)
    return directory / "first", directory / "second"


def list_run_ids(run, split):
    return [int(row["id"]) for row in read_rows(run, f"shards/{split}-*")]


def list_mix_ids(directory, split):
    return [int(name) for row in read_rows(directory, f"shards/{split}-*") for name in row["document_ids"]]


def test_groups_get_their_weights_and_an_excluded_group_removes_no_duplicate(runs, spark, tmp_path):
    weights = {"en": 1, "de": 6, "null": 1, "fr": 0}
    manifest = api.mix(
        tmp_path, runs, group_by="language", weights=weights, tokens=3200, sequence_length=20, spark=spark
    )
    assert 2 in list_run_ids(runs[0], "train")
    train_ids = list_mix_ids(tmp_path, "train")
    assert Counter(LANGUAGES[number % 4] for number in train_ids) == {"en": 20, "de": 120, None: 20}
    assert 1001 in train_ids
    assert {name: group["tokens"] for name, group in manifest["sources"].items()} == {
        "en": 400,
        "de": 2400,
        "null": 400,
    }
    assert manifest["splits"]["train"] == {"crawl": {"tokens": 3200}}
    expected_validation_ids = [number for number in list_run_ids(runs[0], "validation") if number % 4 != 2]
    assert sorted(list_mix_ids(tmp_path, "validation")) == sorted(expected_validation_ids) != []


def test_each_epoch_has_the_copies_of_repeat_and_validation_has_one(runs, spark, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "BLOCK_DOCUMENTS", 70)
    expected = Counter({number: number % 3 for number in list_run_ids(runs[0], "train")})
    epoch_tokens = DOCUMENT_TOKENS * expected.total()
    manifest = api.mix(
        tmp_path,
        runs[0],
        repeat="metadata->>'copies'",
        tokens=2 * epoch_tokens,
        sequence_length=20,
        spark=spark,
    )
    train_ids = list_mix_ids(tmp_path, "train")
    assert Counter(train_ids[: expected.total()]) == Counter(train_ids[expected.total() :]) == expected
    expected_validation_ids = [number for number in list_run_ids(runs[0], "validation") if number % 3]
    assert sorted(list_mix_ids(tmp_path, "validation")) == sorted(expected_validation_ids)
    dropped = [(int(row["id"]), row["reason"]) for row in read_rows(tmp_path, "dropped/*")]
    assert sorted(dropped) == [(number, "repeat_zero") for number in range(0, 200, 3)]
    summary = manifest["sources"]["crawl"]
    assert summary["documents"] == len(+expected) == summary["tokens_held"] / DOCUMENT_TOKENS
    assert (summary["tokens_per_epoch"], summary["epochs"]) == (epoch_tokens, 2)


def test_a_fractional_repeat_is_rounded_at_random_and_a_changed_expression_is_reevaluated(
    runs, spark, tmp_path, capsys
):
    api.mix(tmp_path, runs[0], repeat="2", group_by="language = 'en'", sequence_length=20, spark=spark)
    options = ["--repeat", "1.25", "--group-by", "language = 'en'", "--sequence-length", "20"]
    app(["mix", str(runs[0]), "--out", str(tmp_path), *options], standalone_mode=False)
    copy_counts = Counter(list_mix_ids(tmp_path, "train"))
    assert sorted(copy_counts) == sorted(list_run_ids(runs[0], "train"))
    assert set(copy_counts.values()) == {1, 2}
    assert copy_counts.total() / len(copy_counts) == pytest.approx(1.25, abs=0.1)
    assert list(api.open_run(tmp_path).manifest["sources"]) == ["false", "null", "true"]
    assert capsys.readouterr().out.split()[:5] == ["Group", "Documents", "Tokens", "Per", "epoch"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_by": "lang"}, '--group-by .*"lang" not found'),
        ({"group_by": "repeat(text, 5)"}, "over 200 characters"),
        (
            {"group_by": "language", "weights": {"crawl": 1}, "tokens": 4096},
            "group crawl. Their groups: .*de",
        ),
        ({"group_by": "language", "weights": {"en": 1}, "tokens": 4096}, "given for de, fr, null"),
        ({"repeat": "quality"}, r"is null for the document at first\.jsonl"),
        ({"repeat": "-1"}, "is -1 for the document"),
        ({"repeat": "0"}, "0 training tokens"),
    ],
)
def test_an_invalid_expression_or_value_is_rejected(runs, spark, tmp_path, options, message):
    with pytest.raises(CrawlmillError, match=message):
        api.mix(tmp_path, runs[0], **options, spark=spark)
    assert not (tmp_path / "shards").exists()


def test_repeat_reads_duplicate_count(sample_run, spark, tmp_path):
    manifest = api.mix(tmp_path, sample_run, repeat="duplicate_count", sequence_length=64, spark=spark)
    rows = read_rows(sample_run, "shards/train-*")
    summary = manifest["sources"]["crawl"]
    assert summary["tokens_per_epoch"] == sum(row["duplicate_count"] * len(row["input_ids"]) for row in rows)
    assert summary["tokens_per_epoch"] > summary["tokens_held"]
