"""Lists of fields and chat messages as a document's text."""

import copy
import csv
import json

import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from corpus.errors import CrawlmillError
from corpus.json_values import serialize_json
from corpus.readers import discovery, documents
from corpus.readers.record_text import pop_text
from corpus.readers.settings import InputSettings
from corpus.readers.splits import InputSplit
from corpus.structured_records import restore_record
from filters.pii import mask_pii
from filters.settings import MaskSettings
from jobs.planning.recipe import load_recipe, parse_overrides
from tests.support.decontamination import make_phrase, make_quiz, run_decontamination

OPENAI = [{"role": "user", "content": "Two\n\nlines"}, {"role": "assistant", "content": "One\n"}]
SHAREGPT = [{"from": "human", "value": "Two\n\nlines"}, {"from": "gpt", "value": "One\n"}]
PARTS = [
    {"role": "user", "content": [{"type": "text", "text": "Two"}, {"type": "text", "text": "lines"}]},
    {"role": "assistant", "content": [{"type": "text", "text": "One\n"}]},
]


def write_table(path, records):
    match path.suffix:
        case ".parquet":
            pq.write_table(pa.Table.from_pylist(records), path)
        case ".arrow":
            pyarrow.feather.write_feather(pa.Table.from_pylist(records), path)
        case ".json":
            path.write_text(json.dumps({"data": records}, indent=1))
        case ".jsonl":
            path.write_text("".join(json.dumps(record) + "\n" for record in records))
        case _:
            with path.open("w", newline="") as file:
                writer = csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",")
                writer.writerow(records[0])
                for record in records:
                    writer.writerow(
                        json.dumps(cell) if type(cell) is list else cell for cell in record.values()
                    )
    return path


def read_input(path, text_column):
    settings = InputSettings(text_column=text_column)
    files = discovery.list_files(str(path))
    discovery.validate_files(files, settings)
    return [
        row
        for file in files
        for batch, _ in documents.read_documents(InputSplit(file), "crawl", settings)
        for row in batch.to_pylist()
    ]


def to_document(record, text_column):
    record = copy.deepcopy(record)
    return pop_text(record, text_column), serialize_json(record).decode()


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".parquet", ".arrow", ".csv", ".tsv"])
@pytest.mark.parametrize("messages", [OPENAI, SHAREGPT, PARTS], ids=["openai", "sharegpt", "parts"])
def test_messages_are_joined_and_restored(tmp_path, suffix, messages):
    path = write_table(tmp_path / f"a{suffix}", [{"id": "7", "chat": messages, "topic": "x"}])
    [row] = read_input(path, "chat")
    assert (row["id"], row["text"]) == ("7", "Two\n\nlines\n\nOne\n")
    assert "lines" not in row["metadata"]
    assert restore_record(row["text"], row["metadata"]) == ({"chat": messages}, {"topic": "x"})


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".parquet", ".arrow", ".csv", ".tsv"])
@pytest.mark.parametrize("text_column", [["Question", "hint", "answer"], "question, hint,answer"])
def test_fields_are_joined_in_the_order_of_the_setting(tmp_path, suffix, text_column):
    path = write_table(tmp_path / f"a{suffix}", [{"answer": 42, "hint": "", "question": "Six sevens?"}])
    [row] = read_input(path, text_column)
    assert row["text"] == "Six sevens?\n\n42"
    answer = "42" if suffix in (".csv", ".tsv") else 42
    assert restore_record(row["text"], row["metadata"]) == (
        {"question": "Six sevens?", "hint": "", "answer": answer},
        {},
    )


def test_messages_are_read_from_maps_and_from_pandas_csv(tmp_path):
    map_type = pa.list_(pa.map_(pa.string(), pa.string()))
    pq.write_table(pa.table({"chat": pa.array([OPENAI], map_type)}), tmp_path / "maps.parquet")
    pq.write_table(pa.table({"chat": [json.dumps(OPENAI)]}), tmp_path / "strings.parquet")
    pd.DataFrame({"chat": [OPENAI]}).to_csv(tmp_path / "lists.csv", index=False)
    pa.table({"chat": [OPENAI]}).to_pandas().to_csv(tmp_path / "arrays.csv", index=False)
    restored = [restore_record(row["text"], row["metadata"]) for row in read_input(tmp_path, "chat")]
    assert restored == [({"chat": OPENAI}, {})] * 4


def test_a_document_that_is_a_json_file_of_messages_stays_verbatim(tmp_path):
    [row] = read_input(write_table(tmp_path / "a.jsonl", [{"content": json.dumps(OPENAI)}]), "content")
    assert (row["text"], row["metadata"]) == (json.dumps(OPENAI), None)


def test_tool_calls_and_reasoning_are_text_and_media_is_not():
    call = {"id": "c1", "type": "function", "function": {"name": "send", "arguments": {"to": "Ann"}}}
    messages = [
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:AAAA"}}]},
        {"role": "assistant", "tool_calls": [call], "content": None, "reasoning_content": "Think."},
        {"role": "tool", "tool_call_id": "c1", "content": {"status": "Sent."}},
    ]
    text, metadata = to_document({"messages": messages}, "messages")
    assert text == "Think.\n\nAnn\n\nSent."
    assert restore_record(text, metadata) == ({"messages": messages}, {})


def test_a_url_that_is_part_of_the_text_still_fills_its_column(tmp_path):
    record = {"url": "https://example.org/", "body": "Text."}
    [row] = read_input(write_table(tmp_path / "a.jsonl", [record]), ["url", "body"])
    assert row["url"] == record["url"]
    assert restore_record(row["text"], row["metadata"]) == (record, {})


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet", ".csv"])
def test_a_misspelled_field_of_a_list_is_rejected(tmp_path, suffix):
    path = write_table(tmp_path / f"a{suffix}", [{"question": "Why?", "answer": "Because."}])
    with pytest.raises(CrawlmillError, match="no field 'anwser'"):
        read_input(path, ["question", "anwser"])


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_messages_of_an_unknown_shape_are_rejected(tmp_path, suffix):
    path = write_table(tmp_path / f"a{suffix}", [{"chat": [{"speaker": "A", "utterance": "Hello."}]}])
    with pytest.raises(CrawlmillError, match="does not contain strings or chat messages"):
        read_input(path, "chat")


def test_an_optional_field_may_be_absent_from_a_file(tmp_path):
    write_table(tmp_path / "a.jsonl", [{"prompt": "One"}])
    write_table(tmp_path / "b.parquet", [{"prompt": "Two"}])
    write_table(tmp_path / "c.jsonl", [{"prompt": "Three"}, {"prompt": "Four", "system": "Count."}])
    texts = [row["text"] for row in read_input(tmp_path, ["system", "prompt"])]
    assert texts == ["One", "Two", "Three", "Count.\n\nFour"]


@given(st.lists(st.lists(st.sampled_from(["\n", "\r", " ", "é", "x", " ann@mail.org "])).map("".join)))
def test_restored_fields_are_masked_like_the_text(contents):
    contents = [*contents, "end"]
    text, metadata = to_document({"chat": [{"role": "user", "content": item} for item in contents]}, "chat")
    masked_text, *masked_contents = mask_pii(pa.array([text, *contents]), MaskSettings())[0].to_pylist()
    fields, _ = restore_record(masked_text, metadata)
    assert [message["content"] for message in fields["chat"]] == masked_contents


def test_published_rows_keep_their_structure_when_read_as_a_table(tmp_path):
    text, metadata = to_document({"chat": OPENAI}, "chat")
    records = [{"text": value, "metadata": metadata, "origin": "a:0"} for value in (text, "Rewritten.")]
    unchanged, rewritten = read_input(write_table(tmp_path / "a.parquet", records), "text")
    assert restore_record(text, unchanged["metadata"]) == ({"chat": OPENAI}, {"origin": "a:0"})
    assert json.loads(rewritten["metadata"]) == {"metadata": metadata, "origin": "a:0"}


def test_a_text_that_lost_a_line_is_not_restored():
    text, metadata = to_document({"chat": OPENAI}, "chat")
    assert restore_record(text.partition("\n")[2], metadata) is None


def test_a_match_drops_a_structured_record_whole(tmp_path):
    question = "Which metal is a liquid?"
    answer = "Mercury, at room temperature"
    long_question = make_phrase("question", 20)
    filler = make_phrase("filler", 300)
    records = [{"a": long_question, "b": filler}, {"a": answer, "b": filler, "c": question}, {"a": filler}]
    texts, metadata = zip(*(to_document(record, ["a", "b", "c"]) for record in records), strict=True)
    quiz = make_quiz([[question, answer], [long_question, "yes"]])
    run = run_decontamination(tmp_path, [quiz], [*texts, texts[0]], metadata=[*metadata, None])
    assert run.outcomes[:3] == ["match_in_text", "match_in_column", [filler]]
    [plain_segment] = run.outcomes[3]
    assert filler.endswith(plain_segment)


@pytest.mark.parametrize("value", ["[q,a]", '["q", "a"]'])
def test_a_list_is_parsed_from_the_command_line(value):
    recipe = load_recipe(
        None, parse_overrides([f"input.text_column={value}", f"sources.s.text_column={value}"])
    )
    assert recipe.input.text_column == recipe.sources["s"].text_column == ["q", "a"]


@pytest.mark.parametrize("value", [[], "", ["q", 3], 3, None])
def test_an_invalid_text_column_is_rejected(value):
    with pytest.raises(CrawlmillError, match=r"sources\.s\.text_column: .* is not a field name"):
        load_recipe(None, {"sources.s.text_column": value})
