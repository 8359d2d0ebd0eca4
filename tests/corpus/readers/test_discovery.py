import json
import os
from pathlib import Path

import pytest

from corpus import schema
from corpus.errors import CrawlmillError
from corpus.io import parquet
from corpus.readers import discovery, documents
from corpus.readers.settings import InputSettings
from corpus.readers.splits import InputSplit

STORED_MANIFEST = Path(__file__).parents[2] / "fixtures/format-1/run/manifest.json"


def create_files(root, *names, content=b'{"text": "a"}\n'):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def list_names(path):
    return [file.name for file in discovery.list_files(str(path))]


def test_names_are_relative_to_the_directory_or_the_glob_root(tmp_path):
    names = ["b.jsonl", "in [1]/a.jsonl", "in [1]/c.csv"]
    create_files(tmp_path, *names)
    assert list_names(tmp_path) == names
    assert list_names(f"file://{tmp_path}/") == names
    assert list_names(tmp_path / "**/*.jsonl") == ["b.jsonl", "in [1]/a.jsonl"]
    assert list_names(tmp_path / "in [1]") == ["a.jsonl", "c.csv"]


def test_sidecar_and_hidden_files_are_excluded(tmp_path):
    create_files(tmp_path, "a.jsonl", "README.md", "_SUCCESS", "a.cdx.gz", "warc.paths.gz")
    create_files(tmp_path, ".a.jsonl.crc", "__MACOSX/a.jsonl", "dataset_info.json", "state.json")
    assert list_names(tmp_path) == ["a.jsonl"]


def test_a_readme_among_text_files_is_a_document(tmp_path):
    create_files(tmp_path, "README.md", "a.txt")
    assert list_names(tmp_path) == ["README.md", "a.txt"]


def test_a_symlinked_directory_is_searched(tmp_path):
    create_files(tmp_path, "in/a.jsonl", "other/b.jsonl")
    (tmp_path / "in/link").symlink_to(tmp_path / "other")
    assert list_names(tmp_path / "in") == ["a.jsonl", "link/b.jsonl"]


def test_a_symlink_cycle_lists_each_file_once(tmp_path):
    create_files(tmp_path, "in/a.jsonl")
    (tmp_path / "in/cycle").symlink_to(tmp_path)
    assert list_names(tmp_path) == ["in/a.jsonl"]


def test_a_modified_file_has_a_new_version(tmp_path):
    create_files(tmp_path, "a.jsonl")
    [original] = discovery.list_files(str(tmp_path))
    os.utime(original.url, (1, 1))
    [modified] = discovery.list_files(str(tmp_path))
    assert modified.version != original.version


@pytest.mark.parametrize(
    ("name", "content", "input_path", "message"),
    [
        ("a.jsonl", b"", "b.jsonl", "does not exist"),
        ("a.jsonl", b"", "*.csv", "No file matches"),
        ("_SUCCESS", b"", "", "contains no documents"),
        ("a.zip", b"PK\x03\x04", "a.zip", "Extract it"),
        ("a.html", b"<p>A page", "a.html", "Convert it"),
        ("train.py", b"print()", "", "Move it out of the directory"),
        ("work/ledger.json", b"{}", "", "unfinished run"),
        ("manifest.json", b'{"format_version": 99}', "", "Upgrade"),
    ],
)
def test_an_unreadable_input_is_rejected_with_the_cause(tmp_path, name, content, input_path, message):
    create_files(tmp_path, name, content=content)
    with pytest.raises(CrawlmillError, match=message):
        list_names(tmp_path / input_path)


def test_a_named_pipe_is_rejected_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "a.jsonl")
    with pytest.raises(CrawlmillError, match="is a pipe"):
        list_names(tmp_path)


def test_an_output_directory_resolves_to_the_documents_in_its_manifest(tmp_path):
    run_directory = tmp_path / "run"
    documents_path = run_directory / "documents/a.parquet"
    create_files(run_directory, "dropped/a.parquet", "documents/stale.parquet", "report.html")
    batch = schema.build_batch(
        schema.DOCUMENTS, 1, id="1", origin="first.warc:4", source="books", text="Text"
    )
    entry = parquet.write_batches(str(documents_path), schema.DOCUMENTS, [batch], published=True)
    manifest = json.loads(STORED_MANIFEST.read_text()) | {"files": {"documents/a.parquet": entry}}
    (run_directory / "manifest.json").write_text(json.dumps(manifest))

    for path in (tmp_path, run_directory, run_directory / "*", documents_path):
        [file] = discovery.list_files(str(path))
        assert list(documents.read_documents(InputSplit(file), "crawl", InputSettings())) == [(batch, None)]

    documents_path.unlink()
    with pytest.raises(CrawlmillError, match="is missing, though its run's manifest lists it"):
        list_names(run_directory)
