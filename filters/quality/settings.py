"""Settings of the quality classifier, and of the rule that turns its scores into decisions."""

from typing import Literal, Self

from pydantic import Field, model_validator

from corpus.settings import Settings
from filters.quality.bundled import is_bundled_model

MIN_TRAINING_DOCUMENTS = 20  # per class; with fewer, the held-out fifth cannot calibrate the intercept
MODEL_LANGUAGES_ERROR = (
    "quality.model_languages applies only to another library's model. "
    "Set quality.model to one, or remove the setting."
)

_SCORE_SOURCES = ("model", "references", "column")
_RULE_PARAMETERS = {"threshold": "threshold", "top": "fraction"}


class QualitySettings(Settings):
    model: str | None = Field(default=None, min_length=1)
    """`webtext` (the default) or `dclm`, the bundled models for English; a file written by
    `crawlmill train-classifier`; a fastText file; or a Hugging Face sequence classifier, as a directory or
    `hf://OWNER/NAME[@REVISION]`."""

    label: str | None = Field(default=None, min_length=1)
    """The label whose probability is the score, for a fastText model or sequence classifier with several
    labels."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    """The device for a sequence classifier: `auto`, `cuda` or `cpu`. `auto` uses the GPU that Spark assigns
    to the task, or else the CPU. `cuda` uses a GPU even without an assignment, as in local mode."""

    model_languages: list[str] | None = None
    """The languages that a fastText model or sequence classifier supports. The default is English, and `[]`
    means all. A run that would select other languages by its scores is refused."""

    references: list[str] = Field(default_factory=list)
    """Inputs with high-quality text. If set, the run trains its own model with them as positives and a sample
    of its unfiltered pages as negatives, as the paper did."""

    training_documents: int = Field(default=100_000, ge=MIN_TRAINING_DOCUMENTS)
    """The maximum number of training documents per class, for `references`. The paper gives no number."""

    column: str | None = Field(default=None, min_length=1)
    """An input field, or `attributes.NAME`, whose values are used as scores instead of a model's. A dotted
    path selects a nested field."""

    rule: Literal["pareto", "threshold", "top", "off"] = "pareto"
    """How scores select documents. `pareto`, the paper's rule, keeps a document with probability (2 -
    score)^-9. `threshold` keeps scores of at least `threshold`. `top` keeps the highest-scoring `fraction`.
    `off` keeps every document."""

    threshold: float | None = None
    """The minimum score to keep, for the rule `threshold`. Only a regression model or `column` has scores
    outside 0 to 1."""

    fraction: float | None = Field(default=None, gt=0, le=1)
    """The fraction of the scored documents to keep, highest scores first, for the rule `top`."""

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        score_sources = [f"quality.{name}" for name in _SCORE_SOURCES if getattr(self, name)]
        if len(score_sources) > 1:
            raise ValueError(f"{' and '.join(score_sources)} are mutually exclusive. Set only one of them.")
        for rule, parameter in _RULE_PARAMETERS.items():
            is_set = getattr(self, parameter) is not None
            if is_set and self.rule != rule:
                raise ValueError(
                    f"quality.rule={self.rule} ignores quality.{parameter}. "
                    f"Set quality.rule={rule} to use it."
                )
            if not is_set and self.rule == rule:
                raise ValueError(f"quality.rule={rule} needs a number. Set quality.{parameter}.")
        if is_bundled_model(self.model):  # another model is checked when it is loaded
            if self.model_languages is not None:
                raise ValueError(MODEL_LANGUAGES_ERROR)
            if self.label is not None or self.device != "auto":
                raise ValueError(
                    f"quality.{'label' if self.label else 'device'} applies only to another library's model. "
                    "Set quality.model to one, or remove the setting."
                )
            if not self.column and (message := describe_unreachable_threshold(self.threshold)):
                raise ValueError(message)
        return self


def describe_unreachable_threshold(threshold: float | None) -> str | None:
    """Return an error message if `threshold` is not a probability."""
    if threshold is None or 0 <= threshold <= 1:
        return None
    return (
        f"quality.threshold is {threshold:g}, but the model's scores range from 0 to 1. "
        "Set it to a number in that range."
    )
