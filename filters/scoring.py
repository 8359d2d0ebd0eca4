"""The interface of a model that scores texts, and its implementation for crawlmill's own classifier."""

import abc
import dataclasses
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from corpus.artifacts import Artifact
from corpus.attributes import AttributeTypes

if TYPE_CHECKING:
    from filters.quality.classifier import QualityModel


class Scores(NamedTuple):
    quality: np.ndarray  # float64; NaN if a text has no score
    attributes: Mapping[str, pa.Array]


class Scorer(abc.ABC):
    """A frozen dataclass whose fields identify a model. They are the cache key of its scores."""

    @abc.abstractmethod
    def score_texts(self, texts: pa.Array) -> np.ndarray:
        """Return each text's score as float64. It must not depend on the other texts."""

    def annotate_texts(self, texts: pa.Array) -> Scores:
        """Return the scores with the attributes of `get_attribute_types`. The filter stage calls this."""
        return Scores(self.score_texts(texts), {})

    def get_attribute_types(self) -> AttributeTypes:
        return {}


@dataclasses.dataclass(frozen=True)
class ClassifierScorer(Scorer):
    """A bundled model, or a file that `crawlmill train-classifier` wrote."""

    model: Artifact

    def score_texts(self, texts: pa.Array) -> np.ndarray:
        return _load_model(self.model).score_texts(texts)


@functools.lru_cache(maxsize=1)
def _load_model(model: Artifact) -> QualityModel:
    from filters.quality import classifier

    return classifier.load_model(model.read_bytes(), model.url)
