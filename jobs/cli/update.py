"""The `update` command."""

from typing import TYPE_CHECKING, Annotated

import typer

from corpus.terminal import escape_control_characters
from jobs.cli.summary import format_run_summary
from jobs.formatting import format_count

if TYPE_CHECKING:
    from corpus.manifest import UpdateSummary


def update_command(
    context: typer.Context,
    run: Annotated[str, typer.Argument(metavar="RUN", help="The output directory of a finished run.")],
    block_urls: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Erase the documents at these URLs. Repeatable.")
    ] = None,
    block_domains: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="Erase the documents on these domains. Repeatable."),
    ] = None,
    benchmark: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[=PATH]", help="Remove this benchmark's text, and write its splits. Repeatable."
        ),
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="Override a setting, as in benchmarks.NAME.fields=question,answer.",
        ),
    ] = None,
) -> None:
    """Apply block lists or benchmarks to a finished run, in place."""
    from jobs.spark.session import prelaunch_jvm

    context.with_resource(prelaunch_jvm())
    from jobs.planning.recipe import parse_overrides
    from jobs.update.options import UpdateOptions
    from jobs.update.transaction import apply_update

    options = UpdateOptions(
        run=run,
        block_urls=block_urls or (),
        block_domains=block_domains or (),
        benchmarks=benchmark or (),
        settings=parse_overrides(overrides or ()),
    )
    manifest = apply_update(options)
    typer.echo("\n" + format_run_summary(manifest, run))
    if manifest.updates:
        typer.echo("\n" + format_update_summary(manifest.updates[-1], len(manifest.updates)))


def format_update_summary(update: UpdateSummary, number: int) -> str:
    lines = [
        f"Update {number} dropped {format_count(sum(update.dropped.values()), 'document')} "
        f"and rewrote {format_count(len(update.rewritten), 'file')} of documents.",
        *update.notes,
    ]
    if update.rewritten:
        lines.append("Mixes, exports and other outputs made from this run still have the removed text.")
    return "\n".join(map(escape_control_characters, lines))
