"""The commands `crawlmill benchmarks` and `crawlmill compare-scores`."""

import dataclasses
import json
from typing import TYPE_CHECKING, Annotated

import typer

from corpus.terminal import escape_control_characters
from jobs.formatting import format_table

if TYPE_CHECKING:
    from contamination.scores.comparison import Comparison

CATALOGUE_HEADINGS = ["Name", "Group", "On the Hub", "Split", "Fields"]
COMPARISON_HEADINGS = [
    "Benchmark", "Metric", "Clean examples", "All", "Clean", "Dirty", "Change", "95% interval", "Results",
]  # fmt: skip


def list_benchmarks() -> None:
    """List the known benchmarks."""
    from contamination.benchmarks.catalogue import load_catalogue

    rows = []
    for spec in load_catalogue().values():
        hub_location = ":".join(filter(None, (spec.repo, spec.config))) if spec.repo else ""
        location = hub_location or ("(from its authors)" if spec.url else "(give a path)")
        field_names = ", ".join(spec.layouts[0].field_names)
        rows.append([spec.name, ",".join(spec.groups), location, spec.split, field_names])
    typer.echo(format_table(CATALOGUE_HEADINGS, rows))
    typer.echo("\nFetch one, or a group, with --benchmark NAME. Read a copy with --benchmark NAME=PATH.")


def compare_scores(
    run: Annotated[str, typer.Argument(metavar="RUN", help="The output directory of a run with benchmarks.")],
    results: Annotated[
        list[str],
        typer.Option(
            metavar="FILE...",
            help="Logs of lm-evaluation-harness, a directory of them, or tables with index and score.",
        ),
    ],
    # An option takes one value, so `--results a b c` passes b and c as positional arguments.
    extra_results: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="FILE")] = None,
    benchmark: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The scored benchmark, if the file names do not identify it."),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(metavar="NAME[,FILTER]", help="The metric. By default accuracy or its equivalent."),
    ] = None,
    plot: Annotated[
        str | None,
        typer.Option(metavar="FILE.svg", help="The path of the plot. By default RUN/scores.svg."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the rows as JSON.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="The random seed of the bootstrap.")] = 0,
) -> None:
    """Compare a model's score on all examples with its scores on the clean and the dirty ones."""
    from contamination.scores import comparison
    from contamination.scores.plot import write_plot

    comparisons = comparison.compare_scores(run, [*results, *(extra_results or ())], benchmark, metric, seed)
    if as_json:
        typer.echo(json.dumps([dataclasses.asdict(row) for row in comparisons], indent=2))
    else:
        typer.echo(format_table(COMPARISON_HEADINGS, [_format_comparison(row) for row in comparisons]))
        for name in dict.fromkeys(row.benchmark for row in comparisons if not row.clean):
            typer.echo(f"{escape_control_characters(name)} has no clean examples, so it has no clean score.")
    plot_url = write_plot(comparisons, plot or f"{run}/scores.svg")
    typer.echo(f"Figure: {escape_control_characters(plot_url)}", err=as_json)


def _format_comparison(comparison: Comparison) -> list[str]:
    """Return the table cells for COMPARISON_HEADINGS."""
    return [
        comparison.benchmark,
        comparison.metric,
        f"{comparison.clean:,}/{comparison.total:,}",
        _format_optional(comparison.all_score, ".4f"),
        _format_optional(comparison.clean_score, ".4f"),
        _format_optional(comparison.dirty_score, ".4f"),
        _format_optional(comparison.change, "+.2%"),
        "-" if comparison.low is None else f"{comparison.low:+.2%} to {comparison.high:+.2%}",
        comparison.results,
    ]


def _format_optional(value: float | None, format_spec: str) -> str:
    return "-" if value is None else format(value, format_spec)
