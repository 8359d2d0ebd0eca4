"""URL and host canonicalization, for block lists and WebText links."""

import ipaddress
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

import idna
from xxhash import xxh3_64_intdigest

# urllib.parse.urlsplit reads the host of "example.com/page" as a path and "example.com:81" as a scheme, and
# block lists contain both forms.
URL_PATTERN = re.compile(
    r"(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*://|//)?(?P<user>[^/?#]*@)?"
    r"(?P<host>\[[^\]]*\]|[^/?#:]*)(?::(?P<port>\d*))?(?P<path>/[^?#]*)?(?:\?(?P<query>[^#]*))?(?:#.*)?"
)
NORMALIZED_HOST_PATTERN = re.compile(r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*")
HASH_FRAGMENT_PREFIX = "#masked-"

_UNESCAPED_PATTERN = re.compile(r"[A-Za-z0-9/_.~=&-]*")
_TRACKING_PARAMETER_PATTERN = re.compile(r"(?:^|&)(?:utm_\w+|fbclid|gclid)=[^&]*")
_HASH_FRAGMENT_PATTERN = re.compile(rf"{HASH_FRAGMENT_PREFIX}([0-9a-f]{{16}})\Z")
_DEFAULT_PORTS = (None, "", "80", "443")


class CanonicalUrl(NamedTuple):
    host: str
    address: str  # without the scheme, "www.", a default port, a trailing slash, tracking or the fragment


def canonicalize_url(url: str) -> CanonicalUrl | None:
    """Return the form that all equivalent variants of `url` share, or None if it has no valid host."""
    url = url.strip().removeprefix("<").removesuffix(">")  # wget writes a WARC's URLs in angle brackets
    match = URL_PATTERN.fullmatch(url)
    if not match or not (host := normalize_host(match["host"])):
        return None
    address = host.removeprefix("www.")
    if match["user"] and not match["scheme"]:  # in mailto:ann@example.org, it is not a login but the resource
        address = match["user"].removeprefix("mailto:") + address
    if match["port"] not in _DEFAULT_PORTS:
        address += f":{match['port']}"
    address += _normalize_escapes(match["path"] or "").rstrip("/")
    if match["query"] and (query := _TRACKING_PARAMETER_PATTERN.sub("", match["query"]).lstrip("&")):
        address += f"?{_normalize_escapes(query)}"
    return CanonicalUrl(host, address)


def hash_key(key: str) -> int:
    """Return the hash under which a block list stores a host or a canonical address."""
    return xxh3_64_intdigest(key.encode())


def build_hash_fragment(url: str) -> str | None:
    """Return the suffix that identifies `url` after it is masked, or None if it has no valid host."""
    canonical_url = canonicalize_url(url)
    return f"{HASH_FRAGMENT_PREFIX}{hash_key(canonical_url.address):016x}" if canonical_url else None


def parse_hash_fragment(url: str) -> int | None:
    """Return the hash of a masked URL's original address, or None if `url` is not masked."""
    match = _HASH_FRAGMENT_PATTERN.search(url) if "#" in url else None
    return int(match[1], 16) if match else None


def normalize_host(host: str) -> str | None:
    """Return `host` in lowercase ASCII, with international labels in Punycode, or None if it is invalid."""
    host = host.lower().rstrip(".")
    if NORMALIZED_HOST_PATTERN.fullmatch(host):
        return host
    try:
        if ":" in host:
            return ipaddress.IPv6Address(host.strip("[]")).compressed
        # As in browsers: straße.de differs from strasse.de, and emoji are valid, unlike in IDNA 2008.
        unicode_host = idna.uts46_remap(unquote_to_bytes(host).decode(), std3_rules=False)
    except ValueError:
        return None
    host = ".".join(map(_encode_label, unicode_host.rstrip(".").split(".")))
    return host if NORMALIZED_HOST_PATTERN.fullmatch(host) else None


def iter_domain_suffixes(host: str) -> Iterator[str]:
    """Yield `host`, then each parent domain. An IP address has no parent."""
    yield host
    while not host[-1].isdigit() and (host := host.partition(".")[2]):
        yield host


def _encode_label(label: str) -> str:
    return label if label.isascii() else f"xn--{label.encode('punycode').decode()}"


def _normalize_escapes(component: str) -> str:
    if _UNESCAPED_PATTERN.fullmatch(component):
        return component
    return quote(unquote_to_bytes(component), safe="/=&")
