"""Trains the quality model: logistic regression on references against crawl, calibrated on held-out data."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, TypedDict

import numpy as np
import pyarrow as pa

from corpus import words
from corpus.errors import CrawlmillError
from filters import language
from filters.language_codes import UNKNOWN_LANGUAGE
from filters.quality import degeneracy, features, sampling
from filters.quality.classifier import QualityModel, compute_sigmoid
from filters.quality.selection import compute_keep_probability
from filters.quality.settings import MIN_TRAINING_DOCUMENTS

if TYPE_CHECKING:
    from scipy.sparse import csr_array

DEFAULT_KEEP_FRACTION = 0.8  # ours; the paper fitted the Pareto shape to WebText's scores instead
# Of the references' logits. That of true log-odds is about 1.3, but the Pareto rule keeps only scores near 1,
# and an intercept that raised references so far would raise spam above 0.5. A much larger value saturates
# the highest scores at 1.
LOGIT_STANDARD_DEVIATION = 4.0
HELD_OUT_DIVISOR = 5  # one document in five is held out, up to sampling.MAX_HELD_OUT_DOCUMENTS
L2_PENALTY = 0.1  # scikit-learn's alpha. From 0.01 to 1 it changes the AUC by about 0.01
MIN_LANGUAGE_FRACTION = 0.05  # a rarer language is an outlier or a detection error
MIN_AUC = 0.6
TOP_WORD_COUNT = 15

_BATCH_SIZE = 4096  # passages, about 6 MB
_SATURATED_LOGIT = 20  # beyond it, the sigmoid is within 1e-8 of 0 or 1
_PASSAGES_PER_TOP_WORD = 200  # a reported word occurs at least once per this many passages


class DocumentCounts(TypedDict):
    read: int
    trained: int
    held_out: int


class TrainingMetrics(TypedDict):
    """The output of `train-classifier --json`, and part of the manifest's `classifier`."""

    references: DocumentCounts
    crawl: DocumentCounts
    languages: list[str]
    auc: float
    precision: float  # at a score of 0.5, as if the classes were of equal size
    recall: float
    references_kept: float  # by the Pareto rule
    crawl_kept: float
    shuffled_kept: float  # of the references, with their words in random order
    reference_words: list[str]
    crawl_words: list[str]


@dataclasses.dataclass(frozen=True)
class _ClassData:
    """One class's sample, split for training and calibration."""

    read_count: int
    training_passages: list[bytes]
    held_out_texts: pa.Array

    def get_counts(self) -> DocumentCounts:
        return DocumentCounts(
            read=self.read_count, trained=len(self.training_passages), held_out=len(self.held_out_texts)
        )


def train_model(
    positive_batches: Iterable[pa.Array],
    negative_batches: Iterable[pa.Array],
    seed: int,
    limit: int,
    same_language: bool = False,
    keep_fraction: float = DEFAULT_KEEP_FRACTION,
) -> tuple[QualityModel, TrainingMetrics]:
    """Return a model trained on at most `limit` documents per class, and its held-out metrics.

    `same_language` skips negatives that are not in a language of the references. Use it for a model that
    runs after a language filter, which would otherwise learn little but the language. The Pareto rule will
    keep `keep_fraction` of the held-out references.
    """
    positive_sample = sampling.sample_texts(map(sampling.split_into_sections, positive_batches), seed, limit)
    positives = _split_sample(positive_sample, (), "references")
    languages = _detect_main_languages(positives.training_passages)

    negative_languages = languages if same_language else []
    negative_sample = sampling.sample_texts(negative_batches, seed, limit, negative_languages)
    language_clause = f" in {', '.join(negative_languages)}" if negative_languages else ""
    description = f"crawl documents{language_clause} that are not also references"
    negatives = _split_sample(negative_sample, positive_sample.passages, description)

    weights = fit_weights(positives.training_passages, negatives.training_passages)
    positive_margins = features.compute_margins(positives.held_out_texts, weights)
    negative_margins = features.compute_margins(negatives.held_out_texts, weights)
    auc = _compute_auc(positive_margins, negative_margins)
    if auc < MIN_AUC:
        raise CrawlmillError(
            f"The model cannot distinguish the references from the crawl: its AUC is {auc:.2f}, and a random "
            "model's is 0.5.\nProvide more documents, or references that differ more from the crawl."
        )
    model = calibrate_model(
        weights, languages, positives.training_passages, positives.held_out_texts, keep_fraction, seed
    )

    positive_words = words.hash_words(positives.held_out_texts)
    positive_scores = model.score_words(positive_words)
    shuffled_scores = model.score_words(degeneracy.shuffle_words(positive_words, np.random.default_rng(seed)))
    negative_scores = model.score_texts(negatives.held_out_texts)
    recall = float((positive_scores >= 0.5).mean())
    false_positive_rate = float((negative_scores >= 0.5).mean())
    metrics = TrainingMetrics(
        references=positives.get_counts(),
        crawl=negatives.get_counts(),
        languages=languages,
        auc=round(auc, 4),
        precision=round(recall / (recall + false_positive_rate), 4),
        recall=round(recall, 4),
        references_kept=round(_compute_keep_rate(positive_scores), 4),
        crawl_kept=round(_compute_keep_rate(negative_scores), 4),
        shuffled_kept=round(_compute_keep_rate(shuffled_scores), 4),
        reference_words=_find_top_words(positives.training_passages, weights),
        crawl_words=_find_top_words(negatives.training_passages, -weights),
    )
    return model, metrics


def calibrate_model(
    weights: np.ndarray,
    languages: list[str],
    prose_passages: list[bytes],
    held_out_texts: pa.Array,
    keep_fraction: float,
    seed: int,
) -> QualityModel:
    """Return the model with `weights` under which the Pareto rule keeps `keep_fraction` of `held_out_texts`.

    Its degeneracy penalty learns word order from `prose_passages`.
    """
    from scipy.optimize import brentq

    penalty = degeneracy.fit_penalty(_iter_batches(prose_passages), held_out_texts, keep_fraction, seed)
    word_hashes = words.hash_words(held_out_texts)
    margins = features.compute_packed_margins(
        word_hashes, features.pack_weights(weights, penalty.order_weights)
    )
    factors = penalty.compute_factors(word_hashes, margins.order)
    scale = float(f"{LOGIT_STANDARD_DEVIATION / max(margins.quality.std(), 1):.6g}")
    logits = margins.quality * scale

    def compute_error(intercept: float) -> float:
        return _compute_keep_rate(compute_sigmoid(logits + intercept) * factors) - keep_fraction

    intercept = brentq(compute_error, -_SATURATED_LOGIT - logits.max(), _SATURATED_LOGIT - logits.min())
    return QualityModel(weights, scale, round(intercept, 5), languages, penalty)


def _iter_batches(passages: list[bytes]) -> Iterator[pa.Array]:
    for start in range(0, len(passages), _BATCH_SIZE):
        yield _to_string_array(passages[start : start + _BATCH_SIZE])


def _to_string_array(texts: Iterable[bytes]) -> pa.Array:
    return pa.array([text.decode(errors="ignore") for text in texts], pa.large_string())


def _split_sample(
    sample: sampling.TextSample, excluded_hashes: Iterable[int], description: str
) -> _ClassData:
    """Hold out the texts with the lowest hashes. `description` names the class in the error message."""
    hashes = sorted(sample.passages.keys() - excluded_hashes)
    lowest_hashes = hashes[: len(hashes) // HELD_OUT_DIVISOR]
    held_out_texts = [sample.full_texts[key] for key in lowest_hashes if key in sample.full_texts]
    min_held_out_count = MIN_TRAINING_DOCUMENTS // HELD_OUT_DIVISOR
    if len(hashes) < MIN_TRAINING_DOCUMENTS or len(held_out_texts) < min_held_out_count:
        raise CrawlmillError(
            f"Training needs at least {MIN_TRAINING_DOCUMENTS} distinct {description}, and found "
            f"{len(hashes):,} among {sample.read_count:,} read.\n"
            "Provide more: a useful model needs several thousand per class."
        )
    training_passages = [sample.passages[key] for key in hashes[len(held_out_texts) :]]
    return _ClassData(sample.read_count, training_passages, _to_string_array(held_out_texts))


def _detect_main_languages(passages: list[bytes]) -> list[str]:
    """Return the languages of at least MIN_LANGUAGE_FRACTION of the passages, most frequent first."""
    codes = language.detect_languages(_to_string_array(passages[:_BATCH_SIZE])).to_pylist()
    return [
        code
        for code, count in collections.Counter(codes).most_common()
        if code != UNKNOWN_LANGUAGE and count >= MIN_LANGUAGE_FRACTION * len(codes)
    ]


def _build_feature_matrix(passages: list[bytes]) -> tuple[csr_array, np.ndarray]:
    """Return a matrix with one row per passage, and the bucket of each of its columns.

    Unused buckets get no column, because the solver's time grows with the column count.
    """
    from scipy.sparse import csr_array

    capacity = features.MAX_PASSAGE_FEATURES * len(passages)  # unwritten pages take no physical memory
    index_dtype = np.dtype(np.int32 if capacity <= np.iinfo(np.int32).max else np.int64)
    values = np.empty(capacity, np.float32)
    columns = np.empty(capacity, index_dtype)
    row_offsets = np.zeros(len(passages) + 1, index_dtype)
    is_bucket_used = np.zeros(features.BUCKET_COUNT, bool)
    batch_spans = []
    for first_row in range(0, len(passages), _BATCH_SIZE):
        rows = features.compute_sparse_rows(_to_string_array(passages[first_row : first_row + _BATCH_SIZE]))
        start = row_offsets[first_row]
        span = slice(start, start + len(rows.buckets))
        values[span] = rows.values
        columns[span] = rows.buckets
        is_bucket_used[rows.buckets] = True
        row_offsets[first_row + 1 : first_row + 1 + _BATCH_SIZE] = start + rows.row_lengths.cumsum()
        batch_spans.append(span)

    column_by_bucket = is_bucket_used.cumsum() - 1
    for span in batch_spans:  # by batch, to avoid a temporary copy of all columns
        columns[span] = column_by_bucket[columns[span]]
    used_buckets = np.flatnonzero(is_bucket_used)
    value_count = row_offsets[-1]
    shape = (len(passages), len(used_buckets))
    return csr_array((values[:value_count], columns[:value_count], row_offsets), shape), used_buckets


def fit_weights(
    positive_passages: list[bytes], negative_passages: list[bytes], sample_weights: np.ndarray | None = None
) -> np.ndarray:
    """Return one weight per bucket, scaled to the range of int16. The classes have equal total weight."""
    from sklearn.linear_model import LogisticRegression
    from threadpoolctl import threadpool_limits

    matrix, buckets = _build_feature_matrix(positive_passages + negative_passages)
    is_positive = np.arange(matrix.shape[0]) < len(positive_passages)
    regression = LogisticRegression(alpha=L2_PENALTY, class_weight="balanced", max_iter=1000, tol=1e-5)
    with threadpool_limits(1):  # otherwise the summation order, and so the model, depends on the core count
        coefficients = regression.fit(matrix, is_positive, sample_weights).coef_[0]
    weights = np.zeros(features.BUCKET_COUNT, np.int16)
    weights[buckets] = quantize_weights(coefficients)
    return weights


def quantize_weights(weights: np.ndarray) -> np.ndarray:
    """Return `weights` scaled to the range of int16."""
    max_magnitude = np.abs(weights).max() or 1
    return np.round(weights * (np.iinfo(np.int16).max / max_magnitude)).astype(np.int16)


def _compute_auc(positive_margins: np.ndarray, negative_margins: np.ndarray) -> float:
    from sklearn.metrics import roc_auc_score

    margins = np.concatenate([positive_margins, negative_margins])
    is_positive = np.arange(len(margins)) < len(positive_margins)
    return float(roc_auc_score(is_positive, margins))


def _compute_keep_rate(scores: np.ndarray) -> float:
    return float(compute_keep_probability(scores).mean())


def _find_top_words(passages: list[bytes], weights: np.ndarray) -> list[str]:
    """Return the words of `passages` with the highest positive weights.

    Rare words are skipped, because a high weight on one of them is usually a hash collision.
    """
    passages = passages[:_BATCH_SIZE]
    word_hashes = words.hash_words(_to_string_array(passages), positions=True)
    hashes, first_indices, counts = np.unique(word_hashes.hashes, return_index=True, return_counts=True)
    is_frequent = counts >= max(2, len(passages) // _PASSAGES_PER_TOP_WORD)
    word_weights = np.where(is_frequent, weights[features.get_word_buckets(hashes)], 0)
    top_indices = np.argsort(-word_weights, kind="stable")[:TOP_WORD_COUNT]
    top_words = []
    for index in first_indices[top_indices[word_weights[top_indices] > 0]]:
        passage = passages[word_hashes.offsets.searchsorted(index, "right") - 1]
        top_words.append(passage[word_hashes.starts[index] : word_hashes.ends[index]].decode().lower())
    return top_words
