"""Read a file's raw bytes from a disk, an HTTP server or an object store, resuming interrupted transfers."""

import abc
import io
import re
from collections.abc import Buffer
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from corpus.errors import CrawlmillError
from corpus.io.errors import PathNotFoundError, get_io_error_types, translate_read_errors
from corpus.io.filesystem import get_etag, is_http_url, is_local, redact_url, resolve_url
from corpus.io.retries import ConnectError, RetryPolicy, TransientError, translate_throttling
from corpus.readers.settings import InputSettings

if TYPE_CHECKING:
    import urllib3

USER_AGENT = "crawlmill/0.2"
BUFFER_BYTES = 8 << 10  # for readers that seek: a larger buffer fetches unrequested Parquet columns
MAX_READ_AHEAD_BYTES = 16 << 20  # per object store request

_READ_AHEAD_GROWTH_FACTOR = 4
_MAX_SKIP_BYTES = 1 << 20  # discarding up to this many bytes is cheaper than a new request
_MAX_REDIRECTS = 10
_RETRYABLE_STATUSES = (408, 429, 500, 502, 503, 504)


def open_raw(url: str, settings: InputSettings, was_reachable: bool = False) -> io.RawIOBase:
    """Return an unbuffered, seekable file. If `was_reachable`, connection failures are retried for longer."""
    if is_local(url):
        with translate_read_errors(url):
            return open(url, "rb", buffering=0)
    reader_class = HttpReader if is_http_url(url) else ObjectStoreReader
    return reader_class(url, settings, was_reachable)


class ResumableReader(io.RawIOBase):
    """A remote file that reconnects at its current offset after a transient error.

    The retries of HTTP clients do not resume a response body, nor detect that the file has changed.
    """

    def __init__(self, url: str, settings: InputSettings, was_reachable: bool = False) -> None:
        self._stream: Any = None
        self._url = url
        self._settings = settings
        self._position = 0
        self.size: int | None = None
        self.validator: str | None = None  # the ETag or Last-Modified value
        self._retry_policy = RetryPolicy(url, settings, was_reachable)
        self._retry_policy.call_with_retries(self._open_stream, self._close_stream)

    @abc.abstractmethod
    def _open_stream(self) -> None:
        """Open `_stream` and record the file's version."""

    @abc.abstractmethod
    def _read_once(self, max_bytes: int) -> bytes:
        """Return up to `max_bytes` at the current offset, connecting first if necessary."""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_CUR:
            offset += self._position
        elif whence == io.SEEK_END:
            if self.size is None:
                raise CrawlmillError(
                    f"The server sends no Content-Length for {redact_url(self._url)}. Download it first."
                )
            offset += self.size
        self._position = offset
        return offset

    def readinto(self, buffer: Buffer) -> int:
        destination = memoryview(buffer).cast("B")
        is_at_end = self.size is not None and self._position >= self.size
        if is_at_end or not destination:
            return 0
        data = self._retry_policy.call_with_retries(
            lambda: self._read_once(len(destination)), self._close_stream
        )
        destination[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._close_stream()
        super().close()

    def _close_stream(self) -> None:
        if self._stream is not None:
            self._stream.close()
            self._stream = None

    def _record_version(self, size: int | None, validator: str | None) -> None:
        """Store the size and validator of the first response, and fail if a later response differs."""
        for previous, current in ((self.size, size), (self.validator, validator)):
            if previous is not None and current is not None and previous != current:
                raise CrawlmillError(
                    f"{redact_url(self._url)} changed while it was being read. Rerun the command."
                )
        if self.size is None:
            self.size = size
        self.validator = self.validator or validator
        self._retry_policy.was_reachable = True


class ObjectStoreReader(ResumableReader):
    """Reads through fsspec, in blocks that grow during sequential reads.

    fsspec's caches fetch a fixed block size, which is too much for a file's header or one Parquet column.
    """

    _block = b""
    _block_offset = 0

    def _open_stream(self) -> None:
        self._read_once(0)

    def _read_once(self, max_bytes: int) -> bytes:
        with translate_read_errors(self._url):
            try:
                with translate_throttling():
                    self._prepare_block(max_bytes)
            except FileNotFoundError, PermissionError:
                raise
            except get_io_error_types(self._url) as error:
                if not self._retry_policy.was_reachable:
                    raise
                raise ConnectError(error) from error  # the store's client has exhausted its own retries
        start = self._position - self._block_offset
        return self._block[start : start + max_bytes]

    def _prepare_block(self, max_bytes: int) -> None:
        """Open the object if necessary, and fetch the block at the current offset unless it is cached."""
        if self._stream is None:
            filesystem, path = resolve_url(self._url, retry_throttling=False)
            self._stream = filesystem.open(path, "rb", cache_type="none")
            # The files of object stores have their details, which saves a request.
            details = getattr(self._stream, "details", None) or filesystem.info(path)
            self._record_version(details["size"], get_etag(details))
            if details.get("contentEncoding") == "gzip":  # GCS then ignores byte ranges
                raise CrawlmillError(
                    f"{self._url} is stored with Content-Encoding: gzip, so it cannot be read in parts.\n"
                    "Upload it again without that header."
                )
        is_cached = 0 <= self._position - self._block_offset < len(self._block)
        if max_bytes and not is_cached:
            self._fetch_block(max_bytes)

    def _fetch_block(self, requested_bytes: int) -> None:
        # A BufferedReader requests the tail of a large read separately.
        block_bytes = requested_bytes + BUFFER_BYTES
        is_sequential = self._position == self._block_offset + len(self._block)
        if is_sequential:
            read_ahead_bytes = min(_READ_AHEAD_GROWTH_FACTOR * len(self._block), MAX_READ_AHEAD_BYTES)
            block_bytes = max(block_bytes, read_ahead_bytes)
        self._stream.seek(self._position)
        block = self._stream.read(block_bytes)
        if not block:
            raise OSError("the object is shorter than its reported size")
        self._block = block
        self._block_offset = self._position


class HttpReader(ResumableReader):
    """A sequential read costs one GET request, plus one Range request after each interruption.

    A response with neither a length nor chunks ends as a lost connection does, so a second request must
    confirm its end.
    """

    _stream_offset = 0
    _max_offset = 0  # that any response has reached
    _unconfirmed_size: int | None = None

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = super().seek(offset, whence)
        if not 0 <= position - self._stream_offset <= _MAX_SKIP_BYTES:
            self._close_stream()
        return position

    def _open_stream(self) -> None:
        self._stream = response = _send_request(self._url, self._position, self._settings.stall_seconds)
        is_past_end = response.status == HTTPStatus.RANGE_NOT_SATISFIABLE
        if is_past_end and self._position == self._unconfirmed_size:
            self._record_version(self._position, None)
            self._close_stream()
            return
        if response.status not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
            self._close_stream()
            raise _create_status_error(redact_url(self._url), response.status)
        content_range = re.fullmatch(
            r"bytes (?P<start>\d+)-\d+/(?P<size>\d+)", response.headers.get("Content-Range", "")
        )
        has_usable_range = content_range and int(content_range["start"]) <= self._position
        if response.status == HTTPStatus.PARTIAL_CONTENT and not has_usable_range:
            raise TransientError("the server's Content-Range does not match the requested range")
        self._stream_offset = int(content_range["start"]) if content_range else 0
        size = content_range["size"] if content_range else response.headers.get("Content-Length", "")
        validator = response.headers.get("ETag") or response.headers.get("Last-Modified")
        self._record_version(int(size) if size.isdigit() else None, validator)

    def _read_once(self, max_bytes: int) -> bytes:
        import urllib3

        while True:
            if self._stream is None:
                self._open_stream()
            if self.size is not None and self._position >= self.size:
                return b""
            # A server that ignores Range restarts at offset 0.
            skip_bytes = min(self._position - self._stream_offset, _MAX_SKIP_BYTES)
            try:
                data: bytes = self._stream.read1(skip_bytes or max_bytes)
            except urllib3.exceptions.HTTPError as error:
                raise TransientError("the connection was lost or timed out") from error
            self._stream_offset += len(data)
            self._max_offset = max(self._max_offset, self._stream_offset)
            if not data:
                self._end_response()
            elif not skip_bytes:
                return data

    def _end_response(self) -> None:
        """Record the file's size if the response's end proves it, or else prepare to request the rest."""
        if self.size is not None or self._stream_offset < self._max_offset:
            raise TransientError("the connection closed before the end of the file")
        if self._stream.chunked or self._stream_offset == self._unconfirmed_size:
            self.size = self._stream_offset
        else:
            self._unconfirmed_size = self._stream_offset
            self._close_stream()


def fetch_http_size(url: str, settings: InputSettings) -> int | None:
    """Return the size that one HEAD request reports, or None if it fails."""
    try:
        response = _send_request(url, 0, settings.stall_seconds, "HEAD")
    except TransientError:
        return None
    size = response.headers.get("Content-Length", "")
    response.close()
    return int(size) if response.status == HTTPStatus.OK and size.isdigit() else None


def _send_request(
    url: str, offset: int, timeout_seconds: float, method: str = "GET"
) -> urllib3.BaseHTTPResponse:
    """Return the streaming response to a request for the bytes of `url` from `offset` on."""
    import urllib3
    from urllib3 import exceptions

    try:
        parsed_url = urllib3.util.parse_url(url)
        headers = urllib3.make_headers(user_agent=USER_AGENT, basic_auth=_get_credentials(parsed_url))
        if offset:
            headers["Range"] = f"bytes={offset}-"
        return _create_pool_manager(parsed_url).request(
            method,
            url,
            headers=headers,
            preload_content=False,
            decode_content=False,
            timeout=timeout_seconds,
            retries=urllib3.Retry(
                _MAX_REDIRECTS, connect=0, read=0, other=0, respect_retry_after_header=False
            ),
        )
    except exceptions.LocationValueError as error:
        raise CrawlmillError(f"{redact_url(url)} is not a valid URL. Check it.") from error
    except exceptions.MaxRetryError as error:
        cause = error.reason and (error.reason.__cause__ or error.reason)
        was_connected = isinstance(error.reason, exceptions.ReadTimeoutError | exceptions.ProtocolError)
        error_class = TransientError if was_connected else ConnectError
        raise error_class(cause) from error
    except exceptions.HTTPError as error:
        raise TransientError("the connection was lost or timed out") from error


def _create_pool_manager(url: urllib3.util.Url) -> urllib3.PoolManager:
    """Return a pool manager that uses the environment's proxy for `url`, if there is one.

    httpx reads these variables itself, but fails to create a client when ALL_PROXY names a SOCKS proxy.
    """
    import urllib.request

    import urllib3

    proxy_url = urllib.request.getproxies().get(url.scheme or "")
    if not proxy_url or urllib.request.proxy_bypass(url.netloc or ""):
        return urllib3.PoolManager()
    if "://" not in proxy_url:
        proxy_url = f"http://{proxy_url}"
    proxy_headers = urllib3.make_headers(proxy_basic_auth=_get_credentials(urllib3.util.parse_url(proxy_url)))
    return urllib3.ProxyManager(proxy_url, proxy_headers=proxy_headers)


def _get_credentials(url: urllib3.util.Url) -> str | None:
    """Return the URL's decoded `user:password`, as Latin-1 text, which is how urllib3 encodes the header."""
    return unquote(url.auth, "latin-1") if url.auth else None


def _create_status_error(url: str, status: int) -> Exception:
    if status in _RETRYABLE_STATUSES:
        return TransientError(f"the server returned HTTP {status}")
    if status in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
        return PathNotFoundError(f"{url} does not exist (HTTP {status}). Check the URL.")
    if status == HTTPStatus.FORBIDDEN:
        return CrawlmillError(
            f"{urlsplit(url).netloc} refused {url} (HTTP 403): access denied, or too many requests.\n"
            "Wait, then rerun the command to resume. For a large Common Crawl run, use "
            "--crawl-root s3://commoncrawl."
        )
    return CrawlmillError(f"The server returned HTTP {status} for {url}. Check the URL and your access.")
