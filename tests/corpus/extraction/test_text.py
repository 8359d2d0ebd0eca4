import subprocess
import sys

import pytest

from corpus.extraction import html_parser
from corpus.extraction.settings import ExtractSettings
from corpus.extraction.text import MAX_FALLBACK_NODES, extract_text, get_extractor_cache_key, run_extractor

EXTRACTORS = ["auto", "fast", "trafilatura"]
STORIES = {
    "en": "On day {} the river rose above the old bridge, and the town moved its market up the hill. "
    "Nobody was hurt, but the baker lost two ovens and most of his flour.",
    "ru": "На {} день река поднялась выше старого моста, и город перенёс рынок на холм. "
    "Никто не пострадал, но пекарь потерял две печи и почти всю муку.",
    "ar": "في اليوم {} ارتفع النهر فوق الجسر القديم، ونقلت البلدة سوقها إلى أعلى التل. "
    "لم يصب أحد بأذى، لكن الخباز خسر فرنين ومعظم دقيقه.",
    "hi": "दिन {} को नदी पुराने पुल से ऊपर बहने लगी, और शहर ने अपना बाज़ार पहाड़ी पर लगा लिया। "
    "किसी को चोट नहीं आई, पर नानबाई का सारा आटा बह गया।",
    "th": "ในวันที่ {} แม่น้ำเอ่อท่วมสะพานเก่า ชาวเมืองจึงย้ายตลาดขึ้นไปบนเนินเขา "
    "ไม่มีใครได้รับบาดเจ็บ แต่ร้านขนมปังเสียเตาอบไปสองเตา",
    "zh": "第{}天，河水漫过了老桥，镇上把集市搬到了山坡上。"
    "没有人受伤，但是面包师损失了两个烤炉和大部分面粉。",
}
LINKS = [f'<a href="/{name}">{name}</a>' for name in ["Home", "World", "Sport", "Weather", "Contact"]]
REPLY = "Reply {}: I had the same trouble with my pump last spring, and a new seal fixed it for good."


def build_story(language="en", count=8):
    return [STORIES[language].format(day) for day in range(1, count + 1)]


def build_paragraphs(texts):
    return "".join(f"<p>{text}</p>" for text in texts)


def build_page(main_html):
    return f"""<title>The Valley Post</title><script>var tracker = 1</script>
    <header><nav><ul><li>{"<li>".join(LINKS)}</ul></nav></header>
    <div class="cookie-notice"><p>We use cookies to improve your experience. <button>Accept</button></div>
    <main>{main_html}</main>
    <aside class="related"><h3>Related</h3><ul><li><a href="/a">Ten ways to keep a cellar dry</a></ul></aside>
    <footer><p>Copyright The Valley Post. All rights reserved.</footer>"""


def build_article(body):
    share_button = '<div class="share"><a href="/f">Share on Facebook</a></div>'
    return f'<article><div class="entry-content">{body}</div>{share_button}</article>'


def extract_from_html(html, extractor="fast"):
    return extract_text(html_parser.parse_html(html.encode(), "utf-8"), extractor)


@pytest.mark.parametrize("extractor", EXTRACTORS)
@pytest.mark.parametrize("language", STORIES)
def test_the_article_is_kept_and_boilerplate_is_dropped(language, extractor):
    assert extract_from_html(
        build_page(build_article(build_paragraphs(build_story(language)))), extractor
    ).split("\n") == build_story(language)


@pytest.mark.parametrize("extractor", EXTRACTORS)
@pytest.mark.parametrize("html", ["", " ", "<script>var a</script>", "<img src=a>", "\0"])
def test_a_page_without_text_gives_an_empty_string(html, extractor):
    assert extract_from_html(html, extractor) == ""


@pytest.mark.parametrize("extractor", EXTRACTORS)
def test_unclosed_tags_lose_no_text(extractor):
    rows = "".join(f"<tr><td><font>{text}" for text in build_story(count=300))
    assert extract_from_html(build_page(f"<table>{rows}</table>"), extractor).count("the baker") == 300


@pytest.mark.parametrize("extractor", EXTRACTORS)
def test_text_at_and_after_the_maximum_depth_is_kept(extractor):
    depth = html_parser.MAX_DEPTH - 3
    texts = build_story(count=6)
    html = "<div>" * depth + build_paragraphs(texts[:3]) + "</div>" * depth + build_paragraphs(texts[3:])
    assert extract_from_html(html, extractor).split("\n") == texts


@pytest.mark.parametrize("extractor", EXTRACTORS)
@pytest.mark.parametrize("count", [2, 60])
def test_comments_under_an_article_are_dropped(count, extractor):
    comments = "".join(f'<li class="comment"><p>{REPLY.format(number)}</li>' for number in range(count))
    html = build_page(
        build_article(build_paragraphs(build_story())) + f'<div id="comments"><ol>{comments}</ol></div>'
    )
    assert extract_from_html(html, extractor).split("\n") == build_story()


@pytest.mark.parametrize("language", STORIES)
@pytest.mark.parametrize("separator", ["<br>", "<br><br>"])
def test_a_table_layout_with_only_line_breaks_is_extracted(language, separator):
    html = (
        f"<table><tr><td>{'<br>'.join(LINKS)}<td><font>{separator.join(build_story(language))}</font></table>"
    )
    assert extract_from_html(html).split("\n") == build_story(language)


def test_forum_posts_are_kept():
    posts = "".join(
        f'<div class="post"><div class="user"><a href="/u">member{number}</a></div>'
        f'<div class="postbody">{REPLY.format(number)}</div><a class="button" href="/q">Quote</a></div>'
        for number in range(6)
    )
    text = extract_from_html(build_page(f'<div class="forum thread"><h1>Leaking pump</h1>{posts}</div>'))
    assert [line for line in text.split("\n") if "Reply" in line] == [REPLY.format(n) for n in range(6)]
    assert "Quote" not in text


@pytest.mark.parametrize(
    "template",
    [
        '<section class="reader-comments"><h3>Your views</h3><p>{}</p></section>',
        '<ol class="commentlist"><li><div class="comment-content"><p>{}</p></div></ol>',
    ],
)
def test_a_comment_inside_the_article_element_is_dropped(template):
    body = build_paragraphs(build_story()) + template.format(REPLY.format(1))
    assert extract_from_html(build_page(f"<article>{body}</article>"), "auto").split("\n") == build_story()


@pytest.mark.parametrize(
    "template",
    [
        '<div class="topic-post"><a href="/u">member</a><div class="cooked"><p>{}</div></div>',
        '<article class="ipsComment"><a href="/u">member</a><div class="cPost_content"><p>{}</div></article>',
    ],
)
def test_replies_in_a_thread_are_kept(template):
    replies = [REPLY.format(number) for number in range(5)]
    posts = "".join(map(template.format, replies))
    text = extract_from_html(
        build_page(f'<div class="forum topic"><h1>Leaking pump</h1>{posts}</div>'), "auto"
    )
    assert [line for line in text.split("\n") if "Reply" in line] == replies


@pytest.mark.parametrize(
    "interruption",
    [
        '<div class="ad-container">Advertisement</div>',
        '<aside class="related"><h3>Read next</h3><a href="/b">Five bridges to see this year</a></aside>',
    ],
)
def test_an_article_in_several_containers_is_kept_whole(interruption):
    story = build_story(count=9)
    parts = [
        f'<div class="story-body">{build_paragraphs(story[start : start + 3])}</div>' for start in (0, 3, 6)
    ]
    assert (
        extract_from_html(build_page(f"<article>{interruption.join(parts)}</article>"), "auto").split("\n")
        == story
    )


def test_a_title_that_directly_follows_its_copy_is_written_once():
    title = "The flood of the old town"
    body = f'<h1>{title}</h1><p class="lead">{title}</p>{build_paragraphs(build_story())}'
    assert extract_from_html(build_page(build_article(body))).count(title) == 1


def test_the_default_uses_trafilatura_only_where_the_model_is_uncertain():
    story = " ".join(build_story())
    script_page = (
        f'<script type="application/ld+json">{{"@type": "Article", "articleBody": "{story}"}}</script><div>'
    )
    article_page = build_page(build_article(build_paragraphs([story])))
    default_extractor = ExtractSettings().extractor

    def extract_page(html, extractor=default_extractor):
        return run_extractor(html_parser.parse_html(html.encode(), "utf-8"), extractor)

    assert extract_page(article_page) == (story, "fast")
    assert extract_page(script_page) == (story, "trafilatura")
    assert extract_page(script_page, "fast") == ("", "fast")
    large_menu = f"<nav>{''.join(LINKS) * MAX_FALLBACK_NODES}</nav>"
    assert extract_page(script_page + large_menu).extractor == "fast"


def test_headings_lists_tables_and_code_inside_an_article_are_kept_intact():
    first, second, third, *rest = build_story()
    body = (
        f"<p>{first}<h2>What to pack</h2><ul><li>Dry socks<li>A lamp</ul><p>{second}</p>"
        f"<table><tr><th>Day<th>Level<tr><td>Monday<td>3 m</table><p>{third}"
        f"<pre><code>if level &gt; 3:\n    leave()</code></pre>{build_paragraphs(rest)}"
    )
    expected = [first, "What to pack", "Dry socks", "A lamp", second, "Day | Level", "Monday | 3 m", third]
    assert extract_from_html(build_page(build_article(body))).split("\n") == [
        *expected,
        "if level > 3:",
        "    leave()",
        *rest,
    ]


def test_a_second_copy_is_dropped_but_a_refrain_is_not():
    story = build_story()
    paragraphs = build_paragraphs(story)
    copies = f'<div class="wide">{paragraphs}</div><div class="narrow">{paragraphs}</div>'
    assert extract_from_html(build_page(build_article(copies))).split("\n") == story
    assert extract_from_html(build_page(build_article(paragraphs * 2))).split("\n") == story * 2


def test_the_fast_extractor_imports_no_training_library():
    code = (
        "import sys; from corpus.extraction import html_parser, text;"
        "text.extract_text(html_parser.parse_html(b'<p>a', None), 'fast');"
        "sys.exit(bool({'sklearn', 'trafilatura'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_changing_the_weights_changes_only_the_cache_keys_of_fast_and_auto(monkeypatch, tmp_path):
    weights_path = tmp_path / "weights.npz"
    monkeypatch.setattr("corpus.extraction.text.BUNDLED_WEIGHTS_PATH", weights_path)
    fast_keys = set()
    trafilatura_keys = set()
    for weights in (b"original", b"retrained", b"original"):
        weights_path.write_bytes(weights)
        fast_keys.update(map(get_extractor_cache_key, ["fast", "auto"]))
        trafilatura_keys.add(get_extractor_cache_key("trafilatura"))
    assert len(fast_keys) == 4
    assert len(trafilatura_keys) == 1
    assert fast_keys.isdisjoint(trafilatura_keys)


def test_the_default_does_not_write_a_page_that_is_only_menus():
    items = "".join(f'<li><a href="/{index}">Section {index}</a>' for index in range(30))
    html = f'<nav class="menu"><ul>{items}</ul></nav>'.encode()
    assert "Section 9" in extract_text(html_parser.parse_html(html, None), "trafilatura")
    assert run_extractor(html_parser.parse_html(html, None), "auto").extractor == "fast"
