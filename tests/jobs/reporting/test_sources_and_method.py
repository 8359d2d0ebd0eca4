import pytest

from corpus.manifest import HistoryEntry
from corpus.manifest_reader import parse_manifest
from jobs.cli.summary import format_run_summary
from jobs.reporting.dataset_card import render_dataset_card
from jobs.reporting.html_report import render_report
from jobs.reporting.method import describe_method
from jobs.reporting.statistics import RunStatistics
from tests.support.manifests import create_manifest_json


@pytest.fixture
def blended_manifest():
    """Keeps 25% of its crawl, and 75% of all its documents."""
    stages = [
        {"name": "extract", "documents_in": 300, "documents_out": 270, "dropped": {"language": 30}},
        {"name": "filter", "documents_in": 270, "documents_out": 225, "dropped": {"quality": 45}},
    ]
    crawl = {"read": 100, "kept": 25, "dropped": {"extract": 30, "filter": 45}}
    crawl["reasons"] = {stage["name"]: stage["dropped"] for stage in stages}
    content = create_manifest_json(
        stages=[stage | {"seconds": 1} for stage in stages],
        sources={"books": {"read": 200, "kept": 200, "dropped": {}}, "crawl": crawl},
        benchmarks={},
        dedup=None,
    )
    content["documents"] |= {"read": 300, "kept": 225, "dropped": 75}
    return parse_manifest(content)


def test_no_keep_rate_blends_the_sources(blended_manifest):
    statistics = RunStatistics()
    statistics.languages.before["en"] = 300
    report = render_report(blended_manifest, statistics, [], "out", lambda stage, reason: "").decode()
    card = render_dataset_card(blended_manifest).decode()
    summary = format_run_summary(blended_manifest, "out")
    for text in (report, card, summary):
        assert "25.0%" in text
        assert "75.0%" not in text
        assert "225 of 300" not in text
    assert "Kept 25 of 100 crawled and 200 of 200 curated documents" in summary
    assert "| filter | 70 | 25 | quality 45 |" in card
    assert "| filter | 200 | 200 |  |" in card
    assert "<dt>Extractor</dt><dd>trafilatura</dd>" in report
    assert "| Tokenizer | gpt2 (checksum 8414cab924d8), with 50,257 tokens |" in card


def test_the_method_names_models_and_thresholds_without_local_directories():
    content = create_manifest_json(provenance={"checksums": {"quality.model": "0123456789abcdef"}})
    content["tokenizer"]["name"] = "/home/private/tokenizer.json"
    content["recipe"]["quality"] |= {
        "model": "/home/private/own.model",
        "rule": "threshold",
        "threshold": 0.75,
    }
    content["recipe"]["rules"]["use"] = ["gopher_quality"]
    content["recipe"]["where"] = "url || id\n<> '<b>'"
    manifest = parse_manifest(content)
    method = dict(describe_method(manifest))
    assert method["Quality model"] == "own.model (checksum 0123456789ab)"
    assert "0.75" in method["Quality rule"]
    assert "min_words 50," in method["Rule set gopher_quality"]
    card = render_dataset_card(manifest).decode()
    assert "private" not in card
    assert r"| Predicate | url \|\| id \<> '\<b>' |" in card


def test_the_method_omits_what_did_not_take_effect():
    content = create_manifest_json(command="dedup", tokenizer=None)
    content["stages"] = [stage for stage in content["stages"] if stage["name"] in ("extract", "dedup")]
    content["inputs"] = [file | {"kind": "json"} for file in content["inputs"]]
    assert list(dict(describe_method(parse_manifest(content)))) == ["Duplicates"]


@pytest.mark.parametrize(("kind", "expected"), [("json", None), ("archive", "en, for web archives")])
def test_the_languages_of_extract_apply_only_to_web_archives(kind, expected):
    content = create_manifest_json(command="extract")
    content["inputs"] = [file | {"kind": kind} for file in content["inputs"]]
    assert dict(describe_method(parse_manifest(content))).get("Languages") == expected


def test_the_relative_model_path_of_an_earlier_command_has_no_directory():
    earlier = create_manifest_json()
    earlier["recipe"]["quality"]["model"] = "private/own.model"
    history = [HistoryEntry.from_manifest(parse_manifest(earlier)).model_dump()]
    method = dict(describe_method(parse_manifest(create_manifest_json(history=history))))
    assert method["Quality model (earlier run)"] == "own.model"


@pytest.mark.parametrize("max_pages", [None, 5])
def test_a_page_limit_omits_the_number_of_listed_snapshot_files(max_pages):
    crawls = [{"id": "CC-MAIN-2025-05", "files": 30, "total_files": 30}]
    manifest = parse_manifest(create_manifest_json(crawls=crawls, max_pages=max_pages, benchmarks={}))
    statistics = RunStatistics()
    statistics.languages.before["en"] = 18
    report = render_report(manifest, statistics, [], "out", lambda stage, reason: "")
    for text in (report, render_dataset_card(manifest)):
        assert b"CC-MAIN-2025-05" in text
        assert (b"30 of the 30" in text) == (max_pages is None)


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])
def test_the_card_names_the_columns_that_the_version_of_the_run_masked(version):
    content = create_manifest_json()
    content["versions"]["crawlmill"] = version
    card = render_dataset_card(parse_manifest(content))
    assert (b"masked only the text" in card) == (version == "0.1.0")
    assert (b"so are the ids, the URLs and the metadata" in card) == (version == "0.2.0")
