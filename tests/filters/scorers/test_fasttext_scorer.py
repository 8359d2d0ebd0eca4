import gzip
import shutil
from importlib import metadata

import fasttext
import numpy as np
import pyarrow as pa
import pytest

from corpus.errors import CrawlmillError
from jobs.store.cache_keys import hash_values
from tests.support import mock_hub
from tests.support.external_models import WORDS_BY_LABEL, generate_texts, load_scorer, train_fasttext

TEXTS = [" ".join(WORDS_BY_LABEL["hq"] * 3), "\r\n".join(WORDS_BY_LABEL["cc"] * 3), "proof casino", ""]


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("fasttext") / "model.bin"
    train_fasttext(path)
    return path


@pytest.mark.parametrize("loss", ["softmax", "hs", "ova"])
def test_the_score_is_the_librarys_probability_of_the_label_and_at_most_one(tmp_path, loss):
    model = train_fasttext(tmp_path / "model.bin", loss=loss)
    texts = TEXTS + generate_texts(20, 10)
    scorer = load_scorer(tmp_path, tmp_path / "model.bin", label="hq")
    scores = scorer.annotate_texts(pa.array(texts))
    for text, score in zip(texts, scores.quality, strict=True):
        probabilities = dict(zip(*model.predict(" ".join(text.split()), k=2), strict=True))
        assert score == min(1, probabilities.get("__label__hq", 0))
    assert scores.quality[0] > 0.9 and scores.quality[1] < 0.1
    assert scores.attributes["score_hq"].to_pylist() == scores.quality.tolist()
    assert scorer.get_attribute_types() == dict.fromkeys(scores.attributes, "double")
    assert scores.attributes["score_cc"][1].as_py() > 0.9


def test_a_quantized_model_is_accepted(tmp_path):
    model = train_fasttext(tmp_path / "model.bin", dim=2)
    model.quantize()
    model.save_model(str(tmp_path / "model.ftz"))
    scores = load_scorer(tmp_path, tmp_path / "model.ftz", label="hq").score_texts(pa.array(TEXTS[:2]))
    assert np.round(scores).tolist() == [1, 0]


def test_the_cache_key_has_the_content_and_the_label_but_not_the_location(tmp_path, model_path):
    def compute_key(location, label="hq"):
        return hash_values(load_scorer(tmp_path, location, label=label))

    expected_key = compute_key(model_path)
    copy_path = shutil.copy(model_path, tmp_path / "copy.bin")
    (tmp_path / "model.gz").write_bytes(gzip.compress(model_path.read_bytes()))
    with mock_hub.serve_hub(tmp_path / "hub") as server:
        server.add_file("owner/name", "models/model.bin", model_path.read_bytes(), "v2")
        server.add_file("owner/name", "README.md", b"")
        hub_url = "hf://datasets/owner/name@v2/models/model.bin"
        for location in (copy_path, tmp_path / "model.gz", hub_url, hub_url):
            assert compute_key(location) == expected_key
        assert sum(method == "GET" and "/resolve/" in path for method, path in server.requests) == 1
        assert compute_key(f"{server.url}/datasets/owner/name/resolve/v2/models/model.bin") == expected_key
        with pytest.raises(CrawlmillError, match="owner/other cannot be fetched from the Hub"):
            compute_key("hf://datasets/owner/other/model.bin")
    assert compute_key(model_path, "__label__hq") == expected_key
    assert compute_key(model_path, "cc") != expected_key
    train_fasttext(copy_path, epoch=3)
    assert compute_key(copy_path) != expected_key


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, r"has 2 labels.\nSet quality.label to the one for high quality: (hq, cc|cc, hq)\."),
        ({"label": "good"}, "has no unique label 'good'"),
        ({"label": "hq", "rule": "threshold", "threshold": 2.5}, "range from 0 to 1"),
        ({"label": "hq", "device": "cuda"}, "Remove quality.device"),
    ],
)
def test_settings_that_do_not_suit_the_model_are_refused(tmp_path, model_path, settings, message):
    with pytest.raises(CrawlmillError, match=message):
        load_scorer(tmp_path, model_path, **settings)


@pytest.mark.parametrize("length", [4, 80, 200, 20_000, -1])
def test_a_truncated_file_is_refused(tmp_path, model_path, length):
    (tmp_path / "model.bin").write_bytes(model_path.read_bytes()[:length])
    with pytest.raises(CrawlmillError, match="is truncated"):
        load_scorer(tmp_path, tmp_path / "model.bin", label="hq")


def test_word_vectors_are_refused(tmp_path, model_path):
    options = {"dim": 4, "epoch": 1, "bucket": 100, "thread": 1, "verbose": 0}
    vectors = fasttext.train_unsupervised(str(model_path.with_suffix(".txt")), **options)
    vectors.save_model(str(tmp_path / "vectors.bin"))
    with pytest.raises(CrawlmillError, match="is not a classifier"):
        load_scorer(tmp_path, tmp_path / "vectors.bin", label="hq")


def test_a_missing_extra_is_reported_in_one_line_before_any_download(tmp_path, model_path, monkeypatch):
    monkeypatch.setattr(metadata, "packages_distributions", dict)
    with mock_hub.serve_hub(tmp_path / "hub") as server:
        for model, extra in [(model_path, "fasttext"), ("hf://owner/name", "transformers")]:
            with pytest.raises(CrawlmillError, match=rf"^quality.model needs .*EXTRAS={extra}.*\Z"):
                load_scorer(tmp_path, model)
        assert not server.requests
