"""Read JSON Lines as batches of lines in one buffer, which avoids a Python object for each line."""

import dataclasses
import io
import itertools
import math
from collections.abc import Iterator

import numpy as np

from corpus.batching import group_by_size
from corpus.readers import json_reader
from corpus.schema import BATCH_BYTES

MAX_BATCH_ROWS = 16384

_LINE_FEED = ord("\n")
_OPENING_BRACE = ord("{")


@dataclasses.dataclass(frozen=True)
class LineBatch:
    """Line i is data[offsets[i] : offsets[i + 1]]. An empty line replaces one over MAX_RECORD_BYTES."""

    data: bytes
    offsets: np.ndarray

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __iter__(self) -> Iterator[bytes | None]:
        return (self.data[start:stop] or None for start, stop in itertools.pairwise(self.offsets.tolist()))

    def __getitem__(self, index: int) -> bytes | None:
        return self.data[self.offsets[index] : self.offsets[index + 1]] or None

    def count_blank_lines(self) -> int:
        if not self.data:
            return 0
        first_bytes = np.frombuffer(self.data, np.uint8)[self.offsets[:-1]]
        other_rows = np.flatnonzero(first_bytes != _OPENING_BRACE).tolist()
        return sum(json_reader.is_blank(self[row]) for row in other_rows)


def iter_line_batches(stream: io.BufferedReader, max_bytes: float = math.inf) -> Iterator[LineBatch]:
    """Yield the lines that start within the next `max_bytes`, in batches of about BATCH_BYTES."""
    from corpus.byte_search import find_all_bytes  # imports Numba

    for has_data, chunks in itertools.groupby(_iter_chunks(stream, max_bytes), bool):
        if not has_data:
            yield from (LineBatch(b"", np.zeros(2, np.int64)) for _ in chunks)
            continue
        for group in group_by_size(chunks, len, BATCH_BYTES):
            data = b"".join(group)
            line_ends = find_all_bytes(np.frombuffer(data, np.uint8)[:-1], _LINE_FEED) + 1
            offsets = np.concatenate([[0], line_ends, [len(data)]])
            for first_row in range(0, len(offsets) - 1, MAX_BATCH_ROWS):
                yield LineBatch(data, offsets[first_row : first_row + MAX_BATCH_ROWS + 1])


def _iter_chunks(stream: io.BufferedReader, max_bytes: float) -> Iterator[bytes]:
    """Yield the whole lines that are already buffered, or else one line, which is empty if it is too long."""
    remaining_bytes = max_bytes
    while remaining_bytes > 0 and (buffered := stream.peek()):
        limit = int(min(remaining_bytes, json_reader.MAX_RECORD_BYTES - 1))
        if byte_count := buffered.rfind(b"\n", 0, limit) + 1:
            yield stream.read(byte_count)
        else:
            line, byte_count = json_reader.read_line(stream)
            yield line or b""
        remaining_bytes -= byte_count
