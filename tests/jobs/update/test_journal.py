"""An interrupted update leaves the run unchanged, or unreadable until any later update finishes it."""

import itertools
import random
import shutil
import time

import pytest

from corpus.errors import CrawlmillError
from corpus.io import filesystem
from jobs import api
from jobs.update.journal import Journal
from tests.support import updates
from tests.support.processes import BackgroundProcess
from tests.support.runs import COMMAND, read_rows
from tests.support.updates import assert_consistent, build_text, find_text, get_table_checksums


class InterruptionError(Exception):
    pass


def raise_interruption(*_):
    raise InterruptionError


@pytest.fixture(scope="module")
def block_list(update_inputs):
    return updates.write_block_list(update_inputs / "takedown.txt", [updates.CUT_BY_RUN])


@pytest.fixture(scope="module")
def committed_run(original_run, update_inputs, block_list, spark):
    """A run whose journal is written, and not yet applied."""
    out = shutil.copytree(original_run, update_inputs / "committed")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(InterruptionError):
        patch.setattr(Journal, "apply_changes", raise_interruption)
        api.update(out, block_urls=block_list, spark=spark)
    return out


def interrupt_commit(out, operation_count):
    """Resume the update, and fail every file operation after the first ones. Returns whether it finished."""
    counter = itertools.count()

    def wrap_operation(operation):
        return lambda *arguments: (operation if next(counter) < operation_count else raise_interruption)(
            *arguments
        )

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace_file", "remove_files", "remove_directory", "write_json"):
            patch.setattr(filesystem, name, wrap_operation(getattr(filesystem, name)))
        try:
            api.update(out)
        except InterruptionError:
            return False
    return True


def test_a_commit_resumes_after_any_file_operation(committed_run, original_run, tmp_path):
    checksums = []
    for operation_count in itertools.count():
        out = shutil.copytree(committed_run, tmp_path / str(operation_count))
        if interrupt_commit(out, operation_count):
            break
        if (out / "manifest.json").exists():  # the run is entirely old or entirely new
            for path, entry in updates.read_manifest(out)["files"].items():
                assert (out / path).stat().st_size == entry["bytes"]
        api.update(out)
        assert_consistent(out)
        assert not list(out.glob("work/*/*"))
        checksums.append(get_table_checksums(out))
    assert len(checksums) > 10
    assert checksums == [get_table_checksums(out)] * len(checksums)
    assert checksums[0] != get_table_checksums(original_run)


@pytest.mark.parametrize("has_work", [True, False])
def test_every_reader_refuses_a_half_updated_run(committed_run, update_inputs, tmp_path, has_work):
    out = shutil.copytree(committed_run, tmp_path / "run")
    assert not interrupt_commit(out, 4)
    if not has_work:
        shutil.rmtree(out / "work")
    documents = update_inputs / "docs.jsonl"
    readers = [
        lambda: api.open_run(out),
        lambda: api.mix(tmp_path / "mix", [out]),
        lambda: api.export(tmp_path / "export", out, "jsonl"),
        lambda: api.run(tmp_path / "next", out, command="tokenize"),
        lambda: api.run(tmp_path / "next", out / "shards", command="tokenize"),
        lambda: api.run(tmp_path / "next", out / "shards/train-00000.parquet", command="tokenize"),
        lambda: api.run(tmp_path / "next", documents, command="dedup", against=out),
        lambda: api.run(out, documents, command="dedup"),
    ]
    for read_run in readers:
        with pytest.raises(CrawlmillError, match="contains an unfinished update"):
            read_run()
    api.update(out)
    assert_consistent(out)


def test_a_run_is_not_replaced_while_it_has_a_journal(committed_run, update_inputs):
    assert (committed_run / "manifest.json").exists()
    with pytest.raises(CrawlmillError, match="would restore the removed text"):
        api.run(committed_run, update_inputs / "docs.jsonl", command="dedup")


def test_other_arguments_are_applied_after_a_committed_update(committed_run, spark, tmp_path):
    out = shutil.copytree(committed_run, tmp_path / "run")
    assert not interrupt_commit(out, 4)
    manifest = api.update(out, block_urls=updates.write_block_list(tmp_path / "urls.txt", [10]), spark=spark)
    assert [update["dropped"] for update in manifest["updates"]] == [{"blocked_url": 1}] * 2
    assert_consistent(out)


def test_other_arguments_replace_an_uncommitted_update_with_a_note(
    committed_run, block_list, spark, tmp_path
):
    out = shutil.copytree(committed_run, tmp_path / "run")
    (out / ".crawlmill-update/journal.json").unlink()
    manifest = api.update(out, block_urls=updates.write_block_list(tmp_path / "urls.txt", [10]), spark=spark)
    [update] = manifest["updates"]
    assert f"not applied: --block-urls {block_list}." in update["notes"][0]
    assert [row["id"] for row in read_rows(out, "dropped/*") if row["stage"] == "update"] == ["d10"]
    assert find_text(out, build_text(10)) == []
    assert_consistent(out)


@pytest.mark.faults
def test_an_update_that_is_killed_at_random_moments_gives_the_same_files(
    run_copy, update_inputs, block_list, spark, tmp_path
):
    benchmark = f"new={update_inputs / 'new.jsonl'}"
    expected_run = shutil.copytree(run_copy, tmp_path / "expected")
    api.update(expected_run, block_urls=block_list, benchmarks=benchmark, spark=spark)
    original_checksums = get_table_checksums(run_copy)
    command = [COMMAND, "update", run_copy, "--block-urls", block_list, "--benchmark", benchmark]
    command += ["--set", "spark.master=local[2]"]
    staging_directory = run_copy / ".crawlmill-update/staging/work"
    rng = random.Random(0)
    for step in ("erased_hashes", "rewrite"):
        with BackgroundProcess(command, tmp_path / "log") as process:
            process.wait_for((staging_directory / step).exists)
            time.sleep(rng.uniform(0, 0.3))
        assert get_table_checksums(run_copy) == original_checksums
    with BackgroundProcess(command, tmp_path / "log") as process:
        journal_path = run_copy / ".crawlmill-update/journal.json"
        process.wait_for((staging_directory / "driver/report.html").exists)
        while process.poll() is None and not journal_path.exists():  # the commit takes milliseconds
            time.sleep(0.0005)
        time.sleep(rng.uniform(0, 0.005))
        process.kill()
    with BackgroundProcess(command, tmp_path / "log") as process:
        process.assert_success()
    assert get_table_checksums(run_copy) == get_table_checksums(expected_run)
    assert_consistent(run_copy)
