import json
import types

import numpy as np
import pyarrow as pa
import pytest
from pydantic import ValidationError

from corpus.artifacts import ArtifactStore
from corpus.errors import CrawlmillError
from filters.base import FilterContext
from filters.quality import bundled
from filters.quality.settings import QualitySettings
from filters.quality_filter import QualityFilter
from filters.scorers import model_files, transformer_scorer
from filters.settings import FilterSettings
from jobs.store.cache_keys import hash_values
from tests.support import mock_hub
from tests.support.external_models import load_scorer

CLASSIFIER = {"architectures": ["BertForSequenceClassification"]}
REGRESSION = CLASSIFIER | {"id2label": {"0": "LABEL_0"}, "problem_type": "regression"}


@pytest.fixture(autouse=True)
def assume_transformers_extra(monkeypatch):
    """The driver does not import the libraries."""
    monkeypatch.setattr(transformer_scorer, "get_extra_versions", lambda *_: ())


def write_model(directory, config, weights=b"weights"):
    directory.mkdir(exist_ok=True)
    (directory / "config.json").write_text(json.dumps(config))
    (directory / "model.safetensors").write_bytes(weights)
    return directory


def test_a_regression_head_needs_no_label_and_a_rule_for_its_scale(tmp_path):
    model = write_model(tmp_path / "model", REGRESSION)
    assert load_scorer(tmp_path, model, rule="threshold", threshold=2.5).get_attribute_types() == {}
    with pytest.raises(CrawlmillError, match=r"is a regression model, and quality\.rule=pareto"):
        load_scorer(tmp_path, model)


@pytest.mark.parametrize(
    ("config", "settings", "message"),
    [
        (CLASSIFIER, {}, "LABEL_0, LABEL_1"),
        (CLASSIFIER | {"id2label": {"0": "a", "1": "a"}}, {"label": "a"}, "no unique label"),
        (CLASSIFIER, {"label": "LABEL_1", "rule": "threshold", "threshold": 3}, "range from 0 to 1"),
        (REGRESSION, {"label": "good", "rule": "off"}, "no unique label"),
        ({"architectures": ["BertForMaskedLM"]}, {}, "BertForMaskedLM, not a sequence classifier"),
        (CLASSIFIER | {"id2label": {"1": "a"}}, {}, "not a model's configuration"),
        ([], {}, "not a model's configuration"),
    ],
)
def test_an_unsuitable_model_is_refused_on_the_driver(tmp_path, config, settings, message):
    with pytest.raises(CrawlmillError, match=message):
        load_scorer(tmp_path, write_model(tmp_path / "model", config), **settings)


@pytest.mark.parametrize(
    ("labels", "expected_names"),
    [(["Very good", "bad"], ["score_very_good", "score_bad"]), (["好", "差"], ["score_0", "score_1"])],
)
def test_attribute_names_are_distinct_identifiers(tmp_path, labels, expected_names):
    model = write_model(tmp_path / "model", CLASSIFIER | {"id2label": dict(enumerate(labels))})
    assert list(load_scorer(tmp_path, model, label=labels[0]).get_attribute_types()) == expected_names


@pytest.mark.parametrize("weight_names", [["model.safetensors", "pytorch_model.bin"], ["pytorch_model.bin"]])
def test_only_one_format_of_weights_is_downloaded(tmp_path, weight_names):
    with mock_hub.serve_hub(tmp_path / "hub") as server:
        server.add_file("owner/name", "config.json", json.dumps(REGRESSION).encode())
        for name in (*weight_names, "vocab.txt", "optimizer.pt", "onnx/config.json"):
            server.add_file("owner/name", name, name.encode())
        scorer = load_scorer(tmp_path, "hf://datasets/owner/name", rule="off")
    downloads = {path.split("/", 6)[6] for method, path in server.requests if "/resolve/" in path}
    assert downloads == {"config.json", weight_names[0], "vocab.txt"} == {file.name for file in scorer.files}
    local_scorer = load_scorer(tmp_path, server.get_branch_directory("owner/name"), rule="off")
    assert hash_values(scorer) == hash_values(local_scorer)


def test_new_weights_under_the_same_name_change_the_cache_key(tmp_path):
    keys = {
        hash_values(load_scorer(tmp_path, write_model(tmp_path / "model", REGRESSION, weights), rule="off"))
        for weights in (b"first", b"other")
    }
    assert len(keys) == 2


def test_a_directory_without_a_model_is_refused(tmp_path):
    with pytest.raises(CrawlmillError, match=r"lacks config\.json"):
        load_scorer(tmp_path, tmp_path)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("hf://owner/name", ("owner/name", None, None, None)),
        ("hf://owner/name@abc/a/b.bin", ("owner/name", None, "abc", "a/b.bin")),
        ("hf://owner/name@refs/pr/3", ("owner/name", None, "refs/pr/3", None)),
        ("hf://datasets/owner/name/b.bin", ("owner/name", "dataset", None, "b.bin")),
    ],
)
def test_hub_urls_are_parsed(url, expected):
    assert model_files.parse_hub_url(url) == expected


@pytest.mark.parametrize(
    "settings",
    [{"label": "hq"}, {"device": "cuda"}, {"model_languages": []}, {"rule": "threshold", "threshold": 2}],
)
def test_crawlmills_own_models_refuse_the_settings_of_other_models(tmp_path, settings):
    with pytest.raises(ValidationError):
        QualitySettings(**settings)
    with pytest.raises(CrawlmillError):
        load_scorer(tmp_path, bundled.resolve_model_path(None), **settings)


@pytest.mark.parametrize(
    ("languages", "model_languages", "refused_languages"),
    [
        (["en"], None, None),
        (["en", "de"], None, "de"),
        ([], None, "other languages"),
        (["de"], ["de", "fr"], None),
        (["en"], ["de"], "en"),
        ([], [], None),
    ],
)
def test_a_model_selects_only_documents_in_its_languages(
    tmp_path, languages, model_languages, refused_languages
):
    model = str(write_model(tmp_path / "model", REGRESSION))
    quality = QualitySettings(model=model, model_languages=model_languages, rule="top", fraction=0.5)
    artifacts = ArtifactStore(str(tmp_path / "files"))
    settings = FilterSettings(languages=languages, quality=quality)
    context = FilterContext(settings, artifacts, artifacts.add_bytes(b""), ".", has_user_input=True)
    if refused_languages:
        with pytest.raises(CrawlmillError, match=rf"would not rank text in {refused_languages}\."):
            QualityFilter.create_filters(context)
    else:
        assert QualityFilter.create_filters(context)[0].scorer.labels == ("LABEL_0",)


@pytest.mark.parametrize("logit", [np.nan, np.inf])
def test_a_model_that_returns_no_number_stops_the_run(tmp_path, monkeypatch, logit):
    scorer = load_scorer(tmp_path, write_model(tmp_path / "model", REGRESSION), rule="off")
    logits = np.ma.masked_array([[1.5], [0.0]], mask=[[False], [True]])
    model = types.SimpleNamespace(compute_logits=lambda _: logits)
    monkeypatch.setattr(transformer_scorer, "_load_model", lambda *_: model)
    np.testing.assert_equal(scorer.score_texts(pa.array(["text", ""])), [1.5, np.nan])
    logits[0] = logit
    with pytest.raises(CrawlmillError, match="returned NaN or infinity"):
        scorer.score_texts(pa.array(["text", ""]))
