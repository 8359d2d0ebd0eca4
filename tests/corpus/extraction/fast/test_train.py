import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from corpus.errors import CrawlmillError
from corpus.extraction.fast import train
from corpus.extraction.fast.block_features import WORD_COUNT
from corpus.extraction.fast.labels import LabelledPage, build_examples, compute_overlap, read_labelled_pages
from corpus.extraction.fast.model import TREE_DEPTH, load_model
from corpus.extraction.html_parser import parse_html
from corpus.extraction.text import extract_text, run_extractor


@pytest.fixture(autouse=True)
def single_thread():
    with threadpool_limits(1):
        yield


def generate_row(site_index):
    """Return a labelled page in which only a class name distinguishes content from boilerplate."""
    rng = np.random.default_rng(site_index)
    texts = [" ".join(f"w{word}" for word in rng.integers(10**6, size=20)) for _ in range(12)]
    is_content = rng.permutation(12) < 6
    class_names = np.where(is_content, "positive", "negative")
    html = "".join(f"<p class={name}>{text}" for name, text in zip(class_names, texts, strict=True))
    return {
        "url": f"http://{site_index}.example/",
        "html": html.encode(),
        "truth": "\n".join(np.array(texts)[is_content]),
    }


def run_training(monkeypatch, directory, rows):
    pq.write_table(pa.Table.from_pylist(rows), directory / "pages.parquet")
    monkeypatch.setattr("sys.argv", ["train", str(directory), "--out", str(directory / "weights.npz")])
    train.main()
    return load_model(directory / "weights.npz")


def test_a_trained_model_generalizes_to_an_unseen_site(monkeypatch, tmp_path):
    model = run_training(monkeypatch, tmp_path, [generate_row(index) for index in range(60)])
    unseen_row = generate_row(99)
    assert run_extractor(parse_html(unseen_row["html"], None), "fast", model).text == unseen_row["truth"]


def test_too_few_sites_are_rejected_and_no_weights_are_written(monkeypatch, tmp_path):
    with pytest.raises(SystemExit, match="2 sites"):
        run_training(monkeypatch, tmp_path, [generate_row(0), generate_row(1)])
    assert not (tmp_path / "weights.npz").exists()


def test_a_directory_without_valid_pages_is_rejected(tmp_path):
    with pytest.raises(CrawlmillError, match=r"no \.parquet"):
        next(read_labelled_pages(tmp_path))
    pq.write_table(pa.table({"text": ["a"]}), tmp_path / "a.parquet")
    with pytest.raises(CrawlmillError, match="url and html"):
        next(read_labelled_pages(tmp_path))
    (tmp_path / "a.parquet").write_text("truncated")
    with pytest.raises(CrawlmillError, match=r"a\.parquet"):
        next(read_labelled_pages(tmp_path))


def test_pages_are_grouped_by_registered_domain(tmp_path):
    hosts_by_url = {
        "https://News.Example.com/a": "example.com",
        "https://www.example.co.uk/": "example.co.uk",
        "https://www.abc.de/": "abc.de",
        "http://site.example/": "site.example",
        None: "dataset",
    }
    rows = [{"url": url, "html": b""} for url in hosts_by_url]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "dataset.parquet")
    assert {page.url: page.host for page in read_labelled_pages(tmp_path)} == hosts_by_url


def test_flattened_trees_predict_the_same_probabilities_as_scikit_learn():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(2000, 5)).astype(np.float32)
    targets = inputs[:, 0] * inputs[:, 1] + rng.normal(size=2000) > 0.5
    booster = HistGradientBoostingClassifier(max_iter=20, max_depth=TREE_DEPTH).fit(inputs, targets)
    expected = booster.predict_proba(inputs)[:, 1]
    assert train.flatten_trees(booster).predict_probabilities(inputs.T) == pytest.approx(expected, abs=1e-5)


def test_of_two_identical_blocks_the_one_next_to_content_is_labelled_content():
    html = (
        b"<p>One two three four five<p>Home<p>a<p>b<p>c<h2>Notes</h2><p>One two three four five<p>six seven"
    )
    truth = "Notes. One two three four five six seven"
    example, *_ = build_examples(LabelledPage(html=html, host="a", truth=truth))
    assert example.is_content.tolist() == [False] * 5 + [True] * 3


def test_list_numbers_do_not_affect_the_labels():
    html = b"<p>Home<p>Pack these things for the trip:<ol><li>Dry socks<li>A lamp</ol>"
    for items in ["Dry socks\nA lamp", "1. Dry socks\n2. A lamp"]:
        truth = f"Pack these things for the trip:\n{items}"
        example, *_ = build_examples(LabelledPage(html=html, host="a", truth=truth))
        assert example.is_content.tolist() == [False, True, True, True]


def test_the_bundled_weights_match_the_current_features(data):
    rows = pq.read_table(data / "pages" / "magic-html.parquet").to_pylist()[::4]
    f1_scores = []
    for row in rows:
        for example in build_examples(LabelledPage(html=row["html"], host="", truth=row["truth"]))[:1]:
            text = extract_text(parse_html(row["html"], None), "fast")
            word_counts = example.block_features.values[WORD_COUNT]
            is_kept = compute_overlap(example.page.get_block_texts(), text) > 0.5
            true_positives = word_counts[is_kept & example.is_content].sum()
            f1_scores.append(2 * true_positives / (word_counts @ is_kept + word_counts @ example.is_content))
    assert np.mean(f1_scores) > 0.85
