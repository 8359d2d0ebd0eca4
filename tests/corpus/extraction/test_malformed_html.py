"""Markup that the HTML parser accepts, but that turbohtml's setters or lxml reject."""

import random
import re
from html import escape

import pytest

from tests.corpus.extraction.test_text import (
    EXTRACTORS,
    build_article,
    build_page,
    build_paragraphs,
    build_story,
    extract_from_html,
)

MALFORMED_TAG_NAMES = ["user@example.com", "b<i", 'b"', "b'", "b=1", "b&", "b\x01", "b×", "m:", "m:b<i"]
FUZZ_FRAGMENTS = [
    "<m:math><m:mfrac><m:mi>a</m:mi><m:msup><m:mi>b</m:mi><m:mn>2</m:mn></m:msup></m:mfrac></m:math>",
    "<math><mmultiscripts><mi>C</mi><mprescripts/><none/><mn>14</mn></mmultiscripts></math>",
    '<mjx-container><mjx-math><mjx-mi><mjx-c class="mjx-c78"></mjx-c></mjx-mi></mjx-math></mjx-container>',
    '<table><tr><th colspan="2">a</th></tr><tr><td rowspan="2"><p>b</p></td><td>c</td></tr></table>',
    '<pre><span class="ln">1</span><span class="line">if a:<br>  b</span></pre>',
    '<ol type="i" start="3"><li>a <b>b</b> c<ul><li>d</li></ul></li><li>e</li></ol>',
    "<blockquote>a<sup>2</sup> <del>b</del> <code>c</code></blockquote>",
]
FUZZ_INSERTIONS = [*"\0\x01\x0b\x0c\uffff\"'<>/=:&@× ", "&#1;", "&amp;#12;", "<b@c>", "<m:>", " :a=1"]


def extract_inserted_lines(html, extractor):
    """Return the lines that `html` adds between the paragraphs of an article."""
    story = build_story()
    body = build_paragraphs(story[:4]) + html + build_paragraphs(story[4:])
    lines = extract_from_html(build_page(build_article(body)), extractor).split("\n")
    assert lines[:4] + lines[-4:] == story
    return lines[4:-4]


@pytest.mark.parametrize("extractor", EXTRACTORS)
@pytest.mark.parametrize("tag", MALFORMED_TAG_NAMES)
def test_a_malformed_tag_in_prefixed_mathml_groups_its_children(tag, extractor):
    base = f"<{tag}><m:mi>a</m:mi><m:mi>b</m:mi></{tag}>"
    html = f"<p>The area is <m:math><m:msup>{base}<m:mn>2</m:mn></m:msup></m:math> in total.</p>"
    assert extract_inserted_lines(html, extractor) == ["The area is ${ab}^2$ in total."]


@pytest.mark.parametrize("extractor", EXTRACTORS)
@pytest.mark.parametrize("tag", [*MALFORMED_TAG_NAMES, "o:p"])
def test_a_malformed_tag_in_a_list_item_keeps_its_text(tag, extractor):
    html = f"<ol><li>Write to the <{tag}>town council</{tag}> about the bridge.</li></ol>"
    assert extract_inserted_lines(html, extractor) == ["1. Write to the town council about the bridge."]


@pytest.mark.parametrize("extractor", EXTRACTORS)
@pytest.mark.parametrize("ampersand", ["&amp;", "<span>&amp;</span>"])
@pytest.mark.parametrize("number", ["12", "0012", "x0C", "1" * 5000], ids=lambda number: number[:4])
def test_an_escaped_reference_that_cannot_be_decoded_is_literal_text(number, ampersand, extractor):
    html = f"<p>The baker's program printed {ampersand}#{number}; on every receipt.</p>"
    expected = f"The baker's program printed &#{number}; on every receipt."
    assert extract_inserted_lines(html, extractor) == [expected]


@pytest.mark.parametrize("extractor", EXTRACTORS)
@pytest.mark.parametrize("template", ["<p>{}</p>", "<pre>{}</pre>", "<blockquote><b>{}</b></blockquote>"])
def test_a_reference_that_the_page_displays_is_not_decoded_again(template, extractor):
    text = "The baker's program replaces < with &lt; or &#60;, and & with &amp; on every receipt."
    assert extract_inserted_lines(template.format(escape(text)), extractor) == [text]


@pytest.mark.parametrize("extractor", EXTRACTORS)
@pytest.mark.parametrize("attribute", ["hidden", 'style="display: none"'])
def test_a_hidden_head_does_not_hide_the_body(attribute, extractor):
    html = f"<head {attribute}>" + build_page(build_article(build_paragraphs(build_story())))
    assert extract_from_html(html, extractor).split("\n") == build_story()


@pytest.mark.parametrize("extractor", EXTRACTORS)
def test_a_mutated_fragment_does_not_lose_the_preceding_text(extractor):
    rng = random.Random(0)
    story = build_story()
    for _ in range(300):
        html = rng.choice(FUZZ_FRAGMENTS)
        for _ in range(3):
            tag = rng.choice(list(re.finditer(r"<[^<>]*>", html)))
            offset = rng.randint(*tag.span())
            html = html[:offset] + rng.choice(FUZZ_INSERTIONS) + html[offset:]
        text = extract_from_html(f"<article>{build_paragraphs(story)}{html}", extractor)
        assert text.split("\n")[: len(story)] == story, html
