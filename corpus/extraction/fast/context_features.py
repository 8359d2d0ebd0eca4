"""The feature matrices of the two classification passes, with one row per feature and one column per block.

The first pass adds markup scores and each block's context to its own features. The second pass adds the
context of the first pass's probabilities. The trained weights depend on the order of the rows.
"""

import numpy as np

from corpus.extraction.fast.block_features import (
    ANCESTOR_COUNT,
    BLOCK_FEATURE_COUNT,
    BUCKET_COUNT,
    LINK_FRACTION,
    SENTENCE_COUNT,
    TITLE_PRECISION,
    TITLE_RECALL,
    WORD_COUNT,
    BlockFeatures,
)
from corpus.extraction.fast.section_features import compute_extent_features, compute_section_features
from corpus.extraction.fast.segmented_page import (
    CATEGORY_MASK,
    CONTAINER_NODE,
    FIRST_CONTENT_NODE,
    FIRST_TOKEN,
    PARENT,
    SegmentedPage,
)
from corpus.extraction.fast.vocabulary import CATEGORIES
from corpus.jit import jit_kernel, to_int64

LEADING_WORD_COUNT = 12  # the words of a block that the linear model scores
PATH_DECAY = 0.8  # the weight of an element's tokens relative to its child's
WINDOW_SIZES = (1, 3, 9)  # in blocks, on each side of a block
MIN_PROSE_WORDS = 9

# Columns of the linear weights: one logistic regression each.
PATH_MODEL = 0
ELEMENT_MODEL = 1
WORD_MODEL = 2
FORUM_MODEL = 3

# Rows of the markup features. They follow one row per category, which is 0 outside that category.
_CATEGORY_COUNT = len(CATEGORIES)
_IN_HEADING = list(CATEGORIES).index("heading")
_PATH_SCORE = _CATEGORY_COUNT
_WORD_SCORE = _CATEGORY_COUNT + 1
_ELEMENT_SCORE_SUM = _CATEGORY_COUNT + 2  # over the block's ancestors, like the minimum and the maximum
_ELEMENT_SCORE = _CATEGORY_COUNT + 3
_PARENT_SCORE = _CATEGORY_COUNT + 4
_MIN_WEIGHTED_SCORE = _CATEGORY_COUNT + 5  # weighted by the fraction of the page outside the element
_MAX_ELEMENT_SCORE = _CATEGORY_COUNT + 6
_DEPTH = _CATEGORY_COUNT + 7
_WEIGHTED_SCORE_SUM = _CATEGORY_COUNT + 8
_INHERITED_FEATURE_COUNT = _CATEGORY_COUNT + 9  # the rows above pass from a node to its children
_FORUM_SCORE = _CATEGORY_COUNT + 9
_CONTAINER_BLOCK_COUNT = _CATEGORY_COUNT + 10
_PAGE_WORD_COUNT = _CATEGORY_COUNT + 11
_MARKUP_FEATURE_COUNT = _CATEGORY_COUNT + 12

# Rows of the context features of a quantity, such as words of prose. A density is the quantity per word, and
# a fraction is relative to the page's total.
_ANCESTOR_DENSITIES = 0
_WINDOW_DENSITIES = _ANCESTOR_DENSITIES + ANCESTOR_COUNT  # before and after the block, for each window size
_ANCESTOR_FRACTIONS = _WINDOW_DENSITIES + 2 * len(WINDOW_SIZES)
_GROUP_DENSITY = _ANCESTOR_FRACTIONS + ANCESTOR_COUNT
_GROUP_FRACTION = _GROUP_DENSITY + 1
_PRECEDING_FRACTION = _GROUP_DENSITY + 2
_BLOCK_FRACTION = _GROUP_DENSITY + 3
_PAGE_TOTAL = _GROUP_DENSITY + 4
_PREVIOUS_QUANTITY = _GROUP_DENSITY + 5
_NEXT_QUANTITY = _GROUP_DENSITY + 6
_CONTEXT_FEATURE_COUNT = _GROUP_DENSITY + 7

# Rows of the position features. Distances are from the block that is most likely the title, and signed.
_RELATIVE_POSITION = 0
_BLOCK_DISTANCE = 1
_PROSE_DISTANCE = 2  # in words
_TITLE_SCORE = 3
_PAGE_BLOCK_COUNT = 4
_ARTICLE_PROSE_DISTANCE = 5  # in words outside comments
_POSITION_FEATURE_COUNT = 6

_TOPIC_BUCKET_COUNT = 4096

# Rows of the first-pass matrix that other modules read.
IN_TITLE = BLOCK_FEATURE_COUNT + list(CATEGORIES).index("title")
IN_HEADING = BLOCK_FEATURE_COUNT + _IN_HEADING
IN_CODE = BLOCK_FEATURE_COUNT + list(CATEGORIES).index("code")
IN_COMMENTS = BLOCK_FEATURE_COUNT + list(CATEGORIES).index("comments")
IN_ITEM = BLOCK_FEATURE_COUNT + list(CATEGORIES).index("item")
IN_RELATED = BLOCK_FEATURE_COUNT + list(CATEGORIES).index("related")
IN_SHARING = BLOCK_FEATURE_COUNT + list(CATEGORIES).index("sharing")
IN_ADVERT = BLOCK_FEATURE_COUNT + list(CATEGORIES).index("advert")
FORUM_SCORE = BLOCK_FEATURE_COUNT + _FORUM_SCORE  # the log odds that the page is a forum thread


def compute_first_pass_features(
    page: SegmentedPage, block_features: BlockFeatures, linear_weights: np.ndarray
) -> np.ndarray:
    """Return the float32 feature matrix of the first pass."""
    values = block_features.values
    markup = np.empty((_MARKUP_FEATURE_COUNT, page.block_count), np.float32)
    _fill_markup_features(
        page.blocks,
        page.nodes,
        page.tokens,
        block_features.word_buckets,
        block_features.word_offsets,
        block_features.block_ranges,
        linear_weights,
        markup,
    )

    word_counts = values[WORD_COUNT]
    link_words = word_counts * values[LINK_FRACTION]
    non_link_words = word_counts * (1 - values[LINK_FRACTION])
    prose_words = non_link_words * np.minimum(values[SENTENCE_COUNT], 1) * (word_counts > MIN_PROSE_WORDS)
    expected_content_words = non_link_words / (1 + np.exp(-markup[_PATH_SCORE] - markup[_WORD_SCORE]))
    is_heading = (markup[IN_TITLE - BLOCK_FEATURE_COUNT] > 0) | (markup[_IN_HEADING] > 0)
    position = np.empty((_POSITION_FEATURE_COUNT, page.block_count), np.float32)
    _fill_position_features(values, markup, prose_words, position)

    return np.concatenate(
        [
            values,
            markup,
            _compute_context(block_features, link_words),
            _compute_context(block_features, prose_words),
            _compute_context(block_features, expected_content_words),
            position,
            compute_section_features(block_features, is_heading, markup[_WORD_SCORE], markup[_PATH_SCORE]),
        ]
    )


def compute_second_pass_features(block_features: BlockFeatures, probabilities: np.ndarray) -> np.ndarray:
    """Return the rows that the second pass appends, given the first pass's content `probabilities`."""
    topic_scores = np.empty(len(probabilities), np.float32)
    _fill_topic_scores(block_features.word_buckets, block_features.word_offsets, probabilities, topic_scores)
    content_words = block_features.values[WORD_COUNT] * probabilities
    context = _compute_context(block_features, content_words)
    extent = compute_extent_features(block_features, probabilities)
    return np.concatenate([probabilities[np.newaxis], topic_scores[np.newaxis], context, extent])


def _compute_context(block_features: BlockFeatures, quantities: np.ndarray) -> np.ndarray:
    """Return the distribution of `quantities` over each block's ancestors, neighbours and path group."""
    word_counts = block_features.values[WORD_COUNT]
    context = np.empty((_CONTEXT_FEATURE_COUNT, len(word_counts)), np.float32)
    _fill_context_features(
        block_features.block_ranges,
        block_features.ancestors,
        block_features.path_groups,
        word_counts,
        quantities.astype(np.float32, copy=False),
        context,
    )
    return context


@jit_kernel
def _fill_position_features(
    values: np.ndarray, markup: np.ndarray, prose_words: np.ndarray, position: np.ndarray
) -> None:
    """Fill `position`. Sums are in float32, as they were when the weights were trained."""
    block_count = len(prose_words)
    title_block = 0
    title_score = prose_sum = article_sum = np.float32(0)
    for block in range(block_count):
        score = values[TITLE_PRECISION, block] * values[TITLE_RECALL, block]
        if markup[IN_TITLE - BLOCK_FEATURE_COUNT, block] > 0:
            score += np.float32(0.5) + values[TITLE_PRECISION, block]
        if score > title_score:
            title_block = block
            title_score = score
        is_comment = markup[IN_COMMENTS - BLOCK_FEATURE_COUNT, block] != 0
        article_words = np.float32(0) if is_comment else prose_words[block]
        prose_sum += prose_words[block]
        article_sum += article_words
        position[_PROSE_DISTANCE, block] = prose_sum - prose_words[block]
        position[_ARTICLE_PROSE_DISTANCE, block] = article_sum - article_words

    prose_origin = position[_PROSE_DISTANCE, title_block]
    article_origin = position[_ARTICLE_PROSE_DISTANCE, title_block]
    for block in range(block_count):
        position[_RELATIVE_POSITION, block] = block / block_count
        position[_BLOCK_DISTANCE, block] = block - title_block
        position[_PROSE_DISTANCE, block] -= prose_origin
        position[_TITLE_SCORE, block] = title_score
        position[_PAGE_BLOCK_COUNT, block] = block_count
        position[_ARTICLE_PROSE_DISTANCE, block] -= article_origin


@jit_kernel
def _fill_markup_features(
    blocks: np.ndarray,
    nodes: np.ndarray,
    tokens: np.ndarray,
    word_buckets: np.ndarray,
    word_offsets: np.ndarray,
    block_ranges: np.ndarray,
    linear_weights: np.ndarray,
    markup: np.ndarray,
) -> None:
    """Fill `markup` with the categories and linear scores of each block's ancestors and leading words."""
    block_count = len(word_offsets) - 1
    page_words = word_offsets[block_count]
    node_features = np.zeros((len(block_ranges), _INHERITED_FEATURE_COUNT), np.float32)
    seen_buckets = np.zeros(BUCKET_COUNT // 8, np.uint8)  # a bit set
    forum_score = 0.0
    distinct_token_count = 1
    for node in range(1, len(block_ranges)):
        first_token = nodes[node, FIRST_TOKEN]
        end_token = nodes[node + 1, FIRST_TOKEN]
        path_score = element_score = 0.0
        for index in range(first_token, end_token):
            bucket = np.uint64(tokens[np.uint64(index)] & (BUCKET_COUNT - 1))
            path_score += linear_weights[bucket, PATH_MODEL]
            element_score += linear_weights[bucket, ELEMENT_MODEL]
            byte_index, bit_index = bucket >> np.uint64(3), to_int64(bucket) & 7
            is_new = ~to_int64(seen_buckets[byte_index]) >> bit_index & 1  # a branch would be unpredictable
            seen_buckets[byte_index] |= 1 << bit_index
            forum_score += linear_weights[bucket, FORUM_MODEL] * is_new
            distinct_token_count += is_new
        # The classes of <html> and <body> describe the whole page, so only the forum score uses them.
        if node < FIRST_CONTENT_NODE or block_ranges[node, 1] == 0:
            continue
        path_score /= np.sqrt(end_token - first_token)
        element_score /= np.sqrt(end_token - first_token)
        node_words = word_offsets[block_ranges[node, 1]] - word_offsets[block_ranges[node, 0]]
        page_fraction = (node_words + 1) / (page_words + 1)
        weighted_score = element_score * (1 - page_fraction)

        parent = nodes[node, PARENT]
        for feature in range(_INHERITED_FEATURE_COUNT):
            node_features[node, feature] = node_features[parent, feature]
        features = node_features[node]
        for category in range(_CATEGORY_COUNT):
            if nodes[node, CATEGORY_MASK] >> category & 1:
                features[category] = 1.01 - page_fraction  # a page-wide "has-sidebar" is not a sidebar
        features[_PATH_SCORE] = PATH_DECAY * features[_PATH_SCORE] + path_score
        features[_ELEMENT_SCORE_SUM] += element_score
        features[_PARENT_SCORE] = features[_ELEMENT_SCORE]
        features[_ELEMENT_SCORE] = element_score
        features[_MIN_WEIGHTED_SCORE] = min(features[_MIN_WEIGHTED_SCORE], weighted_score)
        features[_MAX_ELEMENT_SCORE] = max(features[_MAX_ELEMENT_SCORE], element_score)
        features[_DEPTH] += 1
        features[_WEIGHTED_SCORE_SUM] += weighted_score

    for block in range(block_count):
        first_word = word_offsets[block]
        end_word = min(first_word + LEADING_WORD_COUNT, word_offsets[block + 1])
        word_score = 0.0
        for word in range(first_word, end_word):
            word_score += linear_weights[word_buckets[word], WORD_MODEL]
        node = blocks[block, CONTAINER_NODE]
        for feature in range(_INHERITED_FEATURE_COUNT):
            markup[feature, block] = node_features[node, feature]
        markup[_WORD_SCORE, block] = word_score / np.sqrt(max(end_word - first_word, 1))
        markup[_FORUM_SCORE, block] = forum_score / np.sqrt(distinct_token_count)
        markup[_CONTAINER_BLOCK_COUNT, block] = block_ranges[node, 1] - block_ranges[node, 0]
        markup[_PAGE_WORD_COUNT, block] = page_words


@jit_kernel
def _fill_context_features(
    block_ranges: np.ndarray,
    ancestors: np.ndarray,
    path_groups: np.ndarray,
    word_counts: np.ndarray,
    quantities: np.ndarray,
    context: np.ndarray,
) -> None:
    """Fill `context`, taking each range's total from prefix sums."""
    block_count = len(word_counts)
    word_sums = np.zeros(block_count + 1)
    quantity_sums = np.zeros(block_count + 1)
    group_words = np.zeros(block_count)
    group_quantities = np.zeros(block_count)
    for block in range(block_count):
        word_sums[block + 1] = word_sums[block] + word_counts[block]
        quantity_sums[block + 1] = quantity_sums[block] + quantities[block]
        group_words[path_groups[block]] += word_counts[block]
        group_quantities[path_groups[block]] += quantities[block]
    page_total = quantity_sums[block_count] + 1

    def compute_density(start: int, end: int) -> float:
        return (quantity_sums[end] - quantity_sums[start]) / (word_sums[end] - word_sums[start] + 0.1)

    for block in range(block_count):
        for level in range(ANCESTOR_COUNT):
            start = to_int64(block_ranges[ancestors[block, level], 0])
            end = to_int64(block_ranges[ancestors[block, level], 1])
            ancestor_quantity = quantity_sums[end] - quantity_sums[start]
            context[_ANCESTOR_DENSITIES + level, block] = compute_density(start, end)
            context[_ANCESTOR_FRACTIONS + level, block] = ancestor_quantity / page_total
        for index, window_size in enumerate(WINDOW_SIZES):
            row = _WINDOW_DENSITIES + 2 * index
            context[row, block] = compute_density(max(block - window_size, 0), block)
            context[row + 1, block] = compute_density(block + 1, min(block + 1 + window_size, block_count))
        group = path_groups[block]
        context[_GROUP_DENSITY, block] = group_quantities[group] / group_words[group]
        context[_GROUP_FRACTION, block] = group_quantities[group] / page_total
        context[_PRECEDING_FRACTION, block] = quantity_sums[block] / page_total
        context[_BLOCK_FRACTION, block] = quantities[block] / page_total
        context[_PAGE_TOTAL, block] = page_total
        context[_PREVIOUS_QUANTITY, block] = quantities[block - 1] if block else 0
        context[_NEXT_QUANTITY, block] = quantities[block + 1] if block + 1 < block_count else 0


@jit_kernel
def _fill_topic_scores(
    word_buckets: np.ndarray, word_offsets: np.ndarray, probabilities: np.ndarray, topic_scores: np.ndarray
) -> None:
    """Fill `topic_scores` with the mean content probability of the other occurrences of a block's words."""
    probability_sums = np.zeros(_TOPIC_BUCKET_COUNT)
    occurrence_counts = np.zeros(_TOPIC_BUCKET_COUNT)
    for block in range(len(topic_scores)):
        for word in range(word_offsets[block], word_offsets[block + 1]):
            bucket = word_buckets[word] % _TOPIC_BUCKET_COUNT
            probability_sums[bucket] += probabilities[block]
            occurrence_counts[bucket] += 1
    for block in range(len(topic_scores)):
        total = 0.0
        for word in range(word_offsets[block], word_offsets[block + 1]):
            bucket = word_buckets[word] % _TOPIC_BUCKET_COUNT
            total += (probability_sums[bucket] - probabilities[block]) / occurrence_counts[bucket]
        topic_scores[block] = total / (word_offsets[block + 1] - word_offsets[block] + 0.5)
