"""Extracts the main text of a parsed page with the configured extractor."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import turbohtml

from corpus.extraction import trafilatura_extractor
from corpus.extraction.fast import BUNDLED_WEIGHTS_PATH
from corpus.extraction.fast.extractor import predict_main_texts
from corpus.extraction.fast.model import BlockClassifier
from corpus.extraction.fast.segmentation import segment_page
from corpus.extraction.fast.segmented_page import SegmentedPage
from corpus.extraction.normalization.rules import normalize_document

MIN_EXPECTED_F1 = 0.4  # below this, "auto" runs trafilatura; 0.5 scores the same and sends it twice the pages
# In elements that contain text. On larger pages trafilatura would add an eighth to the total run time,
# and less than 0.001 to the mean F1.
MAX_FALLBACK_NODES = 600
MIN_MENU_LINES = 10
MAX_MENU_LINE_BYTES = 20  # on average


class Extraction(NamedTuple):
    text: str  # "" if the page has no main text
    extractor: str  # the one that produced `text`: "fast" or "trafilatura"


class PreparedPage(NamedTuple):
    """The input of each extractor that may run on a page, or None for one that does not."""

    segmented_page: SegmentedPage | None  # for "fast"
    document: turbohtml.Document | None  # for "trafilatura"


def prepare_page(document: turbohtml.Document, extractor: str) -> PreparedPage:
    """Normalize `document` in place, and return the input of `extract_prepared_pages`."""
    normalize_document(document)
    if extractor == "trafilatura":
        return PreparedPage(None, document)
    segmented_page = segment_page(document)
    allows_fallback = extractor == "auto" and segmented_page.node_count <= MAX_FALLBACK_NODES
    return PreparedPage(segmented_page, document if allows_fallback else None)


def extract_prepared_pages(
    pages: Sequence[PreparedPage], model: BlockClassifier | None = None
) -> list[Extraction]:
    """Return the main text of each of `pages`. `model` defaults to the bundled weights."""
    segmented_pages = [page.segmented_page for page in pages if page.segmented_page]
    predictions = iter(predict_main_texts(segmented_pages, model))
    extractions = []
    for page in pages:
        prediction = next(predictions) if page.segmented_page else None
        text = ""
        if page.document and (prediction is None or prediction.expected_f1 < MIN_EXPECTED_F1):
            text = trafilatura_extractor.extract_main_text(page.document)
        if prediction is None or (text and not _is_menu(text)):
            extractions.append(Extraction(text, "trafilatura"))
        else:
            extractions.append(Extraction(prediction.text, "fast"))
    return extractions


def _is_menu(text: str) -> bool:
    """Return whether `text` is only short lines, which trafilatura writes if it finds no main text."""
    line_count = text.count("\n") + 1
    return line_count >= MIN_MENU_LINES and len(text.encode()) < MAX_MENU_LINE_BYTES * line_count


def run_extractor(
    document: turbohtml.Document, extractor: str, model: BlockClassifier | None = None
) -> Extraction:
    """Normalize `document` in place and extract its main text. `model` defaults to the bundled weights."""
    return extract_prepared_pages([prepare_page(document, extractor)], model)[0]


def extract_text(document: turbohtml.Document, extractor: str) -> str:
    """Return the main text, or "" if there is none. Mutates `document`, so read its metadata first."""
    return run_extractor(document, extractor).text


def get_extractor_cache_key(extractor: str) -> str:
    """Return a key that covers the name of `extractor` and the contents of the weights that it reads."""
    if extractor == "trafilatura":
        return extractor
    checksum = hashlib.sha256(BUNDLED_WEIGHTS_PATH.read_bytes()).hexdigest()
    return f"{extractor}:{checksum}"
