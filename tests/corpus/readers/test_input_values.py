"""Values and layouts that a reader could silently misread."""

import csv
import json
import random

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corpus.errors import CrawlmillError
from corpus.json_values import parse_json
from corpus.readers import discovery, documents
from corpus.readers.records import read_records
from corpus.readers.settings import InputSettings
from corpus.readers.splits import InputSplit

FILLER_TEXTS = ["a row without quotation marks " * 10] * 1000  # longer than the sample that selects a dialect


def read_input(path, text_column="text"):
    settings = InputSettings(text_column=text_column)
    return [
        row
        for file in discovery.list_files(str(path))
        for batch, _ in documents.read_documents(InputSplit(file), "crawl", settings)
        for row in batch.to_pylist()
    ]


def write_records(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), path)
    elif path.suffix == ".json":
        path.write_text(json.dumps({"rows": records}, indent=1))
    else:
        path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize("template", ["{0}\n{0}\n", "[{0},\n{0}]"])
@pytest.mark.parametrize(
    "digits", [str(2**64 + 1), str(-(2**63) - 1), "7" * 400, "7" * 5000], ids=lambda digits: len(digits)
)
def test_integers_of_any_size_stay_exact(tmp_path, template, digits):
    path = tmp_path / "a.json"
    path.write_text(template.format(f'{{"id": {digits}, "text": "x", "a": {{"b": [{digits}, NaN, 0.5]}}}}'))
    rows = read_input(path)
    assert [row["id"] for row in rows] == [digits] * 2
    assert rows[0]["metadata"] == f'{{"a":{{"b":[{digits},null,0.5]}}}}'
    assert str(parse_json(rows[0]["metadata"])["a"]["b"][0]) == digits
    assert str(next(read_records(str(path)))["id"]) == digits


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("orientation", ["columns", "split"])
@pytest.mark.parametrize("text_column", ["text", ["title", "text"]])
def test_a_pandas_table_gives_the_documents_of_its_records(tmp_path, orientation, indent, text_column):
    records = [{"id": f"d{index}", "title": "a title", "text": f"text {index}"} for index in range(12)]
    path = write_records(tmp_path / "a.json", records)
    expected_rows = read_input(path, text_column)
    assert len(expected_rows) == 12
    pd.DataFrame(records).to_json(path, orient=orientation, indent=indent)
    assert read_input(path, text_column) == expected_rows


@pytest.mark.parametrize("orientation", ["columns", "split"])
def test_a_pandas_index_is_kept_or_rejected(tmp_path, orientation):
    path = tmp_path / "a.json"
    table = pd.DataFrame({"url": ["https://a.example/", "https://b.example/"], "data": ["x", "y"]}, [7, 3])
    table.to_json(path, orient=orientation)
    rows = read_input(path, "data")
    assert [(row["text"], int(json.loads(row["metadata"])["index"])) for row in rows] == [("x", 7), ("y", 3)]
    table.set_index("url").to_json(path, orient=orientation)
    with pytest.raises(CrawlmillError, match="reset_index"):
        read_input(path, "data")
    table[:0].to_json(path, orient=orientation)
    assert read_input(path, "data") == []


def test_a_pandas_table_with_a_repeated_column_is_rejected(tmp_path):
    pd.DataFrame([["x", "y"]], columns=["text", "text"]).to_json(tmp_path / "a.json", orient="split")
    with pytest.raises(CrawlmillError, match="repeats a name"):
        read_input(tmp_path / "a.json")


@pytest.mark.parametrize("line_end", ["", "\n"])
@pytest.mark.parametrize(
    "columns",
    [
        {"text": ["first", "second"]},
        {"id": [1, 2], "text": ["first", None]},
        {"id": [1, 2], "text": ["first", "second"], "version": 1},
        {"text": [[{"role": "user", "content": "first"}], [{"role": "user", "content": "second"}]]},
    ],
)
def test_an_object_of_list_columns_is_not_silently_one_document(tmp_path, columns, line_end):
    line = json.dumps(columns)
    (tmp_path / "a.json").write_text(line + line_end)
    with pytest.raises(CrawlmillError, match=r"a\.json is one object of lists"):
        read_input(tmp_path / "a.json")
    (tmp_path / "a.jsonl").write_text(line + line_end)
    assert len(read_input(tmp_path / "a.jsonl")) == 1
    (tmp_path / "a.json").write_text(f"{line}\n{line}{line_end}")
    assert len(read_input(tmp_path / "a.json")) == 2


@pytest.mark.parametrize(
    "record",
    [
        {"title": "a title", "text": ["first", "second"]},
        {"tags": ["a", "b", "c"], "text": ["first", "second"]},
        {"tags": ["a", "b"], "text": [{"content": "first"}, {"content": "second"}]},
        {"text": "first\n\nsecond"},
        [{"text": ["first", "second"]}],
        {"rows": [{"text": ["first", "second"]}]},
    ],
)
def test_a_single_object_that_is_not_a_table_is_one_document(tmp_path, record):
    (tmp_path / "a.json").write_text(json.dumps(record))
    assert [row["text"] for row in read_input(tmp_path / "a.json")] == ["first\n\nsecond"]


def test_float_that_was_rounded_is_not_used_as_an_id(tmp_path):
    path = write_records(tmp_path / "a.jsonl", [{"id": 7.0, "text": "x"}, {"id": 2.0**70, "text": "y"}])
    assert [row["id"] for row in read_input(path)] == ["7", "a.jsonl:1"]


@pytest.mark.parametrize("filler_texts", [[], FILLER_TEXTS], ids=["early", "late"])
@pytest.mark.parametrize(
    "texts",
    [
        ['"opens here', "middle", 'closes at 12"', "last"],
        ['"never closed', "last"],
        ["first", '"never closed'],
        ['"Yes," she said.', '"Whole"'],
        ['a 12" screen', '"Whole"'],
    ],
)
def test_unquoted_tsv_keeps_its_quotation_marks(tmp_path, filler_texts, texts):
    texts = filler_texts + texts
    path = tmp_path / "a.tsv"
    path.write_text("id\ttext\n" + "".join(f"{index}\t{text}\n" for index, text in enumerate(texts)))
    assert [row["text"] for row in read_input(path)] == texts


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC, csv.QUOTE_ALL])
@pytest.mark.parametrize("filler_texts", [[], FILLER_TEXTS], ids=["early", "late"])
def test_quoted_tsv_keeps_its_line_breaks_and_tabs(tmp_path, quoting, filler_texts):
    rng = random.Random(0)
    random_texts = ["x" + "".join(rng.choices('ab \t\n"', k=8)) for _ in range(50)]
    path = tmp_path / "a.tsv"
    for texts in (["def f():\n\treturn 1"], ["one\ntwo\n\nthree"], ["a\tb"], random_texts):
        texts = filler_texts + texts
        with path.open("w", newline="") as file:
            csv.writer(file, delimiter="\t", quoting=quoting).writerows([("id", "text"), *enumerate(texts)])
        assert [row["text"] for row in read_input(path)] == texts


@pytest.mark.parametrize("suffix", ["jsonl", "json", "parquet"])
def test_dotted_path_selects_a_nested_text_and_removes_it_from_the_metadata(tmp_path, suffix):
    records = [
        {"page": {"title": "T", "Content": {"body": "first"}}},
        {"page": {"title": "U", "Content": None}},
        {"page": None},
    ]
    path = write_records(tmp_path / f"a.{suffix}", records)
    rows = read_input(path, "page.content.body")
    assert [row["text"] for row in rows] == ["first", None, None]
    assert rows[0]["metadata"] == '{"page":{"title":"T"}}'
    flat_path = write_records(tmp_path / f"b.{suffix}", [{"page.body": "flat"}])
    assert [row["text"] for row in read_input(flat_path, "page.body")] == ["flat"]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
@pytest.mark.parametrize(
    ("text_column", "message"), [("page.text", "no field"), ("page", "not contain strings")]
)
def test_wrong_path_is_rejected_with_the_nested_fields(tmp_path, suffix, text_column, message):
    path = write_records(tmp_path / f"a.{suffix}", [{"page": {"body": "x"}}])
    with pytest.raises(CrawlmillError, match=rf"{message}.*'page\.body'"):
        read_input(path, text_column)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_hive_partition_directories_become_fields(tmp_path, suffix):
    root = tmp_path / "outside=1"
    write_records(root / f"language=de/site=a%2Fb/x=y.{suffix}", [{"text": "eins"}])
    write_records(root / f"language=fr/site=__HIVE_DEFAULT_PARTITION__/0.{suffix}", [{"text": "un"}])
    write_records(root / f"language=xx/0.{suffix}", [{"text": "one", "language": "en"}])
    assert [(row["language"], row["metadata"]) for row in read_input(root)] == [
        ("de", '{"site":"a/b"}'),
        ("fr", '{"site":null}'),
        ("en", None),
    ]


@pytest.mark.parametrize("name", ["in.jsonl", "in.parquet"])
@pytest.mark.parametrize("field", ["metadata", "meta"])
@pytest.mark.parametrize("encode", [dict, json.dumps])
def test_a_nested_url_fills_a_missing_url_column(tmp_path, name, field, encode):
    nested_fields = {field: encode({"url": "https://nested.example/"})}
    records = [{"text": "a", "url": url} | nested_fields for url in ("https://top.example/", None)]
    rows = read_input(write_records(tmp_path / name, records))
    assert [row["url"] for row in rows] == ["https://top.example/", "https://nested.example/"]
    assert [parse_json(row["metadata"]) for row in rows] == [nested_fields] * 2


@pytest.mark.parametrize(
    "fields",
    [
        {"Metadata": {"URL": "https://nested.example/"}},
        {"metadata": {"url": " "}, "meta": {"url": "https://nested.example/"}},
        {"metadata": "{not JSON", "meta": '{"Url": "https://nested.example/"}'},
    ],
)
def test_a_nested_url_is_found_in_either_field_and_any_case(tmp_path, fields):
    [row] = read_input(write_records(tmp_path / "in.jsonl", [{"text": "a"} | fields]))
    assert row["url"] == "https://nested.example/"


def test_a_nested_url_is_found_in_a_parquet_map(tmp_path):
    metadata = pa.array([{"url": "https://nested.example/"}], pa.map_(pa.string(), pa.string()))
    pq.write_table(pa.table({"text": ["a"], "metadata": metadata}), tmp_path / "in.parquet")
    assert read_input(tmp_path / "in.parquet")[0]["url"] == "https://nested.example/"


def test_a_binary_field_is_text_if_it_is_utf8(tmp_path):
    records = [{"text": "a", "html": "<p>café</p>".encode(), "image": b"\x89PNG"}]
    [row] = read_input(write_records(tmp_path / "in.parquet", records))
    assert parse_json(row["metadata"]) == {"html": "<p>café</p>", "image": "iVBORw=="}


@pytest.mark.parametrize("filler_count", [0, len(FILLER_TEXTS)])
@pytest.mark.parametrize("cell", [r'"He said \"hello\""', r'"a \"b\" c"'])
def test_a_tsv_file_with_backslash_escapes_is_rejected(tmp_path, cell, filler_count):
    lines = ["id\ttext", *(f"1\t{text}" for text in FILLER_TEXTS[:filler_count]), f"2\t{cell}", ""]
    (tmp_path / "in.tsv").write_text("\n".join(lines))
    with pytest.raises(CrawlmillError, match="escapes quotation marks with backslashes"):
        read_input(tmp_path / "in.tsv")
