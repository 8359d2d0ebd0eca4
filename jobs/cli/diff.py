"""`crawlmill diff`."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from corpus.terminal import escape_control_characters
from jobs.formatting import format_table

if TYPE_CHECKING:
    from jobs.ablation.configuration_diff import Difference
    from jobs.ablation.document_diff import ChangeSummary, Counts, Example

MAX_LISTED_INPUTS = 10
MAX_CELL_LENGTH = 100
CHECKSUM_LENGTH = 12

_SECTION_HEADINGS = {
    "settings": "Setting",
    "inputs": "Input",
    "benchmarks": "Benchmark",
    "models": "Checksum",
    "versions": "Library",
}
_CHANGE_HEADINGS = {
    "lost": "Lost: kept by A, and not by B",
    "gained": "Gained: kept by B, and not by A",
    "changed": "Changed: kept by both, with different text",
}


def diff_command(
    run_a: Annotated[str, typer.Argument(metavar="RUN_A", help="The baseline's output directory.")],
    run_b: Annotated[str, typer.Argument(metavar="RUN_B", help="The variant's output directory.")],
    domains: Annotated[int, typer.Option(metavar="N", min=0, help="The number of domains to list.")] = 10,
    examples: Annotated[
        int, typer.Option(metavar="N", min=0, max=1000, help="The number of examples for each drop reason.")
    ] = 2,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Show the settings and the documents in which two runs differ."""
    # Imported here to keep the start-up of other commands fast.
    from jobs.ablation.configuration_diff import compare_configurations
    from jobs.ablation.document_diff import compare_documents
    from jobs.ablation.published_rows import get_run_manifest
    from jobs.store.run_reader import open_run

    a = open_run(run_a)
    b = open_run(run_b)
    configuration = compare_configurations(get_run_manifest(a), get_run_manifest(b))
    changes = compare_documents(a, b, domains, examples)
    if as_json:
        content = {"a": a.directory, "b": b.directory, **configuration, **changes}
        typer.echo(json.dumps(content, default=dataclasses.asdict, indent=2))
        return
    sections = [
        "\n".join(map(escape_control_characters, [f"A: {a.directory}", f"B: {b.directory}"])),
        *_format_configuration(configuration),
        _format_totals(changes),
    ]
    for change, heading in _CHANGE_HEADINGS.items():
        if changes[change].total.documents:
            sections += [f"== {heading}", *_format_change(change, changes[change])]
    typer.echo("\n\n".join(sections))


def _format_configuration(configuration: Mapping[str, Sequence[Difference]]) -> list[str]:
    tables = []
    for section, differences in configuration.items():
        listed = differences[:MAX_LISTED_INPUTS] if section == "inputs" else differences
        if not listed:
            continue
        rows = [[item.key, _format_value(item.a, section), _format_value(item.b, section)] for item in listed]
        if omitted_count := len(differences) - len(listed):
            rows.append([f"and {omitted_count:,} more, which --json lists", "", ""])
        tables.append(format_table([_SECTION_HEADINGS[section], "A", "B"], rows))
    return tables or ["The settings, inputs, benchmarks and models are the same."]


def _format_value(value: object, section: str) -> str:
    if value is None:
        return "-"
    if isinstance(value, dict):
        known_values = {key: item for key, item in value.items() if item is not None}
        return ", ".join(f"{key} {str(item)[:CHECKSUM_LENGTH]}" for key, item in known_values.items())
    if section == "models":
        return str(value)[:CHECKSUM_LENGTH]
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _format_totals(changes: Mapping[str, ChangeSummary]) -> str:
    totals = {change: summary.total for change, summary in changes.items()}
    kept_a, kept_b = (
        sum(counts.documents for change, counts in totals.items() if change != absent_change)
        for absent_change in ("gained", "lost")
    )
    return f"A kept {kept_a:,} documents, and B kept {kept_b:,}.\n" + _format_counts("Change", totals, "ab")


def _format_change(change: str, summary: ChangeSummary) -> list[str]:
    runs = {"lost": "a", "gained": "b", "changed": "ab"}[change]
    groups = {
        "Reason in B" if change == "lost" else "Reason in A": summary.by_reason,
        "Source": summary.by_source,
        "Top domain": summary.by_domain,
    }
    tables = [_format_counts(heading, counts, runs) for heading, counts in groups.items() if any(counts)]
    return [*tables, *map(_format_example, summary.examples)]


def _format_counts(heading: str, counts_by_name: Mapping[str, Counts], runs: str) -> str:
    """Return a table with the tokens and bytes in each of `runs`. A run without tokens has only bytes."""
    first_counts = next(iter(counts_by_name.values()))
    columns = {"documents": "Documents"} | {
        f"{field}_{run}": f"{label} in {run.upper()}"
        for field, label in (("tokens", "Tokens"), ("text_bytes", "Bytes"))
        for run in runs
        if getattr(first_counts, f"{field}_{run}") is not None
    }
    rows = [
        [name[:MAX_CELL_LENGTH] or "(no URL)", *(getattr(counts, field) for field in columns)]
        for name, counts in counts_by_name.items()
    ]
    return format_table([heading, *columns.values()], rows)


def _format_example(example: Example) -> str:
    location = (example.url or example.id)[: 2 * MAX_CELL_LENGTH]
    lines = [f"{example.reason or f'from character {example.offset:,}'}: {location} ({example.origin})"]
    for run, text in (("A", example.text_a), ("B", example.text_b)):
        if text is not None:
            lines.append(f"  {run} | {text}")
    return "\n".join(map(escape_control_characters, lines))
