"""An in-memory S3 server on loopback, which delays and records every request.

It has one bucket, and neither multipart uploads nor authentication.
"""

import contextlib
import dataclasses
import hashlib
import re
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from xml.etree import ElementTree

from tests.support.mock_servers import run_server

BUCKET_URL = "s3://corpus"
MAX_LISTED_KEYS = 1000


@dataclasses.dataclass
class Request:
    access_key: str
    operation: str  # LIST, or the HTTP method
    key: str
    is_serial: bool  # no other request with the same `access_key` was open at any time during this one


class MockS3(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, latency_seconds: float) -> None:
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.latency_seconds = latency_seconds
        self.objects: dict[str, bytes] = {}
        self.requests: list[Request] = []
        self.throttle_counts: Counter[str] = Counter()  # upcoming SlowDown responses, by operation or "*"
        self._open_requests: dict[int, Request] = {}
        self._lock = threading.Lock()

    def should_throttle(self, operation: str) -> bool:
        with self._lock:
            name = "*" if self.throttle_counts["*"] else operation
            is_throttled = self.throttle_counts[name] > 0
            self.throttle_counts[name] -= is_throttled
            return is_throttled

    def delay_request(self, access_key: str, operation: str, key: str) -> None:
        """Record a request, which is open until this method returns after `latency_seconds`."""
        request = Request(access_key, operation, key, is_serial=True)
        with self._lock:
            for other in self._open_requests.values():
                if other.access_key == access_key:
                    other.is_serial = False
                    request.is_serial = False
            self.requests.append(request)
            self._open_requests[id(request)] = request
        time.sleep(self.latency_seconds)
        with self._lock:
            del self._open_requests[id(request)]


class _RequestHandler(BaseHTTPRequestHandler):
    server: MockS3
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_operation(self) -> None:
        url = urlsplit(self.path)
        key = unquote(url.path).removeprefix("/").partition("/")[2]
        query = dict(parse_qsl(url.query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        operation = "LIST" if "list-type" in query else self.command
        access_key = self.headers["Authorization"].partition("Credential=")[2].partition("/")[0]
        self.server.delay_request(access_key, operation, query.get("prefix", key))
        objects = self.server.objects
        match operation:
            case _ if self.server.should_throttle(operation):
                self.send_body(503, b"<Error><Code>SlowDown</Code><Message>Slow down</Message></Error>")
            case "LIST":
                self.send_body(200, _render_listing(objects.copy(), query))
            case "PUT":
                objects[key] = body
                self.send_body(200, b"", {"ETag": _compute_etag(body)})
            case "DELETE":
                objects.pop(key, None)
                self.send_body(204, b"")
            case "POST":  # DeleteObjects
                for element in ElementTree.fromstring(body).iterfind(".//{*}Key"):
                    objects.pop(element.text or "", None)
                self.send_body(200, b"<DeleteResult/>")
            case _ if key in objects:
                self.send_object(objects[key])
            case _:
                self.send_body(404, b"<Error><Code>NoSuchKey</Code></Error>")

    do_GET = handle_operation
    do_HEAD = handle_operation
    do_PUT = handle_operation
    do_POST = handle_operation
    do_DELETE = handle_operation

    def send_object(self, data: bytes) -> None:
        headers = {"ETag": _compute_etag(data)}
        if byte_range := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            start = int(byte_range[1])
            stop = min(int(byte_range[2] or len(data)) + 1, len(data))
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(data)}"
            self.send_body(206, data[start:stop], headers)
        else:
            self.send_body(200, data, headers)

    def send_body(self, status: int, body: bytes, headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in ({"Content-Length": str(len(body))} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # a client may stop reading
            super().handle()

    def log_message(self, *_: object) -> None:
        pass


def _compute_etag(data: bytes) -> str:
    return f'"{hashlib.md5(data).hexdigest()}"'


def _render_listing(objects: dict[str, bytes], query: dict[str, str]) -> bytes:
    """Return a page of ListObjectsV2, with URL-encoded keys."""
    prefix = query.get("prefix", "")
    names = set()
    for key in objects:
        if key.startswith(prefix):
            directory, separator, _ = key.removeprefix(prefix).partition("/")
            names.add(prefix + directory + separator if "delimiter" in query else key)
    remaining_names = sorted(name for name in names if name > query.get("continuation-token", ""))
    page = remaining_names[: int(query.get("max-keys", MAX_LISTED_KEYS))]
    elements = [f"<EncodingType>url</EncodingType><KeyCount>{len(page)}</KeyCount>"]
    if len(page) < len(remaining_names):
        elements.append(
            f"<IsTruncated>true</IsTruncated><NextContinuationToken>{page[-1]}</NextContinuationToken>"
        )
    for name in page:
        if name in objects:
            fields = f"<Size>{len(objects[name])}</Size><ETag>{_compute_etag(objects[name])}</ETag>"
            elements.append(f"<Contents><Key>{quote(name)}</Key>{fields}</Contents>")
        else:
            elements.append(f"<CommonPrefixes><Prefix>{quote(name)}</Prefix></CommonPrefixes>")
    return f"<ListBucketResult>{''.join(elements)}</ListBucketResult>".encode()


def serve_bucket(latency_seconds: float) -> contextlib.AbstractContextManager[MockS3]:
    return run_server(MockS3(latency_seconds))
