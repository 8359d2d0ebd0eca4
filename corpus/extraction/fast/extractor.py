"""The fast extractor's entry point."""

from collections.abc import Sequence
from typing import NamedTuple

from corpus.extraction.fast.block_features import compute_block_features
from corpus.extraction.fast.context_features import compute_first_pass_features
from corpus.extraction.fast.model import BlockClassifier, load_model
from corpus.extraction.fast.rendering import render_text
from corpus.extraction.fast.segmented_page import SegmentedPage
from corpus.extraction.fast.selection import select_blocks


class Prediction(NamedTuple):
    text: str  # "" if the page has no main text
    expected_f1: float  # the model's estimate of the accuracy of `text`


def predict_main_texts(
    pages: Sequence[SegmentedPage], model: BlockClassifier | None = None
) -> list[Prediction]:
    """Return the main text of each of `pages`. `model` defaults to the bundled weights.

    Each step runs on all pages before the next starts. Its code and weights then stay in the CPU's caches,
    which takes about half the time of running all steps on one page.
    """
    if model is None:
        model = load_model()
    text_pages = [page for page in pages if page.block_count]
    block_features = [compute_block_features(page) for page in text_pages]
    features = [
        compute_first_pass_features(page, page_features, model.linear_weights)
        for page, page_features in zip(text_pages, block_features, strict=True)
    ]
    probabilities = list(map(model.predict_probabilities, block_features, features, strict=True))
    selections = list(map(select_blocks, text_pages, block_features, features, probabilities, strict=True))
    predictions = (
        Prediction(render_text(page, selection.block_indices), selection.expected_f1)
        for page, selection in zip(text_pages, selections, strict=True)
    )
    return [next(predictions) if page.block_count else Prediction("", expected_f1=0) for page in pages]
