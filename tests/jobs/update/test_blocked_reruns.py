"""A command with a block list writes no trace of a blocked document that an earlier run contains."""

import shutil

import pytest

from corpus.errors import CrawlmillError
from jobs import api
from jobs.plan import create_plan
from jobs.planning.options import RunOptions
from tests.support import updates
from tests.support.runs import read_rows, write_jsonl
from tests.support.updates import assert_consistent, build_text, find_text, get_table_checksums, read_manifest

BLOCKED_NUMBERS = [updates.CUT_BY_RUN, updates.DUPLICATED]


@pytest.fixture
def block_list(tmp_path):
    return str(updates.write_block_list(tmp_path / "urls.txt", BLOCKED_NUMBERS))


def find_blocked_text(output_directory):
    text = " ".join(map(build_text, BLOCKED_NUMBERS))
    for question in [*updates.OLD_QUESTIONS, *updates.NEW_QUESTIONS]:
        text = text.replace(question, "")
    return find_text(output_directory, text)


def list_hashed_ids(output_directory):
    rows = read_rows(output_directory, "originals/history-*")
    return [row["id"] for row in rows if row["shingles"] or row["signature"]]


@pytest.mark.parametrize("command", ["extract", "decontaminate"])
def test_a_chained_command_erases_the_hashes_and_evidence_that_update_erases(
    original_run, run_copy, update_inputs, block_list, spark, tmp_path, command
):
    assert "benchmarks/old/examples.parquet" in find_blocked_text(original_run)
    assert {"d01", "mirror"} <= {row["id"] for row in read_rows(original_run, "originals/*")}
    api.update(run_copy, block_urls=block_list, spark=spark)
    benchmarks = [f"old={update_inputs / 'old.jsonl'}"] if command == "decontaminate" else []
    options = {"command": command, "benchmarks": benchmarks, "spark": spark}
    chained = tmp_path / "chained"
    api.run(chained, original_run, **options)  # its files must not be reused
    api.run(chained, original_run, settings={"block.urls": [block_list]}, **options)

    assert find_blocked_text(chained) == []
    assert list_hashed_ids(chained) == ["d05", "d06"]
    assert read_rows(chained, "originals/*") == read_rows(run_copy, "originals/part-00000")
    examples = read_rows(chained, "benchmarks/old/examples")
    assert examples == read_rows(run_copy, "benchmarks/old/examples")
    assert [[evidence["id"] for evidence in row["evidence"]] for row in examples] == [
        [],
        [],
        ["d05"],
        ["d06"],
    ]
    assert_consistent(chained)


def test_prefixed_origins_are_erased_and_the_allow_list_erases_nothing(
    original_run, run_copy, block_list, spark, tmp_path
):
    allow_list = str(updates.write_block_list(tmp_path / "allowed.txt", [updates.UNMODIFIED]))
    settings = {"block.urls": [block_list], "block.allow": [allow_list]}
    api.run(tmp_path / "chained", [original_run, run_copy], command="extract", settings=settings, spark=spark)
    assert list_hashed_ids(tmp_path / "chained") == ["d05", "d06"] * 2
    assert find_blocked_text(tmp_path / "chained") == []


def test_originals_are_omitted_if_their_urls_are_unknown(run_copy, block_list, spark, tmp_path):
    shutil.rmtree(run_copy / "dropped")
    chained = tmp_path / "chained"
    api.run(chained, run_copy, command="extract", settings={"block.urls": [block_list]}, spark=spark)
    assert list_hashed_ids(chained) == []
    assert find_blocked_text(chained) == []
    assert any("originals/ cannot be checked" in note for note in read_manifest(chained)["notes"])


def test_a_run_that_reuses_blocked_text_equals_a_fresh_run_and_stores_none(
    run_copy, update_inputs, block_list, spark, tmp_path
):
    paths_with_text = find_blocked_text(run_copy)
    assert any(path.startswith("work/") for path in paths_with_text)
    settings = {"block.urls": [block_list]}
    updates.run_pipeline(update_inputs, tmp_path / "reusing", spark, settings, reuse=[run_copy])
    updates.run_pipeline(update_inputs, tmp_path / "fresh", spark, settings)
    assert get_table_checksums(tmp_path / "reusing") == get_table_checksums(tmp_path / "fresh")
    assert find_text(tmp_path / "reusing", build_text(updates.CUT_BY_RUN)[:500]) == []
    assert "d02" not in {row["id"] for row in read_rows(tmp_path / "reusing", "shards/*")}
    assert find_blocked_text(run_copy) == paths_with_text


def test_update_and_a_fresh_run_both_publish_the_kept_copy_of_a_blocked_duplicate(
    run_copy, update_inputs, spark, tmp_path
):
    block_list = tmp_path / "urls.txt"
    block_list.write_text("https://mirror.example/\n")
    api.update(run_copy, block_urls=block_list, spark=spark)
    updates.run_pipeline(update_inputs, tmp_path / "fresh", spark, {"block.urls": [str(block_list)]})
    updated_texts, fresh_texts = (
        {row["id"]: row["text"] for row in read_rows(directory, "shards/*")}
        for directory in (run_copy, tmp_path / "fresh")
    )
    assert updated_texts == fresh_texts
    assert updated_texts["d02"] == build_text(updates.DUPLICATED)


@pytest.mark.parametrize("is_updated", [False, True])
def test_the_next_run_drops_copies_of_blocked_documents_without_quoting_them(
    run_copy, block_list, spark, tmp_path, is_updated
):
    if is_updated:
        api.update(run_copy, block_urls=block_list, spark=spark)
    copies = [
        {"url": f"https://copy.example/{number}/{index}", "text": build_text(number), "quality": 0.9}
        for number in BLOCKED_NUMBERS
        for index in range(2)
    ]
    settings = {"block.urls": [block_list], "dropped.include_text": True}
    next_run = tmp_path / "next"
    input_path = write_jsonl(tmp_path / "copies.jsonl", copies)
    api.run(next_run, input_path, command="dedup", against=run_copy, settings=settings, spark=spark)
    assert len(read_rows(next_run, "dropped/*")) == len(copies)
    assert [path for path in find_blocked_text(next_run) if not path.startswith("work/")] == []


def test_against_rejects_a_list_that_lost_an_entry_of_the_update(
    run_copy, update_inputs, block_list, spark, tmp_path
):
    api.update(run_copy, block_urls=block_list, spark=spark)
    updates.write_block_list(tmp_path / "urls.txt", BLOCKED_NUMBERS[:1])
    options = {"command": "dedup", "against": run_copy, "settings": {"block.urls": [block_list]}}
    with pytest.raises(CrawlmillError, match="An update blocked 'https://site2"):
        api.run(tmp_path / "next", update_inputs / "docs.jsonl", **options, spark=spark)


def test_a_repetition_rejects_lists_that_lost_an_entry(update_inputs, spark, tmp_path, capsys):
    def plan_repetition(**options):
        create_plan(RunOptions(str(tmp_path / "next"), "extract", recipe=manifest_path, **options))

    first, second = BLOCKED_NUMBERS[:2]
    original_list = updates.write_block_list(tmp_path / "original.txt", [first])
    update_list = updates.write_block_list(tmp_path / "update.txt", [second])
    run = tmp_path / "run"
    manifest_path = str(run / "manifest.json")
    settings = {"block.urls": [str(original_list)]}
    api.run(run, update_inputs / "docs.jsonl", command="extract", settings=settings, spark=spark)
    api.update(run, block_urls=update_list, spark=spark)
    plan_repetition()
    assert "block list has changed" not in capsys.readouterr().err

    for path, number in [(original_list, first), (update_list, second)]:
        updates.write_block_list(path, [updates.UNMODIFIED])
        with pytest.raises(CrawlmillError, match=f"blocked 'https://site{number}"):
            plan_repetition()
        with pytest.raises(CrawlmillError, match=f"blocked 'https://site{number}"):
            plan_repetition(settings={"block.domains": []})
        updates.write_block_list(path, [number, updates.UNMODIFIED])
        plan_repetition()
        assert "block list has changed" in capsys.readouterr().err

    with pytest.raises(CrawlmillError, match=f"An update blocked 'https://site{second}"):
        plan_repetition(settings=settings)
    shutil.rmtree(run / "dropped")
    with pytest.raises(CrawlmillError, match="a block list has changed"):
        plan_repetition()


def test_against_requires_the_list_of_an_update_in_the_history(
    run_copy, update_inputs, block_list, spark, tmp_path
):
    api.update(run_copy, block_urls=block_list, spark=spark)
    chained = tmp_path / "chained"
    api.run(chained, run_copy, command="extract", spark=spark)
    with pytest.raises(CrawlmillError, match=r"Add --set block\.urls=.*urls\.txt"):
        api.run(
            tmp_path / "next", update_inputs / "docs.jsonl", command="dedup", against=chained, spark=spark
        )
    options = {"command": "dedup", "against": chained, "settings": {"block.urls": [block_list]}}
    api.run(tmp_path / "next", update_inputs / "docs.jsonl", **options, spark=spark)
    updates.write_block_list(tmp_path / "urls.txt", BLOCKED_NUMBERS[:1])
    with pytest.raises(CrawlmillError, match="An update blocked 'https://site2"):
        api.run(tmp_path / "next", update_inputs / "docs.jsonl", **options, spark=spark)
