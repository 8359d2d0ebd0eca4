import io
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from corpus.readers import json_reader, line_batches

MAX_LINE_BYTES = 12
DATA = st.lists(st.sampled_from([b"\n", b"\r\n", b" ", b"{}", b"abcdefg"]), max_size=40).map(b"".join)


@settings(max_examples=500, deadline=None, derandomize=True)
@given(DATA, st.integers(0, 100), st.integers(2, 64), st.integers(1, 40), st.integers(1, 5))
def test_batches_have_the_lines_that_start_within_max_bytes(
    data, max_bytes, buffer_bytes, batch_bytes, max_rows
):
    source = io.BytesIO(data)
    expected = []
    while source.tell() < max_bytes and (line := source.readline()):
        expected.append(line if len(line) < MAX_LINE_BYTES else None)
    with (
        mock.patch.object(json_reader, "MAX_RECORD_BYTES", MAX_LINE_BYTES),
        mock.patch.multiple(line_batches, BATCH_BYTES=batch_bytes, MAX_BATCH_ROWS=max_rows),
    ):
        stream = io.BufferedReader(io.BytesIO(data), buffer_bytes)
        batches = list(line_batches.iter_line_batches(stream, max_bytes))
    assert [line for batch in batches for line in batch] == expected
    assert all(0 < len(batch) <= max_rows for batch in batches)
    blank_count = sum(line is not None and line.isspace() for line in expected)
    assert sum(batch.count_blank_lines() for batch in batches) == blank_count
