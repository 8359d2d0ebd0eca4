import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corpus.readers.json_reader import parse_lines
from corpus.readers.json_strings import split_text_field
from corpus.readers.line_batches import LineBatch
from corpus.readers.row_documents import _parse_verbatim_lines, _pop_texts

STRING_FRAGMENTS = [
    *(b"a", b"u", b"0", b'"', b"\\", b"\t", b"\0", "é€😀".encode(), b"\xc3", b"\xa9", b"\xed\xa0\x80"),
    *(rb"\n", rb"\/", rb"\"", rb"\\", rb"\x", rb"\u", rb"\u00", rb"\u00g0", rb"\u0000", rb"\u00E9"),
    *(rb"\ud7ff", rb"\ud800", rb"\udbff", rb"\udc00", rb"\udfff", rb"\ue000"),
]
LINE_TEMPLATES = [
    b'{"id":1,"text":"%s","Text":"other"}\n',
    b'\xef\xbb\xbf{"text" :\t"%s"}\r\n',
    b'{"a":{"text":"%s"},"text":"outer"}\n',
    b'{"a\\"text":"%s","text":null}\n',
    b'{"text":"%s","te\\u0078t":"second"}\n',
    b'{"text":"first","text":"%s"}\n',
    b'[{"text":"%s"}]\n',
    b'{"text":"%s",}\n',
    b'{"text":"%s',
    b'{"a":"text","b":["text","c"],"text":"%s"}\n',
    b'{"text"::"%s"}\n',
    b'{"text" "%s"}\n',
    b'{"a":"%s","text":',
    b'"%s"\n',
    b"%s\n",
]
STRINGS = st.lists(st.sampled_from(STRING_FRAGMENTS), max_size=4).map(b"".join)
LINES = st.none() | st.builds(bytes.__mod__, st.sampled_from(LINE_TEMPLATES), STRINGS)


def build_line_batch(lines):
    lines = [line or b"" for line in lines]
    return LineBatch(b"".join(lines), np.cumsum([0, *map(len, lines)]))


@settings(max_examples=500, deadline=None, derandomize=True)
@given(st.lists(LINES, min_size=1, max_size=4))
def test_rows_and_errors_equal_those_of_the_json_parser(lines):
    expected = _pop_texts(list(parse_lines(lines, 7)), "text")
    assert _parse_verbatim_lines(build_line_batch(lines), 7, "text") == expected


@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_every_code_point_is_unescaped_by_the_kernel(ensure_ascii):
    text = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))
    line = json.dumps({"id": 1, "content": text}, ensure_ascii=ensure_ascii).encode()
    texts, records = split_text_field(build_line_batch([line]), "content")
    assert texts.to_pylist() == [text]
    assert records == [{"id": 1}]
