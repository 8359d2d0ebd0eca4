"""Scores text with py3langid's naive Bayes model of byte n-grams.

A kernel evaluates the model, because py3langid's own loop is Python. The score also includes a measure of
fit, without which text in an unsupported language would get the nearest supported one with probability 1.
"""

import functools
import io
import unicodedata
import zlib
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from corpus.io import filesystem
from corpus.io.cache import get_cache_directory
from corpus.jit import get_string_buffers, jit_kernel
from filters.language_codes import normalize_language_code

# The model's training data has about as much text in each language. These log-priors keep a rare variety
# from taking pages of the widespread language that it resembles, and favour English where evidence is weak.
_RARE_VARIETIES = ("an", "ary", "arz", "bs", "ext", "gcf", "gcr", "grc", "lij", "pcm", "wuu", "yue")
_LOG_PRIORS = dict.fromkeys(_RARE_VARIETIES, -3.0) | {"en": 2.0}
# Fit is 1 for text like the language's training data, and 0 for text that the average language explains as
# well. Below this value it reduces the score proportionally.
_FULL_SCORE_FIT = 0.7
_FULL_SCORE_ENGLISH_FIT = 0.2  # function words identify English prose, so this is for lists of names
_WEIGHT_SCALE = 512  # converts the float16 weights, which Numba cannot read, to int16 exactly
_SEGMENT_COUNT = 16


class _Model(NamedTuple):
    """An automaton that finds the n-gram features, and their weights. A language may have several classes."""

    transitions: np.ndarray  # the next state, by transition row and byte
    transition_rows: np.ndarray  # by state
    features: np.ndarray  # the feature that ends in each state, or -1
    weights: np.ndarray  # log P(feature | class) * _WEIGHT_SCALE, by feature and class
    background_weights: np.ndarray  # log P(feature), with P averaged over the classes
    expected_log_ratios: np.ndarray  # by class: the mean of weight - background weight on its own text
    intercepts: np.ndarray  # by class
    codes: np.ndarray  # by class


def score_languages(samples: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return each sample's most probable language code, and that probability reduced for a poor fit."""
    model = _load_model()
    data, offsets = get_string_buffers(pa.array(map(_normalize_text, samples.to_pylist()), pa.large_string()))
    log_likelihoods, background_log_likelihoods, total_counts = _sum_weights(
        data,
        offsets,
        model.transitions,
        model.transition_rows,
        model.features,
        model.weights,
        model.background_weights,
    )
    temperatures = np.sqrt(np.maximum(np.diff(offsets), 1))  # py3langid's calibration
    logits = (log_likelihoods + model.intercepts) / temperatures[:, None] + _get_log_priors()
    best_classes = logits.argmax(axis=1)
    codes = model.codes[best_classes]
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    probabilities = odds.sum(axis=1, where=model.codes == codes[:, None]) / odds.sum(axis=1)

    log_ratios = log_likelihoods[np.arange(len(samples)), best_classes] - background_log_likelihoods
    fits = log_ratios / (np.maximum(total_counts, 1) * model.expected_log_ratios[best_classes])
    full_score_fits = np.where(codes == "en", _FULL_SCORE_ENGLISH_FIT, _FULL_SCORE_FIT)
    return codes, probabilities * np.clip(fits / full_score_fits, 0, 1)


def _normalize_text(text: str) -> str:
    """Return `text` in the form of the model's training data."""
    return unicodedata.normalize("NFC", text.lower() if text.isupper() else text)


@jit_kernel
def _run_automaton(text: np.ndarray, transitions: np.ndarray, transition_rows: np.ndarray) -> np.ndarray:
    """Return the state after each byte of `text`.

    Most transitions miss the CPU's cache. So _SEGMENT_COUNT segments advance in turn, each from the initial
    state, and their misses overlap. Each segment's first states are then corrected until they agree.
    """
    states = np.empty(len(text), np.int32)
    segment_length = len(text) // _SEGMENT_COUNT + 1
    for step in range(segment_length):
        for offset in range(step, len(text), segment_length):
            states[offset] = transitions[transition_rows[states[offset - 1] if step else 0], text[offset]]
    for segment_start in range(segment_length, len(text), segment_length):
        for offset in range(segment_start, len(text)):
            state = transitions[transition_rows[states[offset - 1]], text[offset]]
            if state == states[offset]:
                break
            states[offset] = state
    return states


@jit_kernel
def _sum_weights(
    data: np.ndarray,
    offsets: np.ndarray,
    transitions: np.ndarray,
    transition_rows: np.ndarray,
    features: np.ndarray,
    weights: np.ndarray,
    background_weights: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each text's log-likelihood by class, its background log-likelihood, and its feature count.

    A feature that occurs n times counts as log(1 + n).
    """
    text_count = len(offsets) - 1
    log_likelihoods = np.zeros((text_count, weights.shape[1]), np.float32)
    background_log_likelihoods = np.zeros(text_count)
    total_counts = np.zeros(text_count)
    counts = np.zeros(len(weights), np.uint16)  # samples are a few kilobytes
    seen_features = np.empty(len(weights), np.int32)
    for row in range(text_count):
        seen_count = 0
        for state in _run_automaton(data[offsets[row] : offsets[row + 1]], transitions, transition_rows):
            feature = features[state]
            if feature >= 0:
                if counts[feature] == 0:
                    seen_features[seen_count] = feature
                    seen_count += 1
                counts[feature] += 1
        sums = log_likelihoods[row]
        for feature in seen_features[:seen_count]:
            count = np.log(counts[feature] + 1.0)
            counts[feature] = 0
            total_counts[row] += count
            background_log_likelihoods[row] += count * background_weights[feature]
            factor = np.float32(count / _WEIGHT_SCALE)
            feature_weights = weights[feature]
            for class_index in range(len(sums)):
                sums[class_index] += factor * np.float32(feature_weights[class_index])
    return log_likelihoods, background_log_likelihoods, total_counts


@functools.cache
def _get_log_priors() -> np.ndarray:
    return np.array([_LOG_PRIORS.get(code, 0.0) for code in _load_model().codes])


@functools.cache
def _load_model() -> _Model:
    """Return `_convert_model()`, memory-mapped from the cache directory so that processes share its 68 MB."""
    source_checksum = zlib.crc32(Path(__file__).read_bytes())
    prefix = get_cache_directory() / f"languages-{metadata.version('py3langid')}-{source_checksum:x}"
    paths = [f"{prefix}-{name}.npy" for name in _Model._fields]
    if not all(Path(path).exists() for path in paths):
        for path, array in zip(paths, _convert_model(), strict=True):
            buffer = io.BytesIO()
            np.save(buffer, array)
            filesystem.write_bytes(path, buffer.getvalue())
    return _Model(*(np.asarray(np.load(path, mmap_mode="r")) for path in paths))


def _convert_model() -> _Model:
    """Return py3langid's bundled model, without its class for non-linguistic content.

    That class matches product lists in any language.
    """
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    identifier = LanguageIdentifier.from_model_file(MODEL_FILE)
    codes = np.array([normalize_language_code(label) or "" for label in identifier.nb_classes])
    is_language = codes != ""
    weights = identifier.nb_ptc[:, is_language].astype(np.float32, order="C")
    probabilities = np.exp(weights)
    background_weights = np.log(probabilities.mean(axis=1))
    probabilities *= weights - background_weights[:, None]
    return _Model(
        transitions=np.asarray(identifier.tk_nextmove, np.int32).reshape(-1, 256),
        transition_rows=np.asarray(identifier.tk_row),
        features=np.array(identifier.tk_output, np.int32),
        weights=(weights * _WEIGHT_SCALE).astype(np.int16),
        background_weights=background_weights,
        expected_log_ratios=probabilities.sum(axis=0, dtype=np.float64),
        intercepts=identifier.nb_pc[is_language],
        codes=codes[is_language],
    )
