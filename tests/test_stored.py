"""Files of every released format must open in every later version. Never regenerate the fixtures."""

import hashlib
from pathlib import Path

import pyarrow as pa
import pytest

from filters.quality import classifier
from jobs import api
from tests.support.runs import read_rows

FIXTURE_DIRECTORY = Path(__file__).with_name("fixtures") / "format-1"
STORED_RUN = FIXTURE_DIRECTORY / "run"
TOTAL_TOKENS = 2248
VALIDATION_TOKENS = 250
TRAIN_TOKENS = TOTAL_TOKENS - VALIDATION_TOKENS


def test_every_file_of_a_stored_run_can_be_read():
    run = api.open_run(STORED_RUN)
    for name, entry in run.manifest["files"].items():
        assert hashlib.sha256((STORED_RUN / name).read_bytes()).hexdigest() == entry["sha256"]
    kept = [
        row for split in ("train", "validation") for batch in run.batches(split) for row in batch.to_pylist()
    ]
    assert sum(len(row["input_ids"]) for row in kept) == TOTAL_TOKENS
    assert sum(len(batch) for batch in run.dropped()) == 9
    assert [len(run.examples("sample", split)) for split in ("clean", "dirty")] == [7, 1]


def test_a_column_that_a_stored_run_lacks_is_null():
    rows = pa.Table.from_batches(api.open_run(STORED_RUN).batches(columns=["language_score", "id"]))
    assert rows.column_names == ["language_score", "id"]
    assert rows["language_score"].null_count == len(rows) > 0


def test_a_stored_run_can_be_mixed_and_exported(spark, tmp_path):
    api.mix(tmp_path / "mix", [STORED_RUN], sequence_length=100, spark=spark)
    assert len(read_rows(tmp_path / "mix", "shards/train-*")) == TRAIN_TOKENS // 100
    api.export(tmp_path / "megatron", STORED_RUN, "megatron")
    assert (tmp_path / "megatron/train.bin").stat().st_size == 2 * TRAIN_TOKENS


def test_stored_documents_have_no_duplicate_count_until_they_are_deduplicated_again(spark, tmp_path):
    stored_rows = pa.Table.from_batches(api.open_run(STORED_RUN).batches(columns=["id", "duplicate_count"]))
    assert set(stored_rows["duplicate_count"].to_pylist()) == {None}
    api.run(tmp_path / "out", STORED_RUN, command="dedup", spark=spark)
    assert {row["duplicate_count"] for row in read_rows(tmp_path / "out", "documents/*")} == {1}


def test_stored_signatures_still_find_their_documents(spark, tmp_path):
    manifest = api.run(tmp_path / "out", STORED_RUN, command="dedup", against=STORED_RUN, spark=spark)
    assert (manifest["documents"]["read"], manifest["documents"]["kept"]) == (10, 0)


def test_a_stored_classifier_gives_the_same_scores():
    model = classifier.load_model((FIXTURE_DIRECTORY / "quality.model").read_bytes(), "stored")
    texts = [
        "The canal was opened in the spring, and had been planned by the town.",
        "Add shoes to your cart!",
    ]
    assert model.score_texts(pa.array(texts)).tolist() == pytest.approx(
        [0.00176189, 4.66435e-16], rel=1e-4, abs=0
    )


def test_a_stored_format_2_classifier_gives_the_same_scores():
    """Its references have the word `river`, its negatives `casino`, and both have ascending words."""
    data = (FIXTURE_DIRECTORY.with_name("format-2") / "quality.model").read_bytes()
    words = [f"w{number}" for number in range(0, 200, 3)]
    reference = [*words, "river"]
    word_lists = [reference, [*words, "casino"], reference * 2, [*reversed(words), "river"]]
    scores = classifier.load_model(data, "stored").score_texts(pa.array(map(" ".join, word_lists)))
    assert scores.tolist() == pytest.approx([0.999999, 4.79487e-18, 0.0183156, 6.91944e-07], rel=1e-4, abs=0)
