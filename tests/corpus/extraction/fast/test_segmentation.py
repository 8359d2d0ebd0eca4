import re

import numpy as np
import pytest
import turbohtml
from hypothesis import given, settings
from hypothesis import strategies as st
from numba.extending import is_jitted

from corpus.extraction.fast import segmentation, xml_lexer
from corpus.extraction.fast.rendering import render_text
from corpus.extraction.fast.segmented_page import LINK_BYTES
from corpus.extraction.fast.vocabulary import TAG_SEED, hash_class_name, hash_name
from corpus.extraction.html_parser import parse_html
from corpus.extraction.normalization.rules import normalize_document
from corpus.extraction.text import extract_text


def parse_normalized(html):
    document = parse_html(html.encode(), "utf-8")
    normalize_document(document)
    return document


def segment_html(html):
    return segmentation.segment_page(parse_normalized(html))


def render_all_blocks(html):
    page = segment_html(html)
    return render_text(page, np.arange(page.block_count))


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<h1>Title</h1><p>One\n  two</p>three<div>four</div>", "Title\nOne two\nthree\nfour"),
        ("<p>un<b>believ</b>able <i>and</i> <a href=/>so</a>, H<sub>2</sub>O", "unbelievable and so, H_2O"),
        ("<span>Price</span><span>Ten</span> <b>W</b><i>ord</i>", "Price Ten Word"),
        ("<span>By:</span><span>Ann</span> <span>9</span><span>Replies</span>", "By: Ann 9 Replies"),
        (
            "<b class=time>3:21</b><b class=title>4 cats</b> <b class=c1>20</b><b class=c2>13</b>",
            "3:21 4 cats 2013",
        ),
        ("<table><tr><td><img><td>a<td><td>b<tr><td><img><td><td><td>c</table>", "a | b\n| c"),
        ("one<br>two<br> <br>three<br>", "one\ntwo\nthree"),
        ("<ul><li>a <em>b</em><ul><li>c</ul><li>d</ul>", "a b\nc\nd"),
        ("<table><tr><th>a<th>b<th>c<tr><td>1<td><td><p>3</table>", "a | b | c\n1 | | 3"),
        ("<table><tr><td><td>b<tr><td>1<td>2<br>3</table>", "| b\n1 | 2 3"),
        ("<table><tr><td>menu<td><p>one<p>two</table>", "menu\none\ntwo"),
        ("<table><tr><td>side<td><table><tr><td>a<td>b</table></table>", "side\na | b"),
        ("<pre>  if a &lt; b:\n\t<b>go</b>()\n\n  end</pre>x  y", "  if a < b:\n\tgo()\n\n  end\nx y"),
        ("<pre><div>a</div><div>  b</div>c<br><br>d</pre>", "a\n  b\nc\n\nd"),
        ("a&nbsp;&amp;lt;&#13;&gt; &quot;Bun&shy;des&#8203;tag&#1;", 'a &lt; > "Bundestag'),
        ("a<!-- <p> > -->b<?x <y>c<p title='>\"'>d", "abc\nd"),
        ("<script>x</script><select><option>x</select><svg><text>x</text></svg>a", "a"),
        ("a<span style='display:none'>x</span><span hidden>x</span>b", "ab"),
        ("<ruby>漢<rt>kan</rt>字</ruby>", "漢字"),
        ("<p>&#x3000;&#x3000;文字<p>&#x3000;", "文字"),
        ("a<!--\x01><p x=-->b<!-- -\x01-><p x=-->c<!--\x01-><p-->d", "abcd"),
        ("<frameset><frame></frameset>", ""),
    ],
)
def test_blocks_are_rendered_as_lines_of_text(html, text):
    assert render_all_blocks(html) == text


def test_a_line_of_links_is_a_separate_block():
    page = segment_html("<a href=/>Home</a><br>· <a href=/>News</a><br>A first line<br>and a second")
    assert page.get_block_texts().to_pylist() == ["Home", "· News", "A first line\nand a second"]
    assert page.blocks[:-1, LINK_BYTES].tolist() == [len("Home"), len(" News"), 0]


def test_class_names_are_split_into_words_and_bigrams():
    page = segment_html('<p class="mainText tab_2" style="DISPLAY : none" title="no">a')
    expected = [
        hash_name(TAG_SEED, "p"),
        *map(hash_class_name, ["main", "text", "main-text", "tab", "hidden"]),
    ]
    assert page.tokens[2:].tolist() == expected


TAGS = "p div b a pre table tr td li br img xmp math mi svg noscript o:p x-y template plaintext frameset"
TAG_TEMPLATES = ["<{}>", "</{}>", '<{} class="aB c" href>']
FRAGMENTS = [template.format(tag) for tag in TAGS.split() for template in TAG_TEMPLATES]
FRAGMENTS += ["<!--", "-->", "<?", "?>", "<![CDATA[", "]]>", "&amp;", "&#13;", "&#0;", "one two.", " ", "\n"]
SHORT_TEXTS = st.text("<>&\"'/=a-\x01\x7f\u2028 é語😀\t\xa0", max_size=4)
MALFORMED_HTML = st.lists(st.sampled_from(FRAGMENTS) | SHORT_TEXTS, max_size=40).map("".join)


@settings(max_examples=400)
@given(MALFORMED_HTML)
def test_segmentation_preserves_the_parsers_text_and_its_order(html):
    document = parse_normalized(html)
    page = segmentation.segment_page(document)
    page.get_block_texts().validate(full=True)
    assert "".join(page.text.tobytes().decode().split()) == re.sub(r"[\s\x01]", "", document.text)
    assert isinstance(extract_text(turbohtml.parse(html), "fast"), str)


@settings(max_examples=150)
@given(MALFORMED_HTML)
def test_the_kernels_never_index_out_of_bounds(html):
    expected = segment_html(html)
    with pytest.MonkeyPatch.context() as patch:  # run them as Python, where NumPy checks every index
        for module in (segmentation, xml_lexer):
            for name, kernel in list(vars(module).items()):
                if is_jitted(kernel) and kernel.py_func.__module__ == module.__name__:
                    patch.setattr(module, name, kernel.py_func)
        assert segment_html(html).get_block_texts() == expected.get_block_texts()
