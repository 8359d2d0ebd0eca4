import json

import pytest

from corpus import manifest_reader
from corpus.errors import CrawlmillError
from corpus.manifest import FORMAT_VERSION, RunManifest
from corpus.manifest_reader import find_manifest, parse_manifest, read_manifest
from tests.support.manifests import create_manifest_json, write_manifest


def test_a_parsed_manifest_serializes_to_the_same_json():
    content = create_manifest_json()
    content["stages"][0]["seconds"] = 0
    manifest = parse_manifest(content)
    assert isinstance(manifest, RunManifest)
    assert manifest.documents.kept == 9
    assert json.dumps(manifest.to_dict()) == json.dumps(content)


def test_undeclared_keys_are_preserved_at_every_level():
    content = create_manifest_json(command="new_stage", new_stage={"count": 3})
    content["stages"][0]["new_key"] = [1]
    content["files"]["README.md"]["new_key"] = None
    manifest = parse_manifest(content)
    assert manifest.model_extra == {"new_stage": {"count": 3}}
    assert manifest.to_dict() == content


def test_an_updated_copy_serializes_its_updates():
    content = create_manifest_json()
    updates = {"files": {"new.txt": {"bytes": 1, "sha256": "0"}}, "origin_files": ["a.warc"]}
    assert parse_manifest(content).model_copy(update=updates).to_dict() == content | updates


@pytest.mark.parametrize("version", [0, -1, FORMAT_VERSION + 1, "1", 1.5, True, None])
def test_an_unsupported_version_is_refused_by_name(version):
    with pytest.raises(CrawlmillError, match=f"format_version {version!r}"):
        parse_manifest(create_manifest_json(format_version=version))


def test_every_earlier_version_has_a_migration():
    assert list(manifest_reader.MIGRATIONS) == list(range(1, FORMAT_VERSION))


def test_an_earlier_version_is_migrated(monkeypatch):
    next_version = FORMAT_VERSION + 1
    monkeypatch.setattr(manifest_reader, "FORMAT_VERSION", next_version)
    monkeypatch.setitem(manifest_reader.MIGRATIONS, FORMAT_VERSION, lambda old: old | {"notes": ["migrated"]})
    manifest = parse_manifest(create_manifest_json())
    assert manifest.format_version == next_version
    assert manifest.notes == ["migrated"]


def test_an_invalid_key_is_named(tmp_path):
    write_manifest(tmp_path, documents={"read": "many"})
    with pytest.raises(CrawlmillError, match=r"manifest\.json is invalid at documents\.read"):
        read_manifest(str(tmp_path))


@pytest.mark.parametrize("content", ["", "[]", '{"files": {}}', '{"format_version": 1, "files": []}'])
def test_the_manifest_of_another_program_is_ignored(tmp_path, content):
    (tmp_path / "manifest.json").write_text(content)
    assert find_manifest(str(tmp_path)) is None
    with pytest.raises(CrawlmillError, match=r"has no manifest\.json"):
        read_manifest(str(tmp_path))
