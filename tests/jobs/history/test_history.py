"""What a command carries forward from the earlier outputs that it reads."""

import dataclasses
import functools
import hashlib
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corpus.errors import CrawlmillError
from jobs import api
from jobs.reporting.explain import explain_document
from jobs.stages.registry import describe_drop_reason
from tests.support.manifests import STORED_MANIFEST
from tests.support.runs import generate_prose, read_rows, write_jsonl
from tests.support.small_tokenizers import END_TOKEN, write_number_tokenizer

QUESTIONS = [generate_prose(f"question {number}", 30) for number in range(3)]
OTHER_QUESTION = generate_prose("other question", 30)
UNFILTERED = {"languages": [], "quality.rule": "off"}


@dataclasses.dataclass(frozen=True)
class Workspace:
    directory: Path
    spark: object

    def run_command(self, command, name, inputs, settings=None, **options):
        all_settings = {
            "tokenize.tokenizer": str(self.directory / "tokenizer.json"),
            "tokenize.end_token": END_TOKEN,
            "validation.fraction": 0,
        }
        output_directory = self.directory / name
        options |= {"command": command, "settings": all_settings | UNFILTERED | (settings or {})}
        api.run(output_directory, inputs, spark=self.spark, **options)
        return output_directory

    def write_benchmark(self, name, questions):
        records = [{"question": question} for question in questions]
        return f"{name}={write_jsonl(self.directory / f'{name}.jsonl', records)}"

    @functools.cached_property
    def quiz(self):
        return self.write_benchmark("quiz", QUESTIONS)


def create_texts(question_index):
    """Return a document with a question, one with a later duplicate, and that duplicate."""
    parts = [generate_prose(f"{question_index} {part}") for part in range(4)]
    return [
        " ".join([parts[0], QUESTIONS[question_index], parts[1], OTHER_QUESTION, parts[2]]),
        parts[3],
        parts[3],
    ]


@pytest.fixture(scope="module")
def workspace(spark, tmp_path_factory):
    directory = tmp_path_factory.mktemp("history")
    write_number_tokenizer(directory / "tokenizer.json")
    return Workspace(directory, spark)


@pytest.fixture(scope="module")
def decontaminated(workspace):
    """The output of dedup, then decontaminate."""
    source = write_jsonl(workspace.directory / "first/data.jsonl", create_texts(0))
    deduplicated = workspace.run_command("dedup", "deduplicated", source)
    return workspace.run_command("decontaminate", "decontaminated", deduplicated, benchmarks=workspace.quiz)


@pytest.fixture(scope="module")
def tokenized(workspace, decontaminated):
    return workspace.run_command("tokenize", "tokenized", decontaminated)


def read_manifest(directory):
    return api.open_run(directory).manifest


def read_statuses(directory, name="quiz"):
    return [row["status"] for row in read_rows(directory, f"benchmarks/{name}/examples")]


def explain_query(directory, query):
    return explain_document(api.open_run(directory), query, describe_drop_reason)


def assert_accounting_holds(directory):
    manifest = read_manifest(directory)
    for index, entry in enumerate(manifest["history"]):
        assert len(read_rows(directory, f"history/dropped-{index}-*")) == entry["documents"]["dropped"]
    if manifest["command"] != "mix":
        assert len(read_rows(directory, "dropped/*")) == manifest["documents"]["dropped"]
    checksums = {
        str(path.relative_to(directory)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in directory.rglob("*")
        if path.is_file() and path.relative_to(directory).parts[0] not in ("work", "manifest.json")
    }
    assert {path: entry["sha256"] for path, entry in manifest["files"].items()} == checksums


def assert_splits_are_omitted(directory, cause):
    manifest = read_manifest(directory)
    assert manifest["benchmarks"] == {}
    assert not (directory / "benchmarks").exists()
    assert any("splits of quiz no longer hold" in note and cause in note for note in manifest["notes"])


def test_a_chain_of_commands_keeps_splits_cuts_and_drops(workspace, decontaminated, tokenized):
    assert [entry["command"] for entry in read_manifest(tokenized)["history"]] == ["dedup", "decontaminate"]
    assert read_statuses(tokenized) == ["removed", "clean", "clean"]
    assert read_manifest(tokenized)["benchmarks"] == read_manifest(decontaminated)["benchmarks"]
    for table in ("cuts/*", "benchmarks/quiz/examples"):
        assert read_rows(tokenized, table) == read_rows(decontaminated, table) != []
    assert (
        read_rows(tokenized, "history/*")
        == read_rows(workspace.directory / "deduplicated", "dropped/*")
        != []
    )
    assert_accounting_holds(tokenized)
    assert "<td>decontaminate</td>" in (tokenized / "report.html").read_text()
    assert "`crawlmill dedup` kept 2 of 3" in (tokenized / "README.md").read_text()


def test_explain_finds_the_cuts_and_drops_of_earlier_commands(tokenized):
    cut_text = explain_query(tokenized, "data.jsonl:0")
    assert "Kept, with benchmark text cut out." in cut_text
    assert f'quiz, example 0, which has "{QUESTIONS[0][:40]}' in cut_text
    [duplicate] = read_rows(tokenized, "history/*")
    duplicate_text = explain_query(tokenized, duplicate["origin"])
    assert "Dropped by dedup: exact_duplicate" in duplicate_text
    assert "An earlier `dedup`" in duplicate_text
    assert f"{duplicate['duplicate_of']}, in shards/train-00000.parquet" in duplicate_text
    assert f"Copies    {duplicate['origin']}" in explain_query(tokenized, duplicate["duplicate_of"])


def test_outputs_with_the_same_file_names_are_merged_under_distinct_origins(workspace, decontaminated):
    source = write_jsonl(workspace.directory / "second/data.jsonl", create_texts(1))
    other = workspace.run_command("run", "other", source, benchmarks=workspace.quiz)
    merged = workspace.run_command("filter", "merged", [decontaminated, other])
    assert read_statuses(merged) == ["removed", "removed", "clean"]
    examples = read_rows(merged, "benchmarks/quiz/examples")
    assert [row["evidence"][0]["origin"] for row in examples[:2]] == ["data.jsonl:0", "other/data.jsonl:0"]
    assert_accounting_holds(merged)
    for origin, example in [("data.jsonl:0", 0), ("other/data.jsonl:0", 1)]:
        cut_lines = [line for line in explain_query(merged, origin).splitlines() if "Characters" in line]
        assert [f"quiz, example {example}" in line for line in cut_lines] == [True]
    [duplicate] = read_rows(merged, "history/dropped-2-*")
    assert duplicate["origin"].startswith("other/")
    assert duplicate["duplicate_of"].startswith("other/")
    assert f"{duplicate['duplicate_of']}, in documents/" in explain_query(merged, duplicate["origin"])


def test_a_second_benchmark_is_added_to_the_first(workspace, decontaminated):
    benchmark = workspace.write_benchmark("exam", [OTHER_QUESTION])
    directory = workspace.run_command("decontaminate", "twice", decontaminated, benchmarks=benchmark)
    assert read_statuses(directory) == ["removed", "clean", "clean"]
    assert read_statuses(directory, "exam") == ["removed"]
    assert len((directory / "benchmarks/summary.csv").read_text().splitlines()) == 3
    assert_accounting_holds(directory)
    text = explain_query(directory, "data.jsonl:0")
    assert ": quiz, example 0" in text
    assert "of data.jsonl:0#1: exam, example 0" in text


def test_an_unchecked_input_invalidates_the_splits_until_they_are_checked_again(workspace, decontaminated):
    inputs = [decontaminated, write_jsonl(workspace.directory / "new.jsonl", create_texts(2))]
    assert read_statuses(workspace.run_command("extract", "extended", decontaminated))
    extended = workspace.run_command("extract", "extended", inputs)
    assert_splits_are_omitted(extended, "not every input was checked")
    assert_accounting_holds(extended)
    assert "quiz, example 0\n" in explain_query(extended, "data.jsonl:0")
    assert_splits_are_omitted(
        workspace.run_command("tokenize", "extended-tokens", extended), "earlier command"
    )
    checked = workspace.run_command("decontaminate", "checked", inputs, benchmarks=workspace.quiz)
    assert read_statuses(checked) == ["removed", "clean", "removed"]


def test_rewritten_text_invalidates_the_splits(workspace, decontaminated, monkeypatch):
    (workspace.directory / "append_question.py").write_text(
        "def rewrite_text(batch):\n"
        f"    return {{'text': [text + ' {QUESTIONS[2]}' for text in batch['text'].to_pylist()]}}\n"
    )
    monkeypatch.chdir(workspace.directory)
    directory = workspace.run_command(
        "filter", "rewritten", decontaminated, {"steps": ["append_question:rewrite_text"]}
    )
    assert_splits_are_omitted(directory, "rewrote text")


def test_a_selected_file_has_its_runs_splits_unless_it_was_modified(workspace, decontaminated, tmp_path):
    path = shutil.copytree(decontaminated, tmp_path / "in") / "documents/part-00000.parquet"
    assert read_statuses(workspace.run_command("extract", "selected", path)) == ["removed", "clean", "clean"]
    table = pq.read_table(path)
    pq.write_table(pa.Table.from_pylist([table.to_pylist()[0] | {"text": QUESTIONS[1]}], table.schema), path)
    assert_splits_are_omitted(
        workspace.run_command("extract", "selected", path), "not every input was checked"
    )


def test_a_different_benchmark_of_the_same_name_is_not_merged(workspace, decontaminated):
    benchmark = write_jsonl(workspace.directory / "changed.jsonl", [{"question": OTHER_QUESTION}])
    source = write_jsonl(workspace.directory / "third.jsonl", create_texts(2))
    other = workspace.run_command("decontaminate", "changed", source, benchmarks=f"quiz={benchmark}")
    assert_splits_are_omitted(
        workspace.run_command("extract", "both", [decontaminated, other]), "differ in sha256"
    )


def test_an_output_without_its_records_is_still_an_input(workspace, decontaminated, tmp_path):
    ignore = shutil.ignore_patterns("work", "history", "clean.jsonl")
    directory = workspace.run_command(
        "extract", "pruned", shutil.copytree(decontaminated, tmp_path / "in", ignore=ignore)
    )
    assert_splits_are_omitted(directory, "missing or modified")
    assert any("dropped/ table was not carried" in note for note in read_manifest(directory)["notes"])
    assert read_rows(directory, "cuts/*")


def test_the_record_of_a_released_output_is_carried_with_a_warning(workspace):
    stored_run = STORED_MANIFEST.parent
    directory = workspace.run_command("tokenize", "released", stored_run)
    assert read_statuses(directory, "sample") == read_statuses(stored_run, "sample")
    assert read_rows(directory, "history/*") == read_rows(stored_run, "dropped/*")
    assert read_rows(directory, "cuts/*") == read_rows(stored_run, "cuts/*")
    assert any("older crawlmill" in note for note in read_manifest(directory)["notes"])
    for row in read_rows(stored_run, "dropped/*"):
        lines = explain_query(directory, row["origin"]).splitlines()
        assert lines[:5] == explain_query(stored_run, row["origin"]).splitlines()[:5]


def test_mix_carries_the_record_and_refuses_an_unchecked_run(workspace, tokenized, spark, tmp_path):
    api.mix(tmp_path / "mix", [tokenized], sequence_length=16, spark=spark)
    for table in ("cuts/*", "history/*", "benchmarks/quiz/examples"):
        assert read_rows(tmp_path / "mix", table) == read_rows(tokenized, table)
    assert_accounting_holds(tmp_path / "mix")
    unchecked = workspace.run_command(
        "tokenize", "unchecked", write_jsonl(tmp_path / "raw.jsonl", create_texts(2))
    )
    for runs in ([tokenized, unchecked], [unchecked, tokenized]):
        with pytest.raises(CrawlmillError, match="only one has quiz"):
            api.mix(tmp_path / "refused", runs, sequence_length=16, spark=spark)
