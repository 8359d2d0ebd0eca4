"""Scores texts with a Hugging Face sequence classifier, such as FineWeb-Edu's.

The driver reads only config.json: importing PyTorch would add seconds to a run whose scores are cached.
"""

import dataclasses
import functools
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import orjson
import pyarrow as pa

from corpus.artifacts import Artifact, ArtifactStore
from corpus.errors import CrawlmillError
from filters.quality.settings import QualitySettings
from filters.scorers import devices
from filters.scorers.base import LabelScorer, find_label_index, get_extra_versions
from filters.scorers.model_files import CONFIG_FILE_NAME, list_model_files

if TYPE_CHECKING:
    from filters.scorers.transformer_model import TransformerModel

type Activation = Literal["identity", "sigmoid", "softmax"]

_DEFAULT_LABEL_COUNT = 2  # for which transformers writes no id2label


@dataclasses.dataclass(frozen=True)
class ModelFile:
    name: str
    content: Artifact


@dataclasses.dataclass(frozen=True)
class TransformerScorer(LabelScorer):
    files: tuple[ModelFile, ...]
    activation: Activation
    device: devices.DeviceSetting

    @classmethod
    def from_directory(
        cls, directory: Path, name: str, settings: QualitySettings, artifacts: ArtifactStore
    ) -> Self:
        paths = list_model_files(directory, name)
        config = _read_config(directory / CONFIG_FILE_NAME, name)
        labels = _list_labels(config)
        return cls(
            labels=labels,
            label_index=find_label_index(labels, settings.label, name),
            library_versions=get_library_versions(),
            files=tuple(ModelFile(path.name, artifacts.add_file(path)) for path in paths),
            activation=_select_activation(config.get("problem_type"), len(labels)),
            device=settings.device,
        )

    @property
    def has_probabilities(self) -> bool:
        return self.activation != "identity"

    def compute_outputs(self, texts: pa.Array) -> np.ndarray:
        from scipy import special

        model = _load_model(self.files, devices.select_device(self.device))
        masked_logits = model.compute_logits(texts.to_pylist())
        if not np.isfinite(masked_logits.compressed()).all():
            raise CrawlmillError(
                "quality.model returned NaN or infinity, so its weights are corrupt or have diverged.\n"
                "Copy it again, or use another checkpoint."
            )
        logits = masked_logits.filled(np.nan)
        if self.activation == "identity":
            return logits
        return np.asarray(
            special.expit(logits) if self.activation == "sigmoid" else special.softmax(logits, 1)
        )


def get_library_versions() -> tuple[str, ...]:
    """Raise CrawlmillError if the extra is not installed."""
    return get_extra_versions("transformers", ["torch", "transformers"])


def _read_config(path: Path, name: str) -> dict[str, Any]:
    try:
        config: dict[str, Any] = orjson.loads(path.read_text("utf-8-sig"))
        architectures = config.get("architectures") or ["model of unknown architecture"]
        is_classifier = any(entry.endswith("ForSequenceClassification") for entry in architectures)
        _list_labels(config)
    except ValueError, AttributeError, TypeError, KeyError:
        raise CrawlmillError(
            f"The {CONFIG_FILE_NAME} of {name} is not a model's configuration.\n"
            "Save the model again with save_pretrained."
        ) from None
    if not is_classifier:
        raise CrawlmillError(
            f"{name} is a {architectures[0]}, not a sequence classifier.\n"
            "Set quality.model to one that AutoModelForSequenceClassification loads, or run it in `steps`."
        )
    return config


def _list_labels(config: dict[str, Any]) -> tuple[str, ...]:
    if labels := config.get("id2label"):
        return tuple(str(labels[str(index)]) for index in range(len(labels)))
    return tuple(f"LABEL_{index}" for index in range(config.get("num_labels", _DEFAULT_LABEL_COUNT)))


def _select_activation(problem_type: str | None, label_count: int) -> Activation:
    """Return the function of the logits that matches the loss with which transformers trains the model."""
    if problem_type == "multi_label_classification":
        return "sigmoid"
    return "identity" if problem_type == "regression" or label_count == 1 else "softmax"


@functools.lru_cache(maxsize=1)
def _load_model(files: tuple[ModelFile, ...], device: str) -> TransformerModel:
    from filters.scorers.transformer_model import TransformerModel

    with tempfile.TemporaryDirectory() as directory:
        for file in files:
            Path(directory, file.name).symlink_to(file.content.get_local_path())
        return TransformerModel(directory, device)
