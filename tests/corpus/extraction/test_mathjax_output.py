"""The fragments imitate MathJax 3's HTML and SVG output, without assistive MathML."""

import pytest

from corpus.extraction.html_parser import parse_html
from corpus.extraction.normalization.rules import normalize_document


def build_html(tag, *children):
    """Return an <mjx-...> element. A child of one character becomes a token that draws it."""
    return f"<mjx-{tag}>" + "".join(map(build_html_operand, children)) + f"</mjx-{tag}>"


def build_html_operand(child):
    if len(child) > 1:
        return child
    return f'<mjx-mi><mjx-c class="mjx-c{ord(child):X} TEX-I"></mjx-c></mjx-mi>'


def build_svg(tag, *children):
    return f'<g data-mml-node="{tag}">{"".join(children)}</g>'


def build_svg_token(character, height=0):
    return f'<g data-mml-node="mi" transform="translate(9.5,{height})"><use data-c="{ord(character):X}"/></g>'


def normalize_formula(rendering):
    html = f'<p><mjx-container class="MathJax">{rendering}</mjx-container>'
    document = parse_html(html.encode(), "utf-8")
    normalize_document(document)
    return document.text


LIMITS = build_html("munder", build_html("base", "∑"), build_html("under", "𝑖"))
RADICAL = build_html("sqrt", build_html("surd", "√"), build_html("box", "𝑥", "𝑦"))


@pytest.mark.parametrize(
    ("rendering", "expected"),
    [
        (build_html("msubsup", "𝑥", build_html("script", "2", build_html("spacer"), "𝑖")), "$x_i^2$"),
        (
            build_html("mfrac", build_html("frac", build_html("num", "1"), build_html("den", "𝑛"))),
            r"$\frac{1}{n}$",
        ),
        (build_html("munderover", build_html("over", "𝑛"), build_html("box", LIMITS)), r"$\sum_i^n$"),
        (build_html("mover", build_html("over", "^"), build_html("base", "𝑥")), r"$\hat{x}$"),
        (build_html("msqrt", RADICAL), r"$\sqrt{xy}$"),
        (build_html("mroot", build_html("root", "3"), RADICAL), r"$\sqrt[3]{xy}$"),
        (build_html("TeXAtom", "ℎ", "∈", "ℝ"), r"$h\in\mathbb{R}$"),
        ('<mjx-mi><mjx-c class="mjx-cD800"></mjx-c><mjx-c class="mjx-cFFFFFF"></mjx-c></mjx-mi>', ""),
    ],
)
def test_html_output_becomes_latex(rendering, expected):
    assert normalize_formula(build_html("math", rendering)) == expected


@pytest.mark.parametrize(
    ("tag", "operands", "expected"),
    [
        ("msubsup", [("𝑥", 0), ("2", 400), ("𝑖", -200)], "$x_i^2$"),
        ("munderover", [("∑", 0), ("𝑖", -900), ("𝑛", 900)], r"$\sum_i^n$"),
        ("mroot", [("𝑥", 0), ("3", 200), ("√", 0)], r"$\sqrt[3]{x}$"),
        ("mfrac", [("𝑛", 400), ("𝑘", -400)], r"${n \atop k}$"),
    ],
)
def test_svg_output_becomes_latex(tag, operands, expected):
    element = build_svg(tag, *(build_svg_token(*operand) for operand in operands))
    assert normalize_formula(f"<svg><g>{build_svg('math', element)}</g></svg>") == expected


def test_a_vertical_offset_with_thousands_of_digits_is_compared():
    scripts = [build_svg_token("𝑖", "-" + "9" * 5000), build_svg_token("2", 400)]
    element = build_svg("msubsup", build_svg_token("𝑥"), *scripts)
    assert normalize_formula(f"<svg><g>{build_svg('math', element)}</g></svg>") == "$x_i^2$"
