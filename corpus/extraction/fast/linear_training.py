"""Fits the block classifier's four logistic regressions over hashed tokens and words."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from corpus.extraction.fast.block_features import BUCKET_COUNT
from corpus.extraction.fast.context_features import (
    ELEMENT_MODEL,
    FORUM_MODEL,
    LEADING_WORD_COUNT,
    PATH_DECAY,
    PATH_MODEL,
    WORD_MODEL,
)
from corpus.extraction.fast.labels import TrainingExample
from corpus.extraction.fast.segmented_page import CONTAINER_NODE, FIRST_CONTENT_NODE, FIRST_TOKEN, PARENT

# scikit-learn's alpha, by column of the linear weights.
L2_PENALTIES = {PATH_MODEL: 1 / 3, ELEMENT_MODEL: 1 / 3, WORD_MODEL: 1 / 3, FORUM_MODEL: 1 / 30}
MIN_HOSTS_PER_BUCKET = 3  # a token or word that occurs on fewer hosts gets a weight of 0


class LinearSamples(NamedTuple):
    """One page's training samples for one regression."""

    host: str
    inputs: sparse.csr_matrix
    targets: np.ndarray
    sample_weights: np.ndarray


def build_linear_samples(example: TrainingExample, sample_weights: np.ndarray) -> dict[int, LinearSamples]:
    """Return the samples for each column of the linear weights. Blocks with a weight of 0 are excluded."""
    page = example.page
    blocks = np.flatnonzero(sample_weights)
    is_content = example.is_content[blocks]
    block_weights = np.sqrt(sample_weights[blocks]) / 5
    node_inputs = _build_sparse_rows(page.tokens, page.nodes[:, FIRST_TOKEN])

    # A block's path is the decayed sum of its ancestors' tokens.
    ancestors_by_level = _list_ancestors(page.nodes, page.blocks[blocks, CONTAINER_NODE])
    levels, samples = np.nonzero(ancestors_by_level >= FIRST_CONTENT_NODE)
    ancestors = ancestors_by_level[levels, samples]
    decays = sparse.csr_matrix((PATH_DECAY**levels, (samples, ancestors)), (len(blocks), page.node_count))

    # An element is content if most of the weight of its blocks is.
    total_weights = np.bincount(ancestors, block_weights[samples], page.node_count)
    content_weights = np.bincount(ancestors, (block_weights * is_content)[samples], page.node_count)
    elements = np.flatnonzero(total_weights)
    is_content_element = content_weights[elements] > total_weights[elements] / 2
    element_weights = np.sqrt(total_weights[elements]) / 10

    word_buckets = example.block_features.word_buckets
    word_offsets = example.block_features.word_offsets
    leading_words = [
        word_buckets[word_offsets[block] : word_offsets[block + 1]][:LEADING_WORD_COUNT] for block in blocks
    ]
    word_inputs = _build_sparse_rows(np.concatenate(leading_words), np.cumsum([0, *map(len, leading_words)]))

    distinct_tokens = np.unique(page.tokens % BUCKET_COUNT)
    page_inputs = _build_sparse_rows(distinct_tokens, np.array([0, len(distinct_tokens)]))
    is_forum = np.array([bool(example.is_forum)])
    page_weight = np.array([float(example.is_forum is not None)])

    host = example.host
    return {
        PATH_MODEL: LinearSamples(host, decays @ node_inputs, is_content, block_weights),
        ELEMENT_MODEL: LinearSamples(host, node_inputs[elements], is_content_element, element_weights),
        WORD_MODEL: LinearSamples(host, word_inputs, is_content, block_weights),
        FORUM_MODEL: LinearSamples(host, page_inputs, is_forum, page_weight),
    }


def fit_linear_weights(page_samples: Sequence[dict[int, LinearSamples]]) -> np.ndarray:
    """Return float32 weights with one column per regression, rounded to the precision that is saved."""
    weights = np.zeros((BUCKET_COUNT, len(L2_PENALTIES)), np.float16)
    for column, penalty in L2_PENALTIES.items():
        weights[:, column] = _fit_regression([samples[column] for samples in page_samples], penalty)
    return weights.astype(np.float32)


def _build_sparse_rows(hashes: np.ndarray, offsets: np.ndarray) -> sparse.csr_matrix:
    """Return a bag-of-buckets row for each range of `hashes`, scaled by 1 / sqrt(the range's length)."""
    lengths = np.diff(offsets)
    values = np.repeat(1 / np.sqrt(np.maximum(lengths, 1)), lengths)
    return sparse.csr_matrix(
        (values, hashes % BUCKET_COUNT, offsets), (len(lengths), BUCKET_COUNT), np.float32
    )


def _list_ancestors(nodes: np.ndarray, start_nodes: np.ndarray) -> np.ndarray:
    """Return a matrix whose row k is the k-th ancestor of each of `start_nodes`, up to <body>."""
    levels = []
    current_nodes = start_nodes
    while (current_nodes >= FIRST_CONTENT_NODE).any():
        levels.append(current_nodes)
        current_nodes = nodes[current_nodes, PARENT]
    return np.array(levels, np.int64).reshape(len(levels), len(start_nodes))


def _fit_regression(pages: Sequence[LinearSamples], penalty: float) -> np.ndarray:
    """Return a weight for each bucket."""
    buckets_by_host: dict[str, list[np.ndarray]] = defaultdict(list)
    for page in pages:
        buckets_by_host[page.host].append(page.inputs.indices)
    distinct_buckets = [np.unique(np.concatenate(buckets)) for buckets in buckets_by_host.values()]
    host_counts = np.bincount(np.concatenate(distinct_buckets))
    common_buckets = np.flatnonzero(host_counts >= MIN_HOSTS_PER_BUCKET)

    weights = np.zeros(BUCKET_COUNT)
    targets = np.concatenate([page.targets for page in pages])
    if targets.any() and len(common_buckets):  # the pages may include no forum, or have no word in common
        inputs = sparse.vstack([page.inputs for page in pages], "csr")[:, common_buckets]
        sample_weights = np.concatenate([page.sample_weights for page in pages])
        regression = LogisticRegression(alpha=penalty, tol=1e-3, max_iter=300)
        weights[common_buckets] = regression.fit(inputs, targets, sample_weights).coef_[0]
    return weights
