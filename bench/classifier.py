"""Evaluates the bundled models on their test split, and measures the cost of training at full size.

python bench/classifier.py DATA_DIRECTORY              AUC and keep rates
python bench/classifier.py DATA_DIRECTORY --mllib      also Spark MLlib, trained on the same documents
python bench/classifier.py DATA_DIRECTORY --memory 200000
"""

import argparse
import functools
import itertools
import multiprocessing
import os
import random
import resource
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import degenerate_text
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import quality_data
from sklearn.metrics import roc_auc_score
from train_bundled import RECIPES

from corpus.extraction.html_parser import parse_html
from corpus.extraction.text import extract_text
from corpus.readers.records import read_records
from filters.quality.bundled import BUNDLED_MODEL_PATHS
from filters.quality.classifier import QualityModel, load_model
from filters.quality.features import PASSAGE_WORDS
from filters.quality.selection import compute_keep_probability
from jobs.cli.train_classifier import train_classifier

Scorer = Callable[[list[str]], np.ndarray]

RANDOM_PAGE_SETS = ("random-archive", "random-commoncrawl")
COMPARISONS = [
    ("DCLM-baseline", "FineWeb"),
    ("WebText", "random pages"),
    ("HPLT natural", "HPLT unnatural"),
]
TEXT_VARIANTS: dict[str, Callable[[str], str]] = {
    "whole": str,
    "flattened": lambda text: " ".join(text.split()),
    "first 2,000 characters": lambda text: text[:2000],
    "first 1,000 characters": lambda text: text[:1000],
}
RESAMPLE_COUNT = 200
WINDOW_STRIDE_WORDS = 10


def extract_english_texts(path: Path) -> list[str]:
    """Pages without main text are omitted: they never reach the classifier, and would inflate its AUC."""
    pages = [row["html"] for row in pq.read_table(path).to_pylist() if row["language"] == "en"]
    texts = (extract_text(parse_html(page, None), "trafilatura") for page in pages)
    return [text for text in texts if text]


def load_evaluation_sets(data_directory: Path, dataset: quality_data.Dataset) -> dict[str, list[str]]:
    evaluation_sets = dict(dataset.test)
    evaluation_sets["random pages"] = [
        text
        for name in RANDOM_PAGE_SETS
        for text in extract_english_texts(data_directory / f"pages/{name}.parquet")
    ]
    records = list(read_records(str(data_directory / "crawl-text/hplt-labelled.jsonl.gz")))
    evaluation_sets["HPLT natural"] = [record["text"] for record in records if record["unnatural"] == 0]
    evaluation_sets["HPLT unnatural"] = [record["text"] for record in records if record["unnatural"] == 1]
    rng = random.Random(0)
    for name, generate_text in degenerate_text.GENERATORS.items():
        originals = dataset.test["WebText"] + dataset.test["Wikipedia"]
        evaluation_sets[name] = [generate_text(text, rng) for text in originals]
    return evaluation_sets


def format_auc(positive_scores: np.ndarray, negative_scores: np.ndarray) -> str:
    """Return the AUC with a 95% bootstrap interval."""
    classes = (positive_scores, negative_scores)
    is_positive = np.repeat([True, False], [len(scores) for scores in classes])
    rng = np.random.default_rng(0)
    resampled_aucs = [
        roc_auc_score(is_positive, np.concatenate([rng.choice(scores, len(scores)) for scores in classes]))
        for _ in range(RESAMPLE_COUNT)
    ]
    low, high = np.percentile(resampled_aucs, [2.5, 97.5])
    return f"{roc_auc_score(is_positive, np.concatenate(classes)):.3f} ({low:.3f} to {high:.3f})"


def print_evaluation(title: str, score_texts: Scorer, evaluation_sets: dict[str, list[str]]) -> None:
    print(title)
    for variant, transform_text in TEXT_VARIANTS.items():
        names = evaluation_sets if variant == "whole" else itertools.chain(*COMPARISONS)
        scores = {name: score_texts(list(map(transform_text, evaluation_sets[name]))) for name in names}
        for positive, negative in COMPARISONS:
            auc = format_auc(scores[positive], scores[negative])
            print(f"  {variant}: AUC, {positive} against {negative}: {auc}")
        for name, set_scores in scores.items():
            keep_rate = compute_keep_probability(set_scores).mean()
            print(f"  {variant}: kept of {len(set_scores)} {name}: {keep_rate:.1%}")


def score_with_model(model: QualityModel, texts: list[str]) -> np.ndarray:
    return model.score_texts(pa.array(texts))


def evaluate_mllib(dataset: quality_data.Dataset, evaluation_sets: dict[str, list[str]]) -> None:
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    from pyspark.ml import Pipeline
    from pyspark.ml.classification import LogisticRegression
    from pyspark.ml.feature import HashingTF, Tokenizer
    from pyspark.sql import SparkSession

    regression = RECIPES["webtext"].regressions[0]
    positives = [text for source in regression.positives for text in dataset.training[source]]
    negatives = [text for source in regression.negatives for text in dataset.training[source]]
    table = pa.table(
        {"text": positives + negatives, "label": [1.0] * len(positives) + [0.0] * len(negatives)}
    )
    spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")

    def score_texts(model: Any, texts: list[str]) -> np.ndarray:
        predictions = model.transform(spark.createDataFrame(pa.table({"text": texts})))
        return np.array([row.probability[1] for row in predictions.select("probability").collect()])

    feature_stages = [
        Tokenizer(inputCol="text", outputCol="words"),
        HashingTF(inputCol="words", outputCol="features"),
    ]
    for regularization in (0.0, 1.0):  # MLlib's default, and a strong penalty
        pipeline = Pipeline(stages=[*feature_stages, LogisticRegression(regParam=regularization)])
        scorer = functools.partial(score_texts, pipeline.fit(spark.createDataFrame(table)))
        print_evaluation(f"MLlib, regParam={regularization}", scorer, evaluation_sets)
    spark.stop()


def generate_worst_case_texts(real_texts: list[str], document_count: int) -> Iterator[str]:
    """Yield windows of random real words. Almost full passages and mostly new bigrams maximize memory."""
    window_words = 2 * PASSAGE_WORDS - 10
    stride_total = WINDOW_STRIDE_WORDS * document_count
    vocabulary = np.array([word for word in " ".join(real_texts).split() if word.isalpha()], object)
    words = np.random.default_rng(0).choice(vocabulary, stride_total + window_words).tolist()
    for start in range(0, stride_total, WINDOW_STRIDE_WORDS):
        yield " ".join(words[start : start + window_words])


def train_and_print_usage(
    positive_path: str, negative_path: str, model_path: str, document_count: int
) -> None:
    train_classifier([positive_path], [negative_path], model_path, documents=document_count)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"Peak memory {peak_bytes / 1e9:.2f} GB, {usage.ru_utime + usage.ru_stime:.0f} s of CPU")


def measure_training_memory(data_directory: Path, document_count: int) -> None:
    """Training runs in a new process, so that its peak memory excludes the generation of its input."""
    with tempfile.TemporaryDirectory() as directory:
        paths = []
        for index, name in enumerate(("reference/openwebtext", "crawl-text/pile-cc")):
            real_texts = quality_data.read_texts(data_directory / f"{name}.jsonl.gz")
            texts = generate_worst_case_texts(real_texts, document_count)
            paths.append(quality_data.write_texts(Path(directory, f"{index}.jsonl"), texts))
        arguments = (*paths, f"{directory}/model", document_count)
        process = multiprocessing.get_context("spawn").Process(target=train_and_print_usage, args=arguments)
        process.start()
        process.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--model", type=Path, action="append", help="a model file; by default the bundled ones"
    )
    parser.add_argument("--mllib", action="store_true")
    parser.add_argument("--memory", type=int, metavar="DOCUMENTS")
    args = parser.parse_args()
    if args.memory:
        measure_training_memory(args.data, args.memory)
        return
    dataset = quality_data.load_dataset(args.data)
    evaluation_sets = load_evaluation_sets(args.data, dataset)
    for path in args.model or BUNDLED_MODEL_PATHS.values():
        model = load_model(path.read_bytes(), str(path))
        print_evaluation(path.stem, functools.partial(score_with_model, model), evaluation_sets)
    if args.mllib:
        evaluate_mllib(dataset, evaluation_sets)


if __name__ == "__main__":
    main()
