"""File operations on a local path or an object store URL. Every write is atomic."""

import contextlib
import datetime
import glob
import hashlib
import io
import os
import re
import shutil
import uuid
from collections.abc import Buffer, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, NamedTuple, NotRequired, TypedDict
from urllib.parse import unquote

import fsspec
import orjson

from corpus.io.cache import get_cache_directory
from corpus.io.stores import S3, find_store

TEMPORARY_PREFIX = ".crawlmill-unfinished-"  # of a file's name while it is being written
_COPY_BUFFER_BYTES = 1 << 20
_MIN_PART_BYTES = 50 << 20
_TARGET_PART_COUNT = 9000  # S3 allows 10,000 parts in an upload
REQUEST_THREAD_COUNT = 32  # an object store takes about 30 ms for each request


class FileEntry(TypedDict):
    """A file's entry in a manifest or a checkpoint."""

    bytes: int
    sha256: NotRequired[str]
    rows: NotRequired[int]
    text_bytes: NotRequired[int]
    tokens: NotRequired[int]


class FileStatus(NamedTuple):
    size: int
    version: str  # the ETag or else the modification time, which changes when the file is written
    modification_time: float | None

    def is_not_newer(self, other: FileStatus) -> bool:
        """Return whether this file is known to have been modified no later than `other`."""
        if self.modification_time is None or other.modification_time is None:
            return False
        return self.modification_time <= other.modification_time


def is_local(url: str) -> bool:
    return "://" not in url


def is_http_url(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def redact_url(url: str) -> str:
    """Return `url` without its credentials and query string, for messages and manifests."""
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", url) if is_http_url(url) else url


def get_file_name(url: str) -> str:
    """Return the last component of `url`, percent-decoded if it is an HTTP URL."""
    name = redact_url(url).rpartition("/")[2]
    return unquote(name) if is_http_url(url) else name


def normalize_url(url: str | os.PathLike[str]) -> str:
    """Return an absolute path, or a URL without a trailing slash. The other functions expect this form."""
    url = os.fspath(url).removeprefix("file://")
    return os.path.abspath(os.path.expanduser(url)) if is_local(url) else url.rstrip("/")


def resolve_links(url: str) -> str:
    """Return a local path without symbolic links, or a URL unchanged."""
    return os.path.realpath(url) if is_local(url) else url


def resolve_url(url: str, retry_throttling: bool = True) -> tuple[fsspec.AbstractFileSystem, str]:
    """Return the filesystem of `url` and the path within it.

    Readers of input files pass `retry_throttling=False`, because they retry as the `input` settings say.
    """
    if is_local(url):
        return fsspec.filesystem("file"), url
    store = find_store(url)
    if store:
        store.require_client()
    # Other processes write to the same directories, so a cached listing would be stale.
    if store is S3 and retry_throttling:
        from corpus.io.s3 import RetryingS3FileSystem

        return RetryingS3FileSystem(use_listings_cache=False), url.partition("://")[2]
    filesystem, path = fsspec.core.url_to_fs(url, use_listings_cache=False)
    return filesystem, path


def path_exists(url: str) -> bool:
    filesystem, path = resolve_url(url)
    return bool(filesystem.exists(path))


def list_file_sizes(
    directory: str,
    max_depth: int | None = None,
) -> dict[str, int]:
    """Return the size of every file under `directory`, keyed and sorted by relative path."""
    return {path: status.size for path, status in list_file_statuses(directory, max_depth).items()}


def list_file_statuses(directory: str, max_depth: int | None = None) -> dict[str, FileStatus]:
    """Return the status of every file under `directory`, keyed and sorted by relative path."""
    filesystem, root = resolve_url(directory)
    details = filesystem.find(root, maxdepth=max_depth, detail=True)
    statuses = {
        path[len(root) + 1 :]: _to_status(info) for path, info in sorted(details.items()) if path != root
    }
    # adlfs ignores `maxdepth`.
    return {path: status for path, status in statuses.items() if not max_depth or path.count("/") < max_depth}


def get_etag(info: dict[str, Any]) -> str | None:
    """Return the entity tag in fsspec's details of a file. The key's spelling depends on the client."""
    return info.get("ETag") or info.get("etag")


def _to_status(info: dict[str, Any]) -> FileStatus:
    modification_time = info.get("mtime") or info.get("LastModified") or info.get("last_modified")
    if isinstance(modification_time, datetime.datetime):
        modification_time = modification_time.timestamp()
    # If the filesystem reports neither value, the file may have changed, so the version is unique.
    version = get_etag(info) or modification_time or uuid.uuid4()
    return FileStatus(info["size"], str(version), modification_time)


def open_file(url: str) -> IO[bytes]:
    """Return a seekable binary file, open for reading."""
    filesystem, path = resolve_url(url)
    return open(path, "rb") if is_local(url) else filesystem.open(path, "rb")


def read_bytes(url: str) -> bytes:
    filesystem, path = resolve_url(url)
    return bytes(filesystem.cat_file(path))


def read_json(url: str) -> Any:
    return orjson.loads(read_bytes(url))


class ChecksumWriter(io.RawIOBase):
    """Writes to `file`, counting the bytes and, if `checksum` is set, computing their SHA-256."""

    def __init__(self, file: IO[bytes], checksum: bool) -> None:
        self._file = file
        self._digest = hashlib.sha256() if checksum else None
        self._byte_count = 0

    def writable(self) -> bool:
        return True

    def write(self, data: Buffer) -> int:
        if self._digest:
            self._digest.update(data)
        self._file.write(data)
        byte_count = memoryview(data).nbytes
        self._byte_count += byte_count
        return byte_count

    def tell(self) -> int:
        return self._byte_count

    def get_entry(self) -> FileEntry:
        """Return the size and checksum of the bytes written so far."""
        entry = FileEntry(bytes=self._byte_count)
        if self._digest:
            entry["sha256"] = self._digest.hexdigest()
        return entry


@contextlib.contextmanager
def open_atomic(url: str, checksum: bool = True, expected_bytes: int = 0) -> Iterator[ChecksumWriter]:
    """Yield a writer whose file appears at `url` only if the block exits without an exception.

    An object store needs `expected_bytes`, an upper estimate of the size, for a file of over 400 GiB.
    """
    if is_local(url):
        opened_file = _open_local_atomic(Path(url))
    elif find_store(url):  # an upload appears only when it is complete
        opened_file = _open_upload(url, max(_MIN_PART_BYTES, expected_bytes // _TARGET_PART_COUNT))
    else:
        opened_file = _open_remote_atomic(url)
    with opened_file as file:
        yield ChecksumWriter(file, checksum)


@contextlib.contextmanager
def _open_local_atomic(path: Path) -> Iterator[IO[bytes]]:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(TEMPORARY_PREFIX + uuid.uuid4().hex)
    try:
        with temporary_path.open("wb") as file:
            yield file
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@contextlib.contextmanager
def _open_remote_atomic(url: str) -> Iterator[IO[bytes]]:
    filesystem, path = resolve_url(url)
    directory = path.rpartition("/")[0]
    filesystem.makedirs(directory, exist_ok=True)
    temporary_path = f"{directory}/{TEMPORARY_PREFIX}{uuid.uuid4().hex}"
    try:
        with filesystem.open(temporary_path, "wb") as file:
            yield file
        filesystem.mv(temporary_path, path)
    finally:
        if filesystem.exists(temporary_path):
            filesystem.rm_file(temporary_path)


@contextlib.contextmanager
def _open_upload(url: str, part_bytes: int) -> Iterator[IO[bytes]]:
    filesystem, path = resolve_url(url)
    upload = filesystem.open(path, "wb", block_size=part_bytes)
    try:
        yield upload
    except BaseException:
        upload.closed = True  # otherwise its finalizer commits the partial upload
        if find_store(url) is S3:  # the other stores expire uncommitted parts
            upload.discard()
        raise
    upload.close()


def write_bytes(url: str, data: bytes) -> FileEntry:
    """Write `data` atomically and return the file's entry."""
    with open_atomic(url) as writer:
        writer.write(data)
    return writer.get_entry()


def write_json(url: str, value: Any) -> FileEntry:
    """Write `value` atomically as indented JSON and return the file's entry."""
    return write_bytes(url, orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))


def replace_file(source_url: str, destination_url: str) -> None:
    """Replace `destination_url` with a file of the same filesystem. No URL is expanded as a glob.

    A local source is moved. An object store's is copied and kept, because a copy may finish asynchronously.
    """
    filesystem, source_path = resolve_url(source_url)
    _, destination_path = resolve_url(destination_url)
    if is_local(source_url):
        os.makedirs(os.path.dirname(destination_path), exist_ok=True)
        shutil.move(source_path, destination_path)
    else:
        filesystem.cp_file(source_path, destination_path)


def remove_files(urls: list[str]) -> None:
    """Delete the files, ignoring missing ones. No URL is expanded as a glob."""
    if len(urls) > 1 and not is_local(urls[0]):
        with ThreadPoolExecutor(REQUEST_THREAD_COUNT) as pool:
            list(pool.map(_remove_file, urls))
    else:
        for url in urls:
            _remove_file(url)


def _remove_file(url: str) -> None:
    filesystem, path = resolve_url(url)
    with contextlib.suppress(FileNotFoundError):
        filesystem.rm_file(path)


def remove_directory(directory: str) -> None:
    """Delete `directory` recursively, if it exists."""
    if is_local(directory):
        shutil.rmtree(directory, ignore_errors=True)
    elif relative_paths := list_file_sizes(directory):
        filesystem, root = resolve_url(directory)
        if find_store(directory) is S3 and not glob.has_magic(root + "".join(relative_paths)):
            filesystem.rm(
                [f"{root}/{path}" for path in relative_paths]
            )  # 1,000 keys a request; expands globs
        else:
            remove_files([f"{directory}/{path}" for path in relative_paths])


def get_local_path(url: str) -> str:
    """Return a local path for memory-mapping `url`, downloading a remote file to the cache once.

    The file's name is the cache key, so it must contain a hash of the content.
    """
    if is_local(url):
        return url
    path = get_cache_directory() / "files" / url.rpartition("/")[2]
    if not path.exists():
        with open_file(url) as source, _open_local_atomic(path) as destination:
            shutil.copyfileobj(source, destination, _COPY_BUFFER_BYTES)
    return str(path)
