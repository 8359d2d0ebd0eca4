"""The block classifier: linear weights for markup tokens and words, then two passes of boosted trees."""

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from corpus.extraction.fast import BUNDLED_WEIGHTS_PATH
from corpus.extraction.fast.block_features import BlockFeatures
from corpus.extraction.fast.context_features import compute_second_pass_features
from corpus.jit import jit_kernel

TREE_DEPTH = 6
LEAF_COUNT = 1 << TREE_DEPTH
MIN_SECOND_PASS_PROBABILITY = 0.02  # a block at or below this keeps its first-pass probability

_SIMD_DEPTH = 4  # below this many levels, a level has too many nodes to evaluate them all


class Forest(NamedTuple):
    """Perfect binary trees in heap order, one per row.

    The root is node 1. Node n leads to 2n + 1 if its feature exceeds its threshold, and otherwise to 2n.
    """

    feature_indices: np.ndarray  # uint8
    thresholds: np.ndarray  # float32
    leaf_values: np.ndarray  # float32 log odds, summed over the trees

    def predict_probabilities(self, features: np.ndarray) -> np.ndarray:
        """Return the content probability for each column of `features`."""
        log_odds = np.zeros(features.shape[1], np.float32)
        _add_leaf_values(*self, np.ascontiguousarray(features), log_odds)
        return 1 / (1 + np.exp(-log_odds))


class BlockClassifier(NamedTuple):
    linear_weights: np.ndarray  # one row per hash bucket, one column per linear model
    first_forest: Forest
    second_forest: Forest

    def predict_probabilities(
        self, block_features: BlockFeatures, first_pass_features: np.ndarray
    ) -> np.ndarray:
        """Return each block's content probability after both passes."""
        probabilities = self.first_forest.predict_probabilities(first_pass_features)
        candidates = (probabilities > MIN_SECOND_PASS_PROBABILITY).nonzero()[0]
        second_pass_features = compute_second_pass_features(block_features, probabilities)
        first_row_count = len(first_pass_features)
        features = np.empty((first_row_count + len(second_pass_features), len(candidates)), np.float32)
        _copy_columns(first_pass_features, candidates, features[:first_row_count])
        _copy_columns(second_pass_features, candidates, features[first_row_count:])
        probabilities[candidates] = self.second_forest.predict_probabilities(features)
        return probabilities


def save_model(model: BlockClassifier, path: Path) -> None:
    """Write `model` as an .npz file, with the linear weights rounded to float16."""
    linear_weights = model.linear_weights.astype(np.float16)
    np.savez_compressed(path, linear_weights, *model.first_forest, *model.second_forest)


@functools.cache
def load_model(path: Path = BUNDLED_WEIGHTS_PATH) -> BlockClassifier:
    """Return the model that `save_model` wrote to `path`."""
    with np.load(path) as arrays:
        linear_weights, *forest_arrays = arrays.values()
    arrays_per_forest = len(Forest._fields)
    return BlockClassifier(
        linear_weights=linear_weights.astype(np.float32),
        first_forest=Forest(*forest_arrays[:arrays_per_forest]),
        second_forest=Forest(*forest_arrays[arrays_per_forest:]),
    )


@jit_kernel
def _copy_columns(source: np.ndarray, columns: np.ndarray, destination: np.ndarray) -> None:
    """Fill `destination` with source[:, columns], which NumPy gathers several times slower."""
    for row in range(len(source)):
        for index in range(len(columns)):
            destination[row, index] = source[row, np.uint64(columns[index])]


@jit_kernel
def _add_leaf_values(
    feature_indices: np.ndarray,
    thresholds: np.ndarray,
    leaf_values: np.ndarray,
    features: np.ndarray,
    log_odds: np.ndarray,
) -> None:
    """Add each tree's prediction to `log_odds`.

    The inner loops run over blocks, without branches or data dependencies. In the first _SIMD_DEPTH levels,
    every node is evaluated for every block, because those loops vectorize.
    """
    block_count = len(log_odds)
    nodes = np.zeros(block_count, np.uint32)
    comparisons = np.zeros(block_count, np.uint32)  # bit n is set if node n's feature exceeds its threshold
    for tree in range(len(leaf_values)):
        tree_features = feature_indices[tree]
        tree_thresholds = thresholds[tree]
        for block in range(block_count):
            comparisons[block] = 0
        for top_node in range(1, 1 << _SIMD_DEPTH):
            feature = tree_features[top_node]
            threshold = tree_thresholds[top_node]
            bit = np.uint32(1 << top_node)
            for block in range(block_count):
                comparisons[block] |= bit if features[feature, block] > threshold else np.uint32(0)
        for block in range(block_count):
            node = np.uint32(1)  # Numba widens each result to 64 bits, which would halve the SIMD lanes
            for _ in range(_SIMD_DEPTH):
                node = np.uint32(node + node + (np.uint32(comparisons[block] >> node) & np.uint32(1)))
            nodes[block] = node
        for _ in range(TREE_DEPTH - _SIMD_DEPTH):
            for block in range(block_count):
                node = nodes[block]
                nodes[block] = node + node + (features[tree_features[node], block] > tree_thresholds[node])
        for block in range(block_count):
            log_odds[block] += leaf_values[tree, nodes[block] & np.uint32(LEAF_COUNT - 1)]
