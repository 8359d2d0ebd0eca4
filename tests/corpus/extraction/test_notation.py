"""Markup whose plain text would have another meaning than its rendering, and similar markup that does not."""

import pytest

from corpus.extraction.html_parser import parse_html
from corpus.extraction.text import extract_text
from tests.corpus.extraction.fast.test_segmentation import render_all_blocks

FRACTION = '<span class="num">{}</span><span class="sr-only">/</span><span class="den">{}</span>'


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<span class=number>7</span><span>is it raining</span>", "7 is it raining"),
        ("<b>7</b><span>where is it</span>", "7 where is it"),
        ("<span>B</span><span>Paris</span>", "B Paris"),
        ("<span class=letter>B</span><span>it rained</span>", "B it rained"),
        ("<span class=option-key>C</span><span><b>1984</b></span>", "C 1984"),
        ("<span class=label>Frage</span><span>über</span>", "Frage über"),
        ("<span class=first-letter>A</span><span>fter</span>", "After"),
        ("<span class=dropcap>T</span><span>HE END</span>", "THE END"),
        ("<span class=letter>H</span><span class=letter>i</span>", "Hi"),
        ("<span>21</span><span>st</span> <span class=number>5</span><span>%</span>", "21st 5%"),
    ],
)
def test_adjacent_inline_elements_are_separated_only_between_words(html, expected):
    assert render_all_blocks(html) == expected


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ('<span class="frac">2<span class="sr-only">+</span><span>5</span>⁄<span>8</span></span>', "2 5⁄8"),
        (f'<span class="sfrac">{FRACTION.format(2, 3)}</span>', "2/3"),
        (f'<span class="sfrac">{FRACTION.format("a + b", "2c")}</span>', "(a + b)/(2c)"),
        ('<table><tr><td>Sync<td><svg></svg><span class="sr-only">Yes</span></table>', "Sync | Yes"),
        ('<table><tr><td>Sync<td>5<span class="sr-only">per month</span></table>', "Sync | 5"),
        ('Docs<span class="sr-only">(opens a tab)</span>', "Docs"),
    ],
)
def test_screen_reader_text_is_kept_where_it_replaces_a_graphic(html, expected):
    assert render_all_blocks(html) == expected


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ('5 × 10<span style="vertical-align: super">9</span>', "5 × 10^9"),
        ('<span>CO</span><span><span style="vertical-align:sub">2</span></span>', "CO_2"),
        ('m<span class="superscript">3</span> of N<span class="sub">2</span>', "m^3 of N_2"),
        ('m<span class="sup" style="vertical-align:super">3</span>', "m^3"),
        ('m<span style="vertical-align:super"><sup>3</sup></span>', "m^3"),
        ('<b>News</b><span class="sub">Today</span>', "News Today"),
        ('4<span style="vertical-align:super">th</span>', "4th"),
        ("e<sup>rd</sup>, the n<sup>th</sup>, 3<sup>rd</sup>", "e^{rd}, the nth, 3rd"),
        ("$10<sup>15</sup> or $10<sup>99</sup>", "$10^15 or $10.99"),
        ("3<sup>[k+1]</sup> in 1990<sup>[1-3]</sup>", "3^{[k+1]} in 1990[1-3]"),
        ('10<sup><a href="/wiki/Googol">100</a></sup>', "10^100"),
        ('the top 10<sup><a href="/sources">4</a></sup>', "the top 10[4]"),
        ('√<span style="border-top:1px solid">b − 4</span>', "√(b − 4)"),
        ('0.1<span style="text-decoration:overline">6</span>', "0.16\u0305"),
    ],
)
def test_scripts_and_overlines_keep_their_meaning(html, expected):
    assert render_all_blocks(html) == expected


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<mml:math><mml:msup><mml:mn>2</mml:mn><mml:mn>5</mml:mn></mml:msup></mml:math>", "$2^5$"),
        (
            "<m:math><m:mmultiscripts><m:mi>C</m:mi><m:mprescripts/><m:none/><m:mn>14</m:mn>"
            "</m:mmultiscripts></m:math>",
            "${}^{14}C$",
        ),
        ("<math><mn>4</mn><mo>&#x2062;</mo><mn>5</mn><mo>&#x2062;</mo><mi>x</mi></math>", r"$4\cdot 5x$"),
        ("<math><menclose notation=radical><mi>y</mi></menclose></math>", r"$\sqrt{y}$"),
        ("<math><menclose notation=top><mi>y</mi></menclose></math>", r"$\overline{y}$"),
    ],
)
def test_mathml_prefixes_operators_and_enclosures_are_converted(html, expected):
    assert render_all_blocks(html) == expected


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<del>30</del><ins>45</ins> seats", "~~30~~ 45 seats"),
        ("it is <s>not <b>yet</b> </s>open", "it is ~~not yet~~ open"),
        ('<span style="text-decoration: line-through"><strike>$8</strike></span> $6', "~~$8~~ $6"),
        ("<del><p>one</p><p>two</p></del>", "~~one~~\n~~two~~"),
        ("<s>Monday</s>Friday, colo<del>u</del>r", "~~Monday~~ Friday, colo~~u~~r"),
        ("a<s></s> <s>|</s> b", "a | b"),
    ],
)
def test_strikethrough_is_marked(html, expected):
    assert render_all_blocks(html) == expected


@pytest.mark.parametrize("extractor", ["fast", "trafilatura"])
@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        ("<del>30</del><ins>45</ins>", "~~30~~ 45"),
        ("<span class=number>9</span><span>new</span>", "9 new"),
        ("<span class=letter>B</span><span>type</span>", "B type"),
        ("<b>f</b><i>olding</i>", "folding"),
    ],
)
def test_extractors_agree_on_adjacent_elements(extractor, markup, expected):
    sentence = "The council said on Monday that the new hall has {} seats, and that it opens in the spring. "
    html = f"<article><p>{sentence.format(markup) * 4}</p></article>"
    assert f"has {expected} seats" in extract_text(parse_html(html.encode(), "utf-8"), extractor)


@pytest.mark.parametrize(
    "html",
    [
        '<pre><span style="user-select:none"> 9</span>if a:\n'
        '<span style="user-select:none">10</span>  b(1)</pre>',
        "<pre><a href=#1 data-nosnippet>1</a>if a:\n<a href=#2 data-nosnippet>2</a>  b(1)</pre>",
        '<pre>if a:\n<span style="user-select:none">  </span>b(1)</pre>',
        "<div class=fragment><div class=line>if a:</div>\n<div class=line>  b(1)</div>"
        "<div class=ttc>b</div></div>",
    ],
)
def test_code_keeps_indentation_without_unselectable_line_numbers(html):
    assert render_all_blocks(html) == "if a:\n  b(1)"


def test_an_invisible_cell_keeps_its_column():
    html = '<table><tr><th>a<th>b<th>c<tr><td>1<td style="visibility:hidden">2<td>3</table>'
    assert render_all_blocks(html) == "a | b | c\n1 | | 3"


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<ol><li>5 pears<li>2 <b>plums</b><li>1 fig</ol>", "1. 5 pears\n2. 2 plums\n3. 1 fig"),
        ("<ol><li><b>1</b> Mix<li><b>2</b> Bake</ol>", "1 Mix\n2 Bake"),
    ],
)
def test_a_marker_is_omitted_only_if_the_list_writes_its_own_numbers(html, expected):
    assert render_all_blocks(html) == expected


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("5 × 10<sup>-</sup><sup>1</sup><sup>2</sup> m", "5 × 10^-12 m"),
        ("as reported<sup aria-label=a>1</sup><sup aria-label=b>2</sup>", "as reported[1][2]"),
        ("as reported<sup data-note=a>1</sup><sup data-note=b>2</sup>", "as reported[1][2]"),
        ("C<sub>1</sub><sub>2</sub> and y<sub>i</sub><sup>2</sup>", "C_12 and y_i^2"),
        ("mass / height<sup>2</sup>", "mass / height^2"),
        ("length<sup>3</sup> = volume", "length^3 = volume"),
        ("as reported<sup>3</sup> before", "as reported[3] before"),
        ("y<sup>4</sup>/<sub>5</sub>", "y^4/5"),
        ("Q<sup>st</sup> and François I<sup>er</sup>", "Q^{st} and François Ier"),
        ('<span class="math">\\(20% + 5\n= x\\)</span>', "$20% + 5 = x$"),
    ],
)
def test_scripts_and_percent_signs_keep_their_arithmetic(html, expected):
    assert render_all_blocks(html) == expected
