"""Kernels that correct the set of kept blocks from the page's structure. Each updates `is_kept` in place.

The model is trained on words, so it gives little weight to short blocks that the text around them needs.
"""

import numpy as np

from corpus.extraction.fast.block_features import LINE_BREAK_COUNT, LINK_FRACTION, SENTENCE_COUNT, WORD_COUNT
from corpus.extraction.fast.context_features import (
    IN_CODE,
    IN_COMMENTS,
    IN_HEADING,
    IN_ITEM,
    IN_RELATED,
    IN_SHARING,
    IN_TITLE,
)
from corpus.extraction.fast.segmented_page import PARENT, ROW_NODE, TEXT_START
from corpus.jit import jit_kernel, to_int64

MAX_TEXT_LINK_FRACTION = 0.5
MIN_SENTENCE_WORDS = 5
MAX_INTRODUCED_BLOCKS = 20  # of a list after a colon
MAX_GAP_BLOCKS = 2
MIN_KEPT_TABLE_FRACTION = 0.6  # of words
MAX_HEADING_WORDS = 25
# Of the page's words, so that a "related" element is not a page wrapper. It is float32, like the features.
MIN_PROMOTION_OUTSIDE_FRACTION = np.float32(0.3)

MIN_PARAGRAPH_WORDS = 15
MAX_PARAGRAPH_LINK_FRACTION = 0.3
MIN_ARTICLE_WORDS = 40
MIN_HEADLINE_WORDS = 3
MIN_HEADLINE_LINK_FRACTION = 0.8
MIN_HEADLINE_COUNT = 3
MAX_HEADLINE_COUNT = 100  # a longer list is the content of an index page
MAX_LABEL_WORDS = 6

_DOLLAR_SIGN, _BACKSLASH, _COLON = b"$\\:"


@jit_kernel
def _is_formula(block_text: np.ndarray) -> bool:
    """Return whether `block_text` is a formula, or contains one with a TeX command."""
    dollar_count = 0
    for offset in range(len(block_text)):
        dollar_count += block_text[offset] == _DOLLAR_SIGN
        if block_text[offset] == _BACKSLASH and dollar_count % 2:
            return True
    return len(block_text) > len("$$") and block_text[0] == block_text[-1] == _DOLLAR_SIGN


@jit_kernel
def keep_code_and_formulas(
    is_kept: np.ndarray, text: np.ndarray, blocks: np.ndarray, features: np.ndarray, path_groups: np.ndarray
) -> None:
    """Keep a formula or code after kept text, and multi-line code with the path of other kept code."""
    has_kept_code = np.zeros(len(is_kept), np.bool_)  # by path group
    for block in range(1, len(is_kept)):
        is_code = features[IN_CODE, block] > 0 and features[LINK_FRACTION, block] == 0
        if is_kept[block - 1] and not is_kept[block]:
            block_text = text[blocks[block, TEXT_START] : blocks[block + 1, TEXT_START]]
            is_kept[block] = is_code or _is_formula(block_text)
        if is_code and features[LINE_BREAK_COUNT, block] > 0:
            is_kept[block] |= has_kept_code[path_groups[block]]
            has_kept_code[path_groups[block]] = is_kept[block]


@jit_kernel
def keep_enclosed_blocks(
    is_kept: np.ndarray, features: np.ndarray, parents: np.ndarray, path_groups: np.ndarray
) -> None:
    """Keep a list item between two kept ones, and a sentence in a short gap next to a kept sibling."""
    previous = -1
    for block in range(len(is_kept)):
        if not is_kept[block]:
            continue
        if previous >= 0 and block - previous - 1 <= MAX_GAP_BLOCKS:
            for gap in range(previous + 1, block):
                has_same_path = path_groups[previous] == path_groups[gap] == path_groups[block]
                is_item = has_same_path and block - previous == 2 and features[IN_ITEM, gap] > 0
                is_sibling = (path_groups[gap], parents[gap]) in (
                    (path_groups[previous], parents[previous]),
                    (path_groups[block], parents[block]),
                )
                is_text = features[LINK_FRACTION, gap] < MAX_TEXT_LINK_FRACTION
                is_sentence = is_text and features[WORD_COUNT, gap] > MIN_SENTENCE_WORDS
                is_kept[gap] = is_item or (is_sibling and is_sentence)
        previous = block


@jit_kernel
def keep_introduced_lists(
    is_kept: np.ndarray,
    text: np.ndarray,
    blocks: np.ndarray,
    features: np.ndarray,
    parents: np.ndarray,
    block_ranges: np.ndarray,
) -> None:
    """Keep a short list that follows a kept sentence which ends with a colon."""
    for block in range(1, len(is_kept)):
        if is_kept[block] or not is_kept[block - 1] or features[IN_ITEM, block] == 0:
            continue
        follows_colon = text[blocks[block, TEXT_START] - 1] == _COLON
        follows_sentence = features[WORD_COUNT, block - 1] > MIN_SENTENCE_WORDS
        end = block_ranges[parents[block], 1]
        is_short_list = block_ranges[parents[block], 0] == block and end - block <= MAX_INTRODUCED_BLOCKS
        if follows_colon and follows_sentence and is_short_list:
            for item in range(block, end):
                is_kept[item] = True


@jit_kernel
def keep_whole_tables(
    is_kept: np.ndarray, blocks: np.ndarray, nodes: np.ndarray, features: np.ndarray
) -> None:
    """Keep every cell of a row with a kept cell, and every row of a table that is mostly kept."""
    has_kept_cell = np.zeros(len(nodes), np.bool_)  # by row node
    kept_words = np.zeros(len(nodes))  # by table node, like `total_words`
    total_words = np.zeros(len(nodes))
    for block in range(len(is_kept)):
        row = blocks[block, ROW_NODE]
        if row:
            table = nodes[nodes[row, PARENT], PARENT]  # above the row group
            has_kept_cell[row] |= is_kept[block]
            kept_words[table] += features[WORD_COUNT, block] * is_kept[block]
            total_words[table] += features[WORD_COUNT, block]
    for block in range(len(is_kept)):
        row = blocks[block, ROW_NODE]
        if row:
            table = nodes[nodes[row, PARENT], PARENT]
            is_mostly_kept = kept_words[table] > MIN_KEPT_TABLE_FRACTION * total_words[table]
            is_kept[block] = has_kept_cell[row] or is_mostly_kept


@jit_kernel
def keep_section_headings(is_kept: np.ndarray, features: np.ndarray) -> None:
    """Keep each heading inside the text that is directly followed by kept text."""
    first_block = 0
    while first_block < len(is_kept) and not is_kept[first_block]:
        first_block += 1
    for block in range(len(is_kept) - 2, first_block, -1):
        is_heading = features[IN_HEADING, block] > 0 and features[WORD_COUNT, block] < MAX_HEADING_WORDS
        precedes_text = is_kept[block + 1] and features[LINK_FRACTION, block + 1] <= MAX_TEXT_LINK_FRACTION
        promotion_fraction = max(features[IN_RELATED, block], features[IN_SHARING, block])
        is_boilerplate = (
            promotion_fraction > MIN_PROMOTION_OUTSIDE_FRACTION or features[IN_COMMENTS, block] > 0
        )
        if is_heading and precedes_text and not is_boilerplate:
            is_kept[block] = True


@jit_kernel
def drop_headline_lists(
    is_kept: np.ndarray,
    blocks: np.ndarray,
    features: np.ndarray,
    parents: np.ndarray,
    block_ranges: np.ndarray,
    path_groups: np.ndarray,
) -> None:
    """Drop runs of links outside the article, which is the element with the most words in paragraphs.

    Beside a short article they are a large part of the page, so the model takes them for a listing's content.
    """
    paragraph_words = np.zeros(len(block_ranges))  # by node
    article = 0
    for block in range(len(is_kept)):
        is_prose = (
            features[LINK_FRACTION, block] < MAX_PARAGRAPH_LINK_FRACTION
            and features[SENTENCE_COUNT, block] > 0
        )
        if is_kept[block] and is_prose and features[WORD_COUNT, block] > MIN_PARAGRAPH_WORDS:
            paragraph_words[parents[block]] += features[WORD_COUNT, block]
            if paragraph_words[parents[block]] > paragraph_words[article]:
                article = to_int64(parents[block])
    if paragraph_words[article] < MIN_ARTICLE_WORDS:
        return

    is_headline = np.zeros(len(is_kept), np.bool_)
    adjacent_pair_counts = np.zeros(len(is_kept), np.int64)  # by path group
    previous = 0
    for block in range(len(is_kept)):
        if not is_kept[block]:
            continue
        is_headline[block] = (
            features[LINK_FRACTION, block] > MIN_HEADLINE_LINK_FRACTION
            and features[WORD_COUNT, block] > MIN_HEADLINE_WORDS
            and features[IN_TITLE, block] == 0
            and blocks[block, ROW_NODE] == 0
            and not block_ranges[article, 0] <= block < block_ranges[article, 1]
        )
        if previous < block and is_headline[previous] and is_headline[block]:
            adjacent_pair_counts[path_groups[block]] += path_groups[previous] == path_groups[block]
        previous = block
    for block in range(len(is_kept)):
        headline_count = adjacent_pair_counts[path_groups[block]] + 1
        if is_headline[block] and MIN_HEADLINE_COUNT <= headline_count <= MAX_HEADLINE_COUNT:
            is_kept[block] = False


@jit_kernel
def drop_trailing_labels(
    is_kept: np.ndarray, text: np.ndarray, blocks: np.ndarray, features: np.ndarray
) -> None:
    """Drop the short headings and labels, such as "See also:", at the end of an article."""
    kept_words = 0.0
    for block in range(len(is_kept)):
        kept_words += features[WORD_COUNT, block] * is_kept[block]
    for block in range(len(is_kept) - 1, 0, -1):
        if not is_kept[block]:
            continue
        is_label = features[IN_HEADING, block] > 0 or text[blocks[block + 1, TEXT_START] - 1] == _COLON
        is_prose = blocks[block, ROW_NODE] == 0 and features[IN_CODE, block] == 0
        kept_words -= features[WORD_COUNT, block]
        is_short = features[WORD_COUNT, block] < MAX_LABEL_WORDS
        if not (is_label and is_prose and is_short and kept_words >= MIN_ARTICLE_WORDS):
            return
        is_kept[block] = False
