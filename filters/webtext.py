"""Extracts the links of GPT-2's WebText from dumps of Reddit submissions."""

import array
import collections
import dataclasses
import datetime
import itertools
import math
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from corpus.errors import CorruptFileError, CrawlmillError
from corpus.io.filesystem import redact_url
from corpus.readers.records import iter_rows
from corpus.readers.rows import InvalidRow
from filters.urls import canonicalize_url, iter_domain_suffixes

SUBMISSION_FIELDS = ("url", "score", "created_utc")

# GPT-2's paper names only Wikipedia. The media hosts are our choice: their pages have almost no text.
_EXCLUDED_DOMAINS = {
    "reddit": "reddit.com redd.it redditmedia.com reddituploads.com redditstatic.com",
    "wikipedia": "wikipedia.org wikipedia.com",
    "media": """
        500px.com bandcamp.com dailymotion.com deviantart.com deviantart.net fbcdn.net flic.kr flickr.com
        gfycat.com giphy.com gph.is gyazo.com ibb.co imageshack.com imageshack.us imgflip.com imgur.com
        instagram.com liveleak.com livememe.com media.tumblr.com memegenerator.net minus.com photobucket.com
        pinimg.com pinterest.com postimg.cc postimg.org prntscr.com puu.sh qkme.me quickmeme.com redgifs.com
        soundcloud.com spotify.com staticflickr.com streamable.com tenor.com tiktok.com tinypic.com twimg.com
        twitch.tv twitpic.com upload.wikimedia.org vid.me vimeo.com vine.co youtu.be youtube.com""",
}
_REASON_BY_DOMAIN = {
    domain: reason for reason, domains in _EXCLUDED_DOMAINS.items() for domain in domains.split()
}
_MEDIA_FILE = re.compile(
    r"/.*\.(?:avif?|bmp|flac|flv|gifv?|jpe?g|m4[av]|mkv|mov|mp[34]|ogg|png|svg|wav|web[mp])$"
)
_HTTP_URL = re.compile(r"https?://[^\x00-\x1f\x7f-\x9f\u2028\u2029]+", re.IGNORECASE)
_MAX_SEARCHED_PATH_LENGTH = 2000  # bounds the quadratic worst case of _MEDIA_FILE
_MAX_TIMESTAMP = 1e11  # a larger `created_utc` is not in seconds
_SECONDS_PER_DAY = 24 * 60 * 60


@dataclasses.dataclass(slots=True)
class _Link:
    url: str
    canonical_url: str  # equal for all URLs of the same page


def extract_links(
    dump_urls: Iterable[str],
    counts: collections.Counter[str],
    min_karma: int = 3,
    until: datetime.date | None = None,
    skip_damaged: bool = False,
) -> Iterator[bytes]:
    """Yield the first link to each page, as a line.

    Adds to `counts` the number of "links", and the number of excluded submissions by reason.
    """
    end_timestamp = None
    if until is not None:
        day_start = datetime.datetime.combine(until, datetime.time.min, datetime.UTC)
        end_timestamp = day_start.timestamp() + _SECONDS_PER_DAY
    page_hashes = array.array("Q")
    with tempfile.TemporaryFile() as spool:  # WebText had 45 million links, so only hashes stay in memory
        for dump_url in dump_urls:
            has_complete_record = False
            for submission in _read_submissions(dump_url, counts, skip_damaged):
                result = _parse_submission(submission, min_karma, end_timestamp)
                if isinstance(result, _Link):
                    has_complete_record = True
                    page_hashes.append(xxh3_64_intdigest(result.canonical_url.encode()))
                    spool.write(f"{result.url}\n".encode())
                else:
                    has_complete_record |= result != "incomplete"
                    counts[result] += 1
            if not has_complete_record:
                fields = "url and score" if until is None else "url, score and created_utc (in seconds)"
                raise CrawlmillError(
                    f"No record of {redact_url(dump_url)} has {fields}.\n"
                    "Provide a dump of Reddit's submissions (RS_*.zst), not its comments (RC_*.zst)."
                )
        _, first_indices = np.unique(np.frombuffer(page_hashes, np.uint64), return_index=True)
        is_first = np.zeros(len(page_hashes), bool)
        is_first[first_indices] = True
        counts.update(links=len(first_indices), repeated=len(page_hashes) - len(first_indices))
        spool.seek(0)
        yield from itertools.compress(spool, is_first)


def _read_submissions(
    dump_url: str, counts: collections.Counter[str], skip_damaged: bool
) -> Iterator[Mapping[str, Any]]:
    """Yield the valid records. With `skip_damaged`, corrupt lines and files are added to `counts`."""
    try:
        for row in iter_rows(dump_url, None, SUBMISSION_FIELDS):
            if not isinstance(row, InvalidRow):
                yield row
            elif skip_damaged:
                counts["damaged_lines"] += 1
            else:
                raise row.to_error(redact_url(dump_url))
    except CorruptFileError as error:
        if not skip_damaged:
            raise CorruptFileError(
                f"{error}\nDownload it again, or use its intact records with --skip-damaged."
            ) from error
        counts["damaged_files"] += 1


def _parse_submission(
    submission: Mapping[str, Any], min_karma: int, end_timestamp: float | None
) -> _Link | str:
    """Return the submission's link, or the reason to exclude it."""
    url = submission.get("url")
    karma = _parse_number(submission.get("score"))
    timestamp = 0 if end_timestamp is None else _parse_number(submission.get("created_utc"))
    if not isinstance(url, str) or karma is None or timestamp is None or timestamp > _MAX_TIMESTAMP:
        return "incomplete"
    if end_timestamp is not None and timestamp >= end_timestamp:
        return "too_late"
    if karma < min_karma:
        return "low_karma"
    if submission.get("is_self") is True or url.startswith(("/r/", "/u/", "/user/")):
        return "reddit"
    return _parse_link(url)


def _parse_link(url: str) -> _Link | str:
    """Return the link to `url`, or the reason to exclude it."""
    url = url.strip().replace("&amp;", "&")  # Reddit escapes URLs for HTML
    url = url.replace(" ", "%20").partition("#")[0]
    if url.endswith("/*"):  # block.allow would read it as a pattern
        url = url.removesuffix("*") + "%2A"
    canonical_url = canonicalize_url(url) if _HTTP_URL.fullmatch(url) else None
    if not canonical_url:
        return "not_a_web_address"
    for domain in iter_domain_suffixes(canonical_url.host):
        if reason := _REASON_BY_DOMAIN.get(domain):
            return reason
    path = canonical_url.address.partition("?")[0]
    if _MEDIA_FILE.search(path[-_MAX_SEARCHED_PATH_LENGTH:].lower()):
        return "media"
    return _Link(url, canonical_url.address)


def _parse_number(value: Any) -> float | None:
    """Return `value` as a finite float, or None. Some dumps store numbers as strings or as datetimes."""
    if isinstance(value, datetime.datetime):
        return value.replace(tzinfo=value.tzinfo or datetime.UTC).timestamp()
    try:
        number = float(value)
    except TypeError, ValueError, OverflowError:
        return None
    return number if math.isfinite(number) else None
