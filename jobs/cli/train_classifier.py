"""The command `crawlmill train-classifier`. Imports are deferred, so that `crawlmill --help` starts fast."""

import contextlib
import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from corpus.errors import CrawlmillError
from corpus.extraction.settings import DEFAULT_EXTRACTOR, ExtractorName
from corpus.terminal import escape_control_characters

if TYPE_CHECKING:
    from filters.quality.training import DocumentCounts, TrainingMetrics

_NEGATIVE_OVERSAMPLING = 2  # no language is more than half of Common Crawl
_WRITE_REMEDY = "Set --out to a writable file."
_OPTION_BY_SETTING = {
    "--set input.text_column=NAME": "--text-column NAME",
    "--set input.on_damaged=skip": "--on-damaged skip",
}


def train_classifier(
    positive: Annotated[
        list[str],
        typer.Option(
            metavar="PATH",
            help="High-quality text, in any input format. Repeatable; paths have equal weight.",
        ),
    ],
    negative: Annotated[
        list[str], typer.Option(metavar="PATH", help="Unfiltered crawl, as text or WARC. Repeatable.")
    ],
    out: Annotated[str, typer.Option(metavar="FILE", help="The model file to write.")],
    documents: Annotated[
        int | None,
        typer.Option(metavar="N", help="The maximum number of documents per class. Default: 100,000."),
    ] = None,
    keep: Annotated[
        float | None,
        typer.Option(
            metavar="FRACTION", help="The fraction of references that the Pareto rule keeps. Default: 0.8."
        ),
    ] = None,
    all_languages: Annotated[
        bool,
        typer.Option(
            "--all-languages",
            help="Also use negatives in languages that the references lack, for runs with languages=[].",
        ),
    ] = False,
    text_column: Annotated[str, typer.Option(metavar="NAME", help="The field that has the text.")] = "text",
    extractor: Annotated[
        ExtractorName, typer.Option(help="The extractor for WARC input. Use the same one as in your runs.")
    ] = DEFAULT_EXTRACTOR,
    on_damaged: Annotated[
        Literal["stop", "skip"], typer.Option(help="`skip` uses the intact records of a corrupt file.")
    ] = "stop",
    as_json: Annotated[bool, typer.Option("--json", help="Print the metrics as JSON.")] = False,
    seed: Annotated[
        int, typer.Option(min=0, help="The random seed of the sample and the held-out split.")
    ] = 0,
) -> None:
    """Train a quality model that distinguishes your references from crawl."""
    from corpus.io import filesystem
    from corpus.io.errors import translate_write_errors
    from corpus.readers import discovery
    from corpus.readers.settings import InputSettings
    from filters.pages import PageFilterConfig
    from filters.quality import sampling, training, training_data
    from filters.quality.settings import MIN_TRAINING_DOCUMENTS, QualitySettings

    limit = QualitySettings().training_documents if documents is None else documents
    if limit < MIN_TRAINING_DOCUMENTS:
        raise CrawlmillError(f"--documents is {limit}. Set it to {MIN_TRAINING_DOCUMENTS} or more.")
    keep_fraction = training.DEFAULT_KEEP_FRACTION if keep is None else keep
    if not 0.01 <= keep_fraction <= 0.99:
        raise CrawlmillError(f"--keep is {keep_fraction:g}. Set it to a fraction from 0.01 to 0.99.")
    if not text_column:
        raise CrawlmillError("--text-column is empty. Set it to the field that has the text.")

    input_settings = InputSettings(text_column=text_column, on_damaged=on_damaged)
    page_config = PageFilterConfig(extractor)
    model_url = filesystem.normalize_url(out)
    negative_limit = limit if all_languages else limit * _NEGATIVE_OVERSAMPLING
    with _translate_setting_names():
        for path in (*positive, *negative):  # fail before any long read
            discovery.validate_file(discovery.list_files(path, input_settings)[0], input_settings)
        _check_writable(model_url)
        model, metrics = training.train_model(
            training_data.read_texts(positive, input_settings, page_config, seed, limit),
            training_data.read_texts(
                negative, input_settings, page_config, seed, negative_limit, sampling.count_pages
            ),
            seed,
            limit,
            same_language=not all_languages,
            keep_fraction=keep_fraction,
        )
    _check_writable(model_url)  # the file may have been created during training
    with translate_write_errors(model_url, _WRITE_REMEDY):
        filesystem.write_bytes(model_url, model.to_bytes())
    typer.echo(json.dumps(metrics, indent=2) if as_json else _format_metrics(metrics))
    typer.echo(f"Wrote {model_url}. Use it with --set quality.model=PATH.", err=as_json)


@contextlib.contextmanager
def _translate_setting_names() -> Iterator[None]:
    """Re-raise a reader's error with this command's options in its remedy, since it has no `--set`."""
    try:
        yield
    except CrawlmillError as error:
        message = str(error)
        for setting, option in _OPTION_BY_SETTING.items():
            message = message.replace(setting, option)
        raise type(error)(message) from error


def _check_writable(model_url: str) -> None:
    """Raise CrawlmillError unless `model_url` is writable, and is either absent or a crawlmill model."""
    from corpus.io import filesystem
    from corpus.io.errors import translate_write_errors
    from filters.quality.classifier import MAGIC

    if filesystem.is_http_url(model_url):
        raise CrawlmillError(
            f"Cannot write {filesystem.redact_url(model_url)}.\nSet --out to a path or object store URL."
        )
    with translate_write_errors(model_url, _WRITE_REMEDY):
        if filesystem.path_exists(model_url):
            with filesystem.open_file(model_url) as file:
                if file.read(len(MAGIC)) != MAGIC:
                    raise CrawlmillError(
                        f"{model_url} exists, and is not a crawlmill model.\nSet --out to another path."
                    )
        with contextlib.suppress(InterruptedError), filesystem.open_atomic(model_url):
            raise InterruptedError  # aborts the write, so that no file is created


def _format_metrics(metrics: TrainingMetrics) -> str:
    values_by_label = {
        "References": _format_counts(metrics["references"]),
        "Crawl": _format_counts(metrics["crawl"]),
        "Languages": ", ".join(metrics["languages"]) or "unknown",
        "Held-out AUC": f"{metrics['auc']:.3f}",
        "At score 0.5": f"precision {metrics['precision']:.1%}, recall {metrics['recall']:.1%}",
        "Pareto rule": (
            f"keeps {metrics['references_kept']:.1%} of references and {metrics['crawl_kept']:.1%} of crawl"
        ),
        "Shuffled words": f"the rule keeps {metrics['shuffled_kept']:.1%} of shuffled references",
        "Reference words": " ".join(metrics["reference_words"]),
        "Crawl words": " ".join(metrics["crawl_words"]),
    }
    return "\n".join(
        f"{label:<17}{escape_control_characters(value)}" for label, value in values_by_label.items()
    )


def _format_counts(counts: DocumentCounts) -> str:
    return f"{counts['read']:,} read, {counts['trained']:,} trained on, {counts['held_out']:,} held out"
