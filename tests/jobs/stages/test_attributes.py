"""Attributes, stored annotations and dropped text in whole commands."""

import dataclasses
import json

import numpy as np
import pyarrow.compute as pc
import pytest

from corpus import schema
from corpus.errors import CrawlmillError
from corpus.io import parquet
from filters.heuristics.rule_filter import RuleFilter
from filters.heuristics.settings import RuleSettings
from filters.quality_filter import QualityFilter
from filters.scoring import Scorer, Scores
from jobs import api
from jobs.stages.filter.annotation_cache import SCORE_STEP
from jobs.stages.filter.task import FilterInput, filter_partition
from jobs.store.partitions import Partition
from tests.support.runs import generate_prose, read_rows, write_jsonl

STEP = """
def annotate(batch):
    texts = batch["text"].to_pylist()
    with open(%r, "a") as log:
        log.write("." * len(texts))
    return {
        "rank": [int(name) for name in batch["id"].to_pylist()],
        "note": [%r if name in ("1", "2") else "ann@gmail.com" for name in batch["id"].to_pylist()],
    }
"""
EXAMPLE = generate_prose("example", 40)


def test_attributes_reach_every_output_and_dropped_text_is_screened(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ranking.py").write_text(STEP % (str(tmp_path / "calls"), EXAMPLE))
    (tmp_path / "blocked.txt").write_text("https://example.org/3\n")
    texts = [generate_prose(index) for index in range(24)]
    texts[0] += " Write to bob@gmail.com"
    texts[4] += f" {EXAMPLE}"
    texts[6] = " ".join(texts[1::2][2:])  # it overlaps whichever documents are held out
    records = [
        {"id": str(index), "url": f"https://example.org/{index}", "text": text, "language": "en"}
        for index, text in enumerate(texts)
    ]
    write_jsonl(tmp_path / "in.jsonl", records)
    write_jsonl(tmp_path / "benchmark.jsonl", [EXAMPLE])
    settings = {
        "steps": ["ranking:annotate"],
        "quality.rule": "off",
        "where": "attributes.rank % 2 = 1",
        "dropped.include_text": True,
        "block.urls": ["blocked.txt"],
        "validation.fraction": 0.2,
    }
    manifest = api.run("run", "in.jsonl", settings=settings, benchmarks=["b=benchmark.jsonl"], spark=spark)

    assert manifest["attributes"] == {"note": "string", "rank": "int64"}
    assert manifest["benchmarks"]["b"]["dirty"] == 0
    expected = {str(index): {"note": "[MaskedEmail]", "rank": index} for index in range(5, 24, 2)}
    assert {row["id"]: row["attributes"] for row in read_rows("run", "shards/*")} == expected
    assert read_rows("run", "shards/validation-*")
    dropped = {row["id"]: row for row in read_rows("run", "dropped/*")}
    assert [dropped[name]["reason"] for name in "0123"] == [
        "where",
        "match_in_column",
        "where",
        "blocked_url",
    ]
    assert dropped["0"]["text"] == texts[0].replace("bob@gmail.com", "[MaskedEmail]")
    assert dropped["0"]["attributes"] == {"note": "[MaskedEmail]", "rank": 0}
    redacted = {name for name, row in dropped.items() if row["text"] is None}
    assert redacted == set("12346")
    assert all(dropped[name]["attributes"]["note"] is None for name in redacted)

    api.export("exported", "run", "jsonl")
    lines = [
        line for path in (tmp_path / "exported").rglob("*.jsonl") for line in path.read_text().splitlines()
    ]
    assert {row["id"]: row["attributes"] for row in map(json.loads, lines)} == expected

    chained_settings = {"quality.rule": "off", "where": "attributes.rank > 20 and duplicate_count = 1"}
    api.run("chained", "run", command="filter", settings=chained_settings, spark=spark)
    assert sorted(row["attributes"]["rank"] for row in read_rows("chained", "documents/*")) == [21, 23]
    history = read_rows("chained", "history/*")
    assert {(row["text"], row["attributes"]["note"]) for row in history} == {(None, None)}

    (tmp_path / "calls").write_text("")
    variant_settings = settings | {"where": "attributes.rank > 20"}
    api.run("variant", "in.jsonl", command="filter", settings=variant_settings, reuse=["run"], spark=spark)
    assert [row["id"] for row in read_rows("variant", "documents/*")] == ["21", "22", "23"]
    assert (tmp_path / "calls").read_text() == ""


def test_mix_groups_runs_with_different_attributes(spark, tmp_path):
    for name, rule_sets in [("annotated", ["gopher_quality"]), ("plain", [])]:
        path = write_jsonl(
            tmp_path / f"{name}.jsonl", [generate_prose(f"{name}{index}") for index in range(3)]
        )
        settings = {"quality.rule": "off", "rules.annotate": rule_sets}
        api.run(tmp_path / f"{name}-filtered", path, command="filter", settings=settings, spark=spark)
        api.run(
            tmp_path / name,
            tmp_path / f"{name}-filtered",
            command="tokenize",
            settings={"validation.fraction": 0},
            spark=spark,
        )
    manifest = api.mix(
        tmp_path / "mix",
        [tmp_path / "annotated", tmp_path / "plain"],
        group_by="attributes.word_count",
        repeat="if(attributes.has_stop_words, 2, 1)",
        sequence_length=16,
        spark=spark,
    )
    groups = manifest["sources"]
    assert {name: group["tokens_per_epoch"] / group["tokens_held"] for name, group in groups.items()} == {
        "150": 2,
        "null": 1,
    }


def test_where_and_curated_sources(spark, tmp_path):
    crawl = write_jsonl(tmp_path / "crawl.jsonl", [generate_prose(0)])
    books = write_jsonl(tmp_path / "books.jsonl", [generate_prose(1), generate_prose(2, 30)])

    def run_filter(where):
        settings = {"quality.rule": "off", "rules.annotate": ["c4"], "where": where}
        manifest = api.run(
            tmp_path / "out",
            crawl,
            command="filter",
            sources={"books": books},
            settings=settings,
            spark=spark,
        )
        return [row["source"] for row in read_rows(tmp_path / "out", "documents/*")], " ".join(
            manifest["notes"]
        )

    sources, notes = run_filter("quality > 0")
    assert sources == ["books", "books"]
    assert "not applied to books" in notes
    assert "kept no document of crawl" in notes
    where = "if(source = 'crawl', attributes.c4_line_count = 1, length(text) > 500)"
    assert run_filter(where) == (["crawl", "books"], "")
    with pytest.raises(CrawlmillError, match="dedup computes after"):
        run_filter("duplicate_count > 1")


SCORED_TEXTS = []


@dataclasses.dataclass(frozen=True)
class LengthScorer(Scorer):
    def score_texts(self, texts):
        SCORED_TEXTS.extend(texts.to_pylist())
        return np.array([len(text) for text in texts.to_pylist()], float)

    def annotate_texts(self, texts):
        return Scores(
            self.score_texts(texts), {"first_word": pc.list_element(pc.utf8_split_whitespace(texts), 0)}
        )


def test_each_text_is_scored_once_and_results_equal_fresh_ones(tmp_path):
    sentences = [generate_prose(seed, 20).capitalize() for seed in range(40)]
    texts = [
        "\n".join(sentences[index : index + 1 + index % 5]) + "\nMenu" * (index % 2) for index in range(30)
    ]
    batch = schema.build_batch(schema.DOCUMENTS, len(texts), source="crawl", language="en", text=texts)
    parquet.write_batches(str(tmp_path / "text.parquet"), schema.DOCUMENTS, [batch])
    partition = Partition("partition", str(tmp_path / "text.parquet"), len(texts), 0, input_key="input")

    def run_filters(directory, rule_sets, threshold):
        filters = [
            RuleFilter(RuleSettings(use=rule_sets)),
            QualityFilter("threshold", threshold, 0, None, LengthScorer()),
        ]
        urls = [str(path) for path in directory.glob(f"{SCORE_STEP}/*")]
        filter_partition(filters, FilterInput(partition, urls), f"{directory}/filter/task")
        return parquet.read_file(f"{directory}/filter/task.parquet")

    variants = [(["gopher_quality"], 300), ([], 300), ([], 500), (["c4"], 400), (["c4", "gopher_quality"], 0)]
    SCORED_TEXTS.clear()
    cached_results = [run_filters(tmp_path / "cached", *variant) for variant in variants]
    assert len(SCORED_TEXTS) == len(set(SCORED_TEXTS)) > len(texts)  # c4 edits some texts
    assert cached_results == [
        run_filters(tmp_path / str(index), *variant) for index, variant in enumerate(variants)
    ]
