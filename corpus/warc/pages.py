"""Reads the pages of a WARC, WET or ARC file. Each response yields a payload or a drop reason."""

import dataclasses
import re
from collections.abc import Iterator

import orjson

from corpus.errors import CorruptFileError, CrawlmillError
from corpus.io.filesystem import redact_url
from corpus.io.progress import ProgressCallback, ProgressReporter
from corpus.io.streams import open_decompressed
from corpus.readers.document_batches import MAX_TEXT_BYTES
from corpus.readers.formats import get_extension
from corpus.readers.settings import InputSettings
from corpus.readers.splits import InputFile, InputSplit
from corpus.warc.commoncrawl import find_snapshot_id
from corpus.warc.http_response import MAX_PAYLOAD_BYTES, decode_body, is_binary, parse_http_response
from corpus.warc.records import ArchiveRecord, iter_records

HTML_TYPES = ("text/html", "application/xhtml+xml")

_SUCCESS_STATUSES = (200, 203)
_MAX_RECORD_BYTES = 2 * MAX_PAYLOAD_BYTES  # allows for HTTP headers and chunk framing
_MAX_METADATA_BYTES = 64 << 10  # read from a warcinfo or metadata record, or for an oversized one's headers
_SNIFF_BYTES = 2048
_MEDIA_TYPE_END = re.compile(r"[;,\s]")
_CHARSET = re.compile(r"""charset\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE | re.ASCII)
_HTML_TAG = re.compile(rb"<(!doctype html|html|head|body|title|p|div)[\s>]", re.IGNORECASE)
_IS_PART_OF = re.compile(rb"^isPartOf:(.*)", re.IGNORECASE | re.MULTILINE)


@dataclasses.dataclass(slots=True)
class Page:
    id: str
    origin: str  # the file's name and the record's index
    url: str | None
    date: str | None
    snapshot: str | None
    payload: bytes = b""  # empty if `reason` is set
    charset: str | None = None  # from the Content-Type header
    is_text: bool = False  # the payload is WET text, which needs no extraction
    headers: dict[str, str] = dataclasses.field(default_factory=dict)  # HTTP headers, by lowercase name
    languages: list[str] | None = None  # Common Crawl's CLD2 result, if it is marked reliable
    # The drop reason: not_http, http_status, media_type, segmented, too_large, bad_encoding, empty or binary.
    reason: str | None = None


def read_pages(
    split: InputSplit, settings: InputSettings, progress: ProgressCallback = lambda byte_count: None
) -> Iterator[Page]:
    """Yield the pages of `split`, calling `progress` with each increment of compressed bytes consumed.

    In a corrupt file, every page before the corruption is yielded before CorruptFileError is raised.
    """
    file = split.file
    file_name = redact_url(file.url)
    byte_range = split.get_range(file.size or 0)
    is_last_split = split.index == split.count - 1
    _reject_wat_file(file.url, file_name)
    default_snapshot = find_snapshot_id(file_name)
    snapshot = file.snapshot or default_snapshot
    pending_page: Page | None = None  # a metadata record that follows it may add its languages
    with open_decompressed(file.url, settings, was_reachable=True) as reader:
        reporter = ProgressReporter(progress, byte_range if file.size else None)
        try:
            for record in iter_records(reader.chunks, file_name):
                if record.type == "warcinfo":
                    snapshot = file.snapshot or _read_snapshot_id(record, file_name) or default_snapshot
                elif pending_page and _is_metadata_of(record, pending_page):
                    pending_page.languages = _read_languages(record) or pending_page.languages
                elif _is_page_record(record):
                    if pending_page:
                        yield pending_page
                        pending_page = None
                    # A page belongs to the split in whose byte range its record header ends.
                    if reader.position >= byte_range.stop and not is_last_split:
                        break
                    if reader.position >= byte_range.start:
                        reporter.report_position(reader.position)
                        pending_page = _read_page(record, f"{file.name}:{record.index}", snapshot)
        except CorruptFileError:
            if pending_page:
                yield pending_page
            raise
        if pending_page:
            yield pending_page
        reporter.report_completion(reader.position)


def validate_archive(file: InputFile, settings: InputSettings) -> None:
    """Raise CrawlmillError if `file` is a WAT file or its first record is unreadable."""
    file_name = redact_url(file.url)
    _reject_wat_file(file.url, file_name)
    with open_decompressed(file.url, settings) as reader:
        first_record = next(iter_records(reader.chunks, file_name))
        _read_snapshot_id(first_record, file_name)


def _reject_wat_file(path: str, file_name: str) -> None:
    if get_extension(path) == "wat":
        raise CrawlmillError(
            f"{file_name} is a WAT file, which contains only metadata. Use WARC or WET files."
        )


def _read_snapshot_id(warcinfo: ArchiveRecord, file_name: str) -> str | None:
    """Return the snapshot id in the record's isPartOf field or WARC-Filename header."""
    original_name = warcinfo.headers.get("warc-filename", "")
    _reject_wat_file(original_name, file_name)
    field = _IS_PART_OF.search(warcinfo.read_block(_MAX_METADATA_BYTES))
    collection = field[1].decode(errors="replace") if field else ""
    return find_snapshot_id(f"{original_name} {collection}")


def _is_metadata_of(record: ArchiveRecord, page: Page) -> bool:
    return record.type == "metadata" and page.id in record.headers.get("warc-concurrent-to", "")


def _is_page_record(record: ArchiveRecord) -> bool:
    if record.type == "resource":  # crawlers also store logs and screenshots in these
        return _parse_media_type(record.headers.get("content-type")) in HTML_TYPES
    return record.type in ("response", "conversion")


def _parse_media_type(content_type: str | None) -> str:
    """Return the lowercase media type without its parameters, or "" if there is none."""
    media_type = _MEDIA_TYPE_END.split((content_type or "").strip(), maxsplit=1)[0]
    return media_type.strip("\"'").lower()


def _read_page(record: ArchiveRecord, origin: str, snapshot: str | None) -> Page:
    url = record.headers.get("warc-target-uri", "")
    if url.startswith("<"):  # WARC 1.0's grammar puts URIs in angle brackets, which a few writers follow
        url = url.removeprefix("<").removesuffix(">")
    page = Page(
        id=record.headers.get("warc-record-id") or origin,
        origin=origin,
        url=url.replace(" ", "%20") or None,
        date=record.headers.get("warc-date"),
        snapshot=snapshot,
    )
    page.reason = _load_payload(page, record)
    return page


def _load_payload(page: Page, record: ArchiveRecord) -> str | None:
    """Set the page's payload, charset and HTTP headers. Return the drop reason, or None if it is usable."""
    content_type = record.headers.get("content-type")
    page.is_text = record.type == "conversion" and _parse_media_type(content_type) == "text/plain"
    max_bytes = MAX_TEXT_BYTES if page.is_text else _MAX_RECORD_BYTES
    is_oversized = record.length > max_bytes
    body = record.read_block(_MAX_METADATA_BYTES if is_oversized else max_bytes)
    if record.type == "response":
        response = parse_http_response(body)
        page.headers = response.headers
        if response.status not in _SUCCESS_STATUSES:
            return "http_status" if response.status else "not_http"
        body = response.body
        content_type = response.headers.get("content-type")

    media_type = _parse_media_type(record.headers.get("warc-identified-payload-type") or content_type)
    if media_type and media_type not in HTML_TYPES and not page.is_text:
        return "media_type"
    if "warc-segment-number" in record.headers:
        return "segmented"
    if is_oversized:
        return "too_large"

    payload = decode_body(body, page.headers, is_truncated="warc-truncated" in record.headers)
    if payload is None:
        return "bad_encoding"
    if len(payload) > MAX_PAYLOAD_BYTES and not page.is_text:
        return "too_large"
    if not payload or payload.isspace():
        return "empty"
    if not media_type and not _HTML_TAG.search(payload, 0, _SNIFF_BYTES):
        return "media_type"

    charset_match = _CHARSET.search(content_type or "")
    page.charset = charset_match[1] if charset_match else None
    is_utf16 = (page.charset or "").lower().startswith("utf-16")  # its text has null bytes
    if not is_utf16 and is_binary(payload):
        return "binary"
    page.payload = payload
    return None


def _read_languages(metadata: ArchiveRecord) -> list[str] | None:
    """Return the codes in the record's languages-cld2 field, or None if they are absent or unreliable."""
    block = metadata.read_block(_MAX_METADATA_BYTES)
    field = block.partition(b"languages-cld2:")[2].partition(b"\n")[0]
    try:
        detection = orjson.loads(field)
        if detection["reliable"] is not True:
            return None
        return [str(language["code"]) for language in detection["languages"]]
    except orjson.JSONDecodeError, KeyError, TypeError:
        return None  # the field and each of its keys are optional
