"""Each fragment imitates the markup of the generator that its key names."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corpus.extraction.fast.rendering import render_text
from corpus.extraction.fast.segmentation import segment_page
from corpus.extraction.html_parser import parse_html
from corpus.extraction.normalization.rules import normalize_document
from corpus.extraction.text import extract_text

EXTRACTORS = ["auto", "fast", "trafilatura"]
PARAGRAPH = (
    "<p>In week {} the class measured the stream below the mill, and wrote every reading in the log book. "
    "The results differed from those of last year, so the teacher asked for a second series.</p>"
)
FRACTION = "<mfrac><mi>a</mi><mn>2</mn></mfrac>"
ANNOTATED = (
    rf'<semantics>{FRACTION}<annotation encoding="application/x-tex">\frac{{a}}{{2}}</annotation></semantics>'
)

# Each is the inline formula \frac{a}{2}.
INLINE_FORMULAS = {
    "mathjax-source": r'<script type="math/tex">\frac{a}{2}</script>',
    "stack-exchange-rendered": '<span class="math-container"><span class="MathJax_Preview">a2</span>'
    f'<span class="MathJax"><nobr>a2</nobr><span class="MJX_Assistive_MathML"><math>{FRACTION}</math></span>'
    r'</span><script type="math/tex" id="MathJax-Element-1">\frac{a}{2}</script></span>',
    "stack-exchange-source": r'<span class="math-container">$\frac{a}{2}$</span>',
    "kramdown": '<script type="math/tex">% <![CDATA[\n\\frac{a}{2} %]]></script>',
    "mathjax-3": '<mjx-container class="MathJax"><mjx-math aria-hidden="true"><mjx-c>a2</mjx-c></mjx-math>'
    f"<mjx-assistive-mml><math>{FRACTION}</math></mjx-assistive-mml></mjx-container>",
    "katex": f'<span class="katex"><span class="katex-mathml"><math>{ANNOTATED}</math></span>'
    '<span class="katex-html" aria-hidden="true">2a</span></span>',
    "mediawiki": '<span class="mwe-math-element"><span class="mwe-math-mathml-inline" style="display: none;">'
    rf'<math alttext="{{\displaystyle \frac{{a}}{{2}}}}">{FRACTION}</math></span>'
    r'<img class="mwe-math-fallback-image-inline" alt="{\displaystyle \frac{a}{2}}"></span>',
    "old-mediawiki": r'<img class="tex" alt="\frac{a}{2}" src="/math/1.png">',
    "arxiv": rf'<math class="ltx_Math" alttext="\frac{{a}}{{2}}" display="inline">{ANNOTATED}</math>',
    "sphinx": r'<span class="math notranslate nohighlight">\(\frac{a}{2}\)</span>',
    "sphinx-image": r'<img class="math" src="_images/math/1.png" alt="\frac{a}{2}">',
    "mkdocs": r'<span class="arithmatex">\(\frac{a}{2}\)</span>',
    "discourse": r'<span class="math">\frac{a}{2}</span>',
    "wordpress": '<img class="latex" src="/latex.php?latex=%5Cfrac%7Ba%7D%7B2%7D&bg=fff">',
    "latex2html": r'<img src="img3.png" alt="$\frac{a}{2}$">',
    "codecogs": r'<img src="/gif.latex?\frac{a}{2}">',
    "data-attribute": r'<span class="ztext-math" data-tex="\frac{a}{2}"><span>a2</span></span>',
    "plain-mathml": f"<math>{FRACTION}</math>",
}
# Each is the displayed formula E = mc^2.
DISPLAYED_FORMULAS = {
    "mathjax": '<div class="MathJax_Display">E=mc2</div>'
    '<script type="math/tex; mode=display">E = mc^2</script>',
    "sphinx": '<div class="math notranslate">\n\\[E = mc^2\\]</div>',
    "discourse": '<div class="math">\nE = mc^2\n</div>',
    "arxiv": '<table class="ltx_equation"><tr><td><td><math display="block" alttext="E = mc^2"><mi>E</math>'
    "<td>(1)</table>",
    "mediawiki": '<dl><dd><span class="mwe-math-element"><math display="block" alttext="E = mc^2"><mi>E'
    "</math></span></dl>",
}
CODE = "for row in rows:\n    if row:\n        print(row)"
CODE_LINES = CODE.split("\n")
NBSP_LINES = [line.replace("  ", "&nbsp;&nbsp;") for line in CODE_LINES]


def format_lines(template, lines=CODE_LINES):
    return "".join(template.format(number=number, line=line) for number, line in enumerate(lines, 1))


CODE_BLOCKS = {
    "mkdocs-table": '<table class="highlighttable"><tr><td class="linenos"><div><pre>1\n2\n3</pre></div>'
    f'<td class="code"><div><pre><span></span><code>{CODE}\n</code></pre></div></table>',
    "sphinx-inline": "<pre>" + format_lines('<span class="linenos">{number}</span>{line}\n') + "</pre>",
    "hugo": "<pre><code>"
    + format_lines('<span class="line"><span class="ln">{number}</span><span>{line}\n</span></span>')
    + "</code></pre>",
    "wordpress-syntaxhighlighter": '<table><tr><td class="gutter">'
    + format_lines('<div class="line">{number}</div>')
    + '<td class="code"><div class="container">'
    + format_lines('<div class="line"><code>{line}</code></div>', NBSP_LINES)
    + "</div></table>",
    "github-gist": "<table>"
    + format_lines('<tr>\n <td class="blob-num"></td>\n <td class="blob-code">{line}')
    + "</table>",
    "vitepress": "<div><pre><code>"
    + format_lines('<span class="line">{line}</span>\n')
    + '</code></pre><div class="line-numbers-wrapper">1<br>2<br>3</div></div>',
    "line-spans": "<pre>" + format_lines('<span class="code-line">{line}</span>') + "</pre>",
    "unnamed-gutter": "<pre>" + format_lines("<div><div>{number}</div><div>{line}</div></div>") + "</pre>",
    "geshi": "<pre><ol>" + format_lines("<li><div>{line}</div></li>", NBSP_LINES) + "</ol></pre>",
    "codemirror": '<div class="cm-content">' + format_lines('<div class="cm-line">{line}</div>') + "</div>",
    "phpbb": '<div class="codecontent">' + format_lines("{line}<br>\n", NBSP_LINES) + "</div>",
    "blogger": '<div style="font-family: Courier New">' + format_lines("{line}<br>", NBSP_LINES) + "</div>",
    "typewriter": "<p><tt>" + "<br>\n".join(NBSP_LINES) + "</tt></p>",
}  # fmt: skip


def render_normalized(html):
    """Return all the text of `html` after normalization, with no block dropped."""
    document = parse_html(html.encode(), "utf-8")
    normalize_document(document)
    page = segment_page(document)
    return render_text(page, np.arange(page.block_count))


def extract_in_article(fragment, extractor):
    before = PARAGRAPH.format(1) + PARAGRAPH.format(2)
    after = PARAGRAPH.format(3) + PARAGRAPH.format(4)
    html = (
        f"<nav><a href=/>Home</a></nav><article>{before}{fragment}{after}</article><footer>Imprint</footer>"
    )
    return extract_text(parse_html(html.encode(), "utf-8"), extractor)


@pytest.mark.parametrize("extractor", EXTRACTORS)
@pytest.mark.parametrize("generator", INLINE_FORMULAS)
def test_an_inline_formula_becomes_latex_once(generator, extractor):
    text = extract_in_article(f"<p>The depth is {INLINE_FORMULAS[generator]} at the weir.</p>", extractor)
    assert r"The depth is $\frac{a}{2}$ at the weir." in text.split("\n")


@pytest.mark.parametrize("extractor", EXTRACTORS)
@pytest.mark.parametrize("generator", DISPLAYED_FORMULAS)
def test_a_displayed_formula_is_kept_between_paragraphs(generator, extractor):
    text = extract_in_article(DISPLAYED_FORMULAS[generator], extractor)
    assert "$$E = mc^2$$" in text
    assert text.count("mc") == 1


@pytest.mark.parametrize("tag", ["blockquote", "div", "span"])
def test_prose_that_has_a_renderers_class_name_is_kept(tag):
    html = f'<{tag} class="mathjax">Let <script type="math/tex">x</script> grow</{tag}>'
    assert render_normalized(html) == "Let $x$ grow"
    assert render_normalized(f'<{tag} class="math">Mathematics</{tag}>') == "Mathematics"


def test_bracket_delimiters_are_converted_only_in_prose_on_pages_that_load_a_renderer():
    body = r"<p>Let \(x\) be \[y\]<p><code>\(x\)</code>"
    assert render_normalized(f'<script src="/MathJax.js"></script>{body}') == "Let $x$ be $$y$$\n\\(x\\)"
    assert render_normalized(body) == "Let \\(x\\) be \\[y\\]\n\\(x\\)"


@pytest.mark.parametrize(
    "html",
    [
        '<img class="text-center" alt="A mill">',
        '<img class="formula-one" alt="A car">',
        '<img src="/latex-gloves.jpg" alt="Gloves">',
        '<img alt="$5 off">',
        '<img class="context" alt="image_id=5">',
    ],
)
def test_other_images_give_no_text(html):
    assert render_normalized(f"a {html} b") == "a b"


@pytest.mark.parametrize(
    ("mathml", "tex"),
    [
        ("<msubsup><mi>x</mi><mi>i</mi><mn>12</mn></msubsup>", "x_i^{12}"),
        ("<msup><mrow><mi>a</mi><mo>+</mo><mi>b</mi></mrow><mn>2</mn></msup>", "{a+b}^2"),
        ("<msup><mi>x</mi><mn>2</mn></msup><mn>3</mn>", "x^2 3"),
        (
            "<mroot><mi>x</mi><mn>3</mn></mroot><mo>≤</mo><msqrt><mi>π</mi></msqrt>",
            r"\sqrt[3]{x}\leq\sqrt{\pi}",
        ),
        ("<mi>sin</mi><mo>&ApplyFunction;</mo><mi>x</mi><mtext> if 5%</mtext>", r"\sin x\text{ if 5\%}"),
        ("<munderover><mo>∑</mo><mi>i</mi><mi>n</mi></munderover><mi>i</mi>", r"\sum_i^ni"),
        ("<mover><mi>v</mi><mo>→</mo></mover>", r"\vec{v}"),
        ("<mfenced open='{' close='}'><mn>1</mn><mn>2</mn></mfenced>", r"\{1,2\}"),
        ("<mfrac linethickness=0><mn>4</mn><mn>2</mn></mfrac>", r"{4 \atop 2}"),
        (
            "<mtable><mtr><mtd><mn>1</mn><mtd><mn>2</mn></mtr></mtable>".replace("</mn>", "</mn></mtd>"),
            r"\begin{matrix} 1 & 2 \end{matrix}",
        ),
        ("<mmultiscripts><mi>C</mi><mprescripts/><none/><mn>14</mn></mmultiscripts>", "{}^{14}C"),
        ("<apply><divide/><cn>42</cn><apply><plus/><ci>x</ci><cn>2</cn></apply></apply>", "42/{(x+2)}"),
    ],
)
def test_mathml_without_an_annotation_is_converted(mathml, tex):
    assert render_normalized(f"<math>{mathml}</math>") == f"${tex}$"


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("6 × 10<sup>23</sup> per mol, 10<sup>−3</sup> m<sup>2</sup>", "6 × 10^23 per mol, 10^−3 m^2"),
        ("<i>x</i><sup><i>n</i> + 1</sup> and V<sub>max</sub>", "x^{n + 1} and V_{max}"),
        ("2<sup>2<sup>3</sup></sup>, x<sup>2</sup>3, a<sub>i</sub><sup>2</sup>", "2^{2^3}, x^{2}3, a_i^2"),
        ("SO<sub>4</sub><sup>2-</sup>, Na<sup>+</sup> and <sup>14</sup>C", "SO_4^2-, Na^+ and ^14C"),
        ("five metres<sup>2</sup>, 2<sup>a</sup>, x<sup>th</sup>", "five metres^2, 2^a, xth"),
        ("the 21<sup>st</sup>, XIX<sup>e</sup>, M<sup>me</sup>", "the 21st, XIXe, Mme"),
        ('<p lang="es">la 2<sup>a</sup> vez', "la 2a vez"),
        ('in 1990<sup class="reference"><a href="#n">[3]</a></sup>', "in 1990[3]"),
        ('in 1990<sup id="fnref:3"><a href="#fn:3">3</a></sup>', "in 1990[3]"),
        ('in 1990<a href="#fn3"><sup>3</sup></a>', "in 1990[3]"),
        ("as reported<sup>4,5</sup> before.<sup>6</sup>", "as reported[4,5] before.[6]"),
        ("Acme<sup>®</sup> costs $19<sup>99</sup><sup>*</sup>", "Acme® costs $19.99*"),
        ("2<sup>1</sup>&frasl;<sub>2</sub> cups", "2 1⁄2 cups"),
        ("<p><sub>Photo by the author</sub>", "Photo by the author"),
    ],
)
def test_superscripts_and_subscripts_keep_their_meaning(html, text):
    assert render_normalized(html) == text


@pytest.mark.parametrize("extractor", EXTRACTORS)
@pytest.mark.parametrize("generator", CODE_BLOCKS)
def test_code_keeps_its_lines_and_indentation_and_loses_line_numbers(generator, extractor):
    assert render_normalized(CODE_BLOCKS[generator]) == CODE
    assert f"\n{CODE}\n" in extract_in_article(CODE_BLOCKS[generator], extractor)


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<pre><div>a</div><div><br></div><div>b</div></pre>", "a\n\nb"),
        ("<pre>seq 2</pre><pre>1\n2</pre>", "seq 2\n1\n2"),
        ("<table><tr><td>1<td><code>ls</code><tr><td>2<td><code>cd</code></table>", "1 | ls\n2 | cd"),
        ("<p>Call <code>run(a,\n   b)</code> now", "Call run(a, b) now"),
    ],
)
def test_blank_lines_numeric_output_and_inline_code_are_unchanged(html, text):
    assert render_normalized(html) == text


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ('<ol class="arabic" start="4"><li><p>a</p><p>b</p><li><p>c</ol>', "4. a\nb\n5. c"),
        ("<ol reversed><li>a<li>b<li value=9>c<li>d</ol>", "4. a\n3. b\n9. c\n8. d"),
        ("<ol type=I start=4><li>a<ol style='list-style-type: lower-alpha'><li>b</ol></ol>", "IV. a\na. b"),
        ("<ol><li>1. a<li>2) b<li>3.5 kg<li>4</ol>", "1. a\n2) b\n3. 3.5 kg\n4. 4"),
        ("<ol><li><pre>  a</pre></ol>", "1.\n  a"),
        ('<ol class="breadcrumb"><li>a</ol><ol style="list-style: none"><li>b</ol>', "a\nb"),
        ('<div id="breadcrumbs"><ol><li>a</ol></div>', "a"),
        ('<ol class="post-list"><li><a href="/1">a</a> b<li><h3>c</h3></ol>', "a b\nc"),
        ('<ol class="x1"><li><h2><a href="/1">a</a></h2><p>b<li><article>c</article></ol>', "a\nb\nc"),
        ('<ol class="products"><li><div>a</div><li><div>b</div></ol>', "a\nb"),
        ('<ol class="postList"><li><b>a</b> b<li>c</ol>', "1. a b\n2. c"),
        ('<ol class="steps"><li><h3><a href="#a">a</a></h3><li><h3>b</h3></ol>', "1. a\n2. b"),
        ('<ol><li class="comment">a</ol><nav><ol><li>b</ol></nav>', "a\nb"),
    ],
)
def test_ordered_lists_have_the_numbers_that_a_browser_shows(html, text):
    assert render_normalized(html) == text


@pytest.mark.parametrize("extractor", EXTRACTORS)
def test_list_numbers_reach_the_extracted_text(extractor):
    text = extract_in_article(
        "<ol><li>Lower the rod into the water.<li>Read the scale twice.</ol>", extractor
    )
    assert "\n1. Lower the rod into the water.\n2. Read the scale twice.\n" in text


@pytest.mark.parametrize(
    ("rows", "text"),
    [
        (
            "<tr><th rowspan=2>Site<th colspan=2>Depth<th rowspan=2>By<tr><th>May<th>June<tr><td>A<td>1<td>2",
            "Site | Depth | | By\nSite | May | June | By\nA | 1 | 2",
        ),
        ("<tr><td>a<td rowspan=0>b<td>c<tr><td>d<td>e<tbody><tr><td>f<td>g", "a | b | c\nd | b | e\nf | g"),
        ("<tr><td colspan=2 rowspan=2>a<td>b<tr><td>c<tr><td colspan=1000>d", "a | b\na | c\nd"),
        ("<tr><th>Site<th>Gear<tr><td>Weir<td><ul><li>rod<li>net</ul>", "Site | Gear\nWeir | rod; net"),
        ("<tr><th>Name<th>Use<tr><td><p>x</p><td><p>One.</p><p>Two.</p>", "Name | Use\nx | One. Two."),
        ("<tr><td>a<td>b<div>c</div><tr><td>d<td>e<br><br>f<tr><td>g<td>h", "a | b c\nd | e f\ng | h"),
    ],
)
def test_table_values_stay_under_their_headers(rows, text):
    assert render_normalized(f"<table>{rows}</table>") == text


def test_spans_cannot_multiply_the_size_of_a_table():
    document = parse_html(b"<table>" + b"<tr><td rowspan=999 colspan=999>a" * 1000, None)
    normalize_document(document)
    assert len(document.select("td")) < 25_000


@pytest.mark.parametrize("extractor", EXTRACTORS)
@pytest.mark.parametrize(
    "fragment",
    [
        "<ul><li><div>How deep is the stream</div><div>answer below</div></ul>",
        "<blockquote><div>How deep is the stream</div><div>answer below</div></blockquote>",
        "<dl><dt>Question<dd><div>How deep is the stream</div>answer below</dl>",
        "<div>How deep is the stream<div>answer below</div></div>",
        '<p><span style="display:block">How deep is the stream</span>answer below</p>',
    ],
)
def test_adjacent_blocks_are_not_joined(fragment, extractor):
    assert "stream answer" in " ".join(extract_in_article(fragment, extractor).split())


@pytest.mark.parametrize("extractor", EXTRACTORS)
@pytest.mark.parametrize(
    "template",
    [
        "<time>{}</time>",
        "<label>{}</label>",
        '<span class="byline author">{}</span>',
        '<a class="mention user" href="/u">{}</a>',
        '<em><span class="share-date">{}</span></em>',
        '<button class="glossary-term">{}</button>',
    ],
)
def test_inline_elements_stay_in_their_sentence(template, extractor):
    sentence = "The survey was led by {} until the end of the term."
    text = extract_in_article(f"<p>{sentence.format(template.format('Ann Lee'))}</p>", extractor)
    assert sentence.format("Ann Lee") in text


@pytest.mark.parametrize(
    "template",
    [
        "<p hidden>{}</p>",
        '<div style="position:absolute; left:-9999px"><a href="http://a.example">{}</a></div>',
        '<div style="overflow: hidden; height: 0px; width: 0px">{}</div>',
        '<div style="visibility: hidden">{}</div>',
        '<button>Send</button><div class="wpcf7-success" style="display: none">{}</div>',
    ],
)
def test_hidden_spam_and_status_messages_are_removed(template):
    assert render_normalized(f"<p>a</p>{template.format('secret')}<p>b").replace("Send\n", "") == "a\nb"


@pytest.mark.parametrize(
    "template",
    [
        '<div role="tabpanel" hidden>{}</div>',
        '<div class="tab-content"><div style="display:none">{}</div></div>',
        '<h3><button aria-expanded="false"></button></h3><div hidden>{}</div>',
        '<div hidden="until-found">{}</div>',
        '<span id="more" style="display:none">{}</span>',
        '<div id="page" style="display:none"><h1>{}</h1></div>',
        '<div style="height:0; overflow:hidden; padding-bottom:50%">{}</div>',
        '<body style="visibility:hidden">{}',
    ],
)
def test_tabs_accordions_and_pages_that_a_script_shows_are_kept(template):
    assert render_normalized(template.format("content")) == "content"


@pytest.mark.parametrize(
    ("desktop_class", "mobile_class"),
    [("hidden md:block", "md:hidden"), ("hidden-xs", "visible-xs"), ("hide-on-mobile", "intro--mobile")],
)
def test_a_mobile_copy_is_removed_only_if_the_text_is_repeated(desktop_class, mobile_class):
    text = "The stream is deepest at the weir."
    mobile = f'<div class="{mobile_class}"><p>{text}</p></div>'
    assert render_normalized(f'{mobile}<div class="{desktop_class}"><p>{text}</p></div>') == text
    assert render_normalized(f'<div class="{desktop_class}">Other</div>{mobile}') == f"Other\n{text}"


TAGS = "sup sub math mfrac mmultiscripts apply annotation table tr td th ol li pre code br div span p a title"
ATTRIBUTES = [
    "",
    "hidden",
    "class='math gutter'",
    "class='katex code line'",
    "rowspan=2 colspan=2",
    "data-tex=x",
]
FRAGMENTS = [f"<{tag} {attribute}>" for tag in TAGS.split() for attribute in ATTRIBUTES]
FRAGMENTS += [f"</{tag}>" for tag in TAGS.split()] * 2
FRAGMENTS += ["1", "word", " ", "\n  ", "$", "\\(", "<script type=math/tex>x</script>", "<img alt=$x$>"] * 10


@settings(max_examples=300)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join))
def test_the_text_before_malformed_markup_is_kept(html):
    assert render_normalized(f"<html class=a><p>first</p>{html}").startswith("first")


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<h2>{{ item.title }}</h2><p>Price: <b>{{item.price | currency}}</b><p>Open daily", "Open daily"),
        ("<div ng-app><p>You have {{count}} items in your shopping basket.</div>", ""),
        ('<ul><li v-for="a in b">Delivered by the seller within {{ a.days }} days</ul>', ""),
        ("<p>Write <code>{{ name }}</code>.", "Write {{ name }}."),
        ("<p>The tag {{name}} inserts the name.", "The tag {{name}} inserts the name."),
        ("<table><tr><td>{{name}}<td>The name</table>", "{{name}} | The name"),
        (r"<p>$x^{{ab}}$<p>$\hat {{ab}}$", "$x^{{ab}}$\n$\\hat {{ab}}$"),
    ],
)
def test_unfilled_placeholders_are_removed_but_quoted_ones_stay(html, expected):
    assert render_normalized(html) == expected


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ('<h2>Usage<a href="#usage">¶</a></h2><p>See <a href="#usage">#1</a>', "Usage\nSee #1"),
        ("<body><noscript>Please enable JavaScript.</noscript><noscript>A reply</noscript>", "A reply"),
        ("<table><tr><td><pre>if a:\n  b</pre><td>c<tr><td>d<td>e</table>", "if a:\n  b\nc\nd | e"),
        ("<p><span>$40</span><span>$55</span> <b>US</b><i>$5</i>", "$40 $55 US$5"),
        (
            "<p><span>Москва</span><span>Сервис</span> <b>С</b><i>ССР</i> <b>М</b><i>ир</i>",
            "Москва Сервис СССР Мир",
        ),
        ("<p>a<br>\u3000\u3000<br>b", "a\nb"),
    ],
)
def test_page_controls_are_removed_and_separate_items_stay_separate(html, expected):
    assert render_normalized(html) == expected


@pytest.mark.parametrize("extractor", EXTRACTORS)
def test_code_in_a_table_cell_keeps_its_lines(extractor):
    rows = "<tr><th>Example<th>Output<tr><td><pre>if level:\n    print(level)</pre><td><pre>3</pre>"
    assert "if level:\n    print(level)" in extract_in_article(f"<table>{rows}</table>", extractor)
