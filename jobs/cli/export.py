"""The `export` command."""

from typing import TYPE_CHECKING, Annotated

import typer

from corpus.terminal import escape_control_characters
from corpus.tokens.format_names import FormatName
from jobs.formatting import format_count, format_size

if TYPE_CHECKING:
    from corpus.manifest import ExportManifest

MAX_LISTED_FILES = 3


def export_command(
    run: Annotated[
        str,
        typer.Argument(
            metavar="RUN", help="The output directory of run, tokenize or mix. For jsonl, of any stage."
        ),
    ],
    format: Annotated[FormatName, typer.Option(help="The trainer's format.")],
    out: Annotated[
        str, typer.Option(metavar="DIR", help="The output directory, local or in an object store.")
    ],
) -> None:
    """Convert a run or a mix to a trainer's file format."""
    from jobs.export import write_export

    typer.echo(format_export_summary(write_export(out, run, format), out))


def format_export_summary(manifest: ExportManifest, output_directory: str) -> str:
    lines = []
    for split, summary in manifest.splits.items():
        tokens = f", {summary.tokens:,} tokens as {manifest.dtype}" if manifest.dtype else ""
        size = format_size(sum(manifest.files[path]["bytes"] for path in summary.files))
        paths = ", ".join(summary.files[:MAX_LISTED_FILES])
        if len(summary.files) > MAX_LISTED_FILES:
            paths += ", ..."
        lines.append(f"{split.capitalize()}: {format_count(summary.rows, 'row')}{tokens}, {size} in {paths}")
    lines += [*manifest.notes, f"Wrote {output_directory}."]
    return "\n".join(map(escape_control_characters, lines))
