"""An updated run has the rows and splits of a fresh pass over its old rows, and no blocked text."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from corpus.errors import CrawlmillError
from jobs import api
from jobs.reporting.explain import explain_document
from jobs.stages.registry import describe_drop_reason
from tests.support import updates
from tests.support.doc_commands import run_section
from tests.support.runs import read_rows, write_jsonl
from tests.support.updates import (
    assert_consistent,
    build_text,
    find_text,
    get_table_checksums,
    get_url,
    read_manifest,
)

ROOT = Path(__file__).resolve().parents[3]
STORED_RUN = ROOT / "tests/fixtures/format-1/run"


@pytest.fixture(scope="module")
def arguments(update_inputs):
    block_list = updates.write_block_list(
        update_inputs / "urls.txt", [updates.UNMODIFIED, updates.DUPLICATED]
    )
    return {"block_urls": block_list, "benchmarks": f"new={update_inputs / 'new.jsonl'}"}


@pytest.fixture(scope="module")
def updated_run(original_run, update_inputs, arguments, spark):
    out = shutil.copytree(original_run, update_inputs / "updated", ignore=shutil.ignore_patterns("work"))
    api.update(out, **arguments, spark=spark)
    return out


@pytest.fixture(scope="module")
def fresh_run(original_run, update_inputs, arguments, spark):
    out = update_inputs / "fresh"
    options = {
        "benchmarks": arguments["benchmarks"],
        "settings": {"block.urls": [str(arguments["block_urls"])]},
    }
    api.run(out, original_run, command="decontaminate", **options, spark=spark)
    return out


def test_the_rows_cuts_and_splits_are_those_of_a_fresh_pass(updated_run, fresh_run):
    rows = read_rows(updated_run, "shards/*")
    assert [{name: row[name] for name in row if name != "input_ids"} for row in rows] == read_rows(
        fresh_run, "documents/*"
    )
    assert read_rows(updated_run, "cuts/*") == read_rows(fresh_run, "cuts/*")
    for name in ("old", "new"):
        pattern = f"benchmarks/{name}/examples"
        assert read_rows(updated_run, pattern) == read_rows(fresh_run, pattern)
    benchmarks = read_manifest(updated_run)["benchmarks"]
    assert benchmarks == read_manifest(fresh_run)["benchmarks"]
    assert (benchmarks["new"]["removed"], benchmarks["new"]["dirty"]) == (5, 0)
    assert_consistent(updated_run)


def test_segments_are_tokenized_and_stay_in_their_split(updated_run, original_run):
    from corpus.tokens.settings import TokenizeSettings
    from corpus.tokens.tokenizer import encode_texts, load_tokenizer

    tokenizer_path = updated_run.with_name("tokenizer.json")
    tokenizer_path.write_bytes(load_tokenizer(TokenizeSettings()).data)
    for split in ("train", "validation"):
        for batch in api.open_run(updated_run).batches(split):
            expected_ids = encode_texts(str(tokenizer_path), batch["text"], None, 50256)
            assert batch["input_ids"].to_pylist() == expected_ids.to_pylist()
        origins = {row["origin"] for row in read_rows(updated_run, f"shards/{split}-*")}
        assert origins
        assert origins <= {row["origin"] for row in read_rows(original_run, f"shards/{split}-*")}


def test_a_cut_document_is_dropped_once_and_only_with_its_last_segment(updated_run):
    dropped = {
        row["id"]: row["reason"] for row in read_rows(updated_run, "dropped/*") if row["stage"] == "update"
    }
    assert dropped == {
        "d00": "blocked_url",
        "d02": "blocked_url",
        "d04": "nothing_left",
        "d06": "nothing_left",
    }
    ids = {
        row["id"]
        for row in read_rows(updated_run, "shards/*")
        if row["url"] == get_url(updates.SEGMENT_DROPPED)
    }
    assert ids == {"d05#0"}


def test_dropped_text_that_has_the_new_benchmarks_text_is_erased(updated_run, original_run):
    assert "dropped/part-00000.parquet" in find_text(original_run, updates.NEW_QUESTIONS[5])
    assert find_text(updated_run, updates.NEW_QUESTIONS[5]) == ["benchmarks/new/clean.jsonl"]
    assert len({pq.read_schema(path) for path in updated_run.glob("dropped/*")}) == 1


def test_the_report_and_the_card_have_the_updated_counts_and_no_unknown_sizes(updated_run):
    report = (updated_run / "report.html").read_text()
    assert "34 of 40 documents kept" in report
    assert 'id="reasons-update"' in report
    assert "<small>text</small>" not in report
    assert "applied block lists, new, and dropped 4 documents" in (updated_run / "README.md").read_text()


def test_the_report_keeps_the_excerpts_of_documents_that_are_not_erased(
    original_run, updated_run, run_copy, spark, tmp_path
):
    def has_visible_excerpt(directory, number):
        visible_markup = (directory / "report.html").read_text().partition("<template")[0]
        return build_text(number)[:60] in visible_markup

    assert has_visible_excerpt(original_run, updates.DUPLICATED)
    assert has_visible_excerpt(updated_run, updates.FILTERED)
    assert "report.html" not in find_text(updated_run, build_text(updates.DUPLICATED))
    for number in (updates.UNMODIFIED, updates.FILTERED):
        block_list = updates.write_block_list(tmp_path / f"{number}.txt", [number])
        api.update(run_copy, block_urls=block_list, spark=spark)
    assert "The largest clusters" in (run_copy / "report.html").read_text()
    assert has_visible_excerpt(run_copy, updates.DUPLICATED)
    assert find_text(run_copy, build_text(updates.FILTERED)) == []


def test_explain_shows_the_updates_drops_and_cuts(updated_run):
    def explain_url(url):
        return explain_document(api.open_run(updated_run), url, describe_drop_reason)

    assert "Dropped by update: blocked_url. Its URL is on a block list." in explain_url(
        get_url(updates.UNMODIFIED)
    )
    assert "new, example 1" in explain_url(get_url(updates.CUT_BY_UPDATE))
    assert "later dropped: blocked_url" in explain_url("https://mirror.example/")
    note = read_manifest(updated_run)["updates"][0]["notes"][0]
    assert "1 document had been dropped for duplicating a blocked document" in note


def test_against_recognizes_the_uncut_documents_and_exact_copies_of_blocked_ones(
    updated_run, update_inputs, spark, tmp_path, monkeypatch
):
    options = {"command": "dedup", "against": updated_run, "spark": spark}
    with pytest.raises(CrawlmillError, match=r"Add --set block\.urls="):
        api.run(tmp_path / "next", update_inputs / "docs.jsonl", **options)
    # Without the block list, the blocked pages stand for their copies at other URLs.
    monkeypatch.setattr("jobs.stages.dedup.against.require_takedown_lists", lambda *_: None)
    api.run(tmp_path / "next", update_inputs / "docs.jsonl", **options)
    assert [row["id"] for row in read_rows(tmp_path / "next", "documents/*")] == ["d07"]  # never deduplicated
    representatives = {row["id"]: row["duplicate_of"] for row in read_rows(tmp_path / "next", "dropped/*")}
    assert [representatives[name] for name in ("d00", "d02", "mirror")] == ["d00", "d02", "d02"]


def test_a_repeated_update_changes_nothing_and_the_original_command_is_refused(
    updated_run, update_inputs, arguments
):
    manifest = read_manifest(updated_run)
    assert api.update(updated_run, **arguments) == manifest
    with pytest.raises(CrawlmillError, match="would restore the removed text"):
        updates.run_pipeline(update_inputs, updated_run)
    assert read_manifest(updated_run) == manifest
    assert_consistent(updated_run)


def test_blocking_one_url_rewrites_one_shard_and_erases_its_text_from_every_file(run_copy, spark, tmp_path):
    (run_copy / "work/notes.txt").write_text("mine")
    text = build_text(updates.DUPLICATED)
    assert {path.partition("/")[0] for path in find_text(run_copy, text)} == {
        "shards",
        "dropped",
        "work",
        "report.html",
    }
    inodes = {path: path.stat().st_ino for path in run_copy.glob("shards/*")}
    block_list = updates.write_block_list(tmp_path / "urls.txt", [updates.DUPLICATED])
    manifest = api.update(run_copy, block_urls=block_list, spark=spark)
    rewritten = [f"shards/{path.name}" for path, inode in inodes.items() if path.stat().st_ino != inode]
    assert len(inodes) > 3
    assert len(rewritten) == 1
    assert rewritten == manifest["updates"][0]["rewritten"]
    assert find_text(run_copy, text) == []
    assert (run_copy / "work/notes.txt").read_text() == "mine"
    assert_consistent(run_copy)


def test_blocking_erases_the_evidence_and_hashes_of_a_document_that_is_cut_or_already_dropped(
    updated_run, spark, tmp_path
):
    out = shutil.copytree(updated_run, tmp_path / "run")
    card = (out / "README.md").read_text() + "My licence."
    (out / "README.md").write_text(card)
    numbers = [updates.CUT_BY_RUN, updates.DROPPED_BY_UPDATE]
    (tmp_path / "domains.txt").write_text("".join(f"site{number}.example\n" for number in numbers))
    statuses = [row["status"] for row in read_rows(out, "benchmarks/*/examples")]
    assert {"d01", "d04"} <= {row["id"] for row in read_rows(out, "originals/*")}
    manifest = api.update(out, block_domains=tmp_path / "domains.txt", spark=spark)
    for number in numbers:
        text = build_text(number)
        for question in [*updates.OLD_QUESTIONS, *updates.NEW_QUESTIONS]:
            text = text.replace(question, "")
        assert find_text(out, text) == []
    hashed_rows = [row for row in read_rows(out, "originals/*") if row["shingles"] or row["signature"]]
    assert {row["id"].partition("#")[0] for row in hashed_rows} == {"d03", "d05", "d06"}
    assert [row["status"] for row in read_rows(out, "benchmarks/*/examples")] == statuses
    assert manifest["updates"][1]["dropped"] == {"blocked_domain": 1}
    assert [stage["name"] for stage in manifest["stages"]].count("update") == 1
    assert (out / "README.md").read_text() == card


def test_a_benchmark_is_checked_again_with_other_settings_and_keeps_its_removed_examples(
    updated_run, spark, tmp_path
):
    out = shutil.copytree(updated_run, tmp_path / "run")
    manifest = api.update(out, benchmarks="new", settings={"decontaminate.action": "drop"}, spark=spark)
    assert [update["benchmarks"] for update in manifest["updates"]] == [["new"], ["new"]]
    assert manifest["benchmarks"] == read_manifest(updated_run)["benchmarks"]
    assert get_table_checksums(out).keys() == get_table_checksums(updated_run).keys()
    assert_consistent(out)


def test_segments_that_were_inputs_count_as_documents_and_emptied_files_are_removed(
    fresh_run, spark, tmp_path
):
    out = shutil.copytree(fresh_run, tmp_path / "run")
    (tmp_path / "domains.txt").write_text("example\n")
    manifest = api.update(out, block_domains=tmp_path / "domains.txt", spark=spark)
    assert manifest["stages"][-1]["dropped"] == {
        "blocked_domain": read_manifest(fresh_run)["documents"]["kept"]
    }
    assert manifest["notes"][0].startswith("No document was kept")
    assert [pq.read_metadata(path).num_rows for path in out.glob("documents/*")] == [0]
    assert {(row["shingles"], row["signature"]) for row in read_rows(out, "originals/*")} == {(None, None)}
    assert_consistent(out)


def test_mix_accepts_a_format_1_run_and_another_that_were_updated_with_one_benchmark(
    sample_run, spark, tmp_path
):
    longest = max(read_rows(STORED_RUN, "shards/train-*"), key=lambda row: len(row["text"]))
    middle = len(longest["text"].split()) // 2
    question = " ".join(longest["text"].split()[middle : middle + 20])
    benchmark = write_jsonl(
        tmp_path / "quiz.jsonl", [{"question": question}, {"question": updates.NEW_QUESTIONS[0]}]
    )
    [blocked] = read_rows(STORED_RUN, "shards/validation-*")
    (tmp_path / "urls.txt").write_text(blocked["url"])
    runs = [
        shutil.copytree(run, tmp_path / name)
        for name, run in [("stored", STORED_RUN), ("current", sample_run)]
    ]
    for run in runs:
        api.update(run, block_urls=tmp_path / "urls.txt", benchmarks=f"quiz={benchmark}", spark=spark)
        assert_consistent(run)
    assert not list(runs[0].glob("*/validation-*"))
    assert (
        len(
            {pq.read_schema(path) for path in runs[0].glob("shards/*")}
            | {pq.read_schema(STORED_RUN / "shards/train-00000.parquet")}
        )
        == 1
    )
    assert (runs[0] / "benchmarks/sample/lm_eval_samples.json").exists()
    manifest = api.mix(tmp_path / "mix", runs, sequence_length=64, spark=spark)
    assert (manifest["benchmarks"]["quiz"]["removed"], manifest["benchmarks"]["quiz"]["clean"]) == (1, 2)
    with pytest.raises(CrawlmillError, match="output of mix, which cannot be updated"):
        api.update(tmp_path / "mix", block_urls=tmp_path / "urls.txt")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to apply"),
        ({"block_urls": "absent.txt"}, "absent.txt"),
        ({"benchmarks": "old=new.jsonl"}, "another version of the benchmark old"),
        (
            {"benchmarks": "new=new.jsonl", "settings": {"dedup.threshold": 0.9}},
            "cannot change dedup.threshold",
        ),
        (
            {"block_urls": "urls.txt", "settings": {"decontaminate.gram": 8}},
            "would ignore decontaminate.gram",
        ),
        (
            {"benchmarks": "new=new.jsonl", "settings": {"tokenize.tokenizer": "absent.json"}},
            "run's tokenizer",
        ),
    ],
)
def test_a_wrong_argument_leaves_the_run_unchanged(run_copy, update_inputs, monkeypatch, options, message):
    monkeypatch.chdir(update_inputs)
    manifest = read_manifest(run_copy)
    with pytest.raises(CrawlmillError, match=message):
        api.update(run_copy, **options)
    assert read_manifest(run_copy) == manifest
    assert not (run_copy / ".crawlmill-update").exists()


def test_another_tokenizer_is_refused(run_copy, arguments, tmp_path):
    from corpus.tokens.settings import TokenizeSettings
    from corpus.tokens.tokenizer import load_tokenizer

    (tmp_path / "tokenizer.json").write_bytes(load_tokenizer(TokenizeSettings()).data + b"\n")
    with pytest.raises(CrawlmillError, match="does not have the checksum"):
        api.update(run_copy, **arguments, settings={"tokenize.tokenizer": tmp_path / "tokenizer.json"})


@pytest.mark.parametrize("path", ["shards/train-00001.parquet", "benchmarks/new/clean.jsonl", "report.html"])
def test_a_users_file_is_not_replaced(run_copy, arguments, spark, path):
    (run_copy / path).parent.mkdir(exist_ok=True)
    (run_copy / path).write_text("mine")
    with pytest.raises(CrawlmillError, match=f"{path} is not as crawlmill wrote it"):
        api.update(run_copy, **arguments, spark=spark)
    assert (run_copy / path).read_text() == "mine"


def test_the_monthly_guide_runs(run_copy, update_inputs, spark, tmp_path):
    run_copy.rename(tmp_path / "january")
    shutil.copy(update_inputs / "new.jsonl", tmp_path / "quiz.jsonl")
    shutil.copy(update_inputs / "old.jsonl", tmp_path / "old.jsonl")
    numbers = [updates.UNMODIFIED, updates.CUT_BY_UPDATE, 10, 100, 101]
    write_jsonl(
        tmp_path / "pages/february.jsonl",
        [{"url": get_url(number), "text": build_text(number)} for number in numbers],
    )
    (tmp_path / "recipe.toml").write_text('languages = []\nquality.rule = "off"\n')
    run_section(ROOT / "docs/updates.md", "A monthly update", tmp_path)
    assert {row["url"] for row in read_rows(tmp_path / "february", "shards/*")} == {
        get_url(100),
        get_url(101),
    }
    assert find_text(tmp_path / "january", build_text(updates.UNMODIFIED)) == []
    assert read_manifest(tmp_path / "mixed")["benchmarks"]["quiz"]["removed"] == 5
    with pytest.raises(CrawlmillError, match=r"Add --set block\.urls=.*blocked\.txt"):
        api.run(tmp_path / "march", tmp_path / "pages", against=tmp_path / "january", spark=spark)
