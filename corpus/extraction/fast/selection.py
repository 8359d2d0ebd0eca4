"""Post-processing rules that turn the blocks' content probabilities into the set of kept blocks."""

from typing import NamedTuple

import numpy as np

from corpus.extraction.fast import structure_rules
from corpus.extraction.fast.block_features import (
    FIRST_COPY_DISTANCE,
    LINK_FRACTION,
    WORD_COUNT,
    BlockFeatures,
)
from corpus.extraction.fast.context_features import (
    FORUM_SCORE,
    IN_ADVERT,
    IN_CODE,
    IN_COMMENTS,
    IN_RELATED,
    IN_TITLE,
)
from corpus.extraction.fast.segmented_page import ROW_NODE, SegmentedPage
from corpus.extraction.fast.vocabulary import hash_class_name
from corpus.jit import jit_kernel

MIN_THRESHOLD = 0.2
MAX_THRESHOLD = 0.55
THRESHOLD_TO_F1_RATIO = 0.6  # a block raises the expected F1 above a ratio of 0.5; this adds a 20% margin

# The thresholds that kernels compare with features are float32, like the features.
MIN_RELATED_PROBABILITY = np.float32(0.7)  # for a block in an element named "related", "popular" or similar
MIN_ADVERT_OUTSIDE_FRACTION = np.float32(0.95)
MAX_ADVERT_LABEL_WORDS = 4

MIN_ARTICLE_WORDS = 50  # the content that must precede comments for them to be dropped
# An opinion column can also have the class "comment", but it is a large, high-probability part of its page.
MIN_COLUMN_PROBABILITY = 0.9
MIN_COLUMN_PAGE_FRACTION = 0.3
# A blog post with many comments resembles a forum thread, so blog markup raises the required forum score.
# So does an article that is much longer than its comments.
MIN_FORUM_SCORE = 0
MIN_FORUM_SCORE_ON_BLOGS = 2.5
MIN_ARTICLE_TO_COMMENTS_RATIO = 3
_BLOG_CLASS_NAMES = ["entry-content", "hentry", "commentlist", "pingback"]
_BLOG_TOKENS = np.array([hash_class_name(name) for name in _BLOG_CLASS_NAMES], np.uint32)

MIN_DUPLICATE_WORDS = 15
MIN_REPEATED_TITLE_WORDS = 3
MAX_MENU_LINK_WORDS = 5
MIN_MENU_LINK_FRACTION = np.float32(0.8)


class Selection(NamedTuple):
    block_indices: np.ndarray  # ascending
    expected_f1: float  # over words, if the model's probabilities are calibrated


def select_blocks(
    page: SegmentedPage, block_features: BlockFeatures, features: np.ndarray, probabilities: np.ndarray
) -> Selection:
    """Return the blocks to keep. `features` is the first pass's matrix."""
    word_counts = features[WORD_COUNT]
    row_nodes = page.blocks[:-1, ROW_NODE]

    probabilities = _suppress_comments(page, features, probabilities)
    probabilities = _suppress_promotions(features, probabilities)
    probabilities = _average_table_rows(row_nodes, word_counts, probabilities)
    expected_f1 = _compute_expected_f1(probabilities, word_counts)
    is_kept = probabilities > min(max(THRESHOLD_TO_F1_RATIO * expected_f1, MIN_THRESHOLD), MAX_THRESHOLD)

    parents = block_features.ancestors[:, 0].copy()  # contiguous, so that each kernel has one signature
    path_groups = block_features.path_groups
    block_ranges = block_features.block_ranges
    structure_rules.drop_headline_lists(is_kept, page.blocks, features, parents, block_ranges, path_groups)
    structure_rules.keep_code_and_formulas(is_kept, page.text, page.blocks, features, path_groups)
    structure_rules.keep_enclosed_blocks(is_kept, features, parents, path_groups)
    structure_rules.keep_whole_tables(is_kept, page.blocks, page.nodes, features)
    structure_rules.keep_section_headings(is_kept, features)
    _drop_duplicates(is_kept, page.blocks, features, path_groups)
    _trim_menu_links(is_kept, page.blocks, features)
    structure_rules.keep_introduced_lists(is_kept, page.text, page.blocks, features, parents, block_ranges)
    structure_rules.drop_trailing_labels(is_kept, page.text, page.blocks, features)
    return Selection(is_kept.nonzero()[0], expected_f1)


def _suppress_comments(page: SegmentedPage, features: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return `probabilities` with 0 for the comments below an article. A forum's posts are unchanged."""
    is_comment = features[IN_COMMENTS] > 0
    if not is_comment.any():
        return probabilities
    article_words = features[WORD_COUNT] * (probabilities > MAX_THRESHOLD) * ~is_comment
    comment_words = features[WORD_COUNT] @ is_comment
    is_mostly_article = article_words.sum() > MIN_ARTICLE_TO_COMMENTS_RATIO * comment_words
    is_blog = is_mostly_article or (page.tokens == _BLOG_TOKENS[:, np.newaxis]).any()
    if features[FORUM_SCORE, 0] >= (MIN_FORUM_SCORE_ON_BLOGS if is_blog else MIN_FORUM_SCORE):
        return probabilities
    is_below_article = np.cumsum(article_words) > MIN_ARTICLE_WORDS
    is_large = features[IN_COMMENTS] < 1 - MIN_COLUMN_PAGE_FRACTION
    is_opinion_column = is_large & (probabilities > MIN_COLUMN_PROBABILITY)
    return np.where(is_comment & is_below_article & ~is_opinion_column, 0, probabilities)


@jit_kernel
def _suppress_promotions(features: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return `probabilities` with 0 for uncertain blocks in related lists, and for adverts' labels."""
    suppressed = probabilities.copy()
    for block in range(len(probabilities)):
        is_related = features[IN_RELATED, block] > structure_rules.MIN_PROMOTION_OUTSIDE_FRACTION
        is_uncertain = probabilities[block] < MIN_RELATED_PROBABILITY
        is_advert = features[IN_ADVERT, block] > MIN_ADVERT_OUTSIDE_FRACTION
        is_label = features[WORD_COUNT, block] < MAX_ADVERT_LABEL_WORDS
        if (is_related and is_uncertain) or (is_advert and is_label):
            suppressed[block] = 0
    return suppressed


def _average_table_rows(
    row_nodes: np.ndarray, word_counts: np.ndarray, probabilities: np.ndarray
) -> np.ndarray:
    """Return `probabilities` with each table cell set to its row's mean, so that rows are kept intact."""
    if not row_nodes.any():
        return probabilities
    row_content_words = np.bincount(row_nodes, probabilities * word_counts)[row_nodes]
    row_words = np.bincount(row_nodes, word_counts)[row_nodes]
    return np.where(row_nodes, row_content_words / row_words, probabilities)


def _compute_expected_f1(probabilities: np.ndarray, word_counts: np.ndarray) -> float:
    """Return the page's expected F1 at the best probability threshold."""
    order = (-probabilities).argsort(kind="stable")
    true_positives = (probabilities * word_counts)[order].cumsum()
    selected_words = word_counts[order].cumsum()
    return float((2 * true_positives / (selected_words + true_positives[-1])).max())


@jit_kernel
def _drop_duplicates(
    is_kept: np.ndarray, blocks: np.ndarray, features: np.ndarray, path_groups: np.ndarray
) -> None:
    """Clear `is_kept` for long blocks that repeat a kept block under a different element path.

    This drops pull quotes and copies for small screens. A refrain has the same path, so it is kept.
    A short block, such as a title, is dropped only if it directly follows its copy.
    """
    kept_paths = np.full(len(is_kept), -1)  # by first copy
    previous_first_copy = previous_path = -1
    for block in range(len(is_kept)):
        if not is_kept[block]:
            continue
        first_copy = block - int(features[FIRST_COPY_DISTANCE, block])
        path = path_groups[block]
        word_count = features[WORD_COUNT, block]
        is_prose = blocks[block, ROW_NODE] == 0 and features[IN_CODE, block] == 0
        if is_prose and word_count > MIN_DUPLICATE_WORDS:
            if kept_paths[first_copy] < 0:
                kept_paths[first_copy] = path
            elif kept_paths[first_copy] != path:
                is_kept[block] = False
                continue
        follows_copy = first_copy == previous_first_copy and path != previous_path
        if follows_copy and is_prose and word_count > MIN_REPEATED_TITLE_WORDS:
            is_kept[block] = False
        previous_first_copy = first_copy
        previous_path = path


@jit_kernel
def _trim_menu_links(is_kept: np.ndarray, blocks: np.ndarray, features: np.ndarray) -> None:
    """Clear `is_kept` for the short links before and after the text, unless the page is mostly links."""
    menu_words = text_words = 0.0
    first_text_block = len(is_kept)
    last_text_block = 0
    for block in range(len(is_kept)):
        if not is_kept[block]:
            continue
        word_count = features[WORD_COUNT, block]
        is_link = features[LINK_FRACTION, block] > MIN_MENU_LINK_FRACTION
        is_cell_or_title = blocks[block, ROW_NODE] > 0 or features[IN_TITLE, block] != 0
        if is_link and word_count < MAX_MENU_LINK_WORDS and not is_cell_or_title:
            menu_words += word_count
        else:
            text_words += word_count
            first_text_block = min(first_text_block, block)
            last_text_block = block
    if text_words > menu_words:
        is_kept[:first_text_block] = False
        is_kept[last_text_block + 1 :] = False
