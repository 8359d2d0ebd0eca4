"""What a second run redoes, and what it may touch."""

import shutil

import pytest

from corpus.errors import CrawlmillError
from jobs import api
from tests.support.runs import generate_prose, read_rows, write_jsonl, write_warc

UNFILTERED = {"quality.rule": "off", "extract.extractor": "fast"}


def get_modification_times(directory):
    return {
        str(path.relative_to(directory)): path.stat().st_mtime_ns
        for path in directory.rglob("*")
        if path.is_file()
    }


def list_rerun_steps(directory, before):
    """Return the step of each checkpoint that was written since `before`."""
    changed = [
        name for name, modified in get_modification_times(directory).items() if before.get(name) != modified
    ]
    return sorted(
        name.split("/")[1]
        for name in changed
        if name.count("/") == 2 and name.startswith("work/") and name.endswith(".json")
    )


@pytest.fixture
def crawl(tmp_path):
    write_warc(tmp_path / "in/a.warc.gz", [generate_prose(n) for n in range(8)])
    write_warc(
        tmp_path / "in/b.warc.gz", [f"{generate_prose(0)} {generate_prose('end', 25)}", generate_prose(9)]
    )
    return tmp_path / "in"


def test_a_change_redoes_only_what_depends_on_it(spark, crawl, tmp_path):
    out = tmp_path / "out"
    assert api.run(out, crawl, settings=UNFILTERED, spark=spark)["documents"]["kept"] == 9
    before = get_modification_times(out)
    stricter = UNFILTERED | {"dedup.threshold": 0.95}
    assert api.run(out, crawl, settings=stricter, spark=spark)["documents"]["kept"] == 10
    rerun_steps = {"dedup", "eligible", "leak_index", "originals", "publish", "shards"}
    assert set(list_rerun_steps(out, before)) == rerun_steps

    before = get_modification_times(out)
    write_warc(crawl / "b.warc.gz", [generate_prose(10)])
    api.run(out, crawl, settings=stricter, spark=spark)
    assert [list_rerun_steps(out, before).count(step) for step in ("read", "filter", "sign")] == [1, 1, 1]
    assert generate_prose(10) in [row["text"] for row in read_rows(out, "shards/*")]

    expected = read_rows(out, "shards/*")
    before = get_modification_times(out)
    (out / "shards/train-00000.parquet").unlink()
    api.run(out, crawl, settings=stricter, spark=spark)
    assert list_rerun_steps(out, before) == ["shards"] and read_rows(out, "shards/*") == expected

    shutil.rmtree(out / "work")
    before = get_modification_times(out)
    api.run(out, crawl, settings=stricter, spark=spark)
    assert (
        list_rerun_steps(out, before) == []
        and get_modification_times(out)["manifest.json"] == before["manifest.json"]
    )


def test_variants_made_with_reuse_extract_once_and_equal_fresh_runs(spark, crawl, tmp_path):
    api.run(tmp_path / "base", crawl, command="filter", settings=UNFILTERED, spark=spark)
    before = get_modification_times(tmp_path / "base")
    variants = [
        {"quality.rule": "top", "quality.fraction": 0.5},
        {"quality.rule": "pareto"},
        {"dedup.threshold": 0.95},
    ]
    for index, variant in enumerate(variants):
        options = {
            "settings": UNFILTERED | variant,
            "spark": spark,
            "command": "filter" if index < 2 else "run",
        }
        api.run(tmp_path / f"reused{index}", crawl, reuse=tmp_path / "base", **options)
        api.run(tmp_path / f"fresh{index}", crawl, **options)
        assert "read" not in list_rerun_steps(tmp_path / f"reused{index}", {})
        for table in ("documents/*", "shards/*", "dropped/*"):
            assert read_rows(tmp_path / f"reused{index}", table) == read_rows(
                tmp_path / f"fresh{index}", table
            )
    assert get_modification_times(tmp_path / "base") == before


@pytest.mark.parametrize("keep_work", [True, False])
def test_no_stale_file_stays_published_and_the_users_own_files_do(spark, tmp_path, keep_work):
    source = write_jsonl(tmp_path / "in.jsonl", [generate_prose(0)])
    out = tmp_path / "out"
    benchmark = write_jsonl(tmp_path / "test.jsonl", [{"question": generate_prose(1, 20)}])
    api.run(out, source, command="decontaminate", benchmarks=f"old={benchmark}", spark=spark)
    user_files = [out / "notes.txt", out / "documents/mine.parquet", out / "benchmarks/old/scores.json"]
    for path in user_files:
        path.write_text("mine")
    if not keep_work:
        shutil.rmtree(out / "work")
    manifest = api.run(out, source, command="overlap", benchmarks=f"new={benchmark}", spark=spark)
    present = {name for name in get_modification_times(out) if not name.startswith("work/")}
    assert present == {
        *manifest["files"],
        "manifest.json",
        *(str(path.relative_to(out)) for path in user_files),
    }
    assert not any("old" in name or "documents" in name for name in manifest["files"])


@pytest.mark.parametrize(
    "name",
    [
        "manifest.json",
        "report.html",
        "README.md",
        "dropped/part-00000.parquet",
        "benchmarks/mine/clean.jsonl",
    ],
)
def test_a_file_that_crawlmill_did_not_write_is_never_overwritten(spark, tmp_path, name):
    source = write_jsonl(tmp_path / "in.jsonl", [generate_prose(0)])
    path = write_jsonl(tmp_path / "out" / name, ["mine"])
    with pytest.raises(CrawlmillError, match=f"{name} is not as crawlmill wrote it"):
        api.run(tmp_path / "out", source, command="overlap", benchmarks=f"mine={source}", spark=spark)
    assert path.read_text() == '{"text": "mine"}\n'
