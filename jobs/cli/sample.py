"""`crawlmill sample`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from corpus.errors import CrawlmillError
from corpus.terminal import escape_control_characters
from jobs.formatting import format_count

if TYPE_CHECKING:
    from jobs.ablation.published_rows import Row

MAX_FIELD_LENGTH = 300
TEXT_PREFIX = "  | "  # so that no text can imitate the heading of another document
_HEADING_FIELDS = ("url", "id", "origin", "source", "language", "quality")
_DROP_FIELDS = ("stage", "reason", "duplicate_of", "similarity")


def sample_command(
    run: Annotated[
        str, typer.Argument(metavar="RUN", help="A run's output directory, local or in an object store.")
    ],
    count: Annotated[
        int, typer.Option("--count", "-n", metavar="N", min=1, help="The number of documents.")
    ] = 10,
    kept: Annotated[bool, typer.Option("--kept", help="Sample the kept documents. The default.")] = False,
    dropped: Annotated[bool, typer.Option("--dropped", help="Sample the dropped documents.")] = False,
    reasons: Annotated[
        list[str] | None,
        typer.Option(
            "--reason", metavar="REASON", help="Sample the documents dropped for this reason. Repeatable."
        ),
    ] = None,
    where: Annotated[
        str | None,
        typer.Option(metavar="PREDICATE", help="A SQL predicate over the columns, such as 'quality < 0.5'."),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="The random seed of the sample.")] = 0,
    max_characters: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="Truncate each text. Default: 1,000, or no limit with --json."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object for each document.")] = False,
) -> None:
    """Print a random sample of a run's kept or dropped documents."""
    # Imported here to keep the start-up of other commands fast.
    from jobs.ablation.sampling import SampleRequest, sample_documents
    from jobs.store.run_reader import open_run

    is_dropped = dropped or bool(reasons)
    if kept and is_dropped:
        raise CrawlmillError("--kept excludes --dropped and --reason. Pass only one of them.")
    sample = sample_documents(open_run(run), SampleRequest(count, seed, is_dropped, reasons or (), where))
    for document in sample.documents:
        if as_json:
            if document.get("text"):
                document["text"] = document["text"][:max_characters]
            typer.echo(json.dumps(document))  # escapes everything but printable ASCII
        else:
            typer.echo(_format_document(document, 1000 if max_characters is None else max_characters) + "\n")
    documents = format_count(len(sample.documents), "document")
    summary = f"Sampled {documents} from {format_count(sample.matching_row_count, 'matching row')}."
    if any("text" not in document for document in sample.documents):
        summary += " To keep the text of dropped documents, run with --set dropped.include_text=true."
    typer.echo(summary, err=True)


def _format_document(document: Row, max_characters: int) -> str:
    fields = {name: document.get(name) for name in (*_HEADING_FIELDS, *_DROP_FIELDS)}
    fields |= {f"attributes.{name}": value for name, value in (document.get("attributes") or {}).items()}
    lines = [
        f"{name}: {f'{value:.4g}' if isinstance(value, float) else str(value)[:MAX_FIELD_LENGTH]}"
        for name, value in fields.items()
        if value is not None
    ]
    text = document.get("text") or ""
    lines += [TEXT_PREFIX + line.expandtabs(4) for line in text[:max_characters].splitlines()]
    if len(text) > max_characters:
        lines.append(f"  ({len(text) - max_characters:,} more characters)")
    return "\n".join(map(escape_control_characters, lines))
