import json
import shutil

import fsspec
import pytest

from corpus.errors import CrawlmillError
from jobs import api
from jobs.api import open_run
from tests.support.manifests import STORED_MANIFEST
from tests.support.runs import generate_prose, read_rows, write_jsonl


def to_rows(batches):
    return [row for batch in batches for row in batch.to_pylist()]


@pytest.fixture
def copied_run(sample_run, tmp_path):
    return shutil.copytree(sample_run, tmp_path / "run [1]")


def test_a_run_provides_its_manifest_splits_dropped_documents_and_benchmarks(copied_run, sample_run):
    unlisted_shard = copied_run / "shards/train-00001.parquet"
    shutil.copy(copied_run / "shards/train-00000.parquet", unlisted_shard)
    run = open_run(copied_run)
    assert run.manifest == json.loads((sample_run / "manifest.json").read_text())
    for split in ("train", "validation"):
        assert to_rows(run.batches(split)) == read_rows(sample_run, f"shards/{split}-*") != []
    expected_reasons = [{"reason": row["reason"]} for row in read_rows(copied_run, "dropped/*")]
    assert to_rows(run.dropped(["reason"])) == expected_reasons
    for split in ("clean", "dirty"):
        assert len(run.examples("sample", split)) == run.benchmarks["sample"][split]


def test_a_run_in_an_object_store_has_the_same_rows(sample_run):
    memory_filesystem = fsspec.filesystem("memory")
    memory_filesystem.put(str(sample_run), "/finished", recursive=True)
    assert to_rows(open_run("memory:///finished/").batches()) == read_rows(sample_run, "shards/train-*")
    memory_filesystem.rm("/finished", recursive=True)


def test_an_unknown_split_column_or_benchmark_is_an_error(sample_run):
    run = open_run(sample_run)
    with pytest.raises(CrawlmillError, match="no split 'val'"):
        run.files("val")
    with pytest.raises(CrawlmillError, match="no column tokens"):
        next(run.batches(columns=["tokens"]))
    with pytest.raises(CrawlmillError, match="nearest is sample"):
        run.examples("simple")


@pytest.mark.parametrize(
    ("corrupt_bytes", "message"),
    [(lambda data: data[:-9], "not of the size"), (lambda data: bytes(len(data)), "is corrupt")],
)
def test_the_error_for_a_corrupt_shard_names_it(copied_run, corrupt_bytes, message):
    shard = copied_run / "shards/train-00000.parquet"
    shard.write_bytes(corrupt_bytes(shard.read_bytes()))
    with pytest.raises(CrawlmillError, match=f"train-00000.parquet .*{message}"):
        list(open_run(copied_run).batches())


def test_a_directory_without_a_readable_finished_run_is_refused(copied_run):
    manifest_path = copied_run / "manifest.json"
    manifest_path.write_text(json.dumps(json.loads(manifest_path.read_text()) | {"format_version": 99}))
    with pytest.raises(CrawlmillError, match="newer crawlmill"):
        open_run(copied_run)
    manifest_path.unlink()
    for path, message in [
        (copied_run, "unfinished run"),
        (copied_run / "shards", "no manifest.json"),
        (copied_run / "missing", "not exist"),
    ]:
        with pytest.raises(CrawlmillError, match=message):
            open_run(path)


def test_too_short_examples_are_a_split_of_their_own(spark, tmp_path):
    records = [{"question": generate_prose("question", 20)}, {"question": "Why not?"}]
    benchmark = f"quiz={write_jsonl(tmp_path / 'quiz.jsonl', records)}"
    inputs = write_jsonl(tmp_path / "in.jsonl", [{"text": generate_prose("page")}])
    api.run(tmp_path / "out", inputs, command="overlap", benchmarks=benchmark, spark=spark)

    run = open_run(tmp_path / "out")
    assert [run.examples("quiz", split) for split in ("clean", "too_short")] == [records[:1], records[1:]]
    assert open_run(STORED_MANIFEST.parent).examples("sample", "too_short") == []
