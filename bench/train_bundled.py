"""Trains the bundled quality models.

    python bench/train_bundled.py DATA_DIRECTORY [--model NAME] [--out DIRECTORY]

The model cards in filters/quality/models list the data. bench/classifier.py evaluates on the test split,
which this script never uses.
"""

import argparse
import dataclasses
import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from quality_data import Dataset, load_dataset

from corpus import words
from filters.quality import features, training
from filters.quality.bundled import MODEL_DIRECTORY
from filters.quality.classifier import QualityModel

SEED = 0
CLASS_WEIGHT = 10_000  # the sum of each class's sample weights, which sets the L2 penalty's relative strength
OPENINGS = "Crawl openings"
OPENING_WORDS = range(100, 220)  # the usual lengths of the crawl openings
NON_PROSE_SOURCES = (OPENINGS, "Whole pages", "Commercial pages")
WORD_ORDER_PASSAGES = 3  # per document


class SourceMix(NamedTuple):
    fraction: float  # of its class's weight
    max_passages: int  # per document


@dataclasses.dataclass(frozen=True)
class Regression:
    fraction: float  # of the model, whose weights are the mean of its regressions' standardized weights
    positives: dict[str, SourceMix]
    negatives: dict[str, SourceMix]


@dataclasses.dataclass(frozen=True)
class ModelRecipe:
    regressions: list[Regression]
    calibration_source: str
    keep_fraction: float


class WeightedPassages(NamedTuple):
    passages: list[bytes]
    weights: np.ndarray


RECIPES = {
    "webtext": ModelRecipe(
        regressions=[
            Regression(
                fraction=0.75,
                positives={
                    "WebText": SourceMix(0.25, 4),
                    "OpenWebText": SourceMix(0.1, 4),
                    "OpenWebText2": SourceMix(0.1, 4),
                    "Wikipedia": SourceMix(0.04, 2),
                    "Books": SourceMix(0.01, 1),
                    "DCLM-baseline": SourceMix(0.5, 8),
                },
                negatives={
                    OPENINGS: SourceMix(0.8, 1),
                    "Whole pages": SourceMix(0.05, 4),
                    "Commercial pages": SourceMix(0.15, 4),
                },
            ),
            # The first regression can separate most openings by their menus. This one has no openings.
            Regression(
                fraction=0.25,
                positives={
                    "WebText": SourceMix(0.22, 2),
                    "OpenWebText": SourceMix(0.15, 2),
                    "OpenWebText2": SourceMix(0.15, 2),
                    "Wikipedia": SourceMix(0.07, 1),
                    "Books": SourceMix(0.04, 1),
                    "DCLM-baseline": SourceMix(0.37, 2),
                },
                negatives={"Whole pages": SourceMix(0.5, 4), "Commercial pages": SourceMix(0.5, 4)},
            ),
        ],
        calibration_source="WebText",
        keep_fraction=0.78,
    ),
    "dclm": ModelRecipe(
        regressions=[
            Regression(
                fraction=1,
                positives={"DCLM-baseline": SourceMix(0.95, 30), "Wikipedia": SourceMix(0.05, 1)},
                negatives={"FineWeb": SourceMix(1, 6)},
            )
        ],
        calibration_source="DCLM-baseline",
        keep_fraction=training.DEFAULT_KEEP_FRACTION,
    ),
}


def sample_passages(texts: list[str], max_passages: int, crop: bool = False) -> WeightedPassages:
    """Return up to `max_passages` random passages of each text. With `crop`, they are as long as openings.

    The passages of one text are correlated, so their total weight is the square root of their count.
    """
    rng = np.random.default_rng(SEED)
    word_hashes = words.hash_words(pa.array(texts), positions=True)
    passages = []
    weights = []
    for text, (first_word, stop_word) in zip(texts, itertools.pairwise(word_hashes.offsets), strict=True):
        encoded_text = text.encode()
        word_count = stop_word - first_word
        passage_count = features.count_passages(word_count)
        indices = rng.permutation(passage_count)[:max_passages]
        for index in indices:
            start = first_word + index * word_count // passage_count
            stop = first_word + (index + 1) * word_count // passage_count
            if crop:
                stop = min(stop, start + rng.integers(OPENING_WORDS.start, OPENING_WORDS.stop))
            passages.append(encoded_text[word_hashes.starts[start] : word_hashes.ends[stop - 1]])
            weights.append(len(indices) ** -0.5)
    return WeightedPassages(passages, np.array(weights))


def sample_class(dataset: Dataset, mixes: dict[str, SourceMix], crop: bool) -> WeightedPassages:
    passages = []
    weights = []
    for source, mix in mixes.items():
        sample = sample_passages(dataset.training[source], mix.max_passages, crop and source != OPENINGS)
        passages += sample.passages
        weights.append(sample.weights * (CLASS_WEIGHT * mix.fraction / sample.weights.sum()))
    return WeightedPassages(passages, np.concatenate(weights))


def train_bundled_model(dataset: Dataset, recipe: ModelRecipe, prose_passages: list[bytes]) -> QualityModel:
    calibration_texts = pa.array(dataset.validation[recipe.calibration_source])
    mean_weights = np.zeros(features.BUCKET_COUNT)
    for regression in recipe.regressions:
        crop = OPENINGS in regression.negatives  # otherwise the model would learn that negatives are shorter
        positives = sample_class(dataset, regression.positives, crop)
        negatives = sample_class(dataset, regression.negatives, crop)
        sample_weights = np.concatenate([positives.weights, negatives.weights])
        weights = training.fit_weights(positives.passages, negatives.passages, sample_weights)
        margins = features.compute_margins(calibration_texts, weights)
        mean_weights += weights * (regression.fraction / margins.std())
    weights = training.quantize_weights(mean_weights)
    return training.calibrate_model(
        weights, ["en"], prose_passages, calibration_texts, recipe.keep_fraction, SEED
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", choices=RECIPES, action="append", help="by default all")
    parser.add_argument("--out", type=Path, default=MODEL_DIRECTORY)
    args = parser.parse_args()
    dataset = load_dataset(args.data)
    print({source: len(texts) for source, texts in dataset.training.items()})
    prose_passages = [
        passage
        for source, texts in dataset.training.items()
        if source not in NON_PROSE_SOURCES
        for passage in sample_passages(texts, WORD_ORDER_PASSAGES).passages
    ]
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.model or RECIPES:
        model = train_bundled_model(dataset, RECIPES[name], prose_passages)
        (args.out / f"{name}.model").write_bytes(model.to_bytes())


if __name__ == "__main__":
    main()
