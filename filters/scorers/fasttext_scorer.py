"""Scores texts with a supervised fastText model, such as DCLM's."""

import dataclasses
import functools
import os
import struct
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from corpus.artifacts import Artifact, ArtifactStore
from corpus.errors import CrawlmillError
from filters.quality.settings import QualitySettings
from filters.scorers.base import LabelScorer, find_label_index, get_extra_versions

MAGIC = struct.pack("<i", 793712314)

_LABEL_PREFIX = "__label__"
# The fields that are read: the dimension, the model type, and the number of labels.
_HEADER = struct.Struct("<8xi24xi32xi")
_SUPERVISED_MODEL_TYPE = 3
_MATRIX_SHAPE = struct.Struct("<qq")
_FLOAT_BYTES = 4
_ALL_LABELS = -1


@dataclasses.dataclass(frozen=True)
class FastTextScorer(LabelScorer):
    model: Artifact

    @classmethod
    def from_file(cls, path: Path, name: str, settings: QualitySettings, artifacts: ArtifactStore) -> Self:
        versions = get_extra_versions("fasttext", ["fasttext"])
        _check_file(path, name)
        try:
            labels = tuple(label.removeprefix(_LABEL_PREFIX) for label in _read_model(str(path)).get_labels())
        except (ValueError, MemoryError) as error:
            raise CrawlmillError(
                f"fastText cannot load {name}: {str(error).strip().partition('\n')[0]}\n"
                "Copy it again, or train it with the current fastText."
            ) from None
        label = settings.label and settings.label.removeprefix(_LABEL_PREFIX)
        return cls(labels, find_label_index(labels, label, name), versions, artifacts.add_file(path))

    def compute_outputs(self, texts: pa.Array) -> np.ndarray:
        model = _load_model(self.model)
        label_indices = {label: index for index, label in enumerate(model.get_labels())}
        outputs = np.zeros((len(texts), len(self.labels)))  # hierarchical softmax omits improbable labels
        for row, text in enumerate(texts.to_pylist()):
            line = " ".join(text.strip().splitlines()) + "\n"
            # The wrapper's own `predict` fails under NumPy 2 in several distributions of fastText.
            predictions = model.f.predict(line, _ALL_LABELS, 0.0, "strict")
            for probability, label in predictions:
                outputs[row, label_indices[label]] = probability
            if not predictions:  # no word of the text is known
                outputs[row] = np.nan
        return np.minimum(outputs, 1)  # fastText adds 1e-5 to each probability


def _check_file(path: Path, name: str) -> None:
    """Reject word vectors, and a truncated file, which fastText loads without an error or never finishes."""
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
        if len(header) == _HEADER.size:
            dimension, model_type, label_count = _HEADER.unpack(header)
            if model_type != _SUPERVISED_MODEL_TYPE or label_count < 2:
                raise CrawlmillError(
                    f"The fastText model {name} is not a classifier.\n"
                    "Set quality.model to a supervised model with at least two labels."
                )
            # The file ends with the output matrix.
            matrix_bytes = _MATRIX_SHAPE.size + label_count * dimension * _FLOAT_BYTES
            file.seek(max(0, file.seek(0, os.SEEK_END) - matrix_bytes))
            if file.read(_MATRIX_SHAPE.size) == _MATRIX_SHAPE.pack(label_count, dimension):
                return
    raise CrawlmillError(
        f"The fastText model {name} is truncated, or was quantized with -qout.\n"
        "Copy it again, or quantize it without that option."
    )


def _read_model(path: str) -> Any:
    import fasttext

    return fasttext.load_model(path)


@functools.lru_cache(maxsize=1)
def _load_model(model: Artifact) -> Any:
    return _read_model(model.get_local_path())
