"""Masks the addresses in the `url` column, such as an unsubscribe link's parameter."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from filters.pii import mask_pii
from filters.settings import MaskSettings
from filters.urls import build_hash_fragment, parse_hash_fragment

_URL_PARTS_PATTERN = re.compile(r"(<?(?:[A-Za-z][A-Za-z0-9+.-]*://|//)?)([^/?#]*@)?([^/?#]*)(.*)", re.DOTALL)
_USER_PLACEHOLDER = "MaskedEmail@"  # URL parsers reject brackets before the host


def mask_urls(urls: pa.Array, settings: MaskSettings) -> pa.Array:
    """Return `urls` with placeholders for addresses. The host is kept, because domain lists match it.

    A changed URL gets a fragment with the hash of the original, by which URL lists and `explain` find it.
    """
    if urls.null_count == len(urls):
        return urls
    candidates = urls.filter(pc.not_equal(mask_pii(urls, settings)[0], urls)).unique()
    if not len(candidates):
        return urls
    replacements = pa.array([_mask_url(url, settings) for url in candidates.to_pylist()], urls.type)
    return pc.coalesce(replacements.take(pc.index_in(urls, candidates)), urls)


def _mask_url(url: str, settings: MaskSettings) -> str:
    match = _URL_PARTS_PATTERN.fullmatch(url)
    assert match  # every group is optional
    scheme, user, host, remainder = match.groups("")
    if user and settings.emails:
        user = _USER_PLACEHOLDER
    masked_remainders, _ = mask_pii(pa.array([remainder]), settings)
    masked_url = f"{scheme}{user}{host}{masked_remainders[0].as_py()}"
    if masked_url == url or parse_hash_fragment(url) is not None:
        return masked_url
    return masked_url + (build_hash_fragment(url) or "")
