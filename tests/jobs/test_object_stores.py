"""Files and whole runs on emulated object stores. `make test-cluster` installs the emulators."""

import adlfs
import gcsfs
import pytest

from corpus.errors import CrawlmillError
from corpus.io import filesystem, s3
from corpus.io.listing import list_url
from corpus.readers.settings import InputSettings
from tests.support.cloud_emulators import AZURE_ACCOUNT, start_azure_emulator, start_gcs_emulator
from tests.support.mock_s3 import BUCKET_URL, serve_bucket
from tests.support.processes import run_to_exit
from tests.support.small_crawl import SmallCrawl, read_published

pytestmark = pytest.mark.cluster

EMULATORS_BY_URL = {
    "gs://corpus": start_gcs_emulator,
    f"abfs://corpus@{AZURE_ACCOUNT}.dfs.core.windows.net": start_azure_emulator,
}


@pytest.fixture(scope="module", params=EMULATORS_BY_URL, ids=["gcs", "azure"])
def bucket_url(request, tmp_path_factory):
    start_emulator = EMULATORS_BY_URL[request.param]
    with start_emulator(tmp_path_factory.mktemp("store")) as variables, pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        gcsfs.GCSFileSystem.clear_instance_cache()
        adlfs.AzureBlobFileSystem.clear_instance_cache()
        yield request.param


@pytest.fixture(scope="module")
def crawl(tmp_path_factory):
    return SmallCrawl(tmp_path_factory.mktemp("crawl"))


@pytest.fixture(scope="module")
def local_rows(crawl, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("local") / "out"
    run_to_exit(0, "run", *crawl.options, "--input", crawl.warcs, "--out", output_directory)
    return read_published(output_directory)


def upload_warcs(crawl, directory_url):
    for path in crawl.warcs.iterdir():
        filesystem.write_bytes(f"{directory_url}/{path.name}", path.read_bytes())


def download_published_rows(run_url, directory):
    for name in filesystem.list_file_sizes(run_url):
        filesystem.write_bytes(str(directory / name), filesystem.read_bytes(f"{run_url}/{name}"))
    return read_published(directory)


def test_a_failed_upload_keeps_the_previous_object(bucket_url, monkeypatch):
    monkeypatch.setattr(filesystem, "_MIN_PART_BYTES", 1 << 18)
    url = f"{bucket_url}/atomic/a.bin"
    filesystem.write_bytes(url, b"first")
    with pytest.raises(ZeroDivisionError), filesystem.open_atomic(url) as writer:
        writer.write(bytes(1 << 20))  # several parts
        raise ZeroDivisionError
    del writer
    assert filesystem.read_bytes(url) == b"first"


def test_listing_and_deleting_a_directory_ignore_names_that_it_matches_as_a_prefix_or_glob(bucket_url):
    names = ["run[1]/a", "run[1]/work/b", "run1/a", "run[1]-other/a"]
    for name in names:
        filesystem.write_bytes(f"{bucket_url}/names/{name}", b"text")
    directory = f"{bucket_url}/names/run[1]"
    assert filesystem.list_file_sizes(directory) == {"a": 4, "work/b": 4}
    assert filesystem.list_file_sizes(directory, max_depth=1) == {"a": 4}
    filesystem.remove_directory(directory)
    assert list(filesystem.list_file_sizes(f"{bucket_url}/names")) == names[2:]


def test_an_input_has_a_new_version_only_after_it_is_rewritten(bucket_url):
    url = f"{bucket_url}/versions/a.jsonl"
    pattern = f"{bucket_url}/versions/*.jsonl"
    filesystem.write_bytes(url, b"first")
    listing = list_url(pattern, InputSettings())
    assert [(file.url, file.name) for file in listing.files] == [(url, "a.jsonl")]
    assert list_url(pattern, InputSettings()) == listing
    filesystem.write_bytes(url, b"other")
    assert list_url(pattern, InputSettings()) != listing
    with pytest.raises(CrawlmillError, match="does not exist"):
        list_url(f"{bucket_url}/versions/a", InputSettings())


def test_a_run_gives_the_local_rows_and_is_not_repeated(bucket_url, crawl, local_rows, tmp_path):
    upload_warcs(crawl, f"{bucket_url}/warcs")
    command = ["run", *crawl.options, "--input", f"{bucket_url}/warcs", "--out", f"{bucket_url}/out"]
    assert "Traceback" not in run_to_exit(0, *command)
    assert download_published_rows(f"{bucket_url}/out", tmp_path / "out") == local_rows
    assert "Nothing has changed" in run_to_exit(0, *command)
    run_to_exit(0, "export", f"{bucket_url}/out", "--format", "megatron", "--out", f"{bucket_url}/export")
    assert "train.bin" in filesystem.list_file_sizes(f"{bucket_url}/export")


@pytest.fixture
def s3_server(monkeypatch):
    with serve_bucket(latency_seconds=0) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")  # botocore's own retries sleep
        yield server


def test_every_operation_on_an_output_outlasts_throttling(s3_server, monkeypatch, caplog):
    monkeypatch.setattr(s3, "_MAX_DELAY_SECONDS", 0)
    s3_server.throttle_counts.update(dict.fromkeys(["PUT", "HEAD", "GET", "LIST", "POST"], 50))
    filesystem.write_bytes(f"{BUCKET_URL}/out/a", b"text")
    assert filesystem.path_exists(f"{BUCKET_URL}/out/a")
    assert filesystem.read_bytes(f"{BUCKET_URL}/out/a") == b"text"
    assert filesystem.list_file_sizes(f"{BUCKET_URL}/out") == {"a": 4}
    filesystem.remove_directory(f"{BUCKET_URL}/out")
    assert s3_server.objects == {}
    assert s3_server.throttle_counts.total() == 0
    assert "S3 is throttling requests: retry 40" in caplog.text


def test_a_run_that_is_throttled_from_its_first_request_gives_the_local_rows(
    s3_server, crawl, local_rows, tmp_path
):
    upload_warcs(crawl, f"{BUCKET_URL}/warcs")
    s3_server.throttle_counts.update({"*": 50, "PUT": 12})
    options = ["--input", f"{BUCKET_URL}/warcs", "--out", f"{BUCKET_URL}/out"]
    run_to_exit(0, "run", *crawl.options, *options, "--set", "input.retry_seconds=0")
    assert s3_server.throttle_counts.total() == 0
    assert download_published_rows(f"{BUCKET_URL}/out", tmp_path / "out") == local_rows
