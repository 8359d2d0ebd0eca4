import gzip

import pytest

from corpus.errors import CrawlmillError
from corpus.readers.settings import InputSettings
from corpus.warc import commoncrawl
from tests.support import mock_servers
from tests.support.warc_files import build_response, gzip_records

WARC = gzip_records([build_response(b"<p>A page")])


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    with mock_servers.serve_directory(tmp_path) as server:
        monkeypatch.setattr(commoncrawl, "HTTPS_ROOT", server.url)
        monkeypatch.setattr(commoncrawl, "CATALOGUE_URL", f"{server.url}/collinfo.json")
        yield server


def list_crawl(name="CC-MAIN-2025-05", root=None, limit=None, seed=0):
    return commoncrawl.list_crawl(name, root, limit, seed, InputSettings(retry_seconds=0))


def sample_file_names(limit, seed=0):
    return {file.name for file in list_crawl(limit=limit, seed=seed).files}


def test_a_larger_limit_includes_the_files_of_a_smaller_limit(mirror):
    keys = mirror.add_crawl("CC-MAIN-2025-05", [b""] * 60)
    small_sample = sample_file_names(5)
    large_sample = sample_file_names(20)
    assert len(small_sample) == 5
    assert len(large_sample) == 20
    assert small_sample < large_sample
    assert small_sample != sample_file_names(5, seed=1)
    assert small_sample != set(keys[:5])
    assert list_crawl(limit=5).total_files == 60
    assert len(sample_file_names(99)) == 60


def test_a_crawl_is_resolved_from_any_common_name_on_a_server_or_a_disk(mirror):
    for crawl_id in ("CC-MAIN-2024-51", "CC-MAIN-2025-05", "CC-NEWS-2025-01"):
        mirror.add_crawl(crawl_id, [WARC])
    (mirror.directory / "crawl-data/CC-MAIN-2025-08").mkdir()  # announced but not yet published
    mirror.add_crawl("CC-MAIN-2024-46", [WARC])
    names = ["latest", " cc-main-2025-05", "2025-05", "CC-NEWS/2025/1"]
    assert [list_crawl(name).id for name in names] == ["CC-MAIN-2025-05"] * 3 + ["CC-NEWS-2025-01"]

    (mirror.directory / "collinfo.json").unlink()
    [local_file] = list_crawl("latest", str(mirror.directory)).files
    assert local_file.name == list_crawl().files[0].name
    assert local_file.size == len(WARC)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("CC-MAIN-2024-50", "The nearest are CC-MAIN-2024-51, CC-MAIN-2025-05, CC-MAIN-2020-05"),
        ("CC-MIAN-2020-05", "The nearest are CC-MAIN-2020-05"),
        ("CC-MAIN-2012", "ARC files with no file list"),
        ("CC-NEWS-2031-01", "There is no crawl"),
    ],
)
def test_an_unknown_id_is_rejected_with_suggestions(mirror, name, message):
    for crawl_id in ("CC-MAIN-2020-05", "CC-MAIN-2024-51", "CC-MAIN-2025-05"):
        mirror.add_crawl(crawl_id, [WARC])
    with pytest.raises(CrawlmillError, match=message):
        list_crawl(name)


@pytest.mark.parametrize(
    "content",
    [b"", b"<html>Sign in</html>", gzip.compress(b"a/../../b.warc.gz\n")],
    ids=["empty", "html", "outside-root"],
)
def test_an_invalid_file_list_is_rejected(mirror, content):
    mirror.add_file("crawl-data/CC-MAIN-2025-05/warc.paths.gz", content)
    with pytest.raises(CrawlmillError, match="not a list of files"):
        list_crawl()


def test_a_real_file_list_is_read_with_one_request(mirror, data):
    content = (data / "commoncrawl/CC-MAIN-2020-45.warc.paths.gz").read_bytes()
    mirror.add_file("crawl-data/CC-MAIN-2020-45/warc.paths.gz", content)
    assert len(list_crawl("CC-MAIN-2020-45").files) == 72_000
    assert mirror.count_requests() == 1
    segments = {file.name.split("/")[3] for file in list_crawl("CC-MAIN-2020-45", limit=50).files}
    assert len(segments) > 30

    mirror.add_file("collinfo.json", (data / "commoncrawl/collinfo.json").read_bytes())
    with pytest.raises(CrawlmillError, match="The nearest are CC-MAIN-2020-45"):
        list_crawl("CC-MAIN-2020-44")
