"""Whole runs: what is published, and that it adds up."""

import collections
import hashlib
import json
import shutil

import pytest
from tokenizers import Tokenizer

from corpus.errors import CrawlmillError
from corpus.tokens.settings import TokenizeSettings
from corpus.tokens.tokenizer import load_tokenizer
from jobs import api
from jobs.cli import main
from jobs.sample.crawl import load_sample_pages, write_sample
from jobs.stages.extract import reader
from tests.support.runs import generate_prose, read_rows, write_jsonl, write_warc

UNFILTERED = {"quality.rule": "off", "extract.extractor": "fast"}


def read_manifest(out):
    return json.loads((out / "manifest.json").read_text())


def test_every_page_of_the_sample_is_in_the_shards_or_dropped_and_every_stage_acts(sample_run):
    kept = read_rows(sample_run, "shards/*")
    dropped = read_rows(sample_run, "dropped/*")
    manifest = read_manifest(sample_run)
    urls = [*{row["origin"]: row["url"] for row in kept}.values(), *(row["url"] for row in dropped)]
    assert sorted(urls) == sorted(page.url for page in load_sample_pages())
    counted = {
        (stage["name"], reason): count
        for stage in manifest["stages"]
        for reason, count in stage["dropped"].items()
    }
    assert counted == collections.Counter((row["stage"], row["reason"]) for row in dropped)
    assert {"language", "quality", "exact_duplicate", "near_duplicate"} <= {reason for _, reason in counted}
    assert {"clean", "removed", "dirty"} <= {
        row["status"] for row in read_rows(sample_run, "benchmarks/sample/examples")
    }
    assert (
        read_rows(sample_run, "shards/validation-*")
        and read_rows(sample_run, "cuts/*")
        and manifest["masked"]["emails"]
    )


def test_each_shard_row_decodes_to_its_text(sample_run):
    tokenizer = Tokenizer.from_str(load_tokenizer(TokenizeSettings()).data.decode()).compile()
    shards = read_rows(sample_run, "shards/*")
    for row in shards:
        assert row["input_ids"][-1] == 50256 and tokenizer.decode(row["input_ids"][:-1]) == row["text"]
    assert read_manifest(sample_run)["tokens"] == sum(len(row["input_ids"]) for row in shards)


def test_the_manifest_has_a_checksum_for_every_published_file(sample_run):
    files = {str(path.relative_to(sample_run)): path for path in sample_run.rglob("*") if path.is_file()}
    published = {name: path for name, path in files.items() if not name.startswith(("work/", "manifest"))}
    assert {name: entry["sha256"] for name, entry in read_manifest(sample_run)["files"].items()} == {
        name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in published.items()
    }


def test_the_single_stage_commands_in_a_row_give_the_rows_of_one_run(spark, sample_run, tmp_path):
    source, benchmark = write_sample(tmp_path / "sample")
    dropped = []
    for command in ("extract", "filter", "dedup", "decontaminate", "tokenize"):
        extra_arguments = ["--benchmark", f"sample={benchmark}"] * (command == "decontaminate")
        main.app(
            [command, "--input", str(source), "--out", str(tmp_path / command), *extra_arguments],
            standalone_mode=False,
        )
        source = tmp_path / command
        dropped += read_rows(source, "dropped/*")

    def sort_by_id(rows):
        return sorted(rows, key=lambda row: row["id"])

    assert sort_by_id(read_rows(source, "shards/*")) == sort_by_id(read_rows(sample_run, "shards/*"))
    assert sort_by_id(dropped) == sort_by_id(read_rows(sample_run, "dropped/*"))
    assert read_rows(tmp_path / "decontaminate", "benchmarks/*/examples") == read_rows(
        sample_run, "benchmarks/*/examples"
    )


def test_a_run_in_which_nothing_is_kept_says_so(spark, tmp_path, capsys):
    crawl = write_warc(
        tmp_path / "a.warc.gz", ["Der Müller mahlt das Korn, und die Mühle klappert am Bach. " * 9]
    )
    main.app(["run", "--input", str(crawl), "--out", str(tmp_path / "out")], standalone_mode=False)
    expected_text = capsys.readouterr().out
    assert "No document was kept" in expected_text and "No benchmark was named" in expected_text
    assert [row["reason"] for row in read_rows(tmp_path / "out", "dropped/*")] == ["language"]
    assert read_rows(tmp_path / "out", "shards/*") == []


def test_shards_are_even_shuffled_by_the_seed_and_hold_out_only_documents_unlike_the_rest(spark, tmp_path):
    texts = [generate_prose(n, 40) + " <|endoftext|>" for n in range(2000)] + [
        generate_prose("duplicate") + f" {n}" for n in range(50)
    ]
    source = write_jsonl(tmp_path / "in.jsonl", texts)

    def run_tokenize(name, **settings):
        all_settings = {"tokenize.shard_bytes": 200_000, "validation.fraction": 0.2} | settings
        manifest = api.run(tmp_path / name, source, command="tokenize", settings=all_settings, spark=spark)
        return (
            manifest,
            read_rows(tmp_path / name, "shards/train-*"),
            read_rows(tmp_path / name, "shards/validation-*"),
        )

    manifest, train, validation = run_tokenize("a")
    assert sorted(row["text"] for row in train + validation) == sorted(texts)
    assert 330 < len(validation) < 470 and not any(
        generate_prose("duplicate") in row["text"] for row in validation
    )
    assert all(row["input_ids"].count(50256) == 1 for row in train)
    sizes = [entry["rows"] for name, entry in manifest["files"].items() if name.startswith("shards/train")]
    assert len(sizes) > 2 and max(sizes) < 1.3 * min(sizes)
    assert run_tokenize("b", **{"tokenize.shard_bytes": 1 << 27})[1:] == (train, validation)
    assert [row["id"] for row in run_tokenize("c", seed=1)[1][:9]] != [row["id"] for row in train[:9]]


def test_splits_and_bundles_of_files_give_the_rows_of_whole_files(spark, tmp_path, monkeypatch):
    write_warc(tmp_path / "in/a.warc.gz", [generate_prose(n) for n in range(120)])
    write_jsonl(tmp_path / "in/b.jsonl", [generate_prose(n) for n in range(60)])
    for index in range(12):
        (tmp_path / f"in/c{index:02}.txt").write_text(generate_prose(index))
    api.run(tmp_path / "whole", tmp_path / "in", command="extract", settings=UNFILTERED, spark=spark)
    for name, value in {
        "MIN_SPLIT_BYTES": 20_000,
        "MAX_UNSPLIT_JSONL_BYTES": 0,
        "MAX_UNBUNDLED_FILES": 5,
        "MAX_BUNDLED_FILE_BYTES": 5000,
    }.items():
        monkeypatch.setattr(reader, name, value)
    api.run(tmp_path / "divided", tmp_path / "in", command="extract", settings=UNFILTERED, spark=spark)
    assert len(list((tmp_path / "divided/work/read").glob("*-of-[23].json"))) >= 3
    assert len(read_rows(tmp_path / "whole", "documents/*")) == 192
    assert read_rows(tmp_path / "divided", "documents/*") == read_rows(tmp_path / "whole", "documents/*")


def test_lines_are_counted_only_in_a_file_that_is_a_large_share_of_the_input(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MIN_SPLIT_BYTES", 1000)
    for name, document_count in {"a": 5, "b": 5, "c": 40}.items():
        write_jsonl(tmp_path / f"in/{name}.jsonl", [generate_prose(n) for n in range(document_count)])
    api.run(tmp_path / "out", tmp_path / "in", command="extract", spark=spark)
    assert len(list((tmp_path / "out/work/read").glob("*-of-1.json"))) == 2
    counts = [json.loads(path.read_text()) for path in (tmp_path / "out/work/count").glob("*.json")]
    assert sum(record_count for record_count, _ in counts) == 40


def test_inputs_with_the_same_names_get_different_origins(spark, tmp_path):
    for directory in ("one", "two"):
        write_jsonl(tmp_path / directory / "data.jsonl", [generate_prose(directory)])
    api.run(tmp_path / "first", tmp_path / "one", command="extract", spark=spark)
    inputs = [tmp_path / "one", tmp_path / "two", tmp_path / "one/data.jsonl", tmp_path / "first"]
    api.run(tmp_path / "out", inputs, command="extract", spark=spark)
    origins = [row["origin"] for row in read_rows(tmp_path / "out", "documents/*")]
    assert origins == ["data.jsonl:0", "two/data.jsonl:0", "first/data.jsonl:0"]


def test_max_pages_is_met_also_from_files_of_unequal_size(spark, tmp_path):
    for name, count in {"a": 5, "b": 3000, "c": 10}.items():
        write_jsonl(tmp_path / "in" / f"{name}.jsonl", [f"{name} {n}" for n in range(count)])
    manifest = api.run(tmp_path / "out", tmp_path / "in", command="extract", max_pages=2000, spark=spark)
    assert manifest["documents"]["read"] == 2000 and "--max-pages" in manifest["notes"][0]


def test_a_damaged_file_is_named_after_the_others_finish_and_skip_keeps_its_whole_records(spark, tmp_path):
    write_warc(tmp_path / "in/good.warc.gz", [generate_prose(n) for n in range(3)])
    bad = write_warc(tmp_path / "in/bad.warc.gz", [generate_prose(n) for n in range(3, 6)])
    bad.write_bytes(bad.read_bytes()[:-300])
    with pytest.raises(CrawlmillError, match=r"(?s)bad.warc.gz.*input.on_damaged=skip"):
        api.run(tmp_path / "out", tmp_path / "in", command="extract", settings=UNFILTERED, spark=spark)
    assert not (tmp_path / "out/manifest.json").exists()
    read = {path: path.stat().st_mtime_ns for path in (tmp_path / "out/work/read").iterdir()}
    skipping = UNFILTERED | {"input.on_damaged": "skip"}
    manifest = api.run(tmp_path / "out", tmp_path / "in", command="extract", settings=skipping, spark=spark)
    assert manifest["documents"]["kept"] == 5 and list(manifest["damage"]) == ["bad.warc.gz"]
    assert read == {path: path.stat().st_mtime_ns for path in (tmp_path / "out/work/read").iterdir()}


def test_cutting_spans_files_and_keeps_frequent_phrases(spark, tmp_path):
    question = generate_prose("question", 30)
    boilerplate = generate_prose("stock", 14)
    examples = [
        {"question": question, "answer": generate_prose("answer", 30)},
        {"question": f"{generate_prose('other', 40)} {boilerplate}", "answer": "x"},
    ]
    benchmark = write_jsonl(tmp_path / "test.jsonl", examples)
    for index in range(50):
        texts = [
            f"Ünï {generate_prose(index)} {copied} {generate_prose(index + 100)}"
            for copied in (question, boilerplate)
        ]
        write_jsonl(tmp_path / "in" / f"{index:02}.jsonl", texts)
    options = {"benchmarks": f"mine={benchmark}", "spark": spark}
    overlap_summary = api.run(tmp_path / "audit", tmp_path / "in", command="overlap", **options)[
        "benchmarks"
    ]["mine"]
    cleaned = api.run(tmp_path / "out", tmp_path / "in", command="decontaminate", **options)["benchmarks"][
        "mine"
    ]
    assert (overlap_summary["dirty"], overlap_summary["removed"], cleaned["dirty"], cleaned["removed"]) == (
        2,
        0,
        1,
        1,
    )
    documents = read_rows(tmp_path / "out", "documents/*")
    assert [row["id"] for row in documents[:3]] == ["00.jsonl:0#0", "00.jsonl:0#1", "00.jsonl:1"]
    assert [sum(copied in row["text"] for row in documents) for copied in (question, boilerplate)] == [0, 50]
    cut = read_rows(tmp_path / "out", "cuts/*")[0]
    original = json.loads((tmp_path / "in/00.jsonl").read_text().splitlines()[0])["text"]
    assert [row["text"] for row in documents[:2]] == [original[: cut["start"]], original[cut["end"] :]]
    assert not (tmp_path / "audit/documents").exists()


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"inputs": "nowhere"}, "nowhere"),
        ({"inputs": ()}, "nothing to read"),
        ({"benchmarks": "mine=nowhere.jsonl"}, "nowhere.jsonl"),
        ({"command": "overlap"}, "needs a benchmark"),
        ({"command": "filter", "benchmarks": "gsm8k"}, "would ignore --benchmark"),
        ({"limit": 3}, "--max-pages"),
        ({"sources": {"crawl": "in"}}, "cannot name a curated source"),
        ({"sources": {"books": "in"}}, "two sources"),
        ({"out": "in/out"}, "overlap"),
        ({"out": "in/a.jsonl/out", "inputs": "in/*.jsonl"}, "Cannot write"),
        ({"reuse": "in"}, "no work/ directory"),
        ({"settings": {"languages": ["de"]}}, "knows only en"),
        ({"settings": {"languages": []}}, "knows only en"),
        ({"settings": {"languages": ["haw"], "quality.rule": "off"}}, "cannot detect the language haw"),
        ({"settings": {"tokenize.end_token": "</s>"}}, "has no token '</s>'"),
    ],
)
def test_an_invalid_option_stops_the_plan_before_any_output(tmp_path, monkeypatch, options, expected_text):
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "in/a.jsonl", [generate_prose(0)])
    with pytest.raises(CrawlmillError, match=expected_text) as error:
        api.run(**{"out": "out", "inputs": "in"} | options)
    assert len(str(error.value).splitlines()) <= 2 and not (tmp_path / "out").exists()


def test_a_moved_output_directory_is_still_an_input(spark, sample_run, tmp_path):
    shutil.copytree(sample_run, tmp_path / "moved", ignore=shutil.ignore_patterns("work"))
    manifest = api.run(tmp_path / "out", tmp_path / "moved", command="extract", spark=spark)
    assert manifest["documents"]["kept"] == read_manifest(sample_run)["documents"]["rows"]


def test_the_manifest_counts_the_pages_of_each_extractor(spark, tmp_path):
    texts = [generate_prose(seed) for seed in range(4)]
    structured_data = json.dumps({"@type": "Article", "articleBody": texts[3]})
    write_warc(tmp_path / "in/a.warc.gz", texts[:2])
    write_warc(
        tmp_path / "in/b.warc.gz",
        [texts[2], f'<script type="application/ld+json">{structured_data}</script>'],
    )
    manifest = api.run(tmp_path / "out", tmp_path / "in", command="extract", spark=spark)
    assert manifest["extractors"] == {"fast": 3, "trafilatura": 1}
    assert sorted(row["text"] for row in read_rows(tmp_path / "out", "documents/*")) == sorted(texts)
