"""Creates the scorer for a quality.model of another library, on the driver."""

import os
from pathlib import Path

from corpus.artifacts import ArtifactStore
from corpus.errors import CrawlmillError
from corpus.io import filesystem, streams
from filters.quality import bundled
from filters.quality.settings import MODEL_LANGUAGES_ERROR, QualitySettings, describe_unreachable_threshold
from filters.scorers import fasttext_scorer, model_files, transformer_scorer
from filters.scorers.base import LabelScorer


def load_external_scorer(settings: QualitySettings, artifacts: ArtifactStore) -> LabelScorer | None:
    """Return the scorer for quality.model, checked against the other settings.

    Return None for a bundled model, and for any file that is not fastText's.
    """
    if settings.model is None or bundled.is_bundled_model(settings.model):
        return None
    url = filesystem.normalize_url(settings.model)
    name = filesystem.redact_url(url)
    path = _fetch_model(url)
    scorer: LabelScorer | None = None
    if path and path.is_dir():
        scorer = transformer_scorer.TransformerScorer.from_directory(path, name, settings, artifacts)
    elif path:
        scorer = fasttext_scorer.FastTextScorer.from_file(path, name, settings, artifacts)
    _check_settings(settings, scorer, name)
    return scorer


def _fetch_model(url: str) -> Path | None:
    """Return a local directory or an uncompressed fastText file, or None for a file of another format."""
    if url.startswith("hf://"):
        location = model_files.parse_hub_url(url)
        if location.path is None:
            transformer_scorer.get_library_versions()  # fails before a large download
        url = str(model_files.download_from_hub(location))
        if location.path is None:
            return Path(url)
    if filesystem.is_local(url) and os.path.isdir(url):
        return Path(url)
    with streams.open_bytes(url) as file:
        if file.read(len(fasttext_scorer.MAGIC)) != fasttext_scorer.MAGIC:
            return None
    if filesystem.is_local(url):
        with open(url, "rb") as file:
            if file.read(len(fasttext_scorer.MAGIC)) == fasttext_scorer.MAGIC:
                return Path(url)
    return model_files.download_file(url)


def _check_settings(settings: QualitySettings, scorer: LabelScorer | None, name: str) -> None:
    if scorer is None and settings.label is not None:
        raise CrawlmillError(
            f"{name} is neither a fastText file nor a sequence classifier, so it has no labels.\n"
            "Remove quality.label."
        )
    if scorer is None and settings.model_languages is not None:
        raise CrawlmillError(MODEL_LANGUAGES_ERROR)
    if settings.device != "auto" and not isinstance(scorer, transformer_scorer.TransformerScorer):
        raise CrawlmillError(
            f"{name} is not a sequence classifier, so it runs on the CPU.\nRemove quality.device."
        )
    if scorer is None or scorer.has_probabilities:
        if message := describe_unreachable_threshold(settings.threshold):
            raise CrawlmillError(message)
    elif settings.rule == "pareto":
        raise CrawlmillError(
            f"{name} is a regression model, and quality.rule=pareto needs scores from 0 to 1.\n"
            "Set quality.rule to threshold, with quality.threshold on the model's scale, or to top."
        )
