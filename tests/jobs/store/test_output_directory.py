"""Which files a run may delete or overwrite."""

import dataclasses
import os
import shutil

import pytest

from corpus.errors import CrawlmillError
from corpus.io import filesystem
from corpus.manifest import RunManifest
from jobs.store import ledger
from jobs.store.checkpoints import save_checkpoint
from jobs.store.output_access import open_output
from tests.support.manifests import create_manifest_json

MODEL = "quality.model"
SHARDS = ["shards/train-00000.parquet", "shards/train-00001.parquet"]


@dataclasses.dataclass
class ShardResult:
    files: dict[str, filesystem.FileEntry]


def publish_files(directory, contents, input_paths=()):
    with open_output(str(directory), map(str, input_paths)) as output:
        files = {}
        for path, data in contents.items():
            files |= output.write_small_files(path, {path: data})
        output.write_manifest(RunManifest.model_validate(create_manifest_json(files=files)))


def write_shards(directory, is_interrupted=False):
    """If `is_interrupted`, the second task stops between its file and its checkpoint."""

    def write_missing(path_prefixes):
        checkpoints = []
        for index, path_prefix in path_prefixes.items():
            entry = filesystem.write_bytes(f"{directory}/{SHARDS[index]}", b"shard")
            if is_interrupted and index == 1:
                raise KeyboardInterrupt
            checkpoints.append(save_checkpoint(path_prefix, ShardResult({SHARDS[index]: entry})))
        return checkpoints

    with open_output(str(directory)) as output:
        output.write_outputs("shards", "key", SHARDS, len(SHARDS), ShardResult, write_missing)


def modify_file(path, data):
    """Write `data` with a later modification time, whatever the resolution of the filesystem's clock."""
    modification_time = path.stat().st_mtime + 10
    path.write_bytes(data)
    os.utime(path, (modification_time, modification_time))


@pytest.mark.parametrize("keep_work", [True, False])
@pytest.mark.parametrize("new_model", [b"retrained", b"TRAINED"])
def test_modified_file_is_neither_deleted_nor_overwritten(tmp_path, keep_work, new_model):
    publish_files(tmp_path, {MODEL: b"trained", "benchmarks/old/clean.jsonl": b"{}"})
    modify_file(tmp_path / MODEL, new_model)
    if not keep_work:
        shutil.rmtree(tmp_path / "work")
    with pytest.raises(CrawlmillError, match=f"{MODEL} is not as crawlmill wrote it"):
        publish_files(tmp_path, {MODEL: b"another"})
    assert (tmp_path / "manifest.json").exists()
    publish_files(tmp_path, {"README.md": b"card"})
    assert (tmp_path / MODEL).read_bytes() == new_model
    assert not (tmp_path / "benchmarks").exists()


@pytest.mark.parametrize("input_path", ["out/a/b.jsonl", "out/a", "o*/a/*.jsonl", "link/a/b.jsonl"])
def test_input_is_neither_deleted_nor_overwritten(tmp_path, input_path):
    directory = tmp_path / "out"
    publish_files(directory, {"a/b.jsonl": b"input", "ab/b.jsonl": b"stale"})
    (tmp_path / "link").symlink_to(directory)
    with pytest.raises(CrawlmillError, match="is an input of this run"):
        publish_files(directory, {"a/b.jsonl": b"output"}, [tmp_path / input_path])
    publish_files(directory, {"README.md": b"card"}, [tmp_path / input_path])
    assert (directory / "a/b.jsonl").read_bytes() == b"input"
    assert not (directory / "ab").exists()
    publish_files(directory, {"a/b.jsonl": b"output"})
    assert (directory / "a/b.jsonl").read_bytes() == b"output"


def test_interrupted_run_resumes_unless_a_finished_file_was_modified(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        write_shards(tmp_path, is_interrupted=True)
    modify_file(tmp_path / SHARDS[0], b"SHARD")
    with pytest.raises(CrawlmillError, match=f"{SHARDS[0]} is not as crawlmill wrote it"):
        write_shards(tmp_path)
    (tmp_path / SHARDS[0]).unlink()
    write_shards(tmp_path)
    assert [(tmp_path / path).read_bytes() for path in SHARDS] == [b"shard", b"shard"]


@pytest.mark.parametrize("keep_work", [True, False])
def test_large_file_is_hashed_only_once_after_its_modification_time_changes(tmp_path, monkeypatch, keep_work):
    hashed_urls = []
    compute_checksum = ledger._compute_checksum
    monkeypatch.setattr(
        ledger, "_compute_checksum", lambda url: hashed_urls.append(url) or compute_checksum(url)
    )
    data = bytes(5 << 20)
    publish_files(tmp_path, dict.fromkeys(SHARDS, data))
    if not keep_work:
        shutil.rmtree(tmp_path / "work")
    modify_file(tmp_path / SHARDS[1], data)
    publish_files(tmp_path, {})
    assert hashed_urls == [str(tmp_path / SHARDS[1])]
    assert not (tmp_path / "shards").exists()


def test_a_killed_runs_scratch_directory_is_removed_even_if_it_has_no_file(tmp_path):
    with open_output(str(tmp_path)):
        scratch_directory = tmp_path / "work/.crawlmill-unfinished-scratch"
        (scratch_directory / "blockmgr/0e").mkdir(parents=True)
    with open_output(str(tmp_path)):
        assert not scratch_directory.exists()
