import base64
import dataclasses
import gzip
import io
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from corpus.errors import CorruptFileError, CrawlmillError
from corpus.io import filesystem, remote, retries
from corpus.io.errors import PathNotFoundError
from corpus.readers import discovery, documents
from corpus.readers.settings import InputSettings
from corpus.readers.splits import InputSplit
from corpus.warc import commoncrawl, pages
from tests.support import mock_hub, mock_servers
from tests.support.warc_files import build_response, gzip_records, read_all_pages

CRAWL_ID = "CC-MAIN-2025-05"
NO_BACKOFF = InputSettings(retry_seconds=0)
PAGE_COUNT = 40
WARC = gzip_records(build_response(random.Random(seed).randbytes(8000)) for seed in range(PAGE_COUNT))
TEXTS = [random.Random(seed).randbytes(1000).hex() for seed in range(300)]


@pytest.fixture
def mirror(tmp_path):
    with mock_servers.serve_directory(tmp_path) as server:
        yield server


def read_crawl_pages(mirror, settings=NO_BACKOFF):
    crawl = commoncrawl.list_crawl(CRAWL_ID, mirror.url, None, 0, NO_BACKOFF)
    return [page for file in crawl.files for page in pages.read_pages(InputSplit(file), settings)]


def read_texts(url):
    return [
        text
        for file in discovery.list_files(url, NO_BACKOFF)
        for batch, _ in documents.read_documents(InputSplit(file), "crawl", NO_BACKOFF)
        for text in batch["text"].to_pylist()
    ]


def build_parquet():
    file = io.BytesIO()
    pq.write_table(pa.table({"text": TEXTS, "id": range(len(TEXTS))}), file, row_group_size=100)
    return file.getvalue()


def test_a_file_is_read_with_one_request(mirror):
    keys = mirror.add_crawl(CRAWL_ID, [WARC, WARC])
    crawl_pages = read_crawl_pages(mirror)
    expected_origins = [f"{key}:{number}" for key in keys for number in range(PAGE_COUNT)]
    assert [page.origin for page in crawl_pages] == expected_origins
    assert {page.snapshot for page in crawl_pages} == {CRAWL_ID}
    assert [mirror.count_requests(key) for key in keys] == [1, 1]
    assert mirror.requests[-1].headers["user-agent"].startswith("crawlmill/")


@pytest.mark.parametrize("ignore_ranges", [False, True])
def test_faults_do_not_change_the_pages(mirror, ignore_ranges):
    [key] = mirror.add_crawl(CRAWL_ID, [WARC])
    expected_pages = read_crawl_pages(mirror)
    mirror.requests.clear()
    mirror.faults = ["busy", "hang_up", "drop", "busy", "stall", "silent", "drop"]
    mirror.fault_pattern = key
    mirror.ignore_ranges = ignore_ranges
    assert read_crawl_pages(mirror, InputSettings(retry_seconds=0, stall_seconds=0.3)) == expected_pages
    requests = [request for request in mirror.requests if request.key == key]
    assert [request.fault for request in requests[:8]] == [*mirror.faults, None]
    assert requests[3].start == len(WARC) // 2


def test_receiving_data_resets_the_retry_count(mirror):
    mirror.add_crawl(CRAWL_ID, [WARC])
    mirror.faults = ["drop"] * 6
    assert len(read_crawl_pages(mirror, InputSettings(retry_seconds=0, retries=1))) == PAGE_COUNT


def test_503_is_retried_with_exponential_backoff_and_then_reported(mirror, monkeypatch):
    [key] = mirror.add_crawl(CRAWL_ID, [WARC])
    mirror.default_fault = "busy"
    mirror.fault_pattern = key
    sleep_calls = []
    monkeypatch.setattr("time.sleep", sleep_calls.append)
    with pytest.raises(CrawlmillError, match="in 9 attempts: the server returned HTTP 503") as caught:
        read_crawl_pages(mirror, InputSettings(retries=8))
    delays = [seconds for seconds in sleep_calls if seconds]
    assert delays == sorted(delays)
    assert 1 <= delays[0] <= 1.5
    assert delays[-1] == 30
    assert not isinstance(caught.value, CorruptFileError)  # on_damaged=skip would lose the file


def test_403_is_not_retried(mirror):
    [key] = mirror.add_crawl(CRAWL_ID, [WARC])
    mirror.faults = ["drop"]
    mirror.default_fault = "forbidden"
    mirror.fault_pattern = key
    with pytest.raises(CrawlmillError, match="HTTP 403"):
        read_crawl_pages(mirror)
    assert mirror.count_requests(key) == 2


def test_a_file_that_changes_between_requests_is_rejected(mirror):
    url = mirror.add_file("a.bin", b"a" * 1000)
    mirror.faults = ["drop"]
    with remote.open_raw(url, NO_BACKOFF) as file:
        assert file.read(10) == b"a" * 10
        mirror.add_file("a.bin", b"b" * 1001)
        with pytest.raises(CrawlmillError, match="changed while it was being read"):
            file.readall()


def test_truncation_is_reported_without_a_content_length(mirror):
    url = mirror.add_file("a.warc.gz", WARC + WARC[:5000])
    mirror.send_length = False
    intact_pages, error_message = read_all_pages(url, NO_BACKOFF)
    assert len(intact_pages) == PAGE_COUNT
    assert "truncated" in error_message


@pytest.mark.parametrize("ignore_ranges", [False, True])
@pytest.mark.parametrize("faults", [[], ["drop"], [None, "drop"], ["drop", None, "drop"]])
def test_a_body_without_a_length_is_read_to_its_true_end(mirror, ignore_ranges, faults):
    data = b'{"text": "a"}\n' * 100  # half of it ends between records
    url = mirror.add_file("a.jsonl", data)
    mirror.send_length = False
    mirror.ignore_ranges = ignore_ranges
    mirror.faults = faults
    with remote.open_raw(url, NO_BACKOFF) as file:
        assert file.readall() == data


@pytest.mark.parametrize("ignore_ranges", [False, True])
def test_parquet_is_read_from_a_faulty_http_server(mirror, ignore_ranges):
    mirror.add_file("my data.parquet", build_parquet())
    mirror.faults = ["busy", "drop"] * 4
    mirror.ignore_ranges = ignore_ranges
    assert read_texts(f"{mirror.url}/my%20data.parquet") == TEXTS


def test_a_failed_parquet_transfer_is_not_reported_as_corruption(mirror):
    url = mirror.add_file("a.parquet", build_parquet())
    mirror.faults = [None] * 3
    mirror.default_fault = "forbidden"
    with pytest.raises(CrawlmillError, match="HTTP 403") as caught:
        read_texts(url)
    assert not isinstance(caught.value, CorruptFileError)


def test_an_error_message_contains_no_password_or_signature(mirror):
    with pytest.raises(PathNotFoundError) as caught:
        read_texts(mirror.url.replace("//", "//me:secret@") + "/missing.jsonl?signature=secret")
    assert str(caught.value).startswith(f"{mirror.url}/missing.jsonl does not exist")


@pytest.mark.parametrize(("no_proxy", "expected_content"), [("", b"proxy"), ("127.0.0.1", b"origin")])
def test_the_proxy_variables_are_honored(mirror, tmp_path, monkeypatch, no_proxy, expected_content):
    url = mirror.add_file("a.bin", b"origin")
    with mock_servers.serve_directory(tmp_path / "proxy") as proxy:
        proxy.add_file("a.bin", b"proxy")
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", no_proxy)
        with remote.open_raw(url, NO_BACKOFF) as file:
            assert file.readall() == expected_content


@pytest.fixture
def s3_server(mirror, monkeypatch):
    """The mirror as an S3 endpoint: S3's requests for a single object are ordinary GET and HEAD requests."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", mirror.url)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", mirror.url)
    return mirror


def test_an_s3_object_is_read_in_growing_blocks_despite_interruptions(s3_server):
    expected_pages, _ = read_all_pages(s3_server.add_file("bucket/a.warc.gz", WARC * 10))
    s3_server.requests.clear()
    assert read_all_pages("s3://bucket/a.warc.gz", NO_BACKOFF) == (expected_pages, None)
    range_request_count = sum("range" in map(str.lower, request.headers) for request in s3_server.requests)
    assert range_request_count < 7
    s3_server.faults = ["drop", None] * 5
    assert read_all_pages("s3://bucket/a.warc.gz", NO_BACKOFF) == (expected_pages, None)


def test_s3_throttling_is_retried_and_reported_from_the_first_request(s3_server, monkeypatch, caplog):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")  # botocore's own retries sleep
    monkeypatch.setattr(retries, "MIN_REPORTED_WAIT_SECONDS", 0)
    s3_server.add_file("bucket/a.parquet", build_parquet())
    s3_server.faults = ["busy"] * 50 + [None] * 2 + ["busy"] * 20
    assert read_texts("s3://bucket/a.parquet") == TEXTS
    assert "Retry 50 of 100 for s3://bucket/a.parquet: the store is throttling" in caplog.text


def test_a_proxy_needs_no_scheme_and_credentials_are_percent_decoded(mirror, monkeypatch):
    url = mirror.add_file("a.bin", b"content")
    monkeypatch.setenv("http_proxy", mirror.url.replace("http://", "proxy:p%40ss@"))
    monkeypatch.setenv("no_proxy", "")
    with remote.open_raw(url.replace("//", "//me:w%3Ard@"), NO_BACKOFF) as file:
        assert file.readall() == b"content"
    headers = {name.lower(): value for name, value in mirror.requests[0].headers.items()}
    credentials = [
        base64.b64decode(headers[name].split()[1]) for name in ("proxy-authorization", "authorization")
    ]
    assert credentials == [b"proxy:p@ss", b"me:w:rd"]


def test_a_filesystem_that_is_not_an_object_store_can_be_read():
    filesystem.write_bytes("memory://inputs/a.parquet", build_parquet())
    assert read_texts("memory://inputs/a.parquet") == TEXTS


def test_s3_access_denied_is_not_reported_as_a_missing_file(s3_server):
    s3_server.default_fault = "forbidden"
    with pytest.raises(CrawlmillError, match="AWS credentials"):
        discovery.list_files("s3://bucket/a.warc.gz")


@pytest.fixture
def hub(tmp_path):
    with mock_hub.serve_hub(tmp_path) as server:
        server.add_file("owner/set", "data/train-0.parquet", build_parquet())
        server.add_file("owner/set", "data/train-1.jsonl.gz", gzip.compress(b'{"text": "last"}\n'))
        for name in ("README.md", ".gitattributes"):
            server.add_file("owner/set", name, b"About the data")
        server.add_file("owner/set", "en/0000.parquet", build_parquet(), "refs/convert/parquet")
        yield server


@pytest.mark.parametrize(
    ("path", "expected_names"),
    [
        ("", ["data/train-0.parquet", "data/train-1.jsonl.gz"]),
        ("/data/train-*", ["train-0.parquet", "train-1.jsonl.gz"]),
        ("@main/data/", ["train-0.parquet", "train-1.jsonl.gz"]),
        ("/data/train-0.parquet", ["train-0.parquet"]),
        ("@refs/convert/parquet/en/*.parquet", ["0000.parquet"]),
        ("@refs%2Fconvert%2Fparquet/en/*.parquet", ["0000.parquet"]),
    ],
)
def test_a_hub_dataset_is_read_by_directory_glob_or_revision(hub, path, expected_names):
    url = f"hf://datasets/owner/set{path}"
    assert [file.name for file in discovery.list_files(url)] == expected_names
    assert read_texts(url) == TEXTS + ["last"] * (len(expected_names) - 1)


def test_a_modified_hub_file_has_a_new_version(hub):
    url = "hf://datasets/owner/set/a.txt"
    hub.add_file("owner/set", "a.txt", b"one")
    [original] = discovery.list_files(url)
    hub.add_file("owner/set", "a.txt", b"two")
    [modified] = discovery.list_files(url)
    assert modified.version != original.version
    assert dataclasses.replace(modified, version=original.version) == original


@pytest.mark.parametrize(
    "path", ["owner/other", "owner/set/missing.jsonl", "owner/other/*.jsonl", "owner/gated"]
)
def test_a_missing_or_gated_hub_path_is_reported_in_two_lines(hub, path):
    hub.errors_by_repo["owner/gated"] = (403, "GatedRepo")
    with pytest.raises(CrawlmillError, match=path.replace("*", ".")) as caught:
        read_texts(f"hf://datasets/{path}")
    assert str(caught.value).count("\n") < 2
    assert "HF_TOKEN" in str(caught.value)
