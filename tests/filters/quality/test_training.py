import pyarrow as pa
import pytest

from corpus.errors import CrawlmillError
from filters.quality import sampling, training
from filters.quality.selection import compute_keep_probability
from tests.support.synthetic_text import GERMAN_WORDS, PROSE_WORDS, SHOP_WORDS, generate_texts

POSITIVES = generate_texts(600, 0.35)
NEGATIVES = generate_texts(600, 0.65)


def train_model(positives=POSITIVES, negatives=NEGATIVES, seed=0, limit=1000, **options):
    return training.train_model([pa.array(positives)], [pa.array(negatives)], seed, limit, **options)


@pytest.mark.parametrize("keep_fraction", [0.05, 0.8])
def test_the_reported_keep_rates_generalize_to_new_documents(keep_fraction):
    model, metrics = train_model(keep_fraction=keep_fraction)
    positive_scores = model.score_texts(pa.array(generate_texts(1000, 0.35, seed=1)))
    negative_scores = model.score_texts(pa.array(generate_texts(1000, 0.65, seed=1)))
    assert metrics["references_kept"] == pytest.approx(keep_fraction, abs=0.001)
    assert compute_keep_probability(positive_scores).mean() == pytest.approx(keep_fraction, abs=0.06)
    assert compute_keep_probability(negative_scores).mean() == pytest.approx(metrics["crawl_kept"], abs=0.06)
    assert metrics["auc"] > 0.95
    assert set(metrics["reference_words"][:8]) <= set(PROSE_WORDS.split())
    assert set(metrics["crawl_words"][:8]) <= set(SHOP_WORDS.split())


def test_order_batching_and_duplicates_do_not_change_the_model():
    model, metrics = train_model(limit=200)
    reversed_batches = [pa.array(POSITIVES[start : start + 50]) for start in range(550, -1, -50)]
    reordered_model, _ = training.train_model(reversed_batches * 2, [pa.array(NEGATIVES[::-1] * 3)], 0, 200)
    reseeded_model, _ = train_model(limit=200, seed=1)
    assert reordered_model.to_bytes() == model.to_bytes() != reseeded_model.to_bytes()
    assert metrics["references"] == {"read": 600, "trained": 160, "held_out": 40}


def test_a_small_class_has_the_same_total_weight_as_a_large_one():
    _, metrics = train_model(negatives=NEGATIVES[:60])
    assert metrics["crawl_kept"] < 0.2


def test_classes_that_differ_only_in_length_are_indistinguishable():
    long_texts = generate_texts(400, 0.5, length=1020)
    short_texts = generate_texts(400, 0.5, seed=1, length=255)
    with pytest.raises(CrawlmillError, match="cannot distinguish the references from the crawl"):
        train_model(long_texts, short_texts)


def test_same_language_keeps_only_negatives_in_the_language_of_the_references():
    suffix = " Die Forscher haben über die Geschichte des Dorfes geschrieben, während sie dort wohnten." * 4
    positives = [text + suffix for text in generate_texts(200, 0.1, function_words=GERMAN_WORDS)]
    negatives = [text + suffix for text in generate_texts(200, 0.3, function_words=GERMAN_WORDS)]
    model, metrics = train_model(positives, negatives + NEGATIVES, same_language=True)
    assert model.languages == ["de"]
    assert metrics["crawl"] == {"read": 800, "trained": 160, "held_out": 40}


@pytest.mark.parametrize(
    "negatives", [POSITIVES, NEGATIVES[:5] * 100, ["...", ""] * 50], ids=["positives", "duplicates", "blank"]
)
def test_too_few_distinct_documents_are_refused(negatives):
    with pytest.raises(CrawlmillError, match="at least 20 distinct crawl documents"):
        train_model(negatives=negatives)


def test_the_sections_of_a_long_text_concatenate_to_the_text():
    book = "".join(f"é{index} " for index in range(5000))
    *book_sections, last_section = sampling.split_into_sections(pa.array([book, "short"])).to_pylist()
    assert len(book_sections) == 4
    assert "".join(book_sections) == book
    assert last_section == "short"
