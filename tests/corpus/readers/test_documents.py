import bz2
import csv
import datetime
import gzip
import io
import json
import lzma
import random
from compression import zstd

import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corpus import schema
from corpus.errors import CorruptFileError, CrawlmillError
from corpus.readers import discovery, document_batches, documents, json_reader, records
from corpus.readers.settings import InputSettings
from corpus.readers.splits import InputSplit

ROWS = [
    {"id": 1, "text": "Plain, with a comma; and more"},
    {"id": 2, "text": 'Café "crème"\n' + "long line " * 200},
    {"id": 3, "text": "字 😀 \u2028 NA"},
]
EXPECTED_DOCUMENTS = [(str(row["id"]), row["text"]) for row in ROWS]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def serialize_table(write_table, rows=ROWS, **options):
    file = io.BytesIO()
    write_table(pa.Table.from_pylist(rows), file, **options)
    return file.getvalue()


def write_ipc_stream(table, file):
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write(table)


def format_csv(header=("id", "text"), **options):
    file = io.StringIO()
    csv.writer(file, **options).writerows([header, *EXPECTED_DOCUMENTS])
    return file.getvalue()


def iter_rows(splits, settings=None, progress=lambda size: None):
    """Yield each document as a dictionary, with its drop reason under "reason"."""
    for split in splits:
        for batch, drop_reasons in documents.read_documents(
            split, "crawl", settings or InputSettings(), progress
        ):
            assert batch.schema == schema.DOCUMENTS
            reasons = [None] * len(batch) if drop_reasons is None else drop_reasons.to_pylist()
            for row, reason in zip(batch.to_pylist(), reasons, strict=True):
                yield row | {"reason": reason}


def read_rows(file, **settings):
    return list(iter_rows([InputSplit(file)], InputSettings(**settings)))


def iter_splits(file, split_count):
    first_record = 0
    first_line = 0
    for index in range(split_count):
        split = InputSplit(file, index, split_count, first_record, first_line)
        yield split
        if documents.needs_record_count(file):
            counts = documents.count_records(split, InputSettings())
            first_record += counts.record_count
            first_line += counts.line_count


@pytest.fixture
def write_input(tmp_path):
    def write_file(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        [file] = discovery.list_files(str(path))
        return file

    return write_file


FILE_CONTENTS = {
    "a.jsonl": JSONL,
    "my [new] file.JSONL": JSONL.rstrip("\n"),
    "windows.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "powershell.jsonl": JSONL.encode("utf-16"),
    "utf-32.jsonl": JSONL.encode("utf-32"),
    "escaped.json": "\n".join(map(json.dumps, ROWS)),
    "array.json": json.dumps(ROWS, indent=2),
    "wrapped.json": json.dumps({"version": 1, "data": ROWS}),
    "no-extension": JSONL,
    "members.jsonl.gz": gzip.compress(JSONL.encode()[:70]) + gzip.compress(JSONL.encode()[70:]),
    "frames.jsonl.zst": zstd.compress(JSONL.encode()[:70]) + zstd.compress(JSONL.encode()[70:]),
    "a.jsonl.bz2": bz2.compress(JSONL.encode()),
    "a.jsonl.xz": lzma.compress(JSONL.encode()),
    "decompressed-by-a-browser.jsonl.gz": JSONL,
    "a.parquet": serialize_table(pq.write_table, row_group_size=2),
    "a.parquet.gz": gzip.compress(serialize_table(pq.write_table)),
    "a.feather": serialize_table(feather.write_feather),
    "a.arrow": serialize_table(write_ipc_stream),
    "a.csv": format_csv(),
    "pipes.csv": format_csv(delimiter="|"),
    "excel.csv": "\ufeffsep=;\r\n" + format_csv(("ID", "Text "), delimiter=";") + ";\r\n",
    "titled.csv": "Export of May,\r\n,\r\n" + format_csv(),
    "a.tsv": format_csv(delimiter="\t").encode("utf-16"),
    "initial-spaces.csv": "id, text\n"
    + "".join(f'{document_id}, "{text.replace('"', '""')}"\n' for document_id, text in EXPECTED_DOCUMENTS),
}


@pytest.mark.parametrize("name", FILE_CONTENTS)
def test_every_format_and_encoding_gives_the_same_documents(write_input, name):
    file = write_input(name, FILE_CONTENTS[name])
    discovery.validate_file(file, InputSettings())
    rows = read_rows(file)
    assert [(row["id"], row["text"]) for row in rows] == EXPECTED_DOCUMENTS
    assert [row["origin"] for row in rows] == [f"{name}:{index}" for index in range(3)]
    assert [row["metadata"] for row in rows] == [None] * 3


@given(st.text(max_size=60), st.booleans())
def test_any_json_string_round_trips(text, ensure_ascii):
    line = json.dumps({"text": text, "id": 7}, ensure_ascii=ensure_ascii).encode() + b"\r\n"
    assert list(json_reader.parse_lines([line])) == [{"text": text, "id": 7}]


@pytest.mark.parametrize("read_bytes", [1, 2, 7, 64])
def test_an_array_parses_at_any_buffer_boundary(write_input, monkeypatch, read_bytes):
    monkeypatch.setattr(json_reader, "READ_BYTES", read_bytes)
    expected_records = [row | {"flags": [True, None, -1.5e10]} for row in ROWS]
    file = write_input("a.json", json.dumps(expected_records, indent=1))
    assert list(records.read_records(file.url)) == expected_records


def test_quotation_marks_in_unquoted_tsv_are_text(write_input):
    rows = read_rows(write_input("a.tsv", 'id\ttext\n1\t"Yes," he said\n2\t"Open\n3\tlast\n'))
    assert [row["text"] for row in rows] == ['"Yes," he said', '"Open', "last"]


@pytest.mark.parametrize(
    ("content", "expected_texts"),
    [
        ("id,text\n1,'tis so'\n2,'a'\n", ["'tis so'", "'a'"]),
        ("text\nHello, world\nGood day, all\n", ["Hello, world", "Good day, all"]),
        ('id,text\n1,"C:\\dir\\"\n2,"a\\,b"\n', ["C:\\dir\\", "a\\,b"]),
    ],
    ids=["apostrophes", "single-column", "backslashes"],
)
def test_punctuation_in_csv_text_does_not_change_the_dialect(write_input, content, expected_texts):
    assert [row["text"] for row in read_rows(write_input("a.csv", content))] == expected_texts


def test_recognized_fields_fill_columns_and_the_rest_is_metadata(write_input):
    recognized = {"id": 7.0, "URL": "http://a.example", "date": datetime.date(2024, 5, 1), "language": "de"}
    metadata = {"quality": 3.5, "tags": {"a": [1]}}
    content = serialize_table(pq.write_table, [recognized | {"body": "Text"} | metadata])
    [row] = read_rows(write_input("a.parquet", content), text_column="body")
    expected = {"id": "7", "url": "http://a.example", "date": "2024-05-01", "language": "de", "quality": None}
    assert {column: row[column] for column in expected} == expected
    assert json.loads(row["metadata"]) == metadata


@pytest.mark.parametrize(
    ("score", "expected"), [(0.93, 0.93), (1.00001, 1.00001), (87, None), ("high", None)]
)
def test_a_language_score_fills_its_column_and_stays_in_the_metadata(write_input, score, expected):
    content = json.dumps({"text": "Text", "language": "en", "language_score": score}).encode()
    [row] = read_rows(write_input("a.jsonl", content))
    assert (row["language_score"], json.loads(row["metadata"])) == (expected, {"language_score": score})


@pytest.mark.parametrize("name", ["a.jsonl", "array.json", "a.csv", "a.parquet", "a.arrow"])
def test_a_missing_text_column_error_lists_the_existing_fields(write_input, name):
    with pytest.raises(CrawlmillError, match=r"no field 'body'\. Its fields are: 'id', 'text'"):
        discovery.validate_file(write_input(name, FILE_CONTENTS[name]), InputSettings(text_column="body"))


def test_rows_without_usable_text_get_a_drop_reason(write_input, monkeypatch):
    monkeypatch.setattr(document_batches, "MAX_TEXT_BYTES", 10)
    input_rows = [
        {"text": None},
        {"text": "ten bytes!"},
        {"text": " \n"},
        {},
        {"text": 5},
        {"text": "eleven bytes"},
    ]
    rows = read_rows(write_input("a.jsonl", "\n".join(map(json.dumps, input_rows))))
    assert [row["reason"] for row in rows] == ["no_text", None, *["no_text"] * 3, "too_large"]


@pytest.mark.parametrize("template", ["{}", "[{}]"], ids=["jsonl", "array"])
def test_nan_and_unpaired_surrogates_are_accepted(write_input, template):
    record = json.dumps({"text": "half \ud83d\u00e9", "score": float("nan")})
    [row] = read_rows(write_input("a.json", template.format(record)))
    assert row["text"] == "half \ufffd\u00e9"


@pytest.mark.parametrize(
    "malformed_line",
    [b'{"text": "cut', b"[1]", b'{"text": "caf\xe9"}'],
    ids=["truncated", "array", "latin-1"],
)
def test_a_malformed_line_is_reported_after_the_other_rows_are_read(write_input, malformed_line):
    file = write_input("a.jsonl", JSONL.encode() + b"\n" + malformed_line + b"\n" + JSONL.encode())
    rows = []
    with pytest.raises(CorruptFileError, match=r"a\.jsonl, line 5: "):
        rows.extend(iter_rows([InputSplit(file)]))
    assert [row["reason"] for row in rows] == [None] * 3 + ["malformed"] + [None] * 3


def test_an_oversized_line_is_the_only_one_dropped(write_input, monkeypatch):
    monkeypatch.setattr(json_reader, "MAX_RECORD_BYTES", 500)
    assert [row["reason"] for row in read_rows(write_input("a.jsonl", JSONL))] == [None, "too_large", None]


@pytest.mark.parametrize(
    "name", ["members.jsonl.gz", "frames.jsonl.zst", "a.jsonl.bz2", "a.jsonl.xz", "array.json", "a.parquet"]
)
@pytest.mark.parametrize("missing_bytes", [1, 9, 40])
def test_a_truncated_file_is_reported_and_yields_only_intact_rows(write_input, name, missing_bytes):
    file = write_input(name, FILE_CONTENTS[name][:-missing_bytes])
    rows = []
    with pytest.raises(CorruptFileError, match=name):
        rows.extend(iter_rows([InputSplit(file)]))
    assert [(row["id"], row["text"]) for row in rows] == EXPECTED_DOCUMENTS[: len(rows)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,text\n1,café\n".encode("cp1252"), "not UTF-8"),
        ("a.txt", "café au lait".encode("cp1252"), "not UTF-8"),
        ("a.txt", "café au lait".encode("utf-16-le"), "without a byte-order mark"),
        ("a.jsonl", JSONL.encode("utf-16")[:-1], "not valid utf-16"),
        ("a.csv", 'id,text\n1,fine\n2,"never closed\n3,more\n', "line 3: a quotation mark"),
        ("a.csv", "id,text\n1,fine\n2,a, b\n", "line 3: 3 cells, but the header has 2 columns"),
        ("a.json", '[\n{"text": "a"},\n{"text": b}\n]', "line 3: not valid JSON"),
    ],
    ids=range(7),
)
def test_an_ambiguous_file_is_rejected_with_the_cause(write_input, name, content, message):
    with pytest.raises(CorruptFileError, match=message):
        read_rows(write_input(name, content))


def test_a_text_file_is_one_document(write_input):
    [row] = read_rows(write_input("a book.txt", "\ufeffOne.\r\n\r\nTwo.\r\n"))
    assert row["id"] == "a book.txt:0"
    assert row["text"] == "One.\n\nTwo.\n"


@pytest.mark.parametrize("name", ["windows.jsonl", "my [new] file.JSONL", "a.parquet"])
@pytest.mark.parametrize("split_count", [2, 3, 50])
def test_splits_together_yield_the_rows_of_the_file(write_input, name, split_count):
    file = write_input(name, FILE_CONTENTS[name])
    assert discovery.can_split(file)
    increments = []
    assert list(iter_rows(iter_splits(file, split_count), progress=increments.append)) == read_rows(file)
    assert sum(increments) == file.size


def test_a_split_may_start_at_any_byte(write_input):
    file = write_input("a.jsonl", '\ufeff{"text":"é"}\n\n{"text":"b"}\r\n{"text":"c"}\n')
    assert list(iter_rows(iter_splits(file, file.size))) == read_rows(file)


def test_a_split_reports_line_numbers_relative_to_the_file(write_input):
    file = write_input("a.jsonl", JSONL * 2 + "{\n")
    with pytest.raises(CorruptFileError, match="line 7"):
        list(iter_rows(iter_splits(file, 3)))


@pytest.mark.parametrize(
    "name", ["array.json", "wrapped.json", "powershell.jsonl", "members.jsonl.gz", "a.csv"]
)
def test_a_file_without_independent_lines_is_not_split(write_input, name):
    assert not discovery.can_split(write_input(name, FILE_CONTENTS[name]))


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_batch_size_is_bounded(write_input, name):
    texts = [random.Random(seed).randbytes(100_000).hex() for seed in range(100)]
    rows = [{"text": text} for text in texts]
    content = (
        serialize_table(pq.write_table, rows) if name == "a.parquet" else "\n".join(map(json.dumps, rows))
    )
    split = InputSplit(write_input(name, content))
    batches = [batch for batch, _ in documents.read_documents(split, "", InputSettings())]
    assert [text for batch in batches for text in batch["text"].to_pylist()] == texts
    assert max(batch.nbytes for batch in batches) < 2 * schema.BATCH_BYTES


def test_records_use_the_provided_header(write_input):
    url = write_input("a.csv", "x,1\n").url
    assert list(records.read_records(url, header=["q", "a"])) == [{"q": "x", "a": "1"}]


def test_record_keys_take_the_case_of_the_expected_fields(write_input):
    url = write_input("a.csv", "Q,A\nx,1\n").url
    assert list(records.read_records(url, expected_fields=["q"])) == [{"q": "x", "A": "1"}]
