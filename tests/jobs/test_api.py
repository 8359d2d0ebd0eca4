"""The Python API: DataFrames in and out, and wrong arguments."""

import inspect
import json
import os
import sys
import warnings
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from pyspark.sql import SparkSession

from corpus.io import parquet
from jobs import api
from jobs.spark import dataframes
from tests.support.processes import BackgroundProcess
from tests.support.runs import generate_prose, read_rows, write_jsonl
from tests.support.standalone_cluster import SPARK_SUBMIT, find_free_ports

CONNECT_PROGRAM = """
import sys
from pyspark.sql import SparkSession
from jobs import api

def drop_word(documents):
    return {"reason": ["word" if text == word else None for text in documents["text"].to_pylist()]}

spark = SparkSession.builder.remote(f"sc://127.0.0.1:{sys.argv[1]}").getOrCreate()
frame = spark.createDataFrame([("one", "en"), ("two", "en")], "text string, language string")
for word, expected in [("one", "two"), ("two", "one")]:
    api.run("out", frame, command="filter", settings={"steps": [drop_word], "quality.rule": "off"})
    assert [row.text for row in api.open_run("out").to_dataframe(spark).collect()] == [expected]
"""


def test_dataframes_are_read_by_content_and_written_back(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(dataframes, "FILE_BYTES", 300)
    pages = spark.range(0, 8, 1, 2).selectExpr("concat('page ', id) as text", "id as `page.number`")
    chats = spark.range(0, 1, 1, 1).selectExpr("array(map('role', 'user', 'content', 'Hello.')) as messages")

    def run_extract(frame):
        settings = {"sources.chat.text_column": "messages"}
        return api.run(tmp_path, frame, sources={"chat": chats}, command="extract", settings=settings)

    manifest = run_extract(pages)
    assert len(manifest["inputs"]) == 3
    assert not (tmp_path / "work/dataframes").exists()
    assert run_extract(pages.coalesce(1).sortWithinPartitions("text", ascending=False)) == manifest

    run_extract(pages.replace("page 3", "page 9"))
    rows = read_rows(tmp_path, "documents/*")
    expected_texts = {"Hello.", *(f"page {number}" for number in (0, 1, 2, 9, 4, 5, 6, 7))}
    assert {row["text"] for row in rows} == expected_texts
    assert len({row["origin"] for row in rows}) == 9
    assert [row.asDict() for row in api.open_run(tmp_path).to_dataframe(spark).collect()] == rows


def test_variant_columns_become_json_text(spark, tmp_path):
    variant = """parse_json('{"to":"Ada"}')"""
    frame = spark.range(0, 1, 1, 1).selectExpr(
        "'page' as text", f"{variant} as one", f"array({variant}) as many"
    )
    api.run(tmp_path, frame, command="extract")
    [row] = read_rows(tmp_path, "documents/*")
    assert json.loads(row["metadata"]) == {"one": '{"to":"Ada"}', "many": '[{"to":"Ada"}]'}


def test_a_callable_rewrites_chat_messages_across_chained_commands(spark, tmp_path):
    system_prompt = generate_prose("system", 30)
    chats = {f"c{index}": [system_prompt, f"{generate_prose(index)}\nsecret\nfooter"] for index in range(2)}
    records = [
        {"id": name, "language": "en", "messages": [{"from": "human", "value": text} for text in texts]}
        for name, texts in chats.items()
    ]
    input_path = write_jsonl(tmp_path / "chats.jsonl", records)
    for removed_line in ("\nfooter", "\nsecret"):

        def remove_line(documents, line=removed_line):
            texts = [text.replace(line, "") for text in documents["text"].to_pylist()]
            return {"text": texts, "tags": [["edited"]] * len(texts)}

        settings = {"input.text_column": "messages", "steps": [remove_line], "quality.rule": "off"}
        manifest = api.run(tmp_path / "filtered", input_path, command="filter", settings=settings)
    assert manifest["recipe"]["steps"] == ["<callable 1: remove_line>"]
    api.run(tmp_path / "out", tmp_path / "filtered", command="dedup", settings={"dedup.paragraphs": True})
    frame = api.open_run(tmp_path / "out").to_dataframe(spark)
    assert [row.attributes.tags for row in frame.collect()] == [["edited"]] * 2
    api.export(tmp_path / "jsonl", tmp_path / "out", "jsonl")
    exported = map(json.loads, (tmp_path / "jsonl/train-00000.jsonl").read_text().splitlines())
    assert {record["id"]: [message["value"] for message in record["messages"]] for record in exported} == {
        name: [text.replace("\nsecret", "") for text in texts] for name, texts in chats.items()
    }


@pytest.mark.cluster
def test_a_connect_session_takes_dataframes_and_callables_from_main(tmp_path):
    [port] = find_free_ports(1)
    server_command = [
        *(SPARK_SUBMIT, "--master", "local[1]"),
        *("--class", "org.apache.spark.sql.connect.service.SparkConnectServer"),
        *("--conf", "spark.ui.enabled=false"),
        *("--conf", "spark.connect.grpc.binding.address=127.0.0.1"),
        *("--conf", f"spark.connect.grpc.binding.port={port}"),
    ]
    environment = os.environ | {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    environment["PATH"] = f"{os.path.dirname(sys.executable)}{os.pathsep}{environment['PATH']}"
    options = {"env": environment, "cwd": tmp_path}
    with BackgroundProcess(server_command, tmp_path / "server.log", **options) as server:
        server.wait_for(lambda: "Spark Connect server started" in server.read_log())
        with BackgroundProcess(
            [sys.executable, "-c", CONNECT_PROGRAM, port], tmp_path / "log", **options
        ) as process:
            process.assert_success()
    assert [row["text"] for row in read_rows(tmp_path / "out", "documents/*")] == ["one"]


def test_shards_become_a_dataframe(spark, sample_run):
    frame = api.open_run(sample_run).to_dataframe(spark, "validation", ["input_ids", "id"])
    expected = [(row["input_ids"], row["id"]) for row in read_rows(sample_run, "shards/validation-*")]
    assert list(map(tuple, frame.collect())) == expected != []
    with pytest.raises(api.CrawlmillError, match=r"no column txt\. The nearest is text"):
        api.open_run(sample_run).to_dataframe(spark, columns=["txt"])
    with pytest.raises(api.CrawlmillError, match="Pass a SparkSession"):
        api.open_run(sample_run).to_dataframe("train")


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("select 'a' as text where false", "no rows"),
        ("select 'a' as text, 'b' as text", "two columns named 'text'"),
        ("select 'a' as body", "no field 'text'. Its fields are: 'body'"),
    ],
)
def test_an_unusable_dataframe_is_rejected(spark, tmp_path, query, message):
    with pytest.raises(api.CrawlmillError, match=message):
        api.run(tmp_path, spark.sql(query), command="extract")
    assert not list(tmp_path.rglob("*.parquet"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": 3}, "inputs of run.. cannot be 3.\nPass a path, a Spark DataFrame"),
        ({"inputs": pd.DataFrame({"text": ["a"]})}, "cannot be a pandas"),
        ({"inputs": [{"text": "a"}]}, "inputs"),
        ({"sources": ["books"]}, "sources"),
        ({"sample": True, "max_pages": "many"}, "max_pages .*\nIt should be a valid integer"),
        ({"sample": True, "settings": ["seed=1"]}, "settings"),
        ({"sample": True, "spark": "local[2]"}, "Pass a SparkSession"),
        ({"sample": True, "benchmarks": {"quiz": "quiz.jsonl"}}, "benchmarks"),
        ({"sample": True, "command": "dedupe"}, "dedup"),
        ({"input": "a.jsonl"}, "no argument input. The nearest is inputs"),
        ({"sample": True, "settings": {"sources.books.text_column": "body"}}, "no such source"),
    ],
)
def test_a_wrong_argument_of_run_is_rejected(tmp_path, arguments, message):
    with pytest.raises(api.CrawlmillError, match=message):
        api.run(tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "call",
    [
        lambda: api.run(),
        lambda: api.run(None, "a.jsonl"),
        lambda: api.open_run(None),
        lambda: api.mix("out", "run", weights=[1]),
        lambda: api.export("out", "run", ["mds"]),
    ],
)
def test_a_wrong_argument_of_any_function_is_rejected(call):
    with pytest.raises(api.CrawlmillError, match="argument"):
        call()


@pytest.mark.parametrize("function", [api.run, api.update, api.mix, api.Run.to_dataframe])
def test_a_function_that_takes_a_session_has_a_signature(function):
    """Workflow schedulers and mock.create_autospec inspect the functions that they wrap."""
    assert "spark" in inspect.signature(function).parameters


def test_dataframes_are_converted_without_a_warning(spark, tmp_path):
    with warnings.catch_warnings(record=True, action="always") as caught:
        [file] = dataframes.store_dataframe(
            spark.sql("select 'a' text"), str(tmp_path), str(tmp_path / "log")
        )
        warnings.simplefilter("always")
        dataframes.load_dataframe(
            spark, [file.url], pa.schema([("text", pa.string())]), parquet.iter_row_groups
        )
    assert [warning.message for warning in caught if warning.category is FutureWarning] == []


def test_a_mix_is_rejected_as_an_input(spark: SparkSession, sample_run: Path, tmp_path: Path) -> None:
    mix_directory = tmp_path / "runs/mix"
    api.mix(mix_directory, sample_run, sequence_length=128, spark=spark)
    for path in (mix_directory, mix_directory.parent, mix_directory / "shards"):
        for arguments in ({"inputs": path}, {"inputs": sample_run, "against": path}):
            with pytest.raises(api.CrawlmillError, match="runs/mix is the output of mix"):
                api.run(tmp_path / "out", command="dedup", spark=spark, **arguments)
