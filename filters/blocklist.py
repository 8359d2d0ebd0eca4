"""Domain and URL lists, compiled to sorted 64-bit hashes in one file that every task memory-maps.

The file holds MAGIC, the lengths of the domain, URL and allow lists, then their hashes, all as little-endian
64-bit integers. With ten million entries, about one look-up in 2 * 10^12 is a false positive.
"""

import array
import bisect
import dataclasses
import hashlib
import ipaddress
import mmap
import re
from collections.abc import Callable, Iterator, Mapping
from typing import ClassVar, Self
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from corpus.artifacts import Artifact
from corpus.errors import CrawlmillError
from corpus.io import filesystem, streams
from filters.base import DocumentFilter, FilterContext, FilterResult
from filters.settings import BlockSettings
from filters.urls import (
    NORMALIZED_HOST_PATTERN,
    URL_PATTERN,
    canonicalize_url,
    hash_key,
    iter_domain_suffixes,
    normalize_host,
    parse_hash_fragment,
)

MAGIC = b"crawlmill-block1"
REASONS_BY_LIST = {"domains": "blocked_domain", "urls": "blocked_url"}
BLOCKED_REASONS = tuple(REASONS_BY_LIST.values())  # the text of these documents is never published
LIST_REASONS = (*BLOCKED_REASONS, "not_linked")
_LIST_COUNT = 3
_HASH_BYTES = 8

_COMMENT_PREFIXES = ("#", "!", ";", "[Adblock")
_TRAILING_COMMENT_PATTERN = re.compile(r"\s+[#;].*")
_ADBLOCK_DOMAIN_PATTERN = re.compile(r"\|\|([^/^]+)\^(?:\$(?:all|important|doc|document))?")
_COLUMN_HEADERS = {"domain", "domains", "host", "hosts", "hostname", "url", "urls", "link", "links"}
_COLUMN_SEPARATORS = ",;|"  # a URL may contain them too
_FILE_MARKERS = "\ufeff\x1a"  # the byte order mark and DOS end-of-file, which concatenated files contain

type LineParser = Callable[[str], list[int] | None]  # returns a line's hashes, or None if it is invalid


@dataclasses.dataclass(frozen=True)
class BlocklistFilter(DocumentFilter):
    """Applies the allow list. The domain and URL lists were applied while the input was read."""

    drop_reasons: ClassVar[Mapping[str, str]] = {
        "blocked_domain": "Its domain is on a block list.",
        "blocked_url": "Its URL is on a block list.",
        "not_linked": "Its URL is not on the allow list.",
    }

    blocklist: Artifact

    @classmethod
    def create_filters(cls, context: FilterContext) -> list[Self]:
        return [cls(context.blocklist)] if context.settings.block.allow else []

    def filter_batch(self, documents: pa.RecordBatch) -> FilterResult:
        blocklist = Blocklist(self.blocklist.get_local_path())
        return FilterResult(documents, blocklist.get_drop_reasons(documents["url"]))


class Blocklist:
    """A memory-mapped file that `compile_blocklist` produced."""

    def __init__(self, path: str) -> None:
        with open(path, "rb") as file:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        corrupt_error = CrawlmillError(f"The compiled block list {path} is corrupt. Delete it and rerun.")
        if data[: len(MAGIC)] != MAGIC or len(data) % _HASH_BYTES:
            raise corrupt_error
        integers = data[len(MAGIC) :].cast("Q")
        lengths = integers[:_LIST_COUNT]
        if len(integers) != _LIST_COUNT + sum(lengths):
            raise corrupt_error
        urls_start = _LIST_COUNT + lengths[0]
        allowed_start = urls_start + lengths[1]
        self._blocked_domains = integers[_LIST_COUNT:urls_start]
        self._blocked_urls = integers[urls_start:allowed_start]
        self._allowed_urls = integers[allowed_start:]

    def get_drop_reason(self, url: str | None, use_allow_list: bool = True) -> str | None:
        """Return the reason to drop the page at `url`, or None to keep it."""
        has_allow_list = use_allow_list and len(self._allowed_urls) > 0
        canonical_url = canonicalize_url(url) if url else None
        if not url or canonical_url is None:
            return "not_linked" if has_allow_list else None
        if self._blocked_domains:
            for domain in iter_domain_suffixes(canonical_url.host):
                if _contains_hash(self._blocked_domains, hash_key(domain)):
                    return "blocked_domain"
        if self._blocked_urls and _contains_url(self._blocked_urls, url, canonical_url.address):
            return "blocked_url"
        if has_allow_list and not _contains_url(self._allowed_urls, url, canonical_url.address):
            return "not_linked"
        return None

    def get_drop_reasons(self, urls: pa.Array, use_allow_list: bool = True) -> pa.Array:
        """Return `get_drop_reason` of each URL, as a string column."""
        return pa.array([self.get_drop_reason(url, use_allow_list) for url in urls.to_pylist()], pa.string())


def compile_blocklist(settings: BlockSettings) -> bytes:
    """Return the contents of a Blocklist file. They do not depend on the entries' order or notation."""
    blocked_domains = _hash_lists(settings.domains, "domains", _parse_domain_line)
    blocked_urls = _hash_lists(settings.urls, "urls", _parse_blocked_url_line)
    allowed_urls = _hash_lists(settings.allow, "allow", _parse_url_line)
    if settings.allow and not len(allowed_urls):
        raise CrawlmillError("block.allow lists no URL, so every page would be dropped. Give a list of URLs.")
    lengths = np.array([len(blocked_domains), len(blocked_urls), len(allowed_urls)], np.uint64)
    return b"".join([MAGIC, lengths.data, blocked_domains.data, blocked_urls.data, allowed_urls.data])


def compute_list_checksums(compiled_lists: bytes) -> dict[str, str]:
    """Return the SHA-256 of each list in the result of `compile_blocklist`, by its name in BlockSettings."""
    integers = np.frombuffer(compiled_lists, np.uint64, offset=len(MAGIC))
    lists = np.split(integers[_LIST_COUNT:], np.cumsum(integers[: _LIST_COUNT - 1], dtype=np.int64))
    names = ("domains", "urls", "allow")
    return {name: hashlib.sha256(hashes.data).hexdigest() for name, hashes in zip(names, lists, strict=True)}


def _contains_url(sorted_hashes: memoryview, url: str, address: str) -> bool:
    """Return whether the list has the canonical `address` of `url`, or the one that it had before masking."""
    if _contains_hash(sorted_hashes, hash_key(address)):
        return True
    original_hash = parse_hash_fragment(url)
    return original_hash is not None and _contains_hash(sorted_hashes, original_hash)


def _contains_hash(sorted_hashes: memoryview, key_hash: int) -> bool:
    index = bisect.bisect_left(sorted_hashes, key_hash)
    return index < len(sorted_hashes) and sorted_hashes[index] == key_hash


def _hash_lists(paths: list[str], setting_name: str, parse_line: LineParser) -> np.ndarray:
    """Return the sorted, distinct hashes of the keys in the files of `block.{setting_name}`."""
    hashes = array.array("Q")
    for path in paths:
        hashes.extend(_iter_hashes(path, setting_name, parse_line))
    sorted_hashes = np.sort(np.frombuffer(hashes, np.uint64))
    is_first = np.ones(len(sorted_hashes), bool)
    is_first[1:] = sorted_hashes[1:] != sorted_hashes[:-1]
    return sorted_hashes[is_first]


def _iter_hashes(path: str, setting_name: str, parse_line: LineParser) -> Iterator[int]:
    """Yield the hashed keys of one list file. An invalid line or an empty file raises CrawlmillError."""
    has_keys = False
    line_number = 0
    separators = _COLUMN_SEPARATORS if setting_name != "domains" else ""  # those that every entry has
    with streams.open_text(path) as lines:
        for line_number, line in enumerate(lines, 1):
            line = line.strip().strip(_FILE_MARKERS)
            if " " in line or "\t" in line:
                line = _TRAILING_COMMENT_PATTERN.sub("", line)
            line = line.strip('"')  # a single-column CSV file
            if not line or line.startswith(_COMMENT_PREFIXES):
                continue
            if not has_keys and line.lower() in _COLUMN_HEADERS:
                continue
            keys = parse_line(line)
            if keys is None:
                raise _build_line_error(path, line_number, line, setting_name)
            if keys:
                has_keys = True
                if separators:
                    separators = "".join(separator for separator in separators if separator in line)
                yield from keys
    if has_keys and separators:
        raise CrawlmillError(
            f"Every entry of {filesystem.redact_url(path)} has {separators[0]!r}, so it may have several "
            f"columns.\nRemove the other columns. Within a URL, write it as {quote(separators[0])}."
        )
    if line_number == 0:
        raise CrawlmillError(
            f"{filesystem.redact_url(path)} is empty.\n"
            f"Download it again, or remove it from block.{setting_name}."
        )


def _build_line_error(path: str, line_number: int, line: str, setting_name: str) -> CrawlmillError:
    expected = "a domain" if setting_name == "domains" else "a URL"
    hint = " Single pages belong in block.urls." if setting_name == "domains" and "/" in line else ""
    if setting_name != "domains" and "*" in line:
        hint = " Patterns are not supported, and a literal * is written %2A."
    return CrawlmillError(
        f"{filesystem.redact_url(path)}, line {line_number:,}: {line[:80]!r} is not {expected}.\n"
        f"block.{setting_name} takes one entry per line: fix the line, or comment it out with #.{hint}"
    )


def _parse_domain_line(line: str) -> list[int] | None:
    if NORMALIZED_HOST_PATTERN.fullmatch(line):
        return [hash_key(line)]
    entries = line.split()
    if len(entries) > 1:  # a hosts file: an IP address, then host names
        try:
            ipaddress.ip_address(entries.pop(0))
        except ValueError:
            return None
        entries = [entry for entry in entries if "." in entry and entry != "0.0.0.0"]  # skips localhost
    hashes = []
    for entry in entries:
        host = _parse_domain_entry(entry)
        if host is None:
            return None
        hashes.append(hash_key(host))
    return hashes


def _parse_domain_entry(entry: str) -> str | None:
    """Return the host of `example.com`, `*.example.com`, `||example.com^` or `https://example.com/`."""
    if adblock_rule := _ADBLOCK_DOMAIN_PATTERN.fullmatch(entry):
        entry = adblock_rule[1]
    entry = entry.removeprefix("*").removeprefix(".")
    match = URL_PATTERN.fullmatch(entry)
    if match and match["path"] in (None, "/") and not match["query"] and "#" not in entry:
        entry = match["host"]
    return normalize_host(entry)


def _parse_blocked_url_line(line: str) -> list[int] | None:
    return None if "*" in line else _parse_url_line(line)


def _parse_url_line(line: str) -> list[int] | None:
    # A second column or a wildcard would become part of the address, and silently match nothing.
    if " " in line or "\t" in line or line.endswith("/*"):
        return None
    url = canonicalize_url(line)
    if url is None or not ("." in url.host or "://" in line):
        return None
    original_hash = parse_hash_fragment(line)  # the line was copied from a published `url` column
    return [hash_key(url.address) if original_hash is None else original_hash]
