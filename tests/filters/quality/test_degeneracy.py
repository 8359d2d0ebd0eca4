import random
import tomllib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from corpus import words
from filters.quality import bundled, classifier, degeneracy, training
from filters.quality.selection import compute_keep_probability
from jobs import sample
from tests.support.synthetic_text import generate_texts

SAMPLE_PAGES = tomllib.loads(Path(sample.__file__).with_name("pages.toml").read_text())["pages"]
PROSE_TEXTS = [page["text"] for page in SAMPLE_PAGES if page["expected_outcome"] == "kept"]


def shuffle_words(text):
    tokens = text.split()
    random.Random(0).shuffle(tokens)
    return " ".join(tokens)


def generate_ordered_texts(count, topic, seed=0):
    """Return texts of a Markov chain in which each of 200 words has 20 successors."""
    rng = random.Random(f"{topic}{seed}")
    steps = (np.cumsum(rng.choices(range(1, 21), k=120)) % 200 for _ in range(count))
    return [" ".join(f"w{state}" for state in states) + f" {topic}" for states in steps]


def compute_keep_rate(model, texts):
    return compute_keep_probability(model.score_texts(pa.array(texts))).mean()


@pytest.mark.parametrize("name", ["webtext", "dclm"])
@pytest.mark.parametrize(
    "degenerate",
    [
        pytest.param(lambda text: f"{text.partition('. ')[0]}. " * 300, id="repeated_sentence"),
        pytest.param(lambda text: text.splitlines(keepends=True)[0] * 3, id="repeated_paragraph"),
        pytest.param(lambda text: text * 2, id="repeated_text"),
        pytest.param(lambda text: "".join(f"{index} {text[:90]}\n" for index in range(40)), id="template"),
        pytest.param(shuffle_words, id="shuffled_words"),
        pytest.param(lambda text: " ".join(sorted(text.split())), id="sorted_words"),
        pytest.param(lambda text: ", ".join(word for word in text.split() if len(word) > 6), id="keywords"),
    ],
)
def test_bundled_models_keep_prose_and_reject_its_degenerate_forms(name, degenerate):
    model = classifier.load_model(bundled.BUNDLED_MODEL_PATHS[name].read_bytes(), name)
    assert compute_keep_rate(model, PROSE_TEXTS) > 0.8
    assert compute_keep_rate(model, list(map(degenerate, PROSE_TEXTS))) < 0.05


def test_repetition_is_measured_within_each_text():
    texts = pa.array(["a b c d e f g h"] * 2 + ["a b c d e f a b c d e f", "a a a a a a a a a a", "a", ""])
    assert degeneracy.measure_repetition(words.hash_words(texts)).tolist() == [0, 0, 0.5, 0.9, 0, 0]


def test_a_trained_model_learns_the_word_order_of_its_references():
    positives = pa.array(generate_ordered_texts(800, "river"))
    negatives = pa.array(generate_ordered_texts(800, "casino"))
    trained_model, metrics = training.train_model([positives], [negatives], 0, 1000)
    model = classifier.load_model(trained_model.to_bytes(), "m")
    texts = generate_ordered_texts(300, "river", seed=1)
    assert model.score_texts(pa.array(texts)).tolist() == trained_model.score_texts(pa.array(texts)).tolist()
    assert compute_keep_rate(model, texts) == pytest.approx(0.8, abs=0.1)
    assert compute_keep_rate(model, list(map(shuffle_words, texts))) < 0.01
    assert compute_keep_rate(model, [text * 3 for text in texts]) < 0.01
    assert metrics["shuffled_kept"] < 0.01


def test_repetitive_references_without_word_order_are_not_penalized():
    positives = pa.array([f"{text} " * 4 for text in generate_texts(600, 0.2)])
    model, metrics = training.train_model(
        [positives], [pa.array(generate_texts(600, 0.8))], 0, 1000, False, 0.99
    )
    assert metrics["references_kept"] == pytest.approx(0.99, abs=0.001)
    assert model.penalty.max_repetition >= 0.75
    assert not model.penalty.order_weights.any()
