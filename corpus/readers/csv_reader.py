"""Parse CSV and TSV as spreadsheets save them: any common delimiter, title rows and empty rows.

The `csv` module does the parsing. The dialect is the candidate that best matches the expected fields.
clevercsv's detection is not used because it takes apostrophes for quotes, splits the text of a
single-column file at commas, and finds no dialect in some valid files.
"""

import collections
import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from corpus.fields import normalize_field_name
from corpus.io import streams
from corpus.readers import tsv_quoting
from corpus.readers.rows import MAX_RECORD_BYTES, InvalidRow, Row

_SAMPLE_CHARACTERS = 256 << 10
_MAX_SAMPLE_CHARACTERS = 16 << 20  # when long lines leave fewer than _MAX_TITLE_ROWS in the sample
_MAX_TITLE_ROWS = 20
_CSV_DELIMITERS = ",;\t|"  # in order of preference
_TSV_DELIMITERS = "\t,;|"
_EXCEL_DELIMITER_LINE = re.compile(r'"?sep=(.)"?\s*')


@dataclasses.dataclass(frozen=True)
class _Dialect:
    delimiter: str
    is_quoted: bool = True
    skip_initial_space: bool = False

    def create_reader(self, lines: Iterable[str]) -> Any:
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.is_quoted else csv.QUOTE_NONE,
            skipinitialspace=self.skip_initial_space,
            strict=True,
        )


class _DialectScore(NamedTuple):
    """Compared lexicographically; higher is better."""

    matched_field_count: int
    is_tabular: bool = False
    has_valid_quoting: bool = False
    consistent_row_fraction: float = 0


@dataclasses.dataclass(frozen=True)
class _TableLayout:
    dialect: _Dialect
    preamble_row_count: int  # non-empty title and header rows
    column_names: list[str]
    score: _DialectScore
    has_quoted_header: bool = False


def read_rows(
    stream: io.BufferedReader,
    name: str,
    is_tsv: bool,
    header: list[str] | None,
    expected_fields: Collection[str],
) -> Iterator[Row]:
    """Yield the file's records. `header` names the columns of a file that may have no header row."""
    csv.field_size_limit(MAX_RECORD_BYTES)
    with streams.decode_stream(stream, name) as text_file:
        lines = iter(lambda: text_file.readline(MAX_RECORD_BYTES), "")
        sample = _read_sample(lines)
        delimiters = _TSV_DELIMITERS if is_tsv else _CSV_DELIMITERS
        if sample and (declaration := _EXCEL_DELIMITER_LINE.fullmatch(sample[0])):
            delimiters = declaration[1]
            sample[0] = "\n"  # preserves the line numbers
        dialects = [_Dialect(delimiter) for delimiter in delimiters]
        if "\t" in delimiters:  # most programs write TSV without quoting
            dialects.append(_Dialect("\t", is_quoted=False))
        folded_fields = {field.casefold() for field in header or expected_fields}
        layouts = [_infer_layout(sample, dialect, header, folded_fields) for dialect in dialects]
        best_layout = max(layouts, key=lambda layout: layout.score)
        if not best_layout.dialect.is_quoted:
            tsv_quoting.reject_backslash_quoting(sample, name)
        yield from _parse_records(itertools.chain(sample, lines), best_layout, name)


def _read_sample(lines: Iterator[str]) -> list[str]:
    sample = []
    character_count = 0
    for line in lines:
        sample.append(line)
        character_count += len(line)
        limit = _SAMPLE_CHARACTERS if len(sample) > _MAX_TITLE_ROWS else _MAX_SAMPLE_CHARACTERS
        if character_count > limit:
            break
    return sample


def _has_content(cells: list[str]) -> bool:
    return any(cell and not cell.isspace() for cell in cells)


def _parse_sample(sample: list[str], dialect: _Dialect) -> tuple[list[list[str]], bool]:
    """Return the non-empty rows before any quoting error, and whether the quoting is valid."""
    rows: list[list[str]] = []
    try:
        rows.extend(filter(_has_content, dialect.create_reader(sample)))
    except csv.Error as error:
        return rows, "end of data" in str(error)  # the sample may end inside a quoted cell
    return rows, True


def _infer_layout(
    sample: list[str], dialect: _Dialect, header: list[str] | None, folded_fields: set[str]
) -> _TableLayout:
    """Return the header that `sample` has in `dialect`, and a score for that interpretation."""
    rows, has_valid_quoting = _parse_sample(sample, dialect)
    if not rows:
        return _TableLayout(dialect, 0, header or [], _DialectScore(matched_field_count=-1))

    match_counts = [
        len(folded_fields.intersection(map(normalize_field_name, cells))) for cells in rows[:_MAX_TITLE_ROWS]
    ]
    if header:  # a partial match is a data row
        match_counts = [count if count == len(folded_fields) else 0 for count in match_counts]
    matched_field_count = max(match_counts)
    if matched_field_count:
        title_row_count = match_counts.index(matched_field_count)
    else:
        title_row_count = _count_title_rows(rows, header)
    if header and not matched_field_count:
        column_names = header
        preamble_row_count = title_row_count
    else:
        column_names = rows[title_row_count]
        preamble_row_count = title_row_count + 1

    has_several_columns = len(column_names) > 1
    has_initial_spaces = has_several_columns and all(name.startswith(" ") for name in column_names[1:])
    if has_initial_spaces and not dialect.skip_initial_space:
        padded_dialect = dataclasses.replace(dialect, skip_initial_space=True)
        return _infer_layout(sample, padded_dialect, header, folded_fields)

    data_rows = rows[preamble_row_count:]
    consistent_row_count = sum(len(cells) == len(column_names) for cells in data_rows)
    consistent_row_fraction = consistent_row_count / len(data_rows) if data_rows else 1
    is_tabular = matched_field_count > 0 or (has_several_columns and consistent_row_fraction > 0.5)
    score = _DialectScore(matched_field_count, is_tabular, has_valid_quoting, consistent_row_fraction)
    quoted_header = dialect.delimiter.join(f'"{name}"' for name in column_names)
    has_quoted_header = any(line.startswith(quoted_header) for line in sample[: _MAX_TITLE_ROWS + 1])
    stripped_names = [name.strip() for name in column_names]
    return _TableLayout(dialect, preamble_row_count, stripped_names, score, has_quoted_header)


def _count_title_rows(rows: list[list[str]], header: list[str] | None) -> int:
    """Return the number of leading rows that fill only the first cell of a multi-column table."""
    # In reverse, so that a tie goes to the data rows.
    [(typical_width, _)] = collections.Counter(map(len, reversed(rows))).most_common(1)
    column_count = len(header) if header else typical_width
    if column_count <= 1:
        return 0
    return next((index for index, cells in enumerate(rows[:_MAX_TITLE_ROWS]) if _has_content(cells[1:])), 0)


def _create_unique_keys(column_names: list[str]) -> list[str]:
    """Return the names, with the column number appended to each repeated or empty one."""
    keys: list[str] = []
    for column_number, name in enumerate(column_names, 1):
        is_usable = name and name not in keys
        keys.append(name if is_usable else f"{name or 'column'}_{column_number}")
    return keys


def _iter_segments(
    lines: Iterator[str], layout: _TableLayout, name: str
) -> Iterator[tuple[Iterator[str], _Dialect]]:
    """Yield consecutive segments of `lines`, each with its dialect."""
    if layout.dialect != _Dialect("\t") or layout.has_quoted_header:
        yield lines, layout.dialect
        return
    for segment, is_quoted in tsv_quoting.iter_segments(lines, len(layout.column_names), name):
        yield segment, _Dialect("\t", is_quoted)


def _iter_nonempty_rows(
    lines: Iterator[str], layout: _TableLayout, name: str
) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the cells of each non-empty row."""
    line_number = 1
    try:
        for segment, dialect in _iter_segments(lines, layout, name):
            reader = dialect.create_reader(segment)
            first_line_number = line_number
            for cells in reader:
                if _has_content(cells):
                    yield line_number, cells
                line_number = first_line_number + reader.line_num
    except csv.Error as error:
        cause = f"a quotation mark is misplaced or never closed ({error})"
        raise InvalidRow("malformed", line_number, cause).to_error(name) from error


def _parse_records(lines: Iterator[str], layout: _TableLayout, name: str) -> Iterator[Row]:
    keys = _create_unique_keys(layout.column_names)
    column_count = len(keys)
    unnamed_keys = [key for key, column in zip(keys, layout.column_names, strict=True) if not column]
    rows = _iter_nonempty_rows(lines, layout, name)
    for line_number, cells in itertools.islice(rows, layout.preamble_row_count, None):
        if _has_content(cells[column_count:]):
            cause = (
                f"{len(cells)} cells, but the header has {column_count} columns; "
                f"quote any {layout.dialect.delimiter!r}"
            )
            yield InvalidRow("malformed", line_number, cause)
            continue
        if column_count > 1 and cells == layout.column_names:  # concatenated files repeat their header
            continue
        record = dict(itertools.zip_longest(keys, cells[:column_count], fillvalue=""))
        for key in unnamed_keys:
            if not record[key]:
                del record[key]
        yield record
