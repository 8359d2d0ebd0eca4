import dataclasses
import pickle
import subprocess
import sys

import pytest

from corpus.artifacts import ArtifactStore
from corpus.errors import CrawlmillError
from filters.base import FilterContext
from filters.blocklist import compile_blocklist
from filters.registry import FILTER_CLASSES, create_filters, get_drop_reason_description
from filters.settings import FilterSettings
from jobs.store.cache_keys import compute_cache_key


@pytest.fixture
def build_filters(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "links.txt").write_text("https://linked.example/\n")
    (tmp_path / "custom.py").write_text("def run(batch):\n    return {'reason': [None] * len(batch)}\n")

    def create_from_settings(**values):
        settings = FilterSettings(**values)
        artifacts = ArtifactStore(str(tmp_path / "artifacts"))
        blocklist = artifacts.add_bytes(compile_blocklist(settings.block))
        return create_filters(FilterContext(settings, artifacts, blocklist, str(tmp_path), True))

    return create_from_settings


def list_class_names(filters):
    return [type(document_filter).__name__ for document_filter in filters]


@pytest.mark.parametrize("filter_class", FILTER_CLASSES)
def test_every_filter_is_a_frozen_dataclass_with_described_reasons(filter_class):
    assert "__dataclass_fields__" in vars(filter_class)
    assert filter_class.__dataclass_params__.frozen
    assert dataclasses.fields(filter_class)
    for reason, description in filter_class.drop_reasons.items():
        assert get_drop_reason_description(reason) == description


def test_only_enabled_filters_are_created(build_filters):
    assert list_class_names(build_filters()) == ["LanguageFilter", "QualityFilter"]
    assert build_filters(languages=[], quality={"rule": "off"}) == ()


def test_filters_are_created_in_the_documented_order_and_can_be_pickled(build_filters):
    filters = build_filters(block={"allow": ["links.txt"]}, rules={"use": ["c4"]}, steps=["custom:run"])
    expected = ["LanguageFilter", "BlocklistFilter", "RuleFilter", "UserStep", "QualityFilter"]
    assert list_class_names(filters) == expected
    assert pickle.loads(pickle.dumps(filters)) == filters


def test_each_setting_changes_the_cache_key(build_filters):
    variants = [
        {},
        {"seed": 1},
        {"steps": ["custom:run"]},
        {"block": {"allow": ["links.txt"]}},
        {"rules": {"use": ["c4"]}},
        {"rules": {"use": ["c4"], "c4": {"min_sentences": 9}}},
        {"quality": {"column": "score"}},
        {"quality": {"column": "score"}, "languages": ["de"]},
        {"quality": {"rule": "threshold", "threshold": 0.5}},
        {"quality": {"rule": "threshold", "threshold": 0.6}},
    ]
    assert len({compute_cache_key(build_filters(**values)) for values in variants}) == len(variants)


def test_editing_the_allow_list_changes_the_cache_key(build_filters, tmp_path):
    original_key = compute_cache_key(build_filters(block={"allow": ["links.txt"]}))
    (tmp_path / "links.txt").write_text("https://other.example/\n")
    assert compute_cache_key(build_filters(block={"allow": ["links.txt"]})) != original_key


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"languages": ["haw"]}, "cannot detect the language haw"),
        ({"languages": ["de"]}, "model webtext knows only en"),
        ({"languages": []}, "model webtext knows only en"),
        ({"languages": ["dz"], "rules": {"use": ["c4"]}}, "cannot split dz"),
        ({"steps": ["absent:run"]}, "needs the module absent"),
    ],
)
def test_invalid_settings_are_rejected_when_filters_are_created(build_filters, values, message):
    with pytest.raises(CrawlmillError, match=message):
        build_filters(**values)


def test_undeclared_reason_has_no_description():
    assert get_drop_reason_description("spam") is None


def test_importing_the_registry_does_not_import_numba():
    code = "import sys, filters.registry; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
