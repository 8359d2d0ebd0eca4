"""List the files that a path, directory, glob or URL refers to, with their sizes and versions."""

import dataclasses
import glob
import os
import re
import stat
import uuid
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

from corpus.errors import CrawlmillError
from corpus.io.errors import translate_read_errors
from corpus.io.filesystem import get_etag, get_file_name, is_http_url, is_local, resolve_url
from corpus.io.remote import HttpReader
from corpus.io.retries import RetryPolicy, translate_throttling
from corpus.readers.settings import InputSettings

_HIDDEN_NAMES = ("__MACOSX", "_temporary")  # the second holds Spark's uncommitted task attempts
_SURROGATE = re.compile("[\ud800-\udfff]")  # os.fsdecode's escape for a byte that is not UTF-8


@dataclasses.dataclass(frozen=True)
class ListedFile:
    url: str
    name: str  # relative to the listing's root
    size: int | None
    version: str  # changes whenever the content may have changed


@dataclasses.dataclass(frozen=True)
class Listing:
    root: str
    files: list[ListedFile]  # sorted by name
    is_directory: bool = False  # as opposed to a single file or a glob


class _FileStatus(NamedTuple):
    url: str
    size: int
    version: str


def list_url(url: str, settings: InputSettings) -> Listing:
    """Return the files at `url`, recursively and without hidden files. An existing path is never a glob."""
    if is_http_url(url):
        return _list_http_url(url, settings)
    with translate_read_errors(url):
        if is_local(url):
            is_literal, statuses = _find_files(url)
        else:
            find_files = translate_throttling()(_find_files)
            is_literal, statuses = RetryPolicy(url, settings).call_with_retries(lambda: find_files(url))
    if not statuses and not is_literal:
        raise CrawlmillError(f"No file matches {url}. Check the pattern.")
    for status in statuses:
        if _SURROGATE.search(status.url):
            raise CrawlmillError(f"The name of {os.fsencode(status.url)!r} is not UTF-8. Rename the file.")

    is_directory = is_literal and [status.url for status in statuses] != [url]
    if is_directory:
        root = url
    elif is_literal:
        root = url.rpartition("/")[0]
    else:
        root = _get_glob_root(url)
    files = [
        ListedFile(status.url, status.url[len(root) + 1 :], status.size, status.version)
        for status in statuses
    ]
    return Listing(root, files, is_directory)


def get_local_version(status: os.stat_result) -> str:
    return f"{status.st_size}-{status.st_mtime_ns}"


def _find_files(url: str) -> tuple[bool, list[_FileStatus]]:
    """Return whether `url` exists, as opposed to being a glob, and its files in order."""
    is_literal = os.path.lexists(url) if is_local(url) else _exists_in_store(url)
    if not is_literal and not glob.has_magic(url):
        raise FileNotFoundError(url)
    iter_files = _iter_local_files if is_local(url) else _iter_store_files
    return is_literal, sorted(set(iter_files(url, is_literal)))


def _list_http_url(url: str, settings: InputSettings) -> Listing:
    with HttpReader(url, settings) as reader:
        # Without a validator the file may have changed, so the version is unique.
        version = f"{reader.size}-{reader.validator or uuid.uuid4().hex}"
        return Listing(url.rpartition("/")[0], [ListedFile(url, get_file_name(url), reader.size, version)])


def _get_glob_root(pattern: str) -> str:
    """Return the deepest directory of `pattern` that contains no wildcard."""
    return re.split(r"[*?[]", pattern)[0].rpartition("/")[0]


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _HIDDEN_NAMES


def _iter_local_files(pattern: str, is_literal: bool) -> Iterator[_FileStatus]:
    visited_inodes: set[tuple[int, int]] = set()
    matches = [pattern] if is_literal else sorted(glob.glob(pattern, recursive=True))
    for match in matches:
        paths = _walk_directory(match, visited_inodes) if os.path.isdir(match) else [match]
        yield from map(_stat_local_file, paths)


def _walk_directory(root: str, visited_inodes: set[tuple[int, int]]) -> Iterator[str]:
    """Yield the paths of the files under `root`, entering each directory once despite symbolic links.

    fsspec's `find` is not used because it omits the files in symlinked directories.
    """
    for directory, subdirectories, names in os.walk(root, onerror=_raise_read_error, followlinks=True):
        status = os.stat(directory)
        inode = (status.st_dev, status.st_ino)
        if inode in visited_inodes:
            subdirectories.clear()
            continue
        visited_inodes.add(inode)
        subdirectories[:] = sorted(name for name in subdirectories if not _is_hidden(name))
        yield from (os.path.join(directory, name) for name in sorted(names) if not _is_hidden(name))


def _raise_read_error(error: OSError) -> NoReturn:
    with translate_read_errors(error.filename):
        raise error


def _stat_local_file(path: str) -> _FileStatus:
    with translate_read_errors(path):
        status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise CrawlmillError(f"{path} is a pipe or a device, which cannot be read twice. Save it as a file.")
    return _FileStatus(path, status.st_size, get_local_version(status))


def _exists_in_store(url: str) -> bool:
    """Return whether `url` exists. fsspec's `exists` also returns False for access and connection errors."""
    filesystem, path = resolve_url(url, retry_throttling=False)
    filesystem.invalidate_cache()  # the Hub's client ignores use_listings_cache=False
    try:
        filesystem.info(path)
    except FileNotFoundError:
        return False
    return True


def _iter_store_files(url: str, is_literal: bool) -> Iterator[_FileStatus]:
    filesystem, pattern = resolve_url(url, retry_throttling=False)
    root_url = url if is_literal else _get_glob_root(url)  # unlike `root`, it keeps Azure's account name
    root = pattern if is_literal else _get_glob_root(pattern)
    matches = {pattern: filesystem.info(pattern)} if is_literal else filesystem.glob(pattern, detail=True)
    for match, match_info in matches.items():
        is_directory = match_info["type"] == "directory"
        details = filesystem.find(match, detail=True) if is_directory else {match: match_info}
        for path, info in details.items():
            suffix = path[len(root) :]
            if info["type"] != "file" or path.endswith("/") or any(map(_is_hidden, suffix.split("/"))):
                continue
            content_id = get_etag(info) or info.get("blob_id") or filesystem.ukey(path)
            yield _FileStatus(root_url + suffix, info["size"], f"{info['size']}-{content_id}")
