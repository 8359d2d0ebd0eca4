import codecs

import pytest

from corpus.extraction import html_parser

RUSSIAN = "Съешь же ещё этих мягких французских булок, да выпей чаю. " * 5
FRENCH = "Le cœur déçu mais l’âme plutôt naïve, Louÿs rêva d’un “été” à 5 €."
CHINESE = "今天天气很好，我们一起去公园散步，然后回家吃晚饭。" * 5
JAPANESE = "今日は天気がいいので、公園へ散歩に行きましょう。" * 5
KOREAN = "오늘은 날씨가 좋아서 공원에 산책하러 갑니다. " * 5


def parse_paragraph(payload, charset=None):
    return html_parser.parse_html(payload, charset).find("p").text


@pytest.mark.parametrize(
    ("text", "codec", "label"),
    [
        (RUSSIAN, "cp1251", "windows-1251"),
        (RUSSIAN, "koi8-r", "KOI8-R"),
        (FRENCH, "cp1252", "iso-8859-1"),
        (FRENCH, "utf-8", "utf-8"),
        (CHINESE, "gbk", "gb2312"),
        (JAPANESE, "shift_jis", "Shift_JIS"),
        (JAPANESE, "iso2022_jp", "iso-2022-jp"),
        (KOREAN, "euc-kr", "euc-kr"),
    ],
    ids=lambda value: value[:12],
)
def test_the_header_charset_overrides_the_meta_charset(text, codec, label):
    assert parse_paragraph(f"<p>{text}".encode(codec), label) == text
    assert parse_paragraph(f'<meta charset="{label}"><p>{text}'.encode(codec)) == text
    assert parse_paragraph(f'<meta charset="greek"><p>{text}'.encode(codec), label) == text


@pytest.mark.parametrize("label", [None, "", "latin-1", "cp949", "no such\0thing", "\udcff"])
@pytest.mark.parametrize(
    ("text", "codec"), [(RUSSIAN, "cp1251"), (FRENCH, "cp1252"), (KOREAN, "cp949")], ids=["ru", "fr", "ko"]
)
def test_a_missing_or_unknown_charset_is_detected(text, codec, label):
    assert parse_paragraph(f"<p>{text}".encode(codec), label) == text


@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_overrides_the_header_and_is_not_text(codec):
    assert (
        html_parser.get_visible_text(html_parser.parse_html(f"<p>{FRENCH}".encode(codec), "koi8-r")).strip()
        == FRENCH
    )


def test_mislabelled_or_truncated_utf8_is_decoded_as_utf8():
    payload = f'<meta charset="gbk"><p>{CHINESE}'.encode()
    assert parse_paragraph(payload) == parse_paragraph(payload, "iso-8859-1") == CHINESE
    assert parse_paragraph(payload[:-1]) == CHINESE[:-1]


def test_an_invalid_byte_becomes_one_replacement_character():
    assert parse_paragraph(codecs.BOM_UTF8 + "<p>été".encode() + b"\xff!") == "été\ufffd!"


@pytest.mark.parametrize("charset", [None, "utf-8", "iso-8859-1", "gbk"])
@pytest.mark.parametrize("text", [RUSSIAN, FRENCH, CHINESE], ids=["ru", "fr", "zh"])
def test_an_invalid_byte_elsewhere_does_not_change_utf8_text(text, charset):
    assert parse_paragraph(f"<p>{text}</p>".encode() + b"\xa9 2024", charset) == text


def test_utf8_inside_a_windows_1252_page_is_decoded():
    payload = f"<p>{FRENCH} ".encode("cp1252") + "<b>It’s</b>".encode()
    assert parse_paragraph(payload) == f"{FRENCH} It’s"


@pytest.mark.parametrize("codec", ["latin-1", "cp1252"])
def test_mojibake_is_repaired(codec):
    assert (
        parse_paragraph(f"<p>{'Voilà, l’été à 5 €'.encode().decode(codec)}".encode()) == "Voilà, l’été à 5 €"
    )


def test_mojibake_in_character_references_is_repaired():
    assert parse_paragraph(b"<p>It&acirc;&euro;&trade;s &lt;b&gt;") == "It’s <b>"


def test_mojibake_quoted_in_inline_code_is_unchanged():
    assert parse_paragraph("<p>é appears as <code>Ã©</code>".encode()) == "é appears as Ã©"


def test_visible_text_has_menus_but_no_scripts():
    page = b"<style>p{}</style><nav>Home</nav><script>var x</script><p>Text"
    assert html_parser.get_visible_text(html_parser.parse_html(page, None)).split() == ["Home", "Text"]


@pytest.mark.parametrize(
    ("tag", "max_count", "reason"),
    [
        (b"<div>", html_parser.MAX_DEPTH - 2, "too_deep"),
        (b"<br>", html_parser.MAX_ELEMENTS - 3, "too_many_elements"),
    ],
)
def test_a_page_at_a_limit_is_parsed_and_one_over_it_is_rejected(tag, max_count, reason):
    assert (
        html_parser.parse_html(tag * max_count + b"end", None).text == "end"
    )  # html, head and body count too
    with pytest.raises(html_parser.HtmlLimitError, match=reason):
        html_parser.parse_html(tag * (max_count + 1), None)


def test_the_depth_limit_is_exact_at_every_element_index():
    for sibling_count in range(html_parser.MAX_DEPTH):
        payload = b"<br>" * sibling_count + b"<div>" * (html_parser.MAX_DEPTH - 2)
        html_parser.parse_html(payload, None)
        with pytest.raises(html_parser.HtmlLimitError, match="too_deep"):
            html_parser.parse_html(payload + b"<div>", None)


@pytest.mark.parametrize("padding_bytes", [0, 3 << 20])
@pytest.mark.parametrize("tag", [b"<div>", b"<p>x", b"x<!>"])
def test_a_page_with_millions_of_tags_is_rejected_from_a_prefix(monkeypatch, tag, padding_bytes):
    parsed_sizes = []
    build_tree = html_parser._build_tree

    def record_size(payload, charset):
        parsed_sizes.append(len(payload))
        return build_tree(payload, charset)

    monkeypatch.setattr(html_parser, "_build_tree", record_size)
    with pytest.raises(html_parser.HtmlLimitError):
        html_parser.parse_html(b"x" * padding_bytes + tag * 2_000_000, None)
    assert max(parsed_sizes) < padding_bytes + (1 << 20)


def test_tags_in_a_script_do_not_count():
    assert parse_paragraph(b"<script>" + b"'<b>'+" * 400_000 + b"</script><p>Text") == "Text"


def test_elements_that_the_parser_reopens_count():
    unclosed = b"".join(b"<b id=%d>" % number for number in range(200))
    with pytest.raises(html_parser.HtmlLimitError, match="too_many_elements"):
        html_parser.parse_html(b"<p>" + unclosed + b"<p>x" * 20_000, None)
