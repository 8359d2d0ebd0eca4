"""Resolves Common Crawl snapshot ids and lists a snapshot's WARC files."""

import dataclasses
import heapq
import os
import re

import orjson
import xxhash

from corpus.errors import CrawlmillError, find_closest_names
from corpus.io.errors import PathNotFoundError, translate_read_errors
from corpus.io.filesystem import is_http_url, is_local, normalize_url, redact_url, resolve_url
from corpus.io.listing import get_local_version
from corpus.io.remote import fetch_http_size
from corpus.io.streams import buffer_stream, open_decompressed
from corpus.readers.settings import InputSettings
from corpus.readers.splits import InputFile

HTTPS_ROOT = "https://data.commoncrawl.org"
CATALOGUE_URL = "https://index.commoncrawl.org/collinfo.json"
MAX_CONNECTIONS = 10  # per job on HTTPS_ROOT, as in Common Crawl's own downloader
TYPICAL_FILE_BYTES = 1_100_000_000  # WARC files have been 1.04 to 1.14 GB since 2016

_MAIN_ID = re.compile(r"CC-MAIN-\d{4}-\d{2}")
_NEWS_ID = re.compile(r"(?:CRAWL-DATA/)?CC-NEWS[-/](?P<year>\d{4})[-/]?(?P<month>\d{1,2})")
_ARC_ERA_ID = re.compile(r"CC-MAIN-20(0\d|1[012])(-\d+)?")
_RELATIVE_PATH = re.compile(r"\w[\w./=+~-]*")
_ID_HINT = "an id such as CC-MAIN-2025-05 or CC-NEWS-2025-01"

_LATEST_CANDIDATE_COUNT = 3  # a snapshot's directory appears days before its file list
_SUGGESTION_COUNT = 3
_MAX_WEEKS_PER_YEAR = 53


@dataclasses.dataclass(frozen=True)
class Crawl:
    id: str
    files: list[InputFile]  # the sampled files
    total_files: int  # in the whole snapshot


def list_crawl(
    crawl: str, root: str | None, limit: int | None, seed: int, settings: InputSettings | None = None
) -> Crawl:
    """Return the files of the snapshot `crawl`, or a seeded sample of `limit` of them.

    A sample is a subset of every larger sample with the same `seed`.
    """
    settings = settings or InputSettings()
    root = normalize_url(root or HTTPS_ROOT)
    if limit is not None and limit < 1:
        raise CrawlmillError(f"--limit is {limit}. Set it to a number of files, at least 1.")
    candidate_ids = _resolve_candidate_ids(crawl, root, settings)
    for crawl_id in candidate_ids:
        if paths := _read_warc_paths(root, crawl_id, settings):
            sampled_paths = _sample_paths(paths, limit or len(paths), seed)
            files = [_create_input_file(root, path, crawl_id) for path in sampled_paths]
            return Crawl(crawl_id, files, len(paths))
    remedy = _suggest_remedy(candidate_ids, root, settings)
    raise CrawlmillError(f"There is no crawl {crawl} at {redact_url(root)}. {remedy}")


def estimate_file_bytes(file: InputFile, settings: InputSettings) -> int:
    """Return the size to assume for every file of a snapshot that has `file`. Only a mirror is asked."""
    is_on_mirror = is_http_url(file.url) and not file.url.startswith(f"{HTTPS_ROOT}/")
    return (fetch_http_size(file.url, settings) if is_on_mirror else None) or TYPICAL_FILE_BYTES


def find_snapshot_id(text: str) -> str | None:
    """Return the snapshot id in a path or a warcinfo field, or None if there is none."""
    if main_ids := re.findall(rf"{_MAIN_ID.pattern}(?!\d)", text):
        return main_ids[-1]
    news_match = re.search(r"CC-NEWS[-/](\d{4})[-/]?(\d{2})", text)
    return f"CC-NEWS-{news_match[1]}-{news_match[2]}" if news_match else None


def _resolve_candidate_ids(crawl: str, root: str, settings: InputSettings) -> list[str]:
    """Return the snapshot ids that `crawl` may refer to, in order of preference."""
    requested_id = crawl.strip().upper()
    if requested_id != "LATEST":
        return [_normalize_id(requested_id)]
    newest_ids = heapq.nlargest(_LATEST_CANDIDATE_COUNT, _list_snapshot_ids(root, settings))
    if not newest_ids:
        raise CrawlmillError(
            f"{redact_url(root)} has no collinfo.json that lists its latest crawl. Set --crawl to {_ID_HINT}."
        )
    return newest_ids


def _normalize_id(requested_id: str) -> str:
    """Return the canonical form of an uppercase id. "2025-05" is short for "CC-MAIN-2025-05"."""
    if news_match := _NEWS_ID.fullmatch(requested_id):
        return f"CC-NEWS-{news_match['year']}-{news_match['month']:0>2}"
    is_short_form = re.fullmatch(r"\d{4}(-\d+)?", requested_id)
    crawl_id = f"CC-MAIN-{requested_id}" if is_short_form else requested_id
    if _ARC_ERA_ID.fullmatch(crawl_id):
        raise CrawlmillError(
            f"{crawl_id} is from before 2013, when crawls were ARC files with no file list.\n"
            "Choose CC-MAIN-2013-20 or later, or download the files and pass them as --input."
        )
    return crawl_id


def _sample_paths(paths: set[str], count: int, seed: int) -> list[str]:
    """Return the `count` paths with the smallest seeded hashes, sorted by path."""

    def compute_sort_key(path: str) -> tuple[int, str]:
        return xxhash.xxh3_64_intdigest(f"{seed}:{path}".encode()), path

    return sorted(heapq.nsmallest(count, paths, key=compute_sort_key))


def _suggest_remedy(missing_ids: list[str], root: str, settings: InputSettings) -> str:
    """Return a sentence that suggests existing snapshots close to the first of `missing_ids`."""
    requested_id = missing_ids[0]
    listed_ids = [] if _NEWS_ID.fullmatch(requested_id) else _list_snapshot_ids(root, settings)
    other_ids = [crawl_id for crawl_id in listed_ids if crawl_id not in missing_ids]
    if not other_ids:
        return f"Check --crawl-root, and set --crawl to {_ID_HINT}."
    if _MAIN_ID.fullmatch(requested_id):
        requested_week = _get_week_index(requested_id)
        other_ids.sort(key=lambda crawl_id: abs(_get_week_index(crawl_id) - requested_week))
        suggestions = other_ids[:_SUGGESTION_COUNT]
    else:
        suggestions = find_closest_names(requested_id, other_ids, _SUGGESTION_COUNT)
    return f"The nearest are {', '.join(suggestions)}."


def _get_week_index(main_id: str) -> int:
    year, week = main_id.removeprefix("CC-MAIN-").split("-")
    return int(year) * _MAX_WEEKS_PER_YEAR + int(week)


def _read_if_exists(url: str, settings: InputSettings) -> bytes | None:
    """Return the decompressed content of `url`, or None if it does not exist."""
    try:
        with open_decompressed(url, settings) as reader:
            return buffer_stream(reader).read()
    except PathNotFoundError:
        return None


def _read_warc_paths(root: str, crawl_id: str, settings: InputSettings) -> set[str] | None:
    """Return the snapshot's file paths relative to `root`, or None if it has no file list."""
    if not re.fullmatch(r"[\w-]+", crawl_id):
        return None
    directory = _NEWS_ID.sub(r"CC-NEWS/\g<year>/\g<month>", crawl_id)
    url = f"{root}/crawl-data/{directory}/warc.paths.gz"
    content = _read_if_exists(url, settings)
    if content is None:
        return None
    paths = set(content.decode("utf-8-sig", "replace").split())
    if not paths or not all(_RELATIVE_PATH.fullmatch(path) and "/../" not in path for path in paths):
        raise CrawlmillError(f"{redact_url(url)} is not a list of files under that root. Check --crawl-root.")
    return paths


def _list_snapshot_ids(root: str, settings: InputSettings) -> list[str]:
    """Return the CC-MAIN ids in the root's collinfo.json or, if it has none, in its crawl-data directory."""
    url = CATALOGUE_URL if root == HTTPS_ROOT else f"{root}/collinfo.json"
    catalogue = _read_if_exists(url, settings)
    names: list[str] = []
    if catalogue is not None:
        try:
            names = [entry["id"] for entry in orjson.loads(catalogue)]
        except (orjson.JSONDecodeError, KeyError, TypeError) as error:
            raise CrawlmillError(
                f"{redact_url(url)} is not a catalogue of crawls. Set --crawl to {_ID_HINT}."
            ) from error
    elif not is_http_url(root):
        directory_url = f"{root}/crawl-data"
        with translate_read_errors(directory_url):
            filesystem, directory = resolve_url(directory_url)
            names = [path.rstrip("/").rpartition("/")[2] for path in filesystem.ls(directory, detail=False)]
    return [name for name in names if _MAIN_ID.fullmatch(name)]


def _create_input_file(root: str, path: str, crawl_id: str) -> InputFile:
    url = f"{root}/{path}"
    size = None
    version = crawl_id  # a published file never changes
    if is_local(url) and os.path.isfile(url):
        file_status = os.stat(url)
        size = file_status.st_size
        version = get_local_version(file_status)
    return InputFile(url=url, name=path, size=size, version=version, file_format="archive", snapshot=crawl_id)
