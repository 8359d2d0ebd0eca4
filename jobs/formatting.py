"""Formats sizes, counts and tables for display. rich is imported on use, to keep start-up fast."""

import io
import sys
from collections.abc import Mapping, Sequence

from corpus.terminal import escape_control_characters

MAX_LISTED_REASONS = 4


def format_size(byte_count: float) -> str:
    """Return a size in decimal units, such as `10.7 kB`."""
    from rich import filesize

    return filesize.decimal(round(byte_count))


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Return `count` followed by its noun, such as `1,200 rows`. `plural` defaults to `singular` plus s."""
    noun = singular if count == 1 else plural or f"{singular}s"
    return f"{count:,} {noun}"


def format_percentage(count: float, total: float) -> str:
    """Return the percentage with one decimal, never rounded to exactly 0% or 100%."""
    fraction = count / total if total else 0
    if 0 < fraction < 0.0005:
        return "<0.1%"
    if 0.9995 <= fraction < 1:
        return ">99.9%"
    return f"{fraction:.1%}"


def format_reasons(counts_by_reason: Mapping[str, int]) -> str:
    """Return the first MAX_LISTED_REASONS reasons with their counts, then the total of the others."""
    reason_counts = list(counts_by_reason.items())
    items = [f"{reason} {count:,}" for reason, count in reason_counts[:MAX_LISTED_REASONS]]
    if other_count := sum(count for _, count in reason_counts[MAX_LISTED_REASONS:]):
        items.append(f"other {other_count:,}")
    return ", ".join(items)


def format_table(headings: Sequence[str], rows: Sequence[Sequence[str | int]]) -> str:
    """Return a plain-text table whose integer columns are right-aligned.

    Cells are never truncated or wrapped, so that a name or a number can be copied in full.
    """
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False)
    for heading, first_cell in zip(headings, rows[0] if rows else headings, strict=True):
        table.add_column(heading, justify="right" if isinstance(first_cell, int) else "left", no_wrap=True)
    for row in rows:
        table.add_row(*map(_format_cell, row))
    output = io.StringIO()
    console = Console(
        file=output, width=sys.maxsize, force_terminal=False, force_jupyter=False, markup=False, emoji=False
    )
    console.print(table)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def _format_cell(value: str | int) -> str:
    return f"{value:,}" if isinstance(value, int) else escape_control_characters(value)
