"""The filter for the `quality` settings: scores each document, then applies `quality.rule`."""

import dataclasses
from collections.abc import Mapping
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from corpus import schema
from corpus.artifacts import Artifact
from corpus.attributes import (
    AttributeTypes,
    decode_attributes,
    encode_attributes,
    get_attributes,
    set_attributes,
)
from corpus.errors import CrawlmillError
from corpus.io import filesystem, streams
from filters.annotations import ANNOTATIONS, AnnotatingFilter
from filters.base import FilterContext, FilterResult, build_reasons
from filters.quality import bundled, selection
from filters.quality.settings import QualitySettings
from filters.scorers.loading import load_external_scorer
from filters.scoring import ClassifierScorer, Scorer

LOW_QUALITY_REASON = "quality"
NO_SCORE_REASON = "no_score"
_MAX_MODEL_BYTES = 64 << 20  # bounds the read if quality.model names an unrelated file


@dataclasses.dataclass(frozen=True)
class QualityFilter(AnnotatingFilter):
    """Scores documents with `scorer` or from `column`.

    The rule `top` needs every score of the corpus, so the filter stage applies it in a later pass.
    """

    drop_reasons: ClassVar[Mapping[str, str]] = {
        NO_SCORE_REASON: "It has no quality score.",
        LOW_QUALITY_REASON: "The quality rule did not keep it.",
    }

    reads_only_text: ClassVar[bool] = True

    rule: str
    threshold: float | None
    seed: int
    column: str | None
    scorer: Scorer | None

    @classmethod
    def create_filters(cls, context: FilterContext) -> list[Self]:
        settings = context.settings.quality
        if not (settings.column or uses_classifier(settings)):
            return []
        scorer = None if settings.column or settings.references else _create_scorer(context)
        return [cls(settings.rule, settings.threshold, context.settings.seed, settings.column, scorer)]

    @property
    def needs_training(self) -> bool:
        """Whether the run must train a model on quality.references and pass it to `with_model`."""
        return self.column is None and self.scorer is None

    def with_model(self, model: Artifact) -> Self:
        """Return a copy that scores with `model`."""
        return dataclasses.replace(self, scorer=ClassifierScorer(model))

    def get_attribute_types(self) -> AttributeTypes:
        return self.scorer.get_attribute_types() if self.scorer else {}

    def get_annotator(self) -> Scorer | None:
        return self.scorer

    def annotate_batch(self, documents: pa.RecordBatch) -> pa.RecordBatch:
        if self.column is not None:
            return schema.build_batch(
                ANNOTATIONS, len(documents), quality=_read_scores(documents, self.column)
            )
        assert self.scorer is not None, "with_model() was not called after training"
        scores = self.scorer.annotate_texts(documents["text"])
        attributes = encode_attributes(scores.attributes, len(documents))
        return schema.build_batch(ANNOTATIONS, len(documents), quality=scores.quality, attributes=attributes)

    def apply_annotations(self, documents: pa.RecordBatch, annotations: pa.RecordBatch) -> FilterResult:
        documents = set_attributes(documents, decode_attributes(annotations["attributes"]))
        scores = annotations["quality"].to_numpy(zero_copy_only=False)
        is_unscored = np.isnan(scores)
        documents = schema.replace_columns(documents, quality=pa.array(scores, mask=is_unscored))
        if self.rule == "off":
            return FilterResult(documents, pa.nulls(len(documents), pa.string()))
        is_kept = np.ones(len(documents), bool)
        if self.rule == "pareto":
            is_kept = selection.apply_pareto_rule(documents["text"], scores, self.seed)
        elif self.threshold is not None:
            is_kept = scores >= self.threshold
        reasons = pc.if_else(is_unscored, NO_SCORE_REASON, build_reasons(~is_kept, LOW_QUALITY_REASON))
        return FilterResult(documents, reasons)


def _read_scores(documents: pa.RecordBatch, column: str) -> np.ndarray:
    """Return the values of an attribute, named as `attributes.NAME`, or else of an input field."""
    attributes = {f"attributes.{name}": values for name, values in get_attributes(documents).items()}
    if column not in attributes:
        return selection.read_column_scores(documents, column)
    if attributes[column].type not in (pa.null(), pa.int64(), pa.float64()):
        raise CrawlmillError(
            f"{column} has the type {attributes[column].type}. Set quality.column to a numeric attribute."
        )
    return np.asarray(attributes[column].cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


def uses_classifier(settings: QualitySettings) -> bool:
    """Return whether a classifier scores the documents. With the rule `off`, only an explicit model does."""
    return bool(settings.model) or not (settings.column or settings.rule == "off")


def _create_scorer(context: FilterContext) -> Scorer:
    if external_scorer := load_external_scorer(context.settings.quality, context.artifacts):
        _check_external_languages(context)
        return external_scorer
    return ClassifierScorer(context.artifacts.add_bytes(_read_pretrained_model(context)))


def _check_external_languages(context: FilterContext) -> None:
    """An external model's files do not name its languages, so it is assumed to be for English."""
    settings = context.settings.quality
    languages = context.settings.languages
    model_languages = ["en"] if settings.model_languages is None else settings.model_languages
    unsupported_languages = [code for code in languages if code not in model_languages]
    drops_user_input = settings.rule != "off" and context.has_user_input
    if drops_user_input and model_languages and (unsupported_languages or not languages):
        raise CrawlmillError(
            f"The model {filesystem.redact_url(settings.model or '')} is taken to know only "
            f"{', '.join(model_languages)}, so its scores would not rank text in "
            f"{', '.join(unsupported_languages) or 'other languages'}.\n"
            "Set quality.model_languages to those that it knows ([] for all), "
            f"or set languages={','.join(model_languages)}."
        )


def _read_pretrained_model(context: FilterContext) -> bytes:
    """Return the bytes of quality.model or of the default model, checked against `languages`."""
    from filters.quality import classifier

    settings = context.settings.quality
    url = filesystem.normalize_url(bundled.resolve_model_path(settings.model))
    with streams.open_bytes(url) as file:
        data = file.read(_MAX_MODEL_BYTES)
    model_languages = classifier.load_model(data, url).languages

    languages = context.settings.languages
    unsupported_languages = [code for code in languages if model_languages and code not in model_languages]
    bundled_model_scores_all_languages = not languages and bundled.is_bundled_model(settings.model)
    drops_user_input = settings.rule != "off" and context.has_user_input
    if drops_user_input and (unsupported_languages or bundled_model_scores_all_languages):
        raise CrawlmillError(
            f"The model {settings.model or bundled.DEFAULT_MODEL_NAME} knows only "
            f"{', '.join(model_languages)}, so it would "
            f"drop nearly all text in {', '.join(unsupported_languages) or 'other languages'}.\n"
            "Set quality.references or quality.model to your own, "
            f"set languages={','.join(model_languages)}, or set quality.rule=off."
        )
    return data
