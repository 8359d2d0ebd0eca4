"""The statistics that FineWeb's rules use. They can be updated after C4's edits without a second pass."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from filters.heuristics.text_statistics import TextStatistics, compute_text_statistics, sum_by_document


class LineSelection(NamedTuple):
    """The lines that remain of a batch's lines, in order."""

    lines: pa.Array
    indices: np.ndarray  # among the original lines
    is_edited: np.ndarray  # whether the line may differ from the original


class LineStatistics(NamedTuple):
    """The fields have the meaning of those of TextStatistics."""

    line_offsets: np.ndarray
    line_hashes: np.ndarray
    line_lengths: np.ndarray
    line_word_counts: np.ndarray
    line_split_word_counts: np.ndarray

    character_counts: np.ndarray
    line_break_counts: np.ndarray
    is_unspaced: np.ndarray


def select_lines(
    statistics: TextStatistics, selection: LineSelection, split_punctuation: bool
) -> LineStatistics:
    """Return the statistics of the documents that consist of the selected lines, joined by line feeds."""
    edited_statistics = compute_text_statistics(
        selection.lines.filter(selection.is_edited), split_punctuation
    )

    def select_values(original_values: np.ndarray, edited_values: np.ndarray) -> np.ndarray:
        values = original_values[selection.indices]
        values[selection.is_edited] = edited_values
        return values

    offsets = selection.indices.searchsorted(statistics.line_offsets)
    lengths = select_values(statistics.line_lengths, edited_statistics.line_lengths)
    line_break_counts = np.maximum(np.diff(offsets) - 1, 0)
    return LineStatistics(
        line_offsets=offsets,
        line_hashes=select_values(statistics.line_hashes, edited_statistics.line_hashes),
        line_lengths=lengths,
        line_word_counts=select_values(statistics.line_word_counts, edited_statistics.line_word_counts),
        line_split_word_counts=select_values(
            statistics.line_split_word_counts, edited_statistics.line_split_word_counts
        ),
        character_counts=sum_by_document(lengths, offsets) + line_break_counts,
        line_break_counts=line_break_counts,
        is_unspaced=statistics.is_unspaced,
    )
