"""Keeps each table value in its column: expands spanning cells, and puts each data cell on one line."""

from typing import NamedTuple

from turbohtml import Element, Text

from corpus.extraction.normalization import dom

MAX_REPEATED_LENGTH = 100  # a longer cell is not repeated in the rows that it spans
MAX_CELL_LENGTH = 900  # a longer cell is page layout
MAX_HEADERLESS_CELL_LENGTH = 200
MIN_HEADERLESS_ROWS = 3
MAX_GRID_GROWTH = 20  # grid positions per cell, which bounds the work on spans such as 1000 by 1000

_MAX_COLUMN_SPAN = 50


class _RowSpan(NamedTuple):
    end_row: int  # exclusive
    text: str


def normalize_table(table: Element) -> None:
    """Rewrite `table` with one cell per column in each row. A table that contains a table is layout."""
    if table.select_one("table"):
        return
    for pre in table.select("pre"):
        if "\n" in pre.text.strip() and (row := pre.closest("tr")):
            row.tag = "div"  # a row is written on one line, which would join the lines of code
    if table.select_one(f":is(td, th) :is(br, {dom.BLOCK_SELECTOR})") and _is_data_table(table):
        for cell in table.select("td, th"):
            _flatten_cell(cell)
    if table.select_one("[rowspan], [colspan]"):
        for row_group in dom.get_child_elements(table):
            _expand_spans([row for row in dom.get_child_elements(row_group) if row.tag == "tr"])


def _is_data_table(table: Element) -> bool:
    rows = table.select("tr")
    if table.select_one("th, thead"):
        return len(rows) > 1
    cells = table.select("td")
    is_grid = len(rows) >= MIN_HEADERLESS_ROWS and len(cells) >= 2 * len(rows)
    return is_grid and all(len(dom.get_collapsed_text(cell)) <= MAX_HEADERLESS_CELL_LENGTH for cell in cells)


def _flatten_cell(cell: Element) -> None:
    """Replace the blocks in `cell` by spaces, and the boundaries between list items by semicolons."""
    blocks = cell.select(f"br, {dom.BLOCK_SELECTOR}")
    if not blocks or cell.select_one("pre") or len(dom.get_collapsed_text(cell)) > MAX_CELL_LENGTH:
        return
    for item in cell.select("li:not(:last-child)"):
        texts = [node for node in item.descendants if isinstance(node, Text) and node.data.strip()]
        if texts and texts[-1].data.rstrip()[-1] not in ".,;:!?":
            texts[-1].data = texts[-1].data.rstrip() + ";"
    for block in blocks:
        block.insert_before(Text(" "))
        block.insert_after(Text(" "))
        block.tag = "span"


def _expand_spans(rows: list[Element]) -> None:
    """Insert a cell at each position of a row group that another cell spans."""
    cells_by_row = [
        [cell for cell in dom.get_child_elements(row) if cell.tag in ("td", "th")] for row in rows
    ]
    remaining_positions = MAX_GRID_GROWTH * sum(map(len, cells_by_row))
    row_spans: dict[int, _RowSpan] = {}  # by column
    for row_index, cells in enumerate(cells_by_row):
        row_spans = {column: span for column, span in row_spans.items() if span.end_row > row_index}
        spanned_texts = {column: span.text for column, span in row_spans.items()}
        if not rows[row_index].text.strip():
            spanned_texts = dict.fromkeys(spanned_texts, "")
        column = 0
        filled_column_count = 0
        for cell in cells:
            while column in spanned_texts:
                column += 1
            for gap_column in range(filled_column_count, column):
                cell.insert_before(_build_cell(spanned_texts.get(gap_column, "")))
            filled_column_count = column + 1
            column = _register_span(cell, row_index, column, len(rows), row_spans)
        last_spanned_column = max((index for index, text in spanned_texts.items() if text), default=-1)
        for gap_column in range(filled_column_count, last_spanned_column + 1):
            rows[row_index].append(_build_cell(spanned_texts.get(gap_column, "")))
        remaining_positions -= max(filled_column_count, len(row_spans), last_spanned_column)
        if remaining_positions < 0:
            return


def _register_span(
    cell: Element, row_index: int, column: int, row_count: int, row_spans: dict[int, _RowSpan]
) -> int:
    """Move the spans of `cell` from its attributes to `row_spans`, and return the column after it."""
    column_span = min(max(dom.parse_integer_attribute(cell, "colspan", 1), 1), _MAX_COLUMN_SPAN)
    row_span = dom.parse_integer_attribute(cell, "rowspan", 1) or row_count  # 0 spans the remaining rows
    cell.attrs.pop("colspan", None)
    cell.attrs.pop("rowspan", None)
    if row_span > 1:
        text = dom.get_collapsed_text(cell)
        for offset in range(column_span):
            is_repeated = offset == 0 and len(text) <= MAX_REPEATED_LENGTH
            row_spans[column + offset] = _RowSpan(row_index + row_span, text if is_repeated else "")
    return column + column_span


def _build_cell(text: str) -> Element:
    return Element("td", children=[Text(text)])
