"""Features of a block's position in the page: its section, its template and the main text's extent.

They separate an article from what follows it, such as a list of related posts or a post's footer.
"""

import numpy as np

from corpus.extraction.fast.block_features import (
    ENDS_WITH_ELLIPSIS,
    LINK_FRACTION,
    WORD_COUNT,
    BlockFeatures,
)
from corpus.jit import jit_kernel

# Rows of the section features. A group is the blocks with one path. The trained weights depend on the order.
EARLIER_GROUP_BLOCKS = 0
REMAINING_GROUP_BLOCKS = 1
GROUP_PARENT_COUNT = 2
GROUP_MEAN_WORDS = 3
GROUP_ELLIPSIS_FRACTION = 4
GROUP_WORD_SCORE = 5
HEADING_WORD_SCORE = 6
HEADING_LINK_FRACTION = 7
HEADING_DISTANCE = 8
BLOCKS_TO_SECTION_END = 9
LABEL_SCORE = 10
PREVIOUS_WORD_SCORE = 11
NEXT_WORD_SCORE = 12
NEXT_PATH_SCORE = 13
BLOCKS_FROM_PARENT_START = 14
BLOCKS_TO_PARENT_END = 15
SECTION_FEATURE_COUNT = 16

# Rows of the extent features. The run is the range of blocks, and the main element the element, in which the
# expected content words most exceed the expected boilerplate words.
BLOCKS_FROM_RUN_START = 0
BLOCKS_TO_RUN_END = 1
WORDS_TO_RUN_END = 2
BLOCKS_FROM_MAIN_START = 3
BLOCKS_TO_MAIN_END = 4
IN_MAIN_ELEMENT = 5
PARENT_TO_MAIN_RATIO = 6
FIRST_SIBLING_PROBABILITY = 7
PREVIOUS_PARAGRAPH_PROBABILITY = 8
PREVIOUS_PARAGRAPH_DISTANCE = 9
NEXT_PARAGRAPH_PROBABILITY = 10
NEXT_PARAGRAPH_DISTANCE = 11
EXTENT_FEATURE_COUNT = 12

_MAX_LABEL_WORDS = 8  # of a block such as "Share this" or "Related posts"
_MIN_PARAGRAPH_WORDS = 15
_LABEL_DECAY = 0.9  # per block


def compute_section_features(
    block_features: BlockFeatures, is_heading: np.ndarray, word_scores: np.ndarray, path_scores: np.ndarray
) -> np.ndarray:
    """Return first-pass rows that describe each block's heading, neighbours and repetition."""
    features = np.zeros((SECTION_FEATURE_COUNT, len(is_heading)), np.float32)
    _fill_section_features(
        block_features.values,
        block_features.block_ranges,
        block_features.ancestors,
        block_features.path_groups,
        is_heading,
        word_scores,
        path_scores,
        features,
    )
    return features


def compute_extent_features(block_features: BlockFeatures, probabilities: np.ndarray) -> np.ndarray:
    """Return second-pass rows that locate each block relative to the probable main text."""
    features = np.zeros((EXTENT_FEATURE_COUNT, len(probabilities)), np.float32)
    _fill_extent_features(
        block_features.values[WORD_COUNT],
        block_features.block_ranges,
        block_features.ancestors,
        probabilities,
        features,
    )
    return features


@jit_kernel
def _fill_section_features(
    values: np.ndarray,
    block_ranges: np.ndarray,
    ancestors: np.ndarray,
    path_groups: np.ndarray,
    is_heading: np.ndarray,
    word_scores: np.ndarray,
    path_scores: np.ndarray,
    features: np.ndarray,
) -> None:
    block_count = len(is_heading)
    # By path group. Teasers and comments repeat one path under many parents; an article has one parent.
    group_sizes = np.zeros(block_count)
    group_parent_counts = np.zeros(block_count)
    group_words = np.zeros(block_count)
    group_ellipses = np.zeros(block_count)
    group_word_scores = np.zeros(block_count)
    last_parents = np.full(block_count, -1)
    for block in range(block_count):
        group = path_groups[block]
        features[EARLIER_GROUP_BLOCKS, block] = group_sizes[group]
        group_sizes[group] += 1
        group_parent_counts[group] += last_parents[group] != ancestors[block, 0]
        last_parents[group] = ancestors[block, 0]
        group_words[group] += values[WORD_COUNT, block]
        group_ellipses[group] += values[ENDS_WITH_ELLIPSIS, block]
        group_word_scores[group] += word_scores[block]

    heading = -1
    label_score = 0.0  # the decayed lowest word score of the preceding short blocks
    for block in range(block_count):
        group = path_groups[block]
        features[REMAINING_GROUP_BLOCKS, block] = group_sizes[group] - features[EARLIER_GROUP_BLOCKS, block]
        features[GROUP_PARENT_COUNT, block] = group_parent_counts[group]
        features[GROUP_MEAN_WORDS, block] = group_words[group] / group_sizes[group]
        features[GROUP_ELLIPSIS_FRACTION, block] = group_ellipses[group] / group_sizes[group]
        features[GROUP_WORD_SCORE, block] = group_word_scores[group] / group_sizes[group]
        if is_heading[block]:
            heading = block
        if heading >= 0:
            features[HEADING_WORD_SCORE, block] = word_scores[heading]
            features[HEADING_LINK_FRACTION, block] = values[LINK_FRACTION, heading]
            features[HEADING_DISTANCE, block] = block - heading
            features[BLOCKS_TO_SECTION_END, block] = block_ranges[ancestors[heading, 0], 1] - block
        features[LABEL_SCORE, block] = label_score
        label_score *= _LABEL_DECAY
        if values[WORD_COUNT, block] < _MAX_LABEL_WORDS:
            label_score = min(label_score, word_scores[block])
        features[PREVIOUS_WORD_SCORE, block] = word_scores[max(block - 1, 0)]
        features[NEXT_WORD_SCORE, block] = word_scores[min(block + 1, block_count - 1)]
        features[NEXT_PATH_SCORE, block] = path_scores[min(block + 1, block_count - 1)]
        features[BLOCKS_FROM_PARENT_START, block] = block - block_ranges[ancestors[block, 0], 0]
        features[BLOCKS_TO_PARENT_END, block] = block_ranges[ancestors[block, 0], 1] - block


@jit_kernel
def _fill_extent_features(
    word_counts: np.ndarray,
    block_ranges: np.ndarray,
    ancestors: np.ndarray,
    probabilities: np.ndarray,
    features: np.ndarray,
) -> None:
    block_count = len(probabilities)
    # A range's gain is its expected content words minus its expected boilerplate words.
    gain_sums = np.zeros(block_count + 1)
    word_sums = np.zeros(block_count + 1)
    run_start = run_end = lowest_prefix = 0
    for block in range(block_count):
        gain_sums[block + 1] = gain_sums[block] + word_counts[block] * (2 * probabilities[block] - 1)
        word_sums[block + 1] = word_sums[block] + word_counts[block]
        if gain_sums[block + 1] - gain_sums[lowest_prefix] > gain_sums[run_end] - gain_sums[run_start]:
            run_start = lowest_prefix
            run_end = block + 1
        if gain_sums[block + 1] < gain_sums[lowest_prefix]:
            lowest_prefix = block + 1
    main_start = main_end = 0
    for node in range(len(block_ranges)):
        start = block_ranges[node, 0]
        end = block_ranges[node, 1]
        if end > start and gain_sums[end] - gain_sums[start] > gain_sums[main_end] - gain_sums[main_start]:
            main_start = start
            main_end = end

    paragraph = -1
    for block in range(block_count):
        features[BLOCKS_FROM_RUN_START, block] = block - run_start
        features[BLOCKS_TO_RUN_END, block] = run_end - block
        features[WORDS_TO_RUN_END, block] = word_sums[run_end] - word_sums[block]
        features[BLOCKS_FROM_MAIN_START, block] = block - main_start
        features[BLOCKS_TO_MAIN_END, block] = main_end - block
        features[IN_MAIN_ELEMENT, block] = main_start <= block < main_end
        parent = ancestors[block, 0]
        parent_size = block_ranges[parent, 1] - block_ranges[parent, 0]
        features[PARENT_TO_MAIN_RATIO, block] = parent_size / (main_end - main_start + 1)
        features[FIRST_SIBLING_PROBABILITY, block] = probabilities[block_ranges[parent, 0]]
        if paragraph >= 0:
            features[PREVIOUS_PARAGRAPH_PROBABILITY, block] = probabilities[paragraph]
            features[PREVIOUS_PARAGRAPH_DISTANCE, block] = block - paragraph
        if word_counts[block] > _MIN_PARAGRAPH_WORDS:
            paragraph = block
    paragraph = -1
    for block in range(block_count - 1, -1, -1):
        if paragraph >= 0:
            features[NEXT_PARAGRAPH_PROBABILITY, block] = probabilities[paragraph]
            features[NEXT_PARAGRAPH_DISTANCE, block] = paragraph - block
        if word_counts[block] > _MIN_PARAGRAPH_WORDS:
            paragraph = block
