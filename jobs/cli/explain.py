"""`crawlmill explain`."""

from typing import Annotated

import typer


def explain_command(
    run: Annotated[
        str, typer.Argument(metavar="RUN", help="A run's output directory, local or in an object store.")
    ],
    query: Annotated[str, typer.Argument(metavar="URL_OR_ID", help="The page's URL, id or origin.")],
) -> None:
    """Show what happened to one page, and why."""
    # Imported here to keep the start-up of other commands fast.
    from jobs.reporting.explain import explain_document
    from jobs.stages.registry import describe_drop_reason
    from jobs.store.run_reader import open_run

    typer.echo(explain_document(open_run(run), query, describe_drop_reason))
