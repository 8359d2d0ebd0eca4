"""The bundled sample: a small synthetic crawl in Common Crawl's record layout, and a matching benchmark."""

import dataclasses
import html
import io
import json
import tomllib
import uuid
from pathlib import Path
from typing import Any

from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

from corpus.io import filesystem

DATA_DIRECTORY = Path(__file__).parent
FILE_COUNT = 2  # pages are assigned round-robin, so a duplicate is in another file than its original

_WARCINFO = b"isPartOf: sample\r\ndescription: Made-up pages that come with crawlmill\r\n"
_PAGE_TEMPLATE = """<!DOCTYPE html>
<html><head><meta charset="utf-8"><title>{title}</title><meta name="robots" content="{robots}"></head>
<body><nav><a href="/">Home</a> <a href="/search">Search</a> <a href="/about">{host}</a></nav>
<main><article><h1>{title}</h1>
{paragraphs}
</article></main>
<footer><a href="/about">A made-up page from crawlmill's sample</a></footer></body></html>
"""


@dataclasses.dataclass(frozen=True)
class SamplePage:
    url: str
    expected_outcome: str  # with default settings
    text: str
    title: str = ""
    language: str = "en"  # as Common Crawl's detector reports it; empty if it reports none
    media_type: str = "text/html"
    robots: str = "index"


def write_sample(directory: Path) -> tuple[Path, Path]:
    """Write the sample, always with the same bytes. Return the crawl directory and the benchmark file."""
    crawl_directory = directory / "crawl"
    benchmark_path = directory / "benchmark.jsonl"
    pages = load_sample_pages()
    for file_index in range(FILE_COUNT):
        file_name = f"sample-{file_index:05}.warc.gz"
        _write_if_changed(crawl_directory / file_name, _build_warc(file_name, pages[file_index::FILE_COUNT]))
    _write_if_changed(benchmark_path, (DATA_DIRECTORY / "benchmark.jsonl").read_bytes())
    return crawl_directory, benchmark_path


def load_sample_pages() -> list[SamplePage]:
    """Return the pages of pages.toml, with `copy_of` and `change` applied."""
    fields_by_url: dict[str, dict[str, Any]] = {}
    for fields in tomllib.loads((DATA_DIRECTORY / "pages.toml").read_text("utf-8"))["pages"]:
        if original_url := fields.pop("copy_of", None):
            fields = fields_by_url[original_url] | fields
        if replacement := fields.pop("change", None):
            fields["text"] = fields["text"].replace(*replacement)
        fields_by_url[fields["url"]] = fields
    return [SamplePage(**fields) for fields in fields_by_url.values()]


def _write_if_changed(path: Path, data: bytes) -> None:
    # A new modification time would invalidate the checkpoints of a run that is being resumed.
    if not path.exists() or path.read_bytes() != data:
        filesystem.write_bytes(str(path), data)


def _build_warc(file_name: str, pages: list[SamplePage]) -> bytes:
    output = io.BytesIO()
    writer = WARCWriter(output, gzip=True)
    _write_record(writer, "warcinfo", "", _WARCINFO, {"WARC-Filename": file_name})
    for page in pages:
        _write_page_records(writer, page)
    return output.getvalue()


def _write_page_records(writer: WARCWriter, page: SamplePage) -> None:
    """Write the request, response and metadata records of `page`."""
    _, _, host, path = page.url.split("/", 3)
    request_headers = StatusAndHeaders(f"GET /{path} HTTP/1.1", [("Host", host)], is_http_request=True)
    request_id = _write_record(writer, "request", page.url, b"", {}, request_headers)

    content_type = f"{page.media_type}; charset=utf-8"
    response_headers = StatusAndHeaders("200 OK", [("Content-Type", content_type)], "HTTP/1.1")
    warc_headers = {"WARC-Concurrent-To": request_id, "WARC-Identified-Payload-Type": page.media_type}
    body = _render_body(page, host)
    response_id = _write_record(writer, "response", page.url, body, warc_headers, response_headers)

    metadata = "fetchTimeMs: 100\r\n"
    if page.language:
        detection = {"reliable": True, "languages": [{"code": page.language, "text-covered": 0.99}]}
        metadata += f"languages-cld2: {json.dumps(detection)}\r\n"
    _write_record(
        writer, "metadata", page.url, f"{metadata}\r\n".encode(), {"WARC-Concurrent-To": response_id}
    )


def _render_body(page: SamplePage, host: str) -> bytes:
    if page.media_type != "text/html":
        return page.text.encode()
    paragraphs = "\n".join(f"<p>{html.escape(line)}</p>" for line in page.text.splitlines())
    title = html.escape(page.title)
    return _PAGE_TEMPLATE.format(title=title, robots=page.robots, host=host, paragraphs=paragraphs).encode()


def _write_record(
    writer: WARCWriter,
    record_type: str,
    url: str,
    body: bytes,
    warc_headers: dict[str, str],
    http_headers: StatusAndHeaders | None = None,
) -> str:
    """Write one record and return its id, which is derived from `record_type`, `url` and `warc_headers`."""
    record_uuid = uuid.uuid5(uuid.NAMESPACE_URL, f"{record_type} {url} {warc_headers}")
    record_id = f"<{record_uuid.urn}>"
    record = writer.create_warc_record(
        url,
        record_type,
        io.BytesIO(body),
        len(body),
        warc_content_type="" if http_headers else "application/warc-fields",
        warc_headers_dict={"WARC-Date": "2020-01-01T00:00:00Z", "WARC-Record-ID": record_id, **warc_headers},
        http_headers=http_headers,
    )
    writer.write_record(record)
    return record_id
