"""Renders the selected blocks as plain text, with one line per block or table row."""

import re

import numpy as np

from corpus.extraction.fast.segmented_page import CELL_NUMBER, PARENT, ROW_NODE, TEXT_START, SegmentedPage

# Spaces and tabs are not stripped: only preformatted blocks start with them, as indentation.
_LEADING_WHITESPACE = "\n\u2002\u2003\u3000"
_INDENT_ONLY_LINE = re.compile("\n\u3000+(?=\n)")  # Chinese pages indent empty paragraphs too


def render_text(page: SegmentedPage, block_indices: np.ndarray) -> str:
    """Return the text of the blocks at the ascending `block_indices`. Table cells are separated by " | "."""
    page_text = page.text.tobytes()
    blocks = page.blocks.take(block_indices, axis=0)
    end_offsets = page.blocks[1:, TEXT_START].take(block_indices)
    row_nodes = blocks[:, ROW_NODE]
    cell_numbers = blocks[:, CELL_NUMBER]
    if row_nodes.any():
        cell_numbers = _number_used_columns(page, row_nodes, cell_numbers)
    columns = [column.tolist() for column in (blocks[:, TEXT_START], end_offsets, row_nodes, cell_numbers)]
    fragments = []
    previous_row_node = 0
    previous_cell_number = 0
    for start, end, row_node, cell_number in zip(*columns, strict=True):
        block_text = page_text[start:end].decode().rstrip().lstrip(_LEADING_WHITESPACE)
        if row_node:
            if row_node != previous_row_node:
                fragments.append("\n" + "| " * (cell_number - 1))
            else:
                fragments.append(" |" * (cell_number - previous_cell_number) + " ")
            fragments.append(block_text.replace("\n", " "))
        elif block_text:
            fragments.append("\n" + block_text)
        previous_row_node = row_node
        previous_cell_number = cell_number
    text = "".join(fragments)[1:]
    return _INDENT_ONLY_LINE.sub("", text) if "\u3000" in text else text


def _number_used_columns(page: SegmentedPage, row_nodes: np.ndarray, cell_numbers: np.ndarray) -> np.ndarray:
    """Return `cell_numbers` without each table's columns that have no text, such as a column of icons."""
    table_nodes = page.nodes[page.nodes[row_nodes, PARENT], PARENT].astype(np.int64)  # above the row group
    table_keys = table_nodes << 32
    used_columns, column_indices = np.unique(table_keys + cell_numbers, return_inverse=True)
    return column_indices - np.searchsorted(used_columns, table_keys) + 1
