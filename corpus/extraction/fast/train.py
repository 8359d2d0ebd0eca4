"""Fits the fast extractor to labelled pages: `python -m corpus.extraction.fast.train PAGES_DIRECTORY`."""

import argparse
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from corpus.errors import CrawlmillError
from corpus.extraction.fast import BUNDLED_WEIGHTS_PATH
from corpus.extraction.fast.context_features import compute_first_pass_features, compute_second_pass_features
from corpus.extraction.fast.labels import TrainingExample, build_examples, read_labelled_pages
from corpus.extraction.fast.linear_training import build_linear_samples, fit_linear_weights
from corpus.extraction.fast.model import (
    LEAF_COUNT,
    MIN_SECOND_PASS_PROBABILITY,
    TREE_DEPTH,
    BlockClassifier,
    Forest,
    save_model,
)

FOLD_COUNT = 3
MIN_HOST_COUNT = 30
SAMPLED_BLOCKS_PER_PAGE = 100  # in expectation, with probability proportional to the sample weight
MAX_PAGE_WEIGHT = 4  # the sum of one page's sample weights
FIRST_PASS_TREE_COUNT = 60
SECOND_PASS_TREE_COUNT = 180


class TreeSamples(NamedTuple):
    """One page's training samples for a forest."""

    features: np.ndarray  # one column per block
    is_content: np.ndarray
    sample_weights: np.ndarray  # 0 excludes the block


def assign_fold(host: str, fold_count: int, salt: str) -> int:
    """Return the cross-validation fold of `host`. Each `salt` gives a different assignment."""
    return zlib.crc32(f"{host} {salt}".encode()) % fold_count


def fit_model(examples: Sequence[TrainingExample]) -> BlockClassifier:
    """Return a model fitted by stacking.

    Each stage trains on the previous stage's out-of-fold predictions, with folds by host, because hosts are
    unseen at inference time too.
    """
    host_count = len({example.host for example in examples})
    if host_count < MIN_HOST_COUNT:
        raise CrawlmillError(
            f"The labelled pages come from {host_count} sites. Provide pages from at least {MIN_HOST_COUNT}."
        )
    rng = np.random.default_rng(0)
    sample_weights = [_subsample_blocks(example, rng) for example in examples]
    folds = [assign_fold(example.host, FOLD_COUNT, "stages") for example in examples]

    def exclude_fold[Item](items: list[Item], held_out_fold: int) -> list[Item]:
        return [item for item, fold in zip(items, folds, strict=True) if fold != held_out_fold]

    linear_samples = list(map(build_linear_samples, examples, sample_weights, strict=True))
    fold_weights = [fit_linear_weights(exclude_fold(linear_samples, fold)) for fold in range(FOLD_COUNT)]

    tree_samples = []
    for example, weights, fold in zip(examples, sample_weights, folds, strict=True):
        features = compute_first_pass_features(example.page, example.block_features, fold_weights[fold])
        tree_samples.append(TreeSamples(features, example.is_content, weights))
    first_forest = fit_forest(tree_samples, FIRST_PASS_TREE_COUNT)
    fold_forests = [
        fit_forest(exclude_fold(tree_samples, fold), FIRST_PASS_TREE_COUNT) for fold in range(FOLD_COUNT)
    ]

    for index, example in enumerate(examples):  # in place, to free each first-pass matrix
        tree_samples[index] = _add_second_pass(tree_samples[index], example, fold_forests[folds[index]])
    second_forest = fit_forest(tree_samples, SECOND_PASS_TREE_COUNT)
    return BlockClassifier(fit_linear_weights(linear_samples), first_forest, second_forest)


def _subsample_blocks(example: TrainingExample, rng: np.random.Generator) -> np.ndarray:
    """Return each block's importance-sampling weight, which is 0 if the block is not sampled."""
    total_weight = example.sample_weights.sum()
    probabilities = np.minimum(SAMPLED_BLOCKS_PER_PAGE * example.sample_weights / total_weight, 1)
    capped_weights = example.sample_weights / max(total_weight / MAX_PAGE_WEIGHT, 1)
    is_sampled = rng.random(len(probabilities)) < probabilities
    return capped_weights / probabilities * is_sampled


def _add_second_pass(samples: TreeSamples, example: TrainingExample, first_forest: Forest) -> TreeSamples:
    """Return `samples` with the second pass's features, excluding the blocks that would skip that pass."""
    probabilities = first_forest.predict_probabilities(samples.features)
    second_pass_features = compute_second_pass_features(example.block_features, probabilities)
    return samples._replace(
        features=np.concatenate([samples.features, second_pass_features]),
        sample_weights=samples.sample_weights * (probabilities > MIN_SECOND_PASS_PROBABILITY),
    )


def fit_forest(pages: Sequence[TreeSamples], tree_count: int) -> Forest:
    """Return `tree_count` gradient-boosted trees fitted to the blocks that have a positive weight."""
    inputs = np.concatenate([page.features.T[page.sample_weights > 0] for page in pages])
    targets = np.concatenate([page.is_content[page.sample_weights > 0] for page in pages])
    sample_weights = np.concatenate([page.sample_weights[page.sample_weights > 0] for page in pages])
    booster = HistGradientBoostingClassifier(
        learning_rate=9 / tree_count,
        max_iter=tree_count,
        max_depth=TREE_DEPTH,
        max_leaf_nodes=40,
        min_samples_leaf=60,
        l2_regularization=30,
        max_features=0.3,
        max_bins=63,
        early_stopping=False,
        random_state=0,
    )
    return flatten_trees(booster.fit(inputs, targets, sample_weights / sample_weights.mean()))


def flatten_trees(booster: HistGradientBoostingClassifier) -> Forest:
    """Return scikit-learn's trees as perfect trees. A shallow leaf is copied to every path below it."""
    shape = (len(booster._predictors), LEAF_COUNT)
    forest = Forest(np.zeros(shape, np.uint8), np.zeros(shape, np.float32), np.zeros(shape, np.float32))
    for tree, (predictor,) in enumerate(booster._predictors):
        level = predictor.nodes[:1]
        for depth in range(TREE_DEPTH):
            heap_indices = slice(1 << depth, 2 << depth)
            forest.feature_indices[tree, heap_indices] = level["feature_idx"]
            forest.thresholds[tree, heap_indices] = _round_down_to_float32(level["num_threshold"])
            children = predictor.nodes[np.stack([level["left"], level["right"]], axis=1)]
            level = np.where(level["is_leaf"][:, np.newaxis], level[:, np.newaxis], children).ravel()
        forest.leaf_values[tree] = level["value"]
    forest.leaf_values[0] += booster._baseline_prediction.item()
    return forest


def _round_down_to_float32(thresholds: np.ndarray) -> np.ndarray:
    """Return float32 thresholds that split float32 features exactly as the float64 `thresholds` do."""
    rounded = thresholds.astype(np.float32)
    return np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit the fast extractor's weights to labelled pages.")
    parser.add_argument("pages", type=Path, help="a directory of Parquet files; see docs/extractor.md")
    parser.add_argument("--out", type=Path, default=BUNDLED_WEIGHTS_PATH, help="default: the bundled weights")
    options = parser.parse_args()
    try:
        examples = [
            example for page in read_labelled_pages(options.pages) for example in build_examples(page)
        ]
        with threadpool_limits(1):  # a fixed summation order makes the weights reproducible
            save_model(fit_model(examples), options.out)
    except CrawlmillError as error:
        sys.exit(str(error))
    print(f"Fitted to {len(examples):,} pages and augmented copies: {options.out}")


if __name__ == "__main__":
    main()
