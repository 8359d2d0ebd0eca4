import dataclasses
import gzip
import io
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants

from contamination.benchmarks import catalogue, file_selection, hub
from contamination.benchmarks.loading import load_benchmarks
from contamination.benchmarks.settings import BenchmarkSettings
from corpus.errors import CrawlmillError
from tests.support import mock_hub, mock_servers

REPO = "openai/gsm8k"


@pytest.fixture
def server(tmp_path):
    with mock_hub.serve_hub(tmp_path / "hub") as hub_server:
        yield hub_server


def add_files(server, *names, repo=REPO, branch="main"):
    """Add files with one example each, whose two texts are the file's name and its branch."""
    for name in names:
        record = {"question": name, "answer": branch, "context": name, "completion": branch}
        server.add_file(repo, name, json.dumps(record).encode(), branch)


def download_benchmark(name="gsm8k", **settings):
    return load_benchmarks({name: BenchmarkSettings(**settings)})[0]


def get_downloaded_names(server):
    return {path.split("/", 6)[6] for _, path in server.requests if "/resolve/" in path}


def test_only_the_scored_config_and_split_is_downloaded_with_its_shards_in_order(server):
    shards = [f"main/test-0000{index}-of-00002.jsonl" for index in (0, 1)]
    other_files = ["main/train-00000-of-00001.jsonl", "socratic/test-00000-of-00001.jsonl", "README.md"]
    add_files(server, *shards, *other_files)
    benchmark = download_benchmark()
    assert [example.fields[0] for example in benchmark.examples] == shards
    assert [example.doc_id for example in benchmark.examples] == [0, 1]
    assert benchmark.revision == server.get_commit(REPO)
    assert benchmark.location == f"hf://datasets/{REPO}"
    assert get_downloaded_names(server) == set(shards)


def test_a_second_load_uses_the_cache(server):
    add_files(server, "main/test.jsonl")
    first_benchmark = download_benchmark()
    server.requests.clear()
    assert download_benchmark() == first_benchmark
    assert get_downloaded_names(server) == set()


def test_a_recorded_commit_can_be_downloaded_again(server):
    add_files(server, "main/test.jsonl")
    add_files(server, "main/test.jsonl", branch="old")
    assert download_benchmark(revision=server.get_commit(REPO, "old")).examples[0].fields[1] == "old"
    with pytest.raises(CrawlmillError, match="no revision 'new'"):
        download_benchmark(revision="new")


def test_a_data_set_with_only_a_script_is_read_from_the_parquet_branch(server):
    add_files(server, "gsm8k.py")
    with pytest.raises(CrawlmillError, match=r"gsm8k cannot be fetched.*no files"):
        download_benchmark()
    add_files(server, "main/test/0000.jsonl", branch="refs/convert/parquet")
    assert download_benchmark().revision == server.get_commit(REPO, "refs/convert/parquet")


def test_a_group_is_downloaded_except_for_a_member_with_a_path(server, tmp_path):
    *remote_names, local_name = catalogue.list_group_members("arithmetic")
    add_files(server, *(f"data/{name}.jsonl" for name in remote_names), repo="EleutherAI/arithmetic")
    local_path = tmp_path / "local.jsonl"
    local_path.write_text('{"context": "local", "completion": "2"}')
    benchmarks = load_benchmarks(
        {"arithmetic": BenchmarkSettings(), local_name: BenchmarkSettings(path=str(local_path))}
    )
    expected = {name: f"data/{name}.jsonl" for name in remote_names} | {local_name: "local"}
    assert {benchmark.name: benchmark.examples[0].fields[0] for benchmark in benchmarks} == expected


@pytest.mark.parametrize(
    ("status", "error_code", "cause"),
    [(401, "GatedRepo", "gated"), (401, "RepoNotFound", "missing or private"), (500, "", "500")],
)
def test_an_http_error_names_the_benchmark_and_the_remedy(server, status, error_code, cause):
    server.errors_by_repo[REPO] = (status, error_code)
    with pytest.raises(CrawlmillError, match=rf"^Benchmark gsm8k .*{cause}.*\n.*--benchmark gsm8k=PATH\.$"):
        download_benchmark()


def test_a_connection_failure_is_reported_in_two_lines(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(CrawlmillError, match=r"^Benchmark gsm8k cannot be fetched.*\nTry again.*$"):
        download_benchmark()


@pytest.mark.parametrize("branch", ["main", "refs/convert/parquet"])
@pytest.mark.parametrize("failure", ["offline", 429, 503])
def test_a_cached_benchmark_is_loaded_while_the_hub_is_unavailable(server, monkeypatch, branch, failure):
    add_files(server, "gsm8k.py")
    add_files(server, "main/test.jsonl", branch=branch)
    benchmark = download_benchmark()
    if failure == "offline":
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    else:
        server.errors_by_repo[REPO] = (failure, "")
    assert download_benchmark() == benchmark
    assert download_benchmark(revision=benchmark.revision) == benchmark


def test_a_partly_cached_split_is_not_loaded_offline(server, monkeypatch):
    add_files(server, "main/test-00000-of-00002.jsonl", "main/test-00001-of-00002.jsonl")
    download_benchmark()
    next(Path(constants.HF_HUB_CACHE).rglob("test-00001-of-00002.jsonl")).unlink()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(CrawlmillError, match="not cached"):
        download_benchmark()


def test_a_file_in_xet_storage_is_downloaded_from_the_endpoint(server, monkeypatch):
    send_body = mock_hub.MockHubHandler.send_body
    xet_headers = {"X-Xet-Hash": "0" * 64, "X-Xet-Refresh-Route": f"{server.url}/xet-token"}
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    monkeypatch.setattr(
        mock_hub.MockHubHandler,
        "send_body",
        lambda handler, status, body, headers: send_body(handler, status, body, headers | xet_headers),
    )
    add_files(server, "main/test.jsonl")
    assert len(download_benchmark().examples) == 1
    assert not constants.HF_HUB_DISABLE_XET


def test_a_word_scrambling_set_is_downloaded_from_its_authors_once(tmp_path, monkeypatch):
    spec = catalogue.find_spec("anagrams1")
    path = tmp_path / "site" / "openai/gpt-3" / spec.revision / "data/mid_word_1_anagrams.jsonl.gz"
    path.parent.mkdir(parents=True)
    path.write_bytes(gzip.compress(b'{"context": "palnet =", "completion": "planet"}'))
    monkeypatch.setattr(hub, "get_cache_directory", lambda: tmp_path / "cache")
    with mock_servers.serve_directory(tmp_path / "site") as site:
        url = spec.url.replace("https://raw.githubusercontent.com", site.url)
        assert url.startswith(site.url)
        monkeypatch.setitem(catalogue.load_catalogue(), spec.name, dataclasses.replace(spec, url=url))
        benchmark = download_benchmark("anagrams1")
        with pytest.raises(CrawlmillError, match=r"cannot be fetched.*\n.*anagrams1=PATH"):
            download_benchmark("anagrams1", revision="missing")
    assert benchmark.examples[0].fields == ("palnet =", "planet")
    assert benchmark.revision == spec.revision
    assert download_benchmark("anagrams1") == benchmark


@pytest.mark.parametrize(
    ("name", "expected_names", "other_names"),
    [
        ("gpqa", ["gpqa_main.csv"], ["gpqa_diamond.csv", "gpqa_experts.csv", "license.txt"]),
        ("aime_2024", ["aime_2024_problems.parquet"], []),
        ("ifeval", ["ifeval_input_data.jsonl"], []),
        ("math_500", ["test.jsonl"], []),
        ("mmlu_pro", ["data/test-00000-of-00001.parquet"], ["data/validation-00000-of-00001.parquet"]),
        ("math", ["algebra/test-0000.parquet", "geometry/test-0000.parquet"], ["algebra/train-0000.parquet"]),
    ],
)
def test_the_scored_files_of_a_repository_are_selected(name, expected_names, other_names):
    names = ["README.md", *other_names, *expected_names]
    assert file_selection.select_hub_files(names, catalogue.find_spec(name)) == expected_names


def test_a_download_by_subject_is_the_whole_split_only_with_every_subject(server):
    spec = catalogue.find_spec("math")
    content = io.BytesIO()
    pq.write_table(pa.table({"problem": ["x"], "solution": ["y"]}), content)
    configs = sorted({*spec.subjects, *spec.subject_names} - {*spec.subject_names.values()})
    for config in configs[1:]:
        server.add_file(spec.repo, f"{config}/test-00000-of-00001.parquet", content.getvalue())
    assert download_benchmark("math").lm_eval_tasks == ()
    server.add_file(spec.repo, f"{configs[0]}/test-00000-of-00001.parquet", content.getvalue())
    assert download_benchmark("math").lm_eval_tasks == ("hendrycks_math_{subject}", "minerva_math_{subject}")


def test_offline_mode_is_reported(server, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(CrawlmillError, match="HF_HUB_OFFLINE"):
        download_benchmark()


@pytest.mark.parametrize(("name", "message"), [("gsm8", "nearest is gsm8k"), ("storycloze", "on request")])
def test_a_benchmark_without_a_repository_fails_before_any_request(server, name, message):
    with pytest.raises(CrawlmillError, match=message):
        download_benchmark(name)
    assert server.requests == []
