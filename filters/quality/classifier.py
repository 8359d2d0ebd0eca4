"""The quality model and its file format: a magic line, a JSON header line, and zlib-compressed weights."""

import dataclasses
import functools
import zlib

import numpy as np
import orjson
import pyarrow as pa

from corpus import words
from corpus.errors import CrawlmillError
from filters.quality import features
from filters.quality.degeneracy import DegeneracyPenalty

MAGIC = b"crawlmill quality model\n"
MODEL_FORMAT_VERSION = 2  # version 1 has no degeneracy penalty

_WEIGHT_DTYPE = np.dtype("<i2")
_WEIGHTS_BYTES = features.BUCKET_COUNT * _WEIGHT_DTYPE.itemsize
_ORDER_WEIGHTS_BYTES = features.BUCKET_COUNT


@dataclasses.dataclass(frozen=True, eq=False)
class QualityModel:
    weights: np.ndarray  # one int16 per bucket
    scale: float  # converts a margin to a logit
    intercept: float
    languages: list[str]  # of the references, most frequent first
    penalty: DegeneracyPenalty | None = None

    def score_texts(self, texts: pa.Array) -> np.ndarray:
        """Return each text's similarity to the references, from 0 to 1. A text without words scores 0."""
        return self.score_words(words.hash_words(texts))

    def score_words(self, word_hashes: words.WordHashes) -> np.ndarray:
        margins = features.compute_packed_margins(word_hashes, self._packed_weights)
        scores = compute_sigmoid(margins.quality * self.scale + self.intercept)
        if self.penalty:
            scores *= self.penalty.compute_factors(word_hashes, margins.order)
        return scores

    @functools.cached_property
    def _packed_weights(self) -> np.ndarray:
        return features.pack_weights(self.weights, self.penalty.order_weights if self.penalty else 0)

    def to_bytes(self) -> bytes:
        header = {
            "version": MODEL_FORMAT_VERSION if self.penalty else 1,
            "features": features.FEATURE_PARAMETERS,
            "scale": self.scale,
            "intercept": self.intercept,
            "languages": self.languages,
        }
        payload = self.weights.astype(_WEIGHT_DTYPE).tobytes()
        if self.penalty:
            header["max_repetition"] = self.penalty.max_repetition
            header["min_order_margin"] = self.penalty.min_order_margin
            payload += self.penalty.order_weights.tobytes()
        return MAGIC + orjson.dumps(header) + b"\n" + zlib.compress(payload)


def compute_sigmoid(logits: np.ndarray) -> np.ndarray:
    """Return the logistic function of `logits`.

    `scipy.special.expit` differs in the last bits, which would change published scores.
    """
    return np.exp(-np.logaddexp(0, -logits))


def load_model(data: bytes, file_name: str) -> QualityModel:
    """Return the model that `data` encodes. `file_name` is used in error messages."""
    if not data.startswith(MAGIC):
        raise CrawlmillError(
            f"{file_name} is not a crawlmill quality model.\n"
            "Use a file from `crawlmill train-classifier`, a fastText file, or a classifier's directory."
        )
    header_line, _, compressed_weights = data.removeprefix(MAGIC).partition(b"\n")
    try:
        header = orjson.loads(header_line)
        if header["version"] > MODEL_FORMAT_VERSION:
            raise CrawlmillError(
                f"{file_name} was written by a newer crawlmill (model format {header['version']}; this "
                f"version reads {MODEL_FORMAT_VERSION}).\nUpgrade crawlmill, or train the model again."
            )
        if header["features"] != features.FEATURE_PARAMETERS:
            raise CrawlmillError(
                f"{file_name} was trained on other features than this version of crawlmill computes.\n"
                "Train the model again."
            )
        if not header["scale"] > 0:
            raise ValueError("scale must be positive")
        has_penalty = header["version"] > 1
        payload = _decompress_weights(compressed_weights, _WEIGHTS_BYTES + has_penalty * _ORDER_WEIGHTS_BYTES)
        penalty = None
        if has_penalty:
            penalty = DegeneracyPenalty(
                max_repetition=float(header["max_repetition"]),
                min_order_margin=float(header["min_order_margin"]),
                order_weights=np.frombuffer(payload, np.int8, offset=_WEIGHTS_BYTES),
            )
        return QualityModel(
            weights=np.frombuffer(payload, _WEIGHT_DTYPE, features.BUCKET_COUNT),
            scale=float(header["scale"]),
            intercept=float(header["intercept"]),
            languages=list(header["languages"]),
            penalty=penalty,
        )
    except ValueError, KeyError, TypeError, zlib.error:
        raise CrawlmillError(
            f"The model {file_name} is truncated or corrupt.\nCopy or train it again."
        ) from None


def _decompress_weights(compressed_weights: bytes, byte_count: int) -> bytes:
    """Return exactly `byte_count` bytes. The cap keeps a corrupt file from exhausting memory."""
    decompressor = zlib.decompressobj()
    data = decompressor.decompress(compressed_weights, byte_count + 1)
    if len(data) != byte_count or not decompressor.eof:
        raise ValueError(f"expected {byte_count} bytes of weights")
    return data
