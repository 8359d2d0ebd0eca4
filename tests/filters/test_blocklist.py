import gzip

import pyarrow as pa
import pytest

from corpus.errors import CrawlmillError
from filters.blocklist import Blocklist, compile_blocklist
from filters.settings import BlockSettings


@pytest.fixture
def build_blocklist(tmp_path):
    def compile_and_open(**contents_by_setting):
        for name, content in contents_by_setting.items():
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        settings = BlockSettings(**{name: [str(tmp_path / name)] for name in contents_by_setting})
        (tmp_path / "compiled").write_bytes(compile_blocklist(settings))
        return Blocklist(str(tmp_path / "compiled"))

    return compile_and_open


@pytest.mark.parametrize(
    "content",
    [
        "bad.example",
        "\ufeff# list\r\n\r\n BAD.example. \r\n",
        "bad.example\r\n".encode("utf-16"),
        gzip.compress(b"bad.example\n"),
        "127.0.0.1 localhost\n::1 ip6-localhost\nfe80::1%lo0 localhost\n0.0.0.0\ta.example bad.example # x",
        "[Adblock Plus 2.0]\n! list\n||bad.example^",
        "*.bad.example",
        ".bad.example",
        "https://bad.example/",
        'Domain\n"bad.example"',
    ],
)
def test_domain_and_subdomains_are_blocked_in_every_list_format(build_blocklist, content):
    blocked_urls = [
        "http://bad.example",
        "https://me:pw@A.b.Bad.Example.:8080/x?y#z",
        "<http://bad.example/>",
    ]
    kept_urls = [
        "http://notbad.example/",
        "http://bad.example.org/",
        "http://bad.example@good.example/",
        "http://good.example/a@bad.example?u=http://bad.example/",
        "http://localhost/",
        "http://[",
        "",
        None,
    ]
    reasons = build_blocklist(domains=content).get_drop_reasons(pa.array(blocked_urls + kept_urls))
    assert reasons.to_pylist() == ["blocked_domain"] * len(blocked_urls) + [None] * len(kept_urls)


def test_international_domains_match_in_unicode_and_punycode(build_blocklist):
    blocklist = build_blocklist(domains="Bücher.example\nxn--e1afmkfd.xn--p1ai\nstraße.example")
    for host in ("xn--bcher-kva.example", "www.пример.рф", "b%C3%BCcher.example", "xn--strae-oqa.example"):
        assert blocklist.get_drop_reason(f"http://{host}/") == "blocked_domain"
    assert blocklist.get_drop_reason("http://strasse.example/") is None


def test_ip_addresses_and_top_level_domains_can_be_listed(build_blocklist):
    blocklist = build_blocklist(domains="192.0.2.7\n2001:db8::1\n.test")
    for host in ("192.0.2.7", "[2001:DB8:0::1]:81", "a.test"):
        assert blocklist.get_drop_reason(f"http://{host}/") == "blocked_domain"
    assert blocklist.get_drop_reason("http://192.0.2.70/") is None


def test_url_entry_blocks_only_equivalent_urls(build_blocklist):
    blocklist = build_blocklist(urls="site.example/café?id=1\nhttp://site.example/a/")
    for url in ("https://WWW.site.example:443/caf%c3%a9?utm_source=x&id=1#top", "https://site.example/a"):
        assert blocklist.get_drop_reason(url) == "blocked_url"
    for suffix in ("/", "/A", "/a/b", "/café?id=2", ":81/a"):
        assert blocklist.get_drop_reason(f"http://site.example{suffix}") is None


def test_allow_list_drops_unlisted_urls_and_overrides_no_block(build_blocklist):
    blocklist = build_blocklist(allow="http://a.example/1\nhttp://b.example/1", domains="b.example")
    urls = pa.array(["https://a.example/1", "http://a.example/2", None, "http://b.example/1"])
    expected = [None, "not_linked", "not_linked", "blocked_domain"]
    assert blocklist.get_drop_reasons(urls).to_pylist() == expected
    with pytest.raises(CrawlmillError, match="lists no URL"):
        build_blocklist(allow="# nothing")


def test_every_entry_of_a_long_list_matches(build_blocklist):
    blocklist = build_blocklist(domains="\n".join(f"site{index}.example" for index in range(0, 20_000, 2)))
    urls = pa.array([f"http://site{index}.example/" for index in range(20_000)])
    assert blocklist.get_drop_reasons(urls).to_pylist() == ["blocked_domain", None] * 10_000


@pytest.mark.parametrize(
    ("setting_name", "line"),
    [
        ("domains", "a.example/page"),
        ("domains", "1,a.example"),
        ("domains", "@@||a.example^"),
        ("domains", "a.example##.ad"),
        ("domains", "ads*.example"),
        ("domains", "two words"),
        ("domains", "<html>"),
        ("urls", "/page"),
        ("urls", "1,http://a.example/"),
        ("urls", "http://a.example/x spam"),
        ("urls", "http://a.example/x\tspam"),
        ("urls", "a.example/x/*"),
        ("urls", "a.example/x*"),
        ("urls", "a.example/*.html"),
    ],
)
def test_invalid_line_is_reported_with_its_number(build_blocklist, setting_name, line):
    with pytest.raises(CrawlmillError, match="line 2: "):
        build_blocklist(**{setting_name: f"ok.example\n{line}\n"})


@pytest.mark.parametrize("template", ["{},2027-01-01", '"{}","spam"', "{};spam", "{}|spam", "{},"])
def test_a_url_list_with_a_second_column_is_rejected(build_blocklist, template):
    lines = [template.format(f"https://a.example/{number}") for number in range(2)]
    with pytest.raises(CrawlmillError, match="may have several columns"):
        build_blocklist(urls="\n".join(["# takedowns", *lines]))


@pytest.mark.parametrize(
    ("content", "url"),
    [
        ("a.example/0,1518.html\nb.example/", "http://a.example/0,1518.html"),
        ("a.example/0%2C1518.html", "http://a.example/0,1518.html"),
        ("a.example/%2A/x", "http://a.example/*/x"),
    ],
)
def test_a_url_with_a_separator_or_an_asterisk_can_be_blocked(build_blocklist, content, url):
    assert build_blocklist(urls=content).get_drop_reason(url) == "blocked_url"


def test_missing_truncated_and_empty_lists_are_rejected(build_blocklist, tmp_path):
    with pytest.raises(CrawlmillError, match="absent"):
        compile_blocklist(BlockSettings(domains=[str(tmp_path / "absent")]))
    with pytest.raises(CrawlmillError, match="is truncated"):
        build_blocklist(domains=gzip.compress(b"a.example\n")[:-6])
    with pytest.raises(CrawlmillError, match="is empty"):
        build_blocklist(domains="")


def test_blocklist_without_lists_keeps_every_url(build_blocklist):
    assert build_blocklist().get_drop_reasons(pa.array(["http://a.example/"])).to_pylist() == [None]


def test_truncated_compiled_file_is_rejected(tmp_path):
    (tmp_path / "compiled").write_bytes(compile_blocklist(BlockSettings())[:-8])
    with pytest.raises(CrawlmillError, match="is corrupt"):
        Blocklist(str(tmp_path / "compiled"))
