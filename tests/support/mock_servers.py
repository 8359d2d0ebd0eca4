"""A mock Common Crawl mirror on loopback, with fault injection.

    with mock_servers.serve_directory(tmp_path / "mirror") as mirror:
        keys = mirror.add_crawl("CC-MAIN-2025-05", [warc_bytes, more_warc_bytes])
        mirror.faults = ["busy", "drop", "stall"]  # injected into each file's next three requests
        ...  # --crawl-root mirror.url
        assert mirror.count_requests(keys[0]) == 4

Every file under the directory is served, so it is also a general HTTP server.
"""

import collections
import contextlib
import gzip
import json
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

FAULT_STATUSES = {"busy": 503, "forbidden": 403}
CHUNK_BYTES = 64 << 10


class Request(NamedTuple):
    key: str
    start: int  # of the requested byte range
    fault: str | None
    headers: dict


class MockMirror(ThreadingHTTPServer):
    """Serves `directory`, injecting these faults:

    busy, forbidden: status 503 or 403.
    hang_up, silent: no response; the connection is closed, or stays open.
    drop, stall: half of the requested bytes; the connection is then closed, or stays open.
    """

    request_queue_size = 64

    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.directory = Path(directory)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.faults = []
        self.default_fault = None  # injected once `faults` is exhausted
        self.fault_pattern = ""  # a regular expression for the keys that get faults
        self.ignore_ranges = False
        self.send_length = True
        self.delay_seconds = 0  # before each response, so that requests overlap
        self.requests = []
        self.max_connection_count = 0
        self.shutdown_event = threading.Event()
        self._connection_count = 0
        self._lock = threading.Lock()

    @property
    def faults(self):
        return self._faults

    @faults.setter
    def faults(self, faults):
        self._faults = list(faults)
        self._fault_indices = collections.Counter()

    def add_file(self, key, data):
        """Serve `data` at `key`, and return its URL."""
        path = self.directory / key
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return f"{self.url}/{key}"

    def add_crawl(self, crawl_id, files):
        """Publish the WARC `files` as a snapshot, two per segment, and return their keys."""
        prefix = "crawl-data/" + re.sub(r"CC-NEWS-(\d+)-", r"CC-NEWS/\1/", crawl_id)
        keys = [
            f"{prefix}/segments/{index // 2}.0/warc/part-{index:05}.warc.gz" for index in range(len(files))
        ]
        for key, data in zip(keys, files, strict=True):
            self.add_file(key, data)
        self.add_file(f"{prefix}/warc.paths.gz", gzip.compress("".join(f"{key}\n" for key in keys).encode()))
        crawl_ids = sorted((path.name for path in self.directory.glob("crawl-data/CC-MAIN-*")), reverse=True)
        self.add_file("collinfo.json", json.dumps([{"id": name} for name in crawl_ids]).encode())
        return keys

    def count_requests(self, key_suffix=""):
        return sum(request.key.endswith(key_suffix) for request in self.requests)

    @contextlib.contextmanager
    def track_request(self, key, start, headers):
        """Record a request and its open connection, and yield the fault to inject, if any."""
        with self._lock:
            fault = self._take_next_fault(key)
            self.requests.append(Request(key, start, fault, headers))
            self._connection_count += 1
            self.max_connection_count = max(self.max_connection_count, self._connection_count)
        try:
            yield fault
        finally:
            with self._lock:
                self._connection_count -= 1

    def _take_next_fault(self, key):
        if not re.search(self.fault_pattern, key):
            return None
        index = self._fault_indices[key]
        self._fault_indices[key] += 1
        return self.faults[index] if index < len(self.faults) else self.default_fault

    def shutdown(self):
        self.shutdown_event.set()
        super().shutdown()


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        key = unquote(urlsplit(self.path).path)[1:]
        byte_range = re.fullmatch(r"bytes=(?P<first>\d+)-(?P<last>\d*)", self.headers.get("Range", ""))
        start = int(byte_range["first"]) if byte_range else 0
        with (
            self.server.track_request(key, start, dict(self.headers)) as fault,
            contextlib.suppress(ConnectionError),  # a client may stop reading
        ):
            time.sleep(self.server.delay_seconds)
            path = self.server.directory / key
            is_outside_root = ".." in key.split("/") or key.startswith("/")
            if fault in FAULT_STATUSES or is_outside_root or not path.is_file():
                self.send_error(FAULT_STATUSES.get(fault, 404))
            elif fault not in ("hang_up", "silent"):
                self.send_file(path, None if self.server.ignore_ranges else byte_range, fault)
            if fault in ("stall", "silent"):
                self.wait_for_disconnect()

    def do_HEAD(self):
        """It transfers no file, so it is neither counted nor given a fault."""
        path = self.server.directory / unquote(urlsplit(self.path).path)[1:]
        if path.resolve().is_relative_to(self.server.directory.resolve()) and path.is_file():
            self.send_file(path, None, None)
        else:
            self.send_error(404)

    def send_file(self, path, byte_range, fault):
        status = path.stat()
        start = 0
        stop = status.st_size
        if byte_range:
            start = int(byte_range["first"])
            stop = min(int(byte_range["last"] or stop) + 1, stop)
            if start >= status.st_size:
                self.send_error(416)
                return
        self.send_response(206 if byte_range else 200)
        if byte_range:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{status.st_size}")
        if self.server.send_length:
            self.send_header("Content-Length", str(stop - start))
        self.send_header("ETag", f'"{status.st_size}-{status.st_mtime_ns}"')
        self.end_headers()
        if self.command == "HEAD":
            return
        remaining_bytes = (stop - start) // 2 if fault else stop - start
        with path.open("rb") as file:
            file.seek(start)
            while chunk := file.read(min(remaining_bytes, CHUNK_BYTES)):
                remaining_bytes -= self.wfile.write(chunk)

    def wait_for_disconnect(self):
        self.connection.settimeout(0.05)
        while not self.server.shutdown_event.is_set():
            with contextlib.suppress(TimeoutError):
                self.connection.recv(1)
                return

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def run_server(server):
    with server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def serve_directory(directory):
    return run_server(MockMirror(directory))
