"""Reads labelled pages and converts their page-level ground truth into block-level training labels."""

import dataclasses
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tldextract

from corpus.errors import CrawlmillError
from corpus.extraction.fast.block_features import (
    BUCKET_COUNT,
    WORD_COUNT,
    BlockFeatures,
    compute_block_features,
)
from corpus.extraction.fast.segmentation import segment_page
from corpus.extraction.fast.segmented_page import SegmentedPage
from corpus.extraction.html_parser import HtmlLimitError, parse_html
from corpus.extraction.normalization.rules import normalize_document
from corpus.extraction.text import extract_text
from corpus.jit import HASH_MULTIPLIER
from corpus.words import hash_words

NGRAM_SIZE = 4
MIN_CONTENT_OVERLAP = 0.5
MIN_SNIPPET_WEIGHT = 0.05
MAX_SAMPLE_WEIGHT = 0.3

_NEIGHBOUR_RADIUS = 3  # in blocks
_NGRAMS_PER_COPY_ESTIMATE = 9
_READ_BATCH_ROWS = 64
_LIST_NUMBER_PATTERN = r"(?m)^[ -]*(?:[0-9]+|[a-z])\. "
# A ground truth in Markdown has HTML tags for its complex tables.
_TABLE_TAG = re.compile(r"</?(?:table|tbody|thead|tr|td|th|p|br|strong|b|span|div|sup|sub)\b[^<>]*>")

# The labelled pages are recent and mostly English. These rewrites imitate older and non-English markup.
_REMOVE_SEMANTIC_NAMES = [
    (rb"\s(?:class|id|role|itemprop)=", b" x="),
    (rb"(</?)(?:article|main|nav|aside|header|footer|section)\b", rb"\1div"),
]
_USE_LINE_BREAKS = [
    (rb"</(?:p|h[1-6])>", b"<br><br>"),
    (rb"</li>", b"<br>"),
    (rb"</?(?:p|h[1-6]|li|ul|ol)\b[^>]*>", b""),
]
# By the page's checksum modulo _AUGMENTATION_MODULUS, so one page in three is augmented.
_AUGMENTATIONS = {0: _REMOVE_SEMANTIC_NAMES, 1: _REMOVE_SEMANTIC_NAMES + _USE_LINE_BREAKS}
_AUGMENTATION_MODULUS = 6

_split_domain = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)  # uses its bundled suffix list


@dataclasses.dataclass(frozen=True)
class LabelledPage:
    """One row of a training file, whose columns docs/extractor.md describes."""

    html: bytes
    host: str  # the registered domain, because a site's subdomains share templates
    dataset: str = ""  # the file's name without its extension
    url: str | None = None
    truth: str | None = None
    must_have: Sequence[str] = ()
    must_not_have: Sequence[str] = ()
    page_type: str | None = None

    @property
    def is_labelled(self) -> bool:
        return bool(self.truth or self.must_have)


class TrainingExample(NamedTuple):
    host: str
    is_forum: bool | None  # None if the page type is unknown
    page: SegmentedPage
    block_features: BlockFeatures
    is_content: np.ndarray  # by block
    sample_weights: np.ndarray  # by block: approximately the F1 that the page loses if it is misclassified


def read_labelled_pages(directory: Path) -> Iterator[LabelledPage]:
    """Yield the rows of every Parquet file in `directory`."""
    paths = sorted(directory.glob("*.parquet"))
    if not paths:
        raise CrawlmillError(f"{directory} contains no .parquet file. Pass a directory of labelled pages.")
    for path in paths:
        try:
            parquet_file = pq.ParquetFile(path)
        except pa.ArrowInvalid as error:
            raise CrawlmillError(f"{path} is truncated or is not a Parquet file. Regenerate it.") from error
        if not {"url", "html"} <= set(parquet_file.schema_arrow.names):
            raise CrawlmillError(f"{path} is not a table of pages. It needs the columns url and html.")
        for batch in parquet_file.iter_batches(_READ_BATCH_ROWS):
            for row in batch.to_pylist():
                yield LabelledPage(
                    html=row["html"],
                    host=_get_registered_domain(row["url"] or "") or path.stem,
                    dataset=path.stem,
                    url=row["url"],
                    truth=_remove_table_markup(row.get("truth")),
                    must_have=row.get("must_have") or (),
                    must_not_have=row.get("must_not_have") or (),
                    page_type=row.get("page_type"),
                )


def _remove_table_markup(truth: str | None) -> str | None:
    return _TABLE_TAG.sub(" ", truth) if truth and "<table>" in truth else truth


def _get_registered_domain(url: str) -> str:
    """Return the registered domain, or the whole host name if it has no public suffix."""
    parts = _split_domain(url.lower())
    return parts.top_domain_under_public_suffix or ".".join(filter(None, [parts.subdomain, parts.domain]))


def hash_ngrams(word_hashes: np.ndarray) -> np.ndarray:
    """Return a hash for each word 4-gram, or a single hash if there are one to three words."""
    ngram_count = max(len(word_hashes) - NGRAM_SIZE + 1, min(len(word_hashes), 1))
    ngram_hashes = np.zeros(ngram_count, np.uint64)
    for offset in range(min(NGRAM_SIZE, len(word_hashes))):
        ngram_hashes = ngram_hashes * HASH_MULTIPLIER + word_hashes[offset : offset + ngram_count]
    return ngram_hashes


def build_examples(labelled_page: LabelledPage) -> list[TrainingExample]:
    """Return the page's example, then any augmented copy. The list is empty if the page is unusable."""
    if not labelled_page.is_labelled:
        return []
    try:
        # A page that has only snippets uses trafilatura's text, which the snippets then correct.
        truth = labelled_page.truth or extract_text(parse_html(labelled_page.html, None), "trafilatura")
        examples = [_build_example(labelled_page, truth), _build_augmented_example(labelled_page, truth)]
    except HtmlLimitError:
        return []
    return [example for example in examples if example is not None]


def _build_augmented_example(labelled_page: LabelledPage, truth: str) -> TrainingExample | None:
    """Return a copy with its semantic names and words hidden, or None if the page is not sampled."""
    html = labelled_page.html
    rewrites = _AUGMENTATIONS.get(zlib.crc32(html) % _AUGMENTATION_MODULUS)
    if rewrites is None:
        return None
    for pattern, replacement in rewrites:
        html = re.sub(pattern, replacement, html)
    example = _build_example(dataclasses.replace(labelled_page, html=html, page_type=None), truth)
    if example is None:
        return None
    unknown_words = (example.block_features.word_buckets + 1) % BUCKET_COUNT
    return example._replace(block_features=example.block_features._replace(word_buckets=unknown_words))


def _build_example(labelled_page: LabelledPage, truth: str) -> TrainingExample | None:
    """Return the page's labelled blocks, or None if its HTML lacks most of `truth`."""
    document = parse_html(labelled_page.html, None)
    normalize_document(document)
    page = segment_page(document)
    if page.block_count == 0:
        return None
    block_features = compute_block_features(page)
    is_content = compute_overlap(page.get_block_texts(), truth) > MIN_CONTENT_OVERLAP
    word_counts = block_features.values[WORD_COUNT]
    content_words = word_counts[is_content].sum()
    sample_weights = (word_counts + 4) / (content_words + 100)  # smoothed for short blocks and pages
    if not labelled_page.truth:
        sample_weights /= 2  # trafilatura's labels are less reliable
        _apply_snippets(labelled_page, page, is_content, sample_weights)
    elif content_words < len(_hash_text(truth)) / 2:
        return None  # scripts generated the text
    return TrainingExample(
        host=labelled_page.host,
        is_forum=labelled_page.page_type == "forum" if labelled_page.page_type else None,
        page=page,
        block_features=block_features,
        is_content=is_content,
        sample_weights=np.minimum(sample_weights, MAX_SAMPLE_WEIGHT),
    )


def _apply_snippets(
    labelled_page: LabelledPage, page: SegmentedPage, is_content: np.ndarray, sample_weights: np.ndarray
) -> None:
    """Override `is_content` and raise `sample_weights` for each block that contains a labelled snippet."""
    for block, block_text in enumerate(page.get_block_texts().to_pylist()):
        normalized_text = " ".join(block_text.split())
        for snippets, label in [(labelled_page.must_not_have, False), (labelled_page.must_have, True)]:
            if any(snippet in normalized_text for snippet in snippets):
                is_content[block] = label
                sample_weights[block] = max(2 * sample_weights[block], MIN_SNIPPET_WEIGHT)


def _hash_text(text: str) -> np.ndarray:
    return hash_words(pa.array([text])).hashes


def compute_overlap(block_texts: pa.Array, truth: str) -> np.ndarray:
    """Return the fraction of each block's words that are covered by a 4-gram of `truth`.

    If the page repeats a block more often than `truth` does, the copies with the least content around them
    get 0.
    """
    # Ground truths differ on whether they have list numbers, so these are ignored on both sides.
    words = hash_words(pc.replace_substring_regex(block_texts, _LIST_NUMBER_PATTERN, ""))
    if len(words.hashes) < NGRAM_SIZE:
        return np.zeros(len(block_texts))
    truth_ngrams = hash_ngrams(_hash_text(re.sub(_LIST_NUMBER_PATTERN, "", truth)))
    word_counts = np.diff(words.offsets)
    starts_match = np.isin(hash_ngrams(words.hashes), truth_ngrams)
    is_covered = np.convolve(starts_match, np.ones(NGRAM_SIZE)) > 0
    covered_sums = np.concatenate([[0], np.cumsum(is_covered)])
    overlaps = np.diff(covered_sums[words.offsets]) / np.maximum(word_counts, 1)

    blocks_by_words: dict[bytes, list[int]] = defaultdict(list)
    for block in np.flatnonzero((overlaps > MIN_CONTENT_OVERLAP) & (word_counts >= NGRAM_SIZE)).tolist():
        block_words = words.hashes[words.offsets[block] : words.offsets[block + 1]]
        blocks_by_words[block_words.tobytes()].append(block)
    window = np.ones(2 * _NEIGHBOUR_RADIUS + 1)
    nearby_content = np.convolve(overlaps * np.sqrt(word_counts), window)[
        _NEIGHBOUR_RADIUS:-_NEIGHBOUR_RADIUS
    ]
    for word_bytes, copies in blocks_by_words.items():
        if len(copies) > 1:
            expected_count = _estimate_copy_count(np.frombuffer(word_bytes, np.uint64), truth_ngrams)
            ranked_copies = sorted(copies, key=lambda block: -nearby_content[block])
            overlaps[ranked_copies[expected_count:]] = 0
    return overlaps


def _estimate_copy_count(word_hashes: np.ndarray, truth_ngrams: np.ndarray) -> int:
    """Return how often the truth contains a block (at least 1): the median count of its first 4-grams."""
    ngrams = hash_ngrams(word_hashes)[:_NGRAMS_PER_COPY_ESTIMATE]
    counts = [(truth_ngrams == ngram).sum() for ngram in ngrams]
    return max(int(np.median(counts)), 1)
