"""Replaces formulas by their LaTeX source, between `$` if inline and `$$` if displayed."""

import itertools
import re
import urllib.parse

from turbohtml import Element, Node, Text

from corpus.extraction.normalization import dom
from corpus.extraction.normalization.candidates import KeywordSelector
from corpus.extraction.normalization.mathjax_output import rebuild_mathml
from corpus.extraction.normalization.mathml import convert_mathml

_TEX_ATTRIBUTES = ["data-tex", "data-latex", "data-math", "data-formula"]
_HAS_TEX_ATTRIBUTE = ", ".join(f"[{name}]" for name in _TEX_ATTRIBUTES)
_MATHML_PREFIXES = ["m", "mml", "math", "mathml"]

CUSTOM_TAGS = ["mjx-container", "mjx-math", *(f"{prefix}:math" for prefix in _MATHML_PREFIXES)]
TEX_ATTRIBUTE_SELECTOR = f"span:is({_HAS_TEX_ATTRIBUTE})"
MATHJAX_OUTPUT_SELECTOR = "mjx-math[data-latex]"
# The renderings of <mmultiscripts> do not identify which scripts precede the base.
RENDERED_FORMULA_SELECTOR = "mjx-container:not(:has(mjx-mmultiscripts, [data-mml-node=mmultiscripts]))"
TEX_CONTAINER_SELECTORS = [
    KeywordSelector("span:is(.math, .arithmatex, .math-tex, .katex-eq)"),
    KeywordSelector("div:is(.math, .arithmatex)"),
    KeywordSelector("code:is(.language-math, .math-inline)"),
]
PREFIXED_MATH_SELECTORS = [rf"{prefix}\:math" for prefix in _MATHML_PREFIXES]
IMAGE_SELECTOR = "img:is([class*=tex], [class*=math], .equation, [src*=tex], [alt^='$'], [alt*='\\\\'])"
RENDERER_SELECTOR = "script:is([src*=mathjax i], [src*=katex i], [type*=mathjax])"

# An element that holds several renderings of one formula.
_WRAPPER_SELECTOR = (
    ".katex, .katex-display, .mwe-math-element, mjx-container, .MathJax, .MathJax_Display, .MathJax_SVG, "
    ".MathJax_CHTML"
)
_WRAPPER_TAGS = (
    "span, div:is(.MathJax_Display, [class*=mwe-math], .katex-display), mjx-container, mjx-assistive-mml"
)
_MAX_WRAPPER_CHILDREN = 7
_DISPLAY_SELECTOR = (
    "div, [display=block], [display=true], [mode=display], [type*=display], .display, .katex-display, "
    ".math-display, .mwe-math-fallback-image-display, .ql-img-displayed-equation"
)
_TEX_ANNOTATION_SELECTOR = "annotation[encoding*=tex i]:not([encoding^=text i])"
_EMPTY_MATHML_TAGS = {"none", "mprescripts", "mspace"}
_IMAGE_CLASS_WORDS = {"equation", "formula", "math"}
_TEX_IMAGE_CLASS_WORDS = {"tex", "latex", "mwe"}  # the alt text is TeX even if it is one letter

_RENDERING_SERVICE_URL = re.compile(
    r"(?:latex\.php\?latex=|equation\?tex=)(?P<parameter>[^&]+)"
    r"|(?:tex\.cgi|\.latex|\.image)\?(?P<query>.+)"
)
_TEX_SYNTAX = re.compile(r"\\[A-Za-z]|[\^=]|_\{")
_COMMON_COMMAND = re.compile(  # a backslash alone may be part of a Windows path
    r"\\(?:[a-z]+\{|(?:sum|int|prod|lim|left|cdot|times|[lg]eq?|infty|alpha|beta|theta|pi)(?![a-z]))"
)
_PROSE_WORD = re.compile(r"[^\W\d_]{4}")
_DELIMITED_TEX = re.compile(r"\$\$(.*)\$\$|\\\[(.*)\\\]|\$(.*)\$|\\\((.*)\\\)", re.DOTALL)
_DISPLAY_GROUPS = (1, 2)
# The body excludes further opening delimiters, so unclosed ones take linear time.
_BRACKETED_TEX = re.compile(r"(?<!\\)\\[(\[]((?:[^\\]|\\[^()\[\]])+)\\([)\]])")
_STYLE_WRAPPER = re.compile(r"\{\\(?:display|text)style\b(.*)\}")
_COMMENT = re.compile(r"(?<![\\\d])%.*\n")  # after a digit, it is an unescaped percent sign
_CDATA_MARKER = re.compile(r"%?\s*(?:<!\[CDATA\[|\]\]>)")


def convert_mathjax_script(script: Element) -> None:
    """Replace a MathJax 2 source script, and remove the preview and the rendering that precede it."""
    while (sibling := script.previous_sibling) is not None and _is_mathjax_output(sibling):
        sibling.extract()
    if "mml" in (script.attr("type") or ""):
        container = Element("span")
        container.set_inner_html(script.text)
        _replace_formula(script, convert_mathml(container))
    else:
        _replace_formula(script, _CDATA_MARKER.sub("", script.text))


def convert_tex_attribute(element: Element) -> None:
    """Replace an element that has its TeX source in a data attribute."""
    tex = next(filter(None, map(element.attr, _TEX_ATTRIBUTES)), "")
    if tex not in ("", "true", "false"):  # the same names are used as flags
        _replace_formula(element, tex)


def convert_math_element(math: Element) -> None:
    """Replace MathML by its TeX annotation, or else by a conversion."""
    annotation = math.select_one(_TEX_ANNOTATION_SELECTOR)
    tex = annotation.text if annotation else ""
    alternative_text = math.attr("alttext") or ""
    if not tex.strip() and _TEX_SYNTAX.search(alternative_text):  # it can also be a spoken description
        tex = alternative_text
    _replace_formula(math, tex if tex.strip() else convert_mathml(math))


def convert_prefixed_math_element(math: Element) -> None:
    """Replace MathML whose tags have a namespace prefix, which the parser reads as unknown HTML."""
    for element in math.select("*"):
        local_name = element.tag.rpartition(":")[2]
        # The parser accepts names that the `tag` setter rejects. An <mrow> converts as an unknown tag does.
        element.tag = local_name if dom.is_valid_tag_name(local_name) else "mrow"
        if element.tag in _EMPTY_MATHML_TAGS:  # the parser ignored "/>", so its siblings became its children
            element.insert_before(Element(element.tag))
            element.unwrap()
    convert_math_element(math)


def convert_rendered_formula(container: Element) -> None:
    """Replace a MathJax 3 rendering that has no MathML, by its TeX attribute or else by a conversion."""
    source = container.select_one("[data-mml-node=math][data-latex]")
    tex = (source.attr("data-latex") if source else None) or convert_mathml(rebuild_mathml(container))
    if tex:
        _replace_formula(container, tex)


def convert_formula_image(image: Element) -> None:
    """Replace an image that has TeX in its alt text or in the URL of a rendering service."""
    alternative_text = (image.attr("alt") or "").strip()
    name_words = dom.get_name_words(image)
    url_match = _RENDERING_SERVICE_URL.search(image.attr("src") or "")
    is_in_formula = image.matches(".math, .math > *, .math > p > *")
    is_marked = name_words & _TEX_IMAGE_CLASS_WORDS or is_in_formula
    has_tex = _DELIMITED_TEX.fullmatch(alternative_text) or _COMMON_COMMAND.search(alternative_text)
    has_operator = (url_match or name_words & _IMAGE_CLASS_WORDS) and _TEX_SYNTAX.search(alternative_text)
    if alternative_text and (is_marked or has_tex or has_operator):
        _replace_formula(image, alternative_text)
    elif url_match and url_match["parameter"]:
        _replace_formula(image, urllib.parse.unquote_plus(url_match["parameter"]))
    elif url_match:
        _replace_formula(image, urllib.parse.unquote(url_match["query"]).replace("&space;", " "))


def convert_tex_container(element: Element) -> None:
    """Normalize the delimiters of an element whose text is TeX that a script would render."""
    has_markup = bool(dom.get_child_elements(element))
    text = element.text.strip()
    if has_markup or ("$" in text and not _DELIMITED_TEX.fullmatch(text)):
        convert_tex_delimiters(element)
    elif _DELIMITED_TEX.fullmatch(text) or _TEX_SYNTAX.search(text) or not _PROSE_WORD.search(text):
        is_display = element.matches(f"{_DISPLAY_SELECTOR}, pre > *")
        element.text = _format_formula(text, is_display)


def convert_tex_delimiters(root: Node) -> None:
    r"""Replace `\(...\)` and `\[...\]` by dollar delimiters in the text under `root`, except in code."""

    def format_match(match: re.Match[str]) -> str:
        return _format_formula(match[1], is_display=match[2] == "]")

    for node in root.descendants:
        if isinstance(node, Text) and "\\" in node.data and not node.closest("pre, code, script"):
            node.data = _BRACKETED_TEX.sub(format_match, node.data)


def _is_mathjax_output(node: Node) -> bool:
    if isinstance(node, Text):
        previous_node = node.previous_sibling
        return (
            node.data.isspace() and isinstance(previous_node, Element) and _is_mathjax_output(previous_node)
        )
    return isinstance(node, Element) and node.matches("[class^=MathJax], [class*=' MathJax'], [class*=MJXc]")


def _may_be_wrapper(node: Node) -> bool:
    """Return whether `node` can hold only renderings. Pages also give wrappers' class names to prose."""
    if not isinstance(node, Element) or len(node) > _MAX_WRAPPER_CHILDREN or not node.matches(_WRAPPER_TAGS):
        return False
    return not any(map(dom.is_visible_text, node.children))


def _replace_formula(element: Element, tex: str) -> None:
    """Replace `element`, together with any other rendering of the same formula, by `tex`."""
    is_display = element.matches(_DISPLAY_SELECTOR)
    for ancestor in list(itertools.takewhile(_may_be_wrapper, element.ancestors)):
        if isinstance(ancestor, Element) and ancestor.matches(_WRAPPER_SELECTOR):
            element = ancestor
            is_display = is_display or element.matches(_DISPLAY_SELECTOR)
    formula = _format_formula(tex, is_display)
    dom.replace_with_text(element, f" {formula} " if is_display else formula)


def _format_formula(tex: str, is_display: bool) -> str:
    """Return `tex` on one line between dollar signs. Its own delimiters, if any, override `is_display`."""
    tex = " ".join(_COMMENT.sub("", tex).split())
    if match := _DELIMITED_TEX.fullmatch(tex):
        is_display = match.lastindex in _DISPLAY_GROUPS
        tex = match[match.lastindex or 0]
    if (match := _STYLE_WRAPPER.fullmatch(tex)) and _has_balanced_braces(match[1]):
        tex = match[1]
    tex = tex.strip()
    if tex.endswith("\\") and not tex.endswith("\\\\"):
        tex += " "  # a control space, which would otherwise escape the closing delimiter
    delimiter = "$$" if is_display else "$"
    return f"{delimiter}{tex}{delimiter}" if tex else ""


def _has_balanced_braces(tex: str) -> bool:
    depth = 0
    for token in re.findall(r"\\.|[{}]", tex):
        depth += (token == "{") - (token == "}")
        if depth < 0:
            return False
    return depth == 0
