"""Builds WARC records byte by byte, so that tests can also build malformed ones."""

import gzip

from corpus.errors import CorruptFileError
from corpus.readers import discovery
from corpus.readers.settings import InputSettings
from corpus.readers.splits import InputSplit
from corpus.warc.pages import read_pages

HTML = b"<html><body><p>A page.</p></body></html>"


def build_record(record_type, block, media="application/http", **warc_headers):
    """Return a record. `media` is its Content-Type, and Target_URI= becomes the header WARC-Target-URI."""
    lines = ["WARC/1.0", f"WARC-Type: {record_type}"]
    lines += [f"WARC-{name.replace('_', '-')}: {value}" for name, value in warc_headers.items()]
    lines += [f"Content-Type: {media}", f"Content-Length: {len(block)}"]
    return "\r\n".join([*lines, "", ""]).encode() + block + b"\r\n\r\n"


def build_response(body=HTML, headers=("Content-Type: text/html",), status="200 OK", **warc_headers):
    http_header = "\r\n".join([f"HTTP/1.1 {status}", *headers, "", ""]).encode()
    warc_headers = {"Target_URI": "http://example.com/"} | warc_headers
    return build_record("response", http_header + body, **warc_headers)


def gzip_records(records):
    """Return the records compressed as one gzip member each."""
    return b"".join(gzip.compress(record, 1, mtime=0) for record in records)


def read_all_pages(path, settings=None):
    """Return the file's pages, and the message of its CorruptFileError or None."""
    settings = settings or InputSettings()
    [file] = discovery.list_files(str(path), settings)
    discovery.validate_file(file, settings)
    pages = []
    try:
        for page in read_pages(InputSplit(file), settings):
            pages.append(page)
    except CorruptFileError as error:
        return pages, str(error)
    return pages, None
