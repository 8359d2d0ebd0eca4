"""What scorers with labelled outputs share: the choice of a label, and an attribute for each one."""

import abc
import dataclasses
import re
from collections.abc import Sequence
from importlib import metadata

import numpy as np
import pyarrow as pa

from corpus.attributes import AttributeTypes
from corpus.errors import CrawlmillError
from filters.scoring import Scorer, Scores

MAX_ATTRIBUTE_COUNT = 32  # a model with more labels, such as a language identifier, writes none
_MAX_LISTED_LABELS = 10


@dataclasses.dataclass(frozen=True)
class LabelScorer(Scorer):
    """A model with one output for each of `labels`. The output at `label_index` is the quality score."""

    labels: tuple[str, ...]
    label_index: int
    library_versions: tuple[str, ...]  # for the cache key, which covers only required libraries

    @property
    def has_probabilities(self) -> bool:
        """Whether every output ranges from 0 to 1."""
        return True

    @abc.abstractmethod
    def compute_outputs(self, texts: pa.Array) -> np.ndarray:
        """Return float64 outputs with a row for each text and a column for each label. NaN is no score."""

    def score_texts(self, texts: pa.Array) -> np.ndarray:
        return self.annotate_texts(texts).quality

    def annotate_texts(self, texts: pa.Array) -> Scores:
        outputs = self.compute_outputs(texts)
        attributes = {name: pa.array(outputs[:, index]) for index, name in enumerate(self._list_attributes())}
        return Scores(outputs[:, self.label_index], attributes)

    def get_attribute_types(self) -> AttributeTypes:
        return dict.fromkeys(self._list_attributes(), "double")

    def _list_attributes(self) -> list[str]:
        """Return SQL identifiers. They have the labels' indices if two labels would share one."""
        if not 1 < len(self.labels) <= MAX_ATTRIBUTE_COUNT:
            return []
        names = [f"score_{re.sub('[^a-z0-9]+', '_', label.lower())}" for label in self.labels]
        return names if len(set(names)) == len(names) else [f"score_{index}" for index in range(len(names))]


def find_label_index(labels: Sequence[str], label: str | None, model_name: str) -> int:
    """Return the index of quality.label, which only a model with a single output can do without."""
    if label is None and len(labels) == 1:
        return 0
    if label is not None and labels.count(label) == 1:
        return labels.index(label)
    cause = f"has {len(labels)} labels" if label is None else f"has no unique label {label!r}"
    listed_labels = ", ".join(labels[:_MAX_LISTED_LABELS]) + (", ..." if labels[_MAX_LISTED_LABELS:] else "")
    raise CrawlmillError(
        f"The model {model_name} {cause}.\nSet quality.label to the one for high quality: {listed_labels}."
    )


def get_extra_versions(extra: str, module_names: Sequence[str]) -> tuple[str, ...]:
    """Return the name and version of each distribution that provides a module, without importing it."""
    distributions = metadata.packages_distributions()
    if not distributions.keys() >= set(module_names):
        raise CrawlmillError(
            f"quality.model needs {' and '.join(module_names)}: run `make setup EXTRAS={extra}`, "
            f"or `pip install '.[{extra}]'` in the checkout."
        )
    names = sorted({name for module_name in module_names for name in distributions[module_name]})
    return tuple(f"{name}=={metadata.version(name)}" for name in names)
