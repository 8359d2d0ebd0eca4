"""An input whose ids are URLs publishes no address, through any sequence of commands."""

import json
import shutil

import pyarrow.parquet as pq
import pytest

from jobs import api
from jobs.reporting.explain import explain_document
from jobs.stages.registry import describe_drop_reason
from tests.support.runs import generate_prose, read_rows, run_cli, write_jsonl
from tests.support.updates import read_manifest

QUESTION = generate_prose("question", 20)
SETTINGS = {"quality.rule": "off", "languages": [], "dedup.paragraphs": True}


def get_url(name):
    return f"https://example.org/{name}?to={name}%40mail.org&from=151.101.65.140"


def list_paths_with_addresses(directory):
    def read_content(path):
        return str(pq.read_table(path).to_pylist()) if path.suffix == ".parquet" else path.read_text()

    paths = ["manifest.json", *read_manifest(directory)["files"]]
    contents = {path: read_content(directory / path) for path in paths}
    return [path for path, content in contents.items() if "mail.org" in content or "151.101" in content]


def select_ids(directory, pattern, column="id"):
    return {row[column] for row in read_rows(directory, pattern)} - {None}


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    paragraph = generate_prose("paragraph", 60)
    texts = {
        "a-kept": f"{generate_prose('kept')}\n\n{paragraph}",
        "b-copy": f"{generate_prose('kept')}\n\n{paragraph}",
        "c-similar": f"{generate_prose('kept')}\n\n{paragraph} Appendix.",
        "d-shortened": f"{generate_prose('shortened', 400)}\n\n{paragraph}",
        "e-cut": f"{generate_prose('before')} {QUESTION} {generate_prose('after')}",
        "f-empty": "",
    }
    records = [
        {
            "id": get_url(name),
            "url": get_url(name),
            "author": "ann@mail.org",
            "date": "from ann@mail.org",
            "text": text,
        }
        for name, text in texts.items()
    ]
    benchmark_path = write_jsonl(directory / "quiz.jsonl", [{"question": QUESTION}])
    return write_jsonl(directory / "in.jsonl", records), f"quiz={benchmark_path}"


@pytest.fixture(scope="module")
def run(spark, inputs, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    api.run(directory, inputs[0], benchmarks=inputs[1], settings=SETTINGS, spark=spark)
    return directory


@pytest.fixture(scope="module")
def unmasked_run(spark, inputs, tmp_path_factory):
    directory = tmp_path_factory.mktemp("unmasked")
    settings = SETTINGS | {"mask.emails": False, "mask.ip_addresses": False}
    api.run(directory, inputs[0], benchmarks=inputs[1], settings=settings, spark=spark)
    return directory


def test_the_tables_of_a_run_join_on_masked_ids(run):
    assert list_paths_with_addresses(run) == []
    shard_ids = select_ids(run, "shards/*")
    [cut_id] = select_ids(run, "cuts/*")
    [shortened_id] = select_ids(run, "paragraphs/*")
    [kept_id] = select_ids(run, "dropped/*", "duplicate_of")
    assert (
        shard_ids == {kept_id, shortened_id, f"{cut_id}#0", f"{cut_id}#1"} == select_ids(run, "signatures/*")
    )
    assert select_ids(run, "paragraphs/*", "duplicate_of") == {kept_id}
    assert (
        {cut_id, shortened_id}
        < select_ids(run, "originals/*")
        < {cut_id, shortened_id} | select_ids(run, "dropped/*")
    )
    assert read_rows(run, "benchmarks/quiz/examples")[0]["evidence"][0]["id"] == cut_id


def test_explain_finds_a_document_by_its_original_id(spark, tmp_path):
    records = [{"id": f"<{name}@mail.org>", "text": generate_prose("message")} for name in ("ann", "bob")]
    api.run(tmp_path / "run", write_jsonl(tmp_path / "in.jsonl", records), settings=SETTINGS, spark=spark)
    explanation = explain_document(api.open_run(tmp_path / "run"), "bob@mail.org", describe_drop_reason)
    assert "exact_duplicate" in explanation
    assert select_ids(tmp_path / "run", "shards/*").pop() in explanation


def test_a_chain_keeps_ids_until_it_tokenizes(spark, inputs, run, tmp_path):
    deduplicated, cut, tokenized = (tmp_path / name for name in ("deduplicated", "cut", "tokenized"))
    api.run(deduplicated, inputs[0], command="dedup", settings={"dedup.paragraphs": True}, spark=spark)
    api.run(cut, deduplicated, command="decontaminate", benchmarks=inputs[1], spark=spark)
    api.run(tokenized, cut, command="tokenize", spark=spark)
    assert (
        select_ids(cut, "history/*", "duplicate_of") == {get_url("a-kept")} < select_ids(cut, "documents/*")
    )
    assert not [path for path in list_paths_with_addresses(cut) if path.startswith("benchmarks/")]
    assert list_paths_with_addresses(tokenized) == []
    for table in ("shards/*", "cuts/*", "paragraphs/*"):
        assert select_ids(tokenized, table) == select_ids(run, table)

    (tmp_path / "urls.txt").write_text(get_url("d-shortened"))
    api.update(cut, block_urls=tmp_path / "urls.txt", spark=spark)
    [blocked_row] = read_rows(cut, "dropped/*")
    assert blocked_row["url"].startswith("https://example.org/d-shortened?to=[MaskedEmail]&from=[MaskedIP]#")


def test_overlap_publishes_no_address(spark, inputs, tmp_path):
    api.run(tmp_path / "out", inputs[0], command="overlap", benchmarks=inputs[1], spark=spark)
    assert select_ids(tmp_path / "out", "dropped/*")
    assert list_paths_with_addresses(tmp_path / "out") == []


def test_diff_matches_masked_and_original_ids(run, unmasked_run):
    result = run_cli("diff", run, unmasked_run, "--json")
    assert result.returncode == 0, result.stderr
    diff = json.loads(result.stdout)
    assert (diff["lost"]["total"]["documents"], diff["gained"]["total"]["documents"]) == (0, 0)


def test_outputs_derived_from_a_run_of_the_first_release_are_masked(spark, unmasked_run, tmp_path):
    """That release applied `mask` only to `text`, in which these documents have no address."""
    old_run = shutil.copytree(unmasked_run, tmp_path / "old")
    manifest = read_manifest(old_run)
    manifest["recipe"]["mask"] = {"emails": True, "ip_addresses": True}
    manifest["versions"]["crawlmill"] = "0.1.0"
    (old_run / "manifest.json").write_text(json.dumps(manifest))
    assert list_paths_with_addresses(old_run)

    api.run(tmp_path / "tokenized", old_run, command="tokenize", spark=spark)
    api.mix(tmp_path / "mixed", old_run, sequence_length=64, spark=spark)
    api.mix(tmp_path / "grouped", old_run, sequence_length=64, group_by="url || metadata", spark=spark)
    api.export(tmp_path / "exported", old_run, "jsonl")
    for name in ("tokenized", "mixed", "grouped", "exported"):
        assert list_paths_with_addresses(tmp_path / name) == [], name


def test_a_mix_keeps_the_addresses_that_its_run_chose_to_keep(spark, unmasked_run, tmp_path):
    api.mix(tmp_path / "mixed", unmasked_run, sequence_length=64, spark=spark)
    assert get_url("b-copy") in select_ids(tmp_path / "mixed", "history/*")
    assert any(get_url("a-kept") in row["document_ids"] for row in read_rows(tmp_path / "mixed", "shards/*"))
