import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

from corpus.errors import CrawlmillError
from corpus.extraction.html_parser import parse_html
from corpus.extraction.text import extract_text
from corpus.readers.records import read_records
from filters.quality import bundled, classifier, features, selection

WEBTEXT_BYTES = bundled.BUNDLED_MODEL_PATHS["webtext"].read_bytes()
WEBTEXT_MODEL = classifier.load_model(WEBTEXT_BYTES, "webtext")


def test_empty_one_word_and_5_mb_documents_get_a_decision():
    texts = pa.array(["", None, "?!", "word", "x" * 5_000_000, "It was the end of it. " * 230_000])
    scores = WEBTEXT_MODEL.score_texts(texts)
    assert scores[:3].tolist() == [0, 0, 0]
    assert ((scores[3:] > 0) & (scores[3:] <= 1)).all()
    assert len(selection.apply_pareto_rule(texts, scores, 0)) == len(texts)
    assert len(WEBTEXT_MODEL.score_texts(texts[:0])) == 0


def test_a_model_round_trips_through_its_file_format():
    weights = np.random.default_rng(0).integers(-32767, 32768, features.BUCKET_COUNT).astype(np.int16)
    model = classifier.load_model(classifier.QualityModel(weights, 0.001, -2.5, ["de"]).to_bytes(), "m")
    assert (model.scale, model.intercept, model.languages) == (0.001, -2.5, ["de"])
    assert (model.weights == weights).all()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps({}), "not a crawlmill quality model"),
        (b"", "not a crawlmill quality model"),
        (WEBTEXT_BYTES[:60], "truncated or corrupt"),
        (WEBTEXT_BYTES[:-1], "truncated or corrupt"),
        (WEBTEXT_BYTES[:-500] + bytes(8) + WEBTEXT_BYTES[-492:], "truncated or corrupt"),
        (WEBTEXT_BYTES.replace(b'"version":2', b'"version":3'), "newer crawlmill"),
        (WEBTEXT_BYTES.replace(b'"bits":20', b'"bits":18'), "other features"),
    ],
    ids=["pickle", "empty", "short_header", "short_weights", "corrupt", "newer", "other_features"],
)
def test_an_invalid_model_file_is_refused(content, message):
    with pytest.raises(CrawlmillError, match=message):
        classifier.load_model(content, "m")


def test_the_default_model_scores_held_out_webtext_above_random_pages(data):
    webtext = [row["text"] for row in read_records(str(data / "reference/webtext.jsonl.gz"))][::4]
    rows = [row for path in data.glob("pages/random-*") for row in pq.read_table(path).to_pylist()]
    trees = (parse_html(row["html"], None) for row in rows if row["language"] == "en")
    page_texts = list(filter(None, (extract_text(tree, "trafilatura") for tree in trees)))
    webtext_scores = WEBTEXT_MODEL.score_texts(pa.array(webtext))
    page_scores = WEBTEXT_MODEL.score_texts(pa.array(page_texts))
    labels = [1] * len(webtext_scores) + [0] * len(page_scores)
    assert roc_auc_score(labels, np.concatenate([webtext_scores, page_scores])) > 0.89
    assert selection.compute_keep_probability(webtext_scores).mean() >= 0.70
    assert selection.compute_keep_probability(page_scores).mean() <= 0.25
