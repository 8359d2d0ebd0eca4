import re

import numpy as np
import pytest

from corpus.extraction.fast import BUNDLED_WEIGHTS_PATH, section_features
from corpus.extraction.fast.block_features import (
    ENDS_WITH_ELLIPSIS,
    FIRST_COPY_DISTANCE,
    LINK_FRACTION,
    SENTENCE_COUNT,
    TITLE_PRECISION,
    WORD_COUNT,
    compute_block_features,
)
from corpus.extraction.fast.context_features import compute_first_pass_features, compute_second_pass_features
from corpus.extraction.fast.model import load_model
from corpus.extraction.fast.segmentation import segment_page
from corpus.extraction.html_parser import parse_html
from corpus.words import hash_words

HTML = (
    "<title>Red fox</title><nav><a href=/>Home</a><br><a href=/>News</a></nav>"
    "<div class=post><div><h1>Red fox</h1><p>It runs, far. It hides.<p>狐，跑。<p>It runs, far. It hides."
    "</div></div><footer>Year 2020</footer>"
)


@pytest.fixture(scope="module")
def page():
    return segment_page(parse_html(HTML.encode(), "utf-8"))


@pytest.fixture(scope="module")
def block_features(page):
    return compute_block_features(page)


def test_counts_match_a_reference_implementation(page, block_features):
    texts = page.get_block_texts().to_pylist()
    values = block_features.values
    word_counts = np.diff(hash_words(page.get_block_texts()).offsets)
    assert values[WORD_COUNT].astype(int).tolist() == word_counts.tolist()
    assert values[SENTENCE_COUNT].tolist() == [len(re.findall("[.!?。]", text)) for text in texts]
    assert values[FIRST_COPY_DISTANCE].tolist() == [
        index - texts.index(text) for index, text in enumerate(texts)
    ]
    assert values[TITLE_PRECISION].nonzero()[0].tolist() == [2]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("More…", True),
        ("More...", True),
        ("More […]", True),
        ("More.", False),
        ("КОНЕЦ", False),
        ("そして", False),
    ],
)
def test_only_an_ellipsis_sets_the_ellipsis_feature(text, expected):
    page = segment_page(parse_html(text.encode(), "utf-8"))
    assert compute_block_features(page).values[ENDS_WITH_ELLIPSIS].tolist() == [expected]


def test_extent_features_locate_the_most_probable_run_and_element(block_features):
    probabilities = np.array([0, 0, 0.4, 1, 1, 1, 0], np.float32)
    features = section_features.compute_extent_features(block_features, probabilities)
    assert features[section_features.BLOCKS_FROM_RUN_START].tolist() == [-3, -2, -1, 0, 1, 2, 3]
    assert features[section_features.IN_MAIN_ELEMENT].tolist() == [0, 0, 1, 1, 1, 1, 0]


def test_blocks_are_grouped_by_path_and_by_nearest_ancestor(block_features):
    assert block_features.path_groups.tolist() == [0, 0, 2, 3, 3, 3, 6]
    ancestor_ranges = block_features.block_ranges[block_features.ancestors[:, 0]]
    assert ancestor_ranges.tolist() == [[0, 2]] * 2 + [[2, 6]] * 4 + [[0, 7]]


def test_second_pass_features_match_a_reference_implementation(block_features):
    word_counts = block_features.values[WORD_COUNT]
    probabilities = np.linspace(0.1, 0.9, 7, dtype=np.float32)
    content_words = word_counts * probabilities
    _, topic_scores, *context = compute_second_pass_features(block_features, probabilities)
    offsets = block_features.word_offsets
    words_by_block = np.split(block_features.word_buckets[: offsets[-1]], offsets[1:-1])
    for block, words in enumerate(words_by_block):
        ranges = [slice(*block_features.block_ranges[node]) for node in block_features.ancestors[block]]
        for window_size in (1, 3, 9):
            ranges.append(slice(max(block - window_size, 0), block))
            ranges.append(slice(block + 1, block + 1 + window_size))
        densities = [content_words[blocks].sum() / (word_counts[blocks].sum() + 0.1) for blocks in ranges]
        assert [row[block] for row in context[: len(ranges)]] == pytest.approx(densities, abs=1e-5)

        total = 0
        for word in words:
            counts_by_block = [(other_words == word).sum() for other_words in words_by_block]
            occurrences = np.repeat(probabilities, counts_by_block)
            total += (occurrences.sum() - probabilities[block]) / len(occurrences)
        assert topic_scores[block] == pytest.approx(total / (len(words) + 0.5), abs=1e-5)


def test_the_bundled_weights_are_small_and_index_only_existing_features(page, block_features):
    model = load_model()
    first_pass_count = len(compute_first_pass_features(page, block_features, model.linear_weights))
    second_pass_count = len(
        compute_second_pass_features(block_features, block_features.values[LINK_FRACTION])
    )
    assert model.first_forest.feature_indices.max() < first_pass_count
    assert (
        first_pass_count <= model.second_forest.feature_indices.max() < first_pass_count + second_pass_count
    )
    assert BUNDLED_WEIGHTS_PATH.stat().st_size < 3_000_000
