"""Per-example scores in an additive form, from which the score of any subset can be computed."""

import math
import re
import string
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from corpus.errors import CrawlmillError

PREFERRED_METRICS = ("score", "acc", "exact_match", "f1", "em", "pass@1", "pass_at_1", "correct")
PERPLEXITY_METRICS = ("perplexity", "word_perplexity", "byte_perplexity")
WEIGHTED_METRICS = ("word_perplexity", "byte_perplexity", "bits_per_byte")  # [log-likelihood, length]
SQUAD_METRICS = ("exact", "f1")  # logged as [prediction, reference]
BOOLEAN_VALUES = {"true": 1.0, "false": 0.0}
REMOVE_PUNCTUATION = str.maketrans("", "", string.punctuation)


class ExampleScore(NamedTuple):
    """An example's terms in the weighted mean sum(value) / sum(weight)."""

    value: float
    weight: float = 1.0


def parse_score(metric: str, raw_value: Any) -> ExampleScore | None:
    """Return an example's score for `metric`, or None if `raw_value` is not a per-example score."""
    if not (isinstance(raw_value, list) and len(raw_value) == 2):
        value = _parse_number(raw_value)
        return None if value is None else ExampleScore(value)
    if metric in WEIGHTED_METRICS:
        log_likelihood, length = map(_parse_number, raw_value)
        return None if log_likelihood is None or length is None else ExampleScore(log_likelihood, length)
    prediction, reference = raw_value
    if metric in SQUAD_METRICS and isinstance(prediction, dict) and "prediction_text" in prediction:
        fraction = _compute_squad_score(metric, prediction["prediction_text"], reference["answers"]["text"])
        return ExampleScore(100 * fraction)
    return None


def select_metric(values_by_metric: Mapping[str, Any], requested_metric: str | None, is_table: bool) -> str:
    """Return the metric to compare, given one example's values.

    The default is the first of PREFERRED_METRICS, else the first numeric metric. A table with several
    numeric columns and no preferred one has no default.
    """
    metrics_by_normalized_name = {name.strip().casefold(): name for name in values_by_metric}
    if requested_metric is not None:
        if requested_metric.casefold() not in metrics_by_normalized_name:
            raise CrawlmillError(
                f"there is no metric {requested_metric!r}.\n"
                f"Set --metric to one of: {', '.join(values_by_metric)}."
            )
        return metrics_by_normalized_name[requested_metric.casefold()]
    numeric_metrics = [name for name, value in values_by_metric.items() if parse_score(name, value)]
    for preferred_name in PREFERRED_METRICS:
        metric = metrics_by_normalized_name.get(preferred_name)
        if metric is not None and (is_table or metric in numeric_metrics):
            return metric
    if is_table and len(numeric_metrics) > 1:
        raise CrawlmillError(
            f"several columns could be the score: {', '.join(numeric_metrics)}.\nSelect one with --metric."
        )
    if not numeric_metrics:
        raise CrawlmillError(
            f"there is no per-example number among: {', '.join(values_by_metric) or 'no columns'}.\n"
            "Pass a table with the columns index and score."
        )
    return numeric_metrics[0]


def aggregate_scores(harness_metric: str | None, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the score over the last axis, or NaN where the weights sum to zero.

    A `harness_metric` is aggregated as in lm-evaluation-harness; None gives the weighted mean.
    """
    with np.errstate(all="ignore"):
        mean = values.sum(axis=-1) / weights.sum(axis=-1)
        if harness_metric in PERPLEXITY_METRICS:
            return np.exp(-mean)
    return -mean / math.log(2) if harness_metric == "bits_per_byte" else mean


def _parse_number(raw_value: Any) -> float | None:
    """Return a finite float, or None."""
    if isinstance(raw_value, str):
        raw_value = BOOLEAN_VALUES.get(raw_value.strip().casefold(), raw_value)
    try:
        number = float(raw_value)
    except TypeError, ValueError, OverflowError:
        return None
    return number if math.isfinite(number) else None


def _compute_squad_score(metric: str, prediction: str, answers: list[str]) -> float:
    """Return SQuAD's exact match or F1 for one example. The harness computes them only per data set."""
    predicted_tokens = _tokenize_answer(prediction)
    references = [tokens for tokens in map(_tokenize_answer, answers) if tokens]
    if not references:
        return float(not predicted_tokens)  # the question is unanswerable
    if metric == "exact":
        return float(predicted_tokens in references)
    return max(_compute_f1(predicted_tokens, reference) for reference in references)


def _tokenize_answer(text: str) -> list[str]:
    """Return the lowercase words of `text`, without punctuation and articles."""
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(REMOVE_PUNCTUATION)).split()


def _compute_f1(predicted_tokens: list[str], reference_tokens: list[str]) -> float:
    shared_count = (Counter(predicted_tokens) & Counter(reference_tokens)).total()
    return 2 * shared_count / (len(predicted_tokens) + len(reference_tokens))
