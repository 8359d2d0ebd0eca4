import collections
import gzip
import random
import re
import tracemalloc
import zlib
from compression import zstd

import brotli
import pytest

from corpus.errors import CrawlmillError
from corpus.readers.discovery import list_files
from corpus.readers.settings import InputSettings
from corpus.readers.splits import InputSplit
from corpus.warc.http_response import MAX_PAYLOAD_BYTES
from corpus.warc.pages import read_pages
from corpus.warc.records import MAX_LENGTH_ERROR
from tests.support.warc_files import HTML, build_record, build_response, gzip_records, read_all_pages

ONE_PAGE = {"kept": 1}
NO_PAGES = {}
BLACKBOOK_COUNTS = {"kept": 2, "media_type": 5, "not_http": 1}
# By file name pattern: the page counts by drop reason, and a substring of the expected error message.
EXPECTED_RESULTS = {
    "CC-MAIN-2014-35.warc": ({"kept": 3, "empty": 1}, None),
    "CC-MAIN-2020-34.warc.gz": ({"kept": 16}, None),
    "CC-MAIN-2024-22.warc.gz": (ONE_PAGE, None),
    "CC-MAIN-2024-22.warc.wet.gz": (ONE_PAGE, None),
    "CC-MAIN-2026-12.wet": ({"kept": 262}, "truncated: record 263 lacks its last 177,348 bytes"),
    "dolma-wget/sample-0000.*": ({"kept": 22}, None),
    "dolma-wget/sample-0001.*": ({"kept": 15}, None),
    "gowarc/*": ({"media_type": 1}, None),
    "heritrix/*": ({"kept": 94, "media_type": 120, "http_status": 47, "not_http": 38}, None),
    "jwarc/*": (NO_PAGES, None),
    "resiliparse/block-sized-*": (NO_PAGES, None),
    "resiliparse/clipped.*": (NO_PAGES, "truncated"),
    "resiliparse/clueweb-quirk.*": ({"kept": 29}, None),
    "stormcrawler/test.*": ({"kept": 2, "media_type": 15, "http_status": 1}, None),
    "stormcrawler/unparsable-date.*": ({"http_status": 1}, None),
    "*-blackbook-truncated.*": (BLACKBOOK_COUNTS, None),
    "IAH-urls-wget.*": ({"kept": 2, "media_type": 5, "http_status": 9}, None),
    "post-blackout.*": ({"kept": 1, "media_type": 50}, None),
    "*-heritrix-original.*": (ONE_PAGE, None),
    "*-heritrix-revisit-*": (NO_PAGES, None),
    "*-heritrix-server-not-modified.*": (NO_PAGES, None),
    "hello-world.*": ({"media_type": 1}, None),
    "warcio/bad.arc": (NO_PAGES, "corrupt: record 0"),
    "warcio/example.*": (ONE_PAGE, None),
    "warcio/example-bad-non-chunked.*": (ONE_PAGE, None),
    "warcio/example-bad.*": ({"kept": 1, "http_status": 1}, None),
    "warcio/example-digest.*": (NO_PAGES, None),
    "warcio/example-iana.*": (ONE_PAGE, None),
    "warcio/example-resource.*": (ONE_PAGE, None),
    "warcio/example-space-in-target-uri.*": (NO_PAGES, None),
    "warcio/example-space-in-url.*": (NO_PAGES, "truncated: record 1 lacks its last 12 bytes"),
    "warcio/example-trunc.*": (ONE_PAGE, None),  # its Content-Length is 2 bytes short
    "warcio/example-wget-*": (ONE_PAGE, None),
    "warcio/example-wrong-chunks.*": (ONE_PAGE, None),
    "warcio/post-test.*": ({"media_type": 3}, None),
    "BL-2014*": ({"kept": 6, "http_status": 1, "not_http": 3}, None),
    "transfer_compression_*": (ONE_PAGE, None),
    "truncated_datetime.*": (ONE_PAGE, None),
}
REJECTED_FILES = {
    "*.wat.gz": "is a WAT file",
    "*.paths.gz": "Name the crawl with --crawl",
    "collinfo.json": "no field",
}


def list_real_files(data, pattern="*"):
    return [path for path in (*data.glob("warc/*/*"), *data.glob("commoncrawl/*")) if path.match(pattern)]


@pytest.mark.parametrize("pattern", EXPECTED_RESULTS)
def test_real_files_yield_their_pages_and_report_corruption(data, pattern):
    expected_counts, expected_error = EXPECTED_RESULTS[pattern]
    paths = list_real_files(data, pattern)
    assert paths
    for path in paths:
        pages, error = read_all_pages(path)
        assert collections.Counter(page.reason or "kept" for page in pages) == expected_counts
        if expected_error is None:
            assert error is None
        else:
            assert expected_error in error
            assert path.name in error


@pytest.mark.parametrize("pattern", REJECTED_FILES)
def test_real_files_without_pages_are_rejected(data, pattern):
    [path] = list_real_files(data, pattern)
    with pytest.raises(CrawlmillError, match=REJECTED_FILES[pattern]):
        read_all_pages(path)


def test_a_wat_file_is_rejected_wherever_it_is_in_the_input(tmp_path):
    for name in ("a.warc", "b.warc", "c.warc", "z.warc.wat"):
        (tmp_path / name).write_bytes(build_response())
    settings = InputSettings()
    *_, wat_file = list_files(str(tmp_path), settings)
    with pytest.raises(CrawlmillError, match="is a WAT file"):
        list(read_pages(InputSplit(wat_file), settings))


def test_every_real_file_has_an_expectation(data):
    assert [
        path
        for path in list_real_files(data)
        if not any(map(path.match, [*EXPECTED_RESULTS, *REJECTED_FILES]))
    ] == []


def test_a_real_page_is_identical_under_every_content_encoding(data):
    assert (
        len({read_all_pages(path)[0][0].payload for path in list_real_files(data, "transfer_compression_*")})
        == 1
    )


@pytest.fixture
def read_archive(tmp_path):
    def write_and_read(content, name="a.warc"):
        (tmp_path / name).write_bytes(content)
        return read_all_pages(tmp_path / name)

    return write_and_read


def test_a_page_has_the_metadata_of_its_records(read_archive):
    metadata = b'languages-cld2: {"reliable":%s,"languages":[{"code":"de"},{"code":"en"}]}\r\n'
    headers = ['Content-Type: TEXT/HTML; Charset="KOI8-R"', "X-Robots-Tag: a", "x-robots-tag: b"]
    records = [
        build_record("warcinfo", b"isPartOf: CC-MAIN-2024-22\r\n"),
        build_response(
            HTML, headers, Record_ID="<urn:1>", Target_URI="<http://a.example/x y>", Date="2024-05-18"
        ),
        build_record("metadata", metadata % b"true", Concurrent_To="<urn:1>"),
        build_response(Record_ID="<urn:2>"),
        build_record("metadata", metadata % b"false", Concurrent_To="<urn:2>"),
        build_record("metadata", metadata % b"true", Concurrent_To="<urn:1>"),
    ]
    (first, second), _ = read_archive(b"".join(records))
    assert (first.id, first.origin, first.url) == ("<urn:1>", "a.warc:1", "http://a.example/x%20y")
    assert (first.date, first.snapshot, first.charset) == ("2024-05-18", "CC-MAIN-2024-22", "KOI8-R")
    assert (first.headers["x-robots-tag"], first.languages, second.languages) == ("a, b", ["de", "en"], None)


def encode_chunked(body):
    return b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in (body[:9], body[9:], b""))


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (gzip.compress(HTML) + b"trailing", ["Content-Encoding: gzip"]),
        (encode_chunked(gzip.compress(HTML)), ["Content-Encoding: GZIP", "Transfer-Encoding: chunked"]),
        (brotli.compress(HTML), ["Content-Encoding: br"]),
        (zstd.compress(HTML), ["Content-Encoding: zstd"]),
        (zlib.compress(HTML), ["Content-Encoding: deflate"]),
        (zlib.compress(HTML, wbits=-15), ["Content-Encoding: deflate"]),
        (HTML, ["Content-Encoding: gzip", "Transfer-Encoding: chunked"]),
        (HTML, ["Content-Encoding: br"]),
        (HTML, ["X-Crawler-content-encoding: gzip", "Content-Length: 3"]),
    ],
    ids=range(9),
)
def test_payloads_are_decoded_even_if_their_headers_are_wrong(read_archive, body, headers):
    [page], _ = read_archive(build_response(body, ["Content-Type: application/xhtml+xml", *headers]))
    assert page.payload == HTML


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (build_response(status="301 Moved"), "http_status"),
        (build_record("response", b"an answer from DNS"), "not_http"),
        (build_response(Identified_Payload_Type="application/pdf"), "media_type"),
        (build_response(b"%PDF-1.4", []), "media_type"),
        (build_response(HTML, []), None),
        (build_response(Segment_Number=1), "segmented"),
        (build_response(b" \n"), "empty"),
        (build_response(gzip.compress(HTML)[:-12], ["Content-Encoding: gzip"]), "bad_encoding"),
        (build_response(gzip.compress(HTML)), "binary"),
        (build_response(b"\xff\xd8\xff" + random.Random(0).randbytes(5000)), "binary"),
        (build_response(b"%PDF-1.4\n1 0 obj\n<< /Type /Catalog >>"), "binary"),
        (build_response(HTML + bytes(500)), None),
        (build_response(b"Warning:\0 " + HTML * 5), None),
        (build_response(HTML.decode().encode("utf-16")), None),
        (
            build_response(HTML.decode().encode("utf-16-le"), ["Content-Type: text/html; charset=UTF-16LE"]),
            None,
        ),
    ],
    ids=range(15),
)
def test_an_unusable_response_has_a_drop_reason(read_archive, content, reason):
    assert [page.reason for page in read_archive(content)[0]] == [reason]


def test_the_payload_size_limit_is_exact(read_archive):
    pages, _ = read_archive(
        b"".join(build_response(b"x" * (MAX_PAYLOAD_BYTES + extra_bytes)) for extra_bytes in (0, 1))
    )
    assert [page.reason for page in pages] == [None, "too_large"]


@pytest.mark.parametrize("encoding", ["gzip", "br", "zstd"])
def test_a_decompression_bomb_is_dropped_in_bounded_memory(read_archive, encoding):
    compressors = {"gzip": gzip.compress, "br": brotli.compress, "zstd": zstd.compress}
    if encoding == "br":
        body = brotli.compress(bytes(300 << 20), quality=1)
    else:
        body = compressors[encoding](bytes(10 << 20)) * 100
    tracemalloc.start()
    pages, _ = read_archive(
        build_response(body, ["Content-Type: text/html", f"Content-Encoding: {encoding}"]) + build_response()
    )
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [page.reason for page in pages] == ["too_large", None]
    assert peak_bytes < 100 << 20


@pytest.mark.parametrize(
    "compress", [bytes, gzip.compress, zstd.compress], ids=["uncompressed", "gzip", "zstd"]
)
def test_truncation_at_any_byte_is_reported_and_yields_only_complete_pages(read_archive, compress):
    body = HTML + b"\r\n\r\nWARC/1.0\r\n"
    record = compress(build_response(body))
    for size in range(len(record) + 1, 2 * len(record) - (4 if compress is bytes else 0)):
        pages, error = read_archive((record * 2)[:size])
        assert error
        assert {page.payload for page in pages} == {body}


def change_length(record, difference):
    return re.sub(rb"(?<=Content-Length: )\d+", lambda match: b"%d" % (int(match[0]) + difference), record)


@pytest.mark.parametrize("serialize", [b"".join, gzip_records], ids=["uncompressed", "gzip"])
@pytest.mark.parametrize("difference", [-MAX_LENGTH_ERROR, -41, -9, -1, 1, 2, 4, 5, 14, 90, MAX_LENGTH_ERROR])
def test_a_slightly_wrong_length_loses_no_page_and_no_byte(read_archive, serialize, difference):
    bodies = [HTML * count + b"\n</html>" for count in (30, 30_000, 40, 50)]
    records = [change_length(build_response(body), difference) for body in bodies]
    if difference > 4:  # at the end of the file, that is indistinguishable from truncation
        records[-1] = build_response(bodies[-1])
    pages, error = read_archive(serialize(records))
    assert error is None
    assert [page.payload for page in pages] == bodies


@pytest.mark.parametrize("terminator", [b"", b"\r\n", b"\n\n", b"\r\n" + bytes(3000) + b"\n"], ids=range(4))
def test_a_nonstandard_terminator_is_accepted(read_archive, terminator):
    pages, error = read_archive((build_response()[:-4] + terminator) * 3)
    assert ([page.payload for page in pages], error) == ([HTML] * 3, None)


@pytest.mark.parametrize("missing_bytes", [5, 20, 100, 500, 2000])
def test_a_truncated_record_before_other_records_is_reported(read_archive, missing_bytes):
    truncated_record = build_response(HTML * 60)[:-missing_bytes]
    pages, error = read_archive(build_response() + truncated_record + build_response() * 30)
    assert "record 1 does not end at its Content-Length" in error
    assert [page.payload for page in pages] == [HTML]


@pytest.mark.parametrize("difference", [-MAX_LENGTH_ERROR - 1, MAX_LENGTH_ERROR + 1])
def test_a_length_that_is_far_off_is_reported(read_archive, difference):
    record = build_response(HTML * 60)
    assert "does not end at" in read_archive(change_length(record, difference) + record)[1]


def test_a_flipped_bit_in_a_gzip_member_is_reported(read_archive):
    content = bytearray(gzip_records([build_response()] * 3))
    content[len(content) // 2] ^= 4
    pages, error = read_archive(bytes(content))
    assert (len(pages), "is corrupt" in error) == (1, True)


@pytest.mark.parametrize("content", [b"", b"<html>Slow down</html>"])
def test_an_empty_or_html_file_is_reported_as_corrupt(read_archive, content):
    assert read_archive(content, "a.warc.gz")[1]


@pytest.mark.parametrize(
    "serialize",
    [b"".join, gzip_records, lambda records: gzip.compress(b"".join(records), 1)],
    ids=["uncompressed", "gzip per record", "gzip per file"],
)
def test_the_splits_of_a_file_yield_each_page_once(tmp_path, serialize):
    rng = random.Random(0)
    metadata = b'languages-cld2: {"reliable":true,"languages":[{"code":"en"}]}'
    records = []
    for index in range(60):
        records.append(build_response(rng.randbytes(rng.choice([50, 20_000])), Record_ID=f"<{index}>"))
        records.append(build_record("metadata", metadata, Concurrent_To=f"<{index}>"))
    (tmp_path / "a.warc").write_bytes(serialize(records))
    expected_pages, _ = read_all_pages(tmp_path / "a.warc")
    assert len(expected_pages) == 60
    [file] = list_files(str(tmp_path))
    for split_count, skip_cost in ((2, 0), (7, 0), (7, 0.2), (64, 0.2)):
        increments = []
        splits = [InputSplit(file, index, split_count, skip_cost=skip_cost) for index in range(split_count)]
        pages_by_split = [list(read_pages(split, InputSettings(), increments.append)) for split in splits]
        assert [page for pages in pages_by_split for page in pages] == expected_pages
        assert sum(increments) == file.size
        assert max(map(len, pages_by_split)) < 60
