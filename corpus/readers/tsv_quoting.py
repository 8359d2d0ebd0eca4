"""Parse TSV that may or may not be quoted.

Spreadsheets and pandas quote a cell as in CSV. Databases and scripts do not, so a cell of theirs may start
with a quotation mark that a CSV parser would close many rows later, merging those rows into one cell.
"""

import csv
import enum
import itertools
import re
from collections.abc import Iterator

from corpus.errors import CrawlmillError

_CHUNK_CHARACTERS = 256 << 10
# A quoted cell with a backslash before each inner quotation mark, as Spark writes by default.
_BACKSLASH_QUOTED_CELL = re.compile(r'(?:^|\t)"[^"]*+(?:(?<=\\)"[^"]*+)+"(?=[\t\r\n]|\Z)')


class _Evidence(enum.IntEnum):
    """What a record shows about its file. A higher value outweighs a lower one."""

    NONE = 0
    BARE_QUOTE = 1  # a quotation mark in an unquoted cell, which most quoting programs avoid
    UNQUOTED = 2
    QUOTED = 3


def reject_backslash_quoting(lines: list[str], name: str) -> None:
    """Raise CrawlmillError if `lines`, which are invalid as CSV, may be quoted with backslash escapes."""
    if _BACKSLASH_QUOTED_CELL.search("".join(lines)):
        raise CrawlmillError(
            f"{name} has a quoted cell that escapes quotation marks with backslashes.\n"
            "Write it as Parquet or JSONL, or with doubled quotation marks: in Spark, pass escape='\"'."
        )


def iter_segments(lines: Iterator[str], column_count: int, name: str) -> Iterator[tuple[Iterator[str], bool]]:
    """Yield consecutive segments of `lines`, each with whether it is quoted. Each must be read to its end.

    The first chunk that contains proof decides for the rest of the file, however late it comes.
    """
    while True:
        chunk, evidence = _read_chunk(lines, column_count)
        if not chunk:
            return
        if evidence == _Evidence.UNQUOTED:
            reject_backslash_quoting(chunk, name)
        if evidence >= _Evidence.UNQUOTED:
            yield itertools.chain(chunk, lines), evidence == _Evidence.QUOTED
            return
        yield iter(chunk), evidence == _Evidence.NONE


def _read_chunk(lines: Iterator[str], column_count: int) -> tuple[list[str], _Evidence]:
    """Return whole records of about _CHUNK_CHARACTERS, and the strongest evidence among them."""
    chunk: list[str] = []
    character_count = 0
    evidence = _Evidence.NONE
    while character_count < _CHUNK_CHARACTERS and (line := next(lines, None)):
        record_lines = [line]
        record_evidence = _Evidence.NONE
        if '"' in line:
            record_lines, cells = _read_quoted_record(line, lines)
            record_evidence = _classify_record(record_lines, cells, column_count)
            if cells is None:  # later records cannot be delimited
                return chunk + record_lines, max(evidence, record_evidence)
        chunk += record_lines
        character_count += sum(map(len, record_lines))
        evidence = max(evidence, record_evidence)
    return chunk, evidence


def _read_quoted_record(first_line: str, lines: Iterator[str]) -> tuple[list[str], list[str] | None]:
    """Return the lines that a CSV parser takes for one record, and its cells, or None if it is invalid."""
    record_lines = []

    def iter_lines() -> Iterator[str]:
        for line in itertools.chain([first_line], lines):
            record_lines.append(line)
            yield line

    try:
        cells = next(csv.reader(iter_lines(), delimiter="\t", strict=True))
    except csv.Error:
        return record_lines, None
    return record_lines, cells


def _classify_record(record_lines: list[str], cells: list[str] | None, column_count: int) -> _Evidence:
    if cells is None:
        return _Evidence.UNQUOTED
    first_line, *later_lines = record_lines
    raw_cells = first_line.split("\t")
    if later_lines or len(raw_cells) != len(cells):  # the quotation marks enclose a line break or a tab
        filled_lines = [line for line in later_lines if not line.isspace()]
        row_count = sum(_is_table_row(line, column_count) for line in filled_lines)
        merges_rows = len(raw_cells) == column_count > 1 and 2 * row_count >= len(filled_lines)
        return _Evidence.UNQUOTED if merges_rows else _Evidence.QUOTED
    pairs = zip(raw_cells, cells, strict=True)
    has_escaped_quote = any(raw_cell.startswith('"') and '"' in cell for raw_cell, cell in pairs)
    if has_escaped_quote:
        return _Evidence.QUOTED
    return _Evidence.BARE_QUOTE if any('"' in cell for cell in cells) else _Evidence.NONE


def _is_table_row(line: str, column_count: int) -> bool:
    """Return whether `line` has a cell for each column, as opposed to text that is indented with tabs."""
    return line.count("\t") == column_count - 1 and not line.startswith("\t")
