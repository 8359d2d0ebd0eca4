"""GPT-3's Pareto rule, and scores read from an input field."""

import math
import re
from typing import Any

import numpy as np
import pyarrow as pa

from corpus import hashing
from corpus.errors import CrawlmillError
from corpus.fields import MISSING, get_nested_value
from corpus.json_values import parse_json

PARETO_ALPHA = 9  # the paper's value

_AMBIGUOUS_COMMA = re.compile(r"\s*-?[1-9]\d{0,2},\d{3}\s*")  # "1,250" is either 1.25 or 1250


def compute_keep_probability(scores: np.ndarray) -> np.ndarray:
    """Return the probability that a sample from NumPy's Pareto distribution exceeds 1 - score."""
    return (2 - np.asarray(scores, np.float64)) ** -PARETO_ALPHA


def apply_pareto_rule(texts: pa.Array, scores: np.ndarray, seed: int) -> np.ndarray:
    """Return a mask of the documents to keep.

    The random value is a hash of the text, so duplicating a text does not raise its probability.
    """
    invalid_scores = scores[(scores < 0) | (scores > 1)]
    if len(invalid_scores):
        raise CrawlmillError(
            f"The Pareto rule needs scores from 0 to 1, but a document has {invalid_scores[0]:g}.\n"
            "For scores on another scale, set quality.rule to threshold or top."
        )
    return hashing.hash_to_unit_interval(texts, seed, "pareto") < compute_keep_probability(scores)


def read_column_scores(documents: pa.RecordBatch, column: str) -> np.ndarray:
    """Return each document's value of the input field `column`, or NaN if it has none.

    A score in the `quality` column, which a step may have set, takes precedence over one in the metadata.
    """
    scores = np.full(len(documents), np.nan)
    if column.casefold() == "quality":  # the readers leave only values outside 0 to 1 in the metadata
        scores[:] = documents["quality"].to_numpy(zero_copy_only=False)
    is_unscored = np.isnan(scores)
    for row, metadata in enumerate(documents["metadata"].to_pylist()):
        value = get_nested_value(parse_json(metadata), column) if metadata and is_unscored[row] else MISSING
        if value in (MISSING, None, ""):
            continue
        score = _parse_score(value)
        if score is None:
            raise CrawlmillError(
                f"The field {column!r} of {documents['origin'][row]} is {value!r:.60}, not a number.\n"
                "Set quality.column to a numeric field; a dotted path selects a nested one."
            )
        scores[row] = score
    return scores


def _parse_score(value: Any) -> float | None:
    """Return `value` as a float, or None if it is infinite or not a number. "0,25" from a CSV is 0.25."""
    if isinstance(value, str) and not _AMBIGUOUS_COMMA.fullmatch(value):
        value = value.replace(",", ".")
    try:
        score = float(value)
    except TypeError, ValueError, OverflowError:
        return None
    return None if math.isinf(score) else score
