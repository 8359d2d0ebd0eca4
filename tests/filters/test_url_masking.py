"""A masked URL has no address, and block lists match it exactly as they match the original."""

import pyarrow as pa
import pytest

from filters.blocklist import Blocklist, compile_blocklist
from filters.settings import BlockSettings, MaskSettings
from filters.url_masking import mask_urls

ANN_URL = "https://example.org/leave?to=ann%40mail.org"
BOB_URL = "https://example.org/leave?to=bob%40mail.org"


def mask_values(urls, **settings):
    return mask_urls(pa.array(urls, pa.string()), MaskSettings(**settings)).to_pylist()


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (ANN_URL, "https://example.org/leave?to=[MaskedEmail]"),
        ("http://example.org/users/ann@mail.org/posts", "http://example.org/users/[MaskedEmail]/posts"),
        ("http://example.org/#ann@mail.org", "http://example.org/#[MaskedEmail]"),
        ("http://ann.lee@mail.org/", "http://MaskedEmail@mail.org/"),
        ("http://93.184.216.34/whois?ip=151.101.65.140", "http://93.184.216.34/whois?ip=[MaskedIP]"),
    ],
)
def test_addresses_are_masked_once(url, expected):
    [masked] = mask_values([url])
    assert masked.rpartition("#masked-")[0] == expected
    assert mask_values([masked]) == [masked]
    assert mask_values([url], emails=False, ip_addresses=False) == [url]


def test_other_urls_are_unchanged():
    urls = [None, "", "http://93.184.216.34/a", "https://example.org/@ann", "https://example.org/logo@2x.png"]
    assert mask_values([*urls, ANN_URL])[:-1] == urls


@pytest.mark.parametrize("entry", ["example.org/leave?to=ann@mail.org", *mask_values([ANN_URL])])
def test_a_block_list_matches_the_original_and_the_masked_url_and_no_other(tmp_path, entry):
    (tmp_path / "urls.txt").write_text(entry)
    (tmp_path / "compiled").write_bytes(compile_blocklist(BlockSettings(urls=[str(tmp_path / "urls.txt")])))
    urls = [ANN_URL, BOB_URL, *mask_values([ANN_URL, BOB_URL])]
    reasons = Blocklist(str(tmp_path / "compiled")).get_drop_reasons(pa.array(urls))
    assert reasons.to_pylist() == ["blocked_url", None] * 2


def test_mailto_urls_of_one_domain_stay_distinct(tmp_path):
    urls = ["mailto:ann@mail.org", "mailto:bob@mail.org", "https://mail.org/"]
    (tmp_path / "urls.txt").write_text(urls[0])
    (tmp_path / "compiled").write_bytes(compile_blocklist(BlockSettings(urls=[str(tmp_path / "urls.txt")])))
    blocklist = Blocklist(str(tmp_path / "compiled"))
    for candidates in (urls, mask_values(urls)):
        assert list(map(blocklist.get_drop_reason, candidates)) == ["blocked_url", None, None]
