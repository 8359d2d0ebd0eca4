import numpy as np
import pyarrow as pa
import pytest

from corpus.errors import CrawlmillError
from filters.scorers import devices
from tests.support.external_models import generate_texts, load_scorer, write_transformer

pytestmark = pytest.mark.transformers

SENTIMENT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
TEXTS = ["", "proof [SEP] orbit", *generate_texts(30, 200)]


def test_a_hub_model_gives_the_scores_of_the_transformers_pipeline(tmp_path):
    import transformers

    texts = ["A wonderful, moving film.", "Dull and far too long.", "It was fine, I suppose. " * 200]
    scorer = load_scorer(tmp_path, f"hf://{SENTIMENT_MODEL}", label="POSITIVE")
    scores = scorer.annotate_texts(pa.array(texts))
    pipeline = transformers.pipeline("text-classification", SENTIMENT_MODEL, device="cpu")
    for row, results in enumerate(pipeline(texts, top_k=None, truncation=True)):
        for result in results:
            attribute = scores.attributes[f"score_{result['label'].lower()}"]
            assert attribute[row].as_py() == pytest.approx(result["score"], abs=1e-5)
    assert scores.quality[0] > 0.99 and scores.quality[1] < 0.01


@pytest.mark.parametrize(
    ("options", "function_name"),
    [
        ({"num_labels": 1, "problem_type": "regression"}, None),
        ({"num_labels": 3, "problem_type": "regression"}, None),
        ({"num_labels": 3, "problem_type": "multi_label_classification"}, "sigmoid"),
        ({"num_labels": 3}, "softmax"),
    ],
)
def test_each_kind_of_head_has_its_own_scale(tmp_path, options, function_name):
    import torch
    import transformers

    directory = write_transformer(tmp_path / "model", **options)
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(directory)
    inputs = tokenizer(TEXTS[2:], padding=True, truncation=True, max_length=130, return_tensors="pt")
    logits = model(**inputs).logits.detach()
    expected = {None: logits, "sigmoid": torch.sigmoid(logits), "softmax": logits.softmax(1)}[function_name]
    scorer = load_scorer(tmp_path, directory, label=f"LABEL_{options['num_labels'] - 1}", rule="off")
    np.testing.assert_allclose(scorer.score_texts(pa.array(TEXTS[2:])), expected[:, -1], atol=1e-4)


@pytest.mark.parametrize("architecture", ["Bert", "Roberta", "GPT2"])
def test_logits_do_not_depend_on_the_batch_and_padding_does_not_change_them(tmp_path, architecture):
    """`cpu:0` takes the code path of a GPU. RoBERTa has fewer usable positions than it declares."""
    import torch

    from filters.scorers.transformer_model import TransformerModel

    directory = str(write_transformer(tmp_path / "model", architecture))
    expected = TransformerModel(directory, "cpu").compute_logits(TEXTS)
    for device in ("cpu", "cuda:0" if torch.cuda.is_available() else "cpu:0"):
        model = TransformerModel(directory, device)
        logits = model.compute_logits(TEXTS)
        np.testing.assert_allclose(logits, expected, atol=1e-4, equal_nan=False)
        assert np.array_equal(model.compute_logits(TEXTS[:2:-2]), logits[:2:-2])
        assert np.array_equal(model.compute_logits(TEXTS[-1:]), logits[-1:])


def test_a_model_that_transformers_would_complete_with_blank_parts_is_refused(tmp_path):
    from safetensors.torch import load_file, save_file

    without_tokenizer = write_transformer(tmp_path / "without_tokenizer")
    for path in without_tokenizer.glob("tokenizer*"):
        path.unlink()
    without_head = write_transformer(tmp_path / "without_head")
    weights = load_file(without_head / "model.safetensors")
    del weights["classifier.weight"]
    save_file(weights, without_head / "model.safetensors")
    truncated = write_transformer(tmp_path / "truncated")
    (truncated / "model.safetensors").write_bytes((truncated / "model.safetensors").read_bytes()[:-9])
    causes = {without_tokenizer: "no tokenizer files", without_head: "classifier.weight", truncated: ""}
    for directory, cause in causes.items():
        with pytest.raises(CrawlmillError, match=f"^transformers cannot load quality.model: .*{cause}"):
            load_scorer(tmp_path, directory, label="LABEL_1").score_texts(pa.array(TEXTS))


@pytest.mark.parametrize(
    ("setting", "addresses", "gpu_count", "expected"),
    [
        ("auto", [], 4, "cpu"),
        ("auto", ["2"], 4, "cuda:2"),
        ("auto", ["2"], 1, "cuda:0"),
        ("cpu", ["2"], 4, "cpu"),
        ("cuda", [], 4, "cuda:1"),
        ("cuda", ["2"], 4, "cuda:2"),
        ("cuda", [], 0, None),
        ("auto", ["0"], 0, None),
        ("auto", ["5"], 4, None),
    ],
)
def test_the_device_follows_the_setting_and_sparks_assignment(
    monkeypatch, setting, addresses, gpu_count, expected
):
    monkeypatch.setattr(devices, "_state", devices._WorkerState())
    monkeypatch.setattr("torch.cuda.is_available", lambda: gpu_count > 0)
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpu_count)
    devices.register_task(5, ["3"])
    devices.register_task(6, addresses)
    if expected:
        assert devices.select_device(setting) == expected
    else:
        with pytest.raises(CrawlmillError, match="GPU"):
            devices.select_device(setting)
