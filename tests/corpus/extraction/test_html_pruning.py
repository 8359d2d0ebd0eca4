import random
import re
from pathlib import Path

import pytest
import turbohtml

from corpus.extraction.html_parser import parse_html
from corpus.extraction.html_pruning import READ_ATTRIBUTES, prune_html
from corpus.extraction.normalization import candidates, formulas, rules

# Fragments that change the tokenizer's state, for random pages.
FRAGMENTS = [
    *["<script>", "</script>", "<SCRIPT ", "</script ", "</scripts>", "<script/>", "<style>", "</style>"],
    *["<title>", "</title>", "<textarea>", "</textarea>", "</textarex>", "<textarex>", "<xmp>", "</xmp>"],
    *["<iframe>", "</iframe>", "<noscript>", "<plaintext>", "<svg>", "</svg>", "<svg/>", "<math>", "</math>"],
    *["<svg x=a/>", "<foreignObject>", "<!--", "-->", "--!>", "<!-->", "<![CDATA[", "]]>", "<?", "<!", "</"],
    *["<p", "<p>", "<div ", "</div ", "<table>", "<template>", " class=", " data-x", " data-x=", " width="],
    *['"', '"', "'", "=", "<", ">", ">", "/", "-", " ", "\n", "a", "b", "\0"],
    *[" hidden", " id=", " alt", " class=math", ' class="a Sup"', " style='top:-1'", "<m:math", "<span"],
]


def describe_read_content(html):
    """Return each node of the tree, without the content that pruning may remove."""
    nodes = []
    for node in turbohtml.parse(html.decode()).descendants:
        depth = len(list(node.ancestors))
        if isinstance(node, turbohtml.Element):
            names = [name for name in node.attrs if name in READ_ATTRIBUTES]
            nodes.append((depth, node.tag, [(name, node.attr(name)) for name in names]))
        elif isinstance(node, turbohtml.Comment):
            nodes.append((depth, "comment"))
        elif isinstance(node, turbohtml.Text) and not node.closest("script, style"):
            nodes.append((depth, node.data))
    return nodes


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        (b"<script src=a.js>if (a < b) c('<p>')</SCRIPT >x", b"<script src=a.js></SCRIPT >x"),
        (b"<style>p > a {}</style><!-- <p>a</p> -->x", b"<style></style><!---->x"),
        (b'<img data-src="a>b" alt="c" width=3>', b'<img  alt="c" >'),
        (b'<link href=a><img src="data:a"><img src="data.png">', b'<link ><img ><img src="data.png">'),
        (b'<svg><path d="M 0 0"/></svg><style>a</style>x', b"<svg><path /></svg><style></style>x"),
        (b"<script/>a</script><p aria-label=a v-if=b>", b"<script/></script><p  v-if=b>"),
        (b'<p class="mobile"id=a><m:math/><p hidden>', b'<p class="mobile" _ id=a><m:math _ /><p hidden _ >'),
    ],
)
def test_unread_content_is_removed(html, expected):
    assert prune_html(html).html == expected


@pytest.mark.parametrize(
    "html",
    [
        b"",
        b'<script type="math/tex">x^2</script><script type=application/LD+JSON>{}</script>',
        b'<span data-tex="x" class="a" href="b">c</span>',
        b"<textarea><script>a</script></textarea><p alt='<style>a</style>'>b",
        b"<script>an unclosed script",
        "<p>七<script>a</script>".encode("iso-2022-jp"),
        "<script>a</script>".encode("utf-16"),
    ],
)
def test_read_content_is_unchanged(html):
    assert prune_html(html).html == html


def test_pruning_preserves_the_tree_of_random_markup():
    generator = random.Random(0)
    pruned_count = 0
    for _ in range(30_000):
        html = "".join(generator.choices(FRAGMENTS, k=generator.randint(1, 16))).encode()
        pruned_html = prune_html(html).html
        if pruned_html != html:
            pruned_count += 1
            assert describe_read_content(pruned_html) == describe_read_content(html), html
    assert pruned_count > 1000


def test_attributes_in_normalization_source_are_read_attributes():
    source = "".join(path.read_text() for path in Path(rules.__file__).parent.glob("*.py"))
    call_names = re.findall(r"""(?:\.attr\(|parse_integer_attribute\(\w+, )["']([\w-]+)""", source)
    selector_names = re.findall(r"\[((?:data|aria)-[\w-]+|[\w-]+(?=[*^|$~]?=))", source)
    assert len(call_names) > 20 and len(selector_names) > 20
    assert {*call_names, *selector_names} - set(READ_ATTRIBUTES) == set()


def test_candidates_include_every_match_in_random_markup():
    selectors = [selector for rule in rules.RULES for selector in rule.selectors]
    selectors = [selector for selector in selectors if isinstance(selector, candidates.KeywordSelector)]
    words = re.findall(r"[\w:-]+", " ".join(selectors))
    tags = ["div", "span", "a", "p", "section", "code", "body", "b", "script", *formulas.CUSTOM_TAGS[:3]]
    generator = random.Random(0)

    def create_tag():
        value = generator.choice(["", " ", "a ", ": -"]).join(generator.choices(words, k=2))
        value = generator.choice([value, value, value.upper(), value.replace("e", "&#101;")])
        name = generator.choice(["class", "CLASS", "style", "style", "hidden", "id"])
        return f'<{generator.choice(tags)} {name}="{value}"{generator.choice(["", " aria-hidden", " =a"])}>'

    matched_selectors = set()
    for _ in range(5000):
        html = "".join(create_tag() for _ in range(4)) + generator.choice(FRAGMENTS) + create_tag()
        document = parse_html(html.encode(), "utf-8")
        index = candidates.CandidateIndex(document)
        for selector in selectors:
            assert index.select_elements(selector) == document.select(selector), html
        matched_selectors.update(filter(document.select_one, selectors))
        if any(document.iter_elements(formulas.CUSTOM_TAGS)):
            assert index.may_contain_tag(formulas.CUSTOM_TAGS), html
    assert matched_selectors == set(selectors)
