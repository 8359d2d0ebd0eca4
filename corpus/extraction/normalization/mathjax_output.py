"""Rebuilds MathML from the HTML or SVG that MathJax 3 renders, for pages that contain no other source.

Both outputs have one element for each MathML element, inside wrappers for layout, and name each glyph by its
code point. Scripts and limits are in visual order.
"""

import re
import sys
import unicodedata
from collections.abc import Iterator

from turbohtml import Element, Text

from corpus.extraction.normalization import dom

_TOKEN_TAGS = {"mi", "mn", "mo", "ms", "mtext"}
_HTML_WRAPPER_TAGS = {"mark", "mid"}  # the others do not start with "m"
_HTML_LIMITS_SELECTOR = "mjx-munderover > mjx-box > mjx-munder"  # a wrapper, despite its tag
_LABELS_SELECTOR = "mjx-labels, [data-labels]"  # equation numbers
_GLYPH_CLASS = re.compile(r"\bmjx-c([0-9A-F]{1,6})\b")
_CODE_POINT = re.compile(r"[0-9A-F]{1,6}")
_VERTICAL_OFFSET = re.compile(r"translate\([^,)]*, ?(-?\d{1,9})")  # int() limits the digit count
# The bracket that each top or left piece of a stretched SVG bracket belongs to.
_BRACKETS_BY_PIECE = dict(zip("⎛⎞⎡⎤⎧⎫", "()[]{}", strict=True))
_FONT_NAMES = {"DOUBLE-STRUCK": "double-struck", "SCRIPT": "script", "FRAKTUR": "fraktur", "BOLD": "bold"}


def rebuild_mathml(container: Element) -> Element:
    """Return the MathML of the formula in an <mjx-container>."""
    return Element("mrow", children=[_rebuild_element(child) for child in _iter_operands(container)])


def _get_mathml_tag(element: Element) -> str | None:
    """Return the tag of the MathML element that `element` renders, or None if it is a wrapper."""
    tag = (element.attr("data-mml-node") or element.tag.partition("mjx-")[2]).lower()
    if tag == "texatom":
        return "mrow"
    is_mathml_tag = tag.isalpha() and tag.startswith("m") and tag not in _HTML_WRAPPER_TAGS
    return tag if is_mathml_tag else None


def _iter_operands(element: Element) -> Iterator[Element]:
    """Yield the nearest descendants of `element` that render MathML elements."""
    for child in dom.get_child_elements(element):
        is_limits_wrapper = child.matches(_HTML_LIMITS_SELECTOR)
        if _get_mathml_tag(child) and not is_limits_wrapper:
            yield child
        elif not child.matches(_LABELS_SELECTOR):
            yield from _iter_operands(child)


def _rebuild_element(element: Element) -> Element:
    tag = _get_mathml_tag(element) or "mrow"
    if tag in _TOKEN_TAGS:
        return _rebuild_token(element, tag)
    operands = _order_operands(element, tag, list(_iter_operands(element)))
    children = [_rebuild_element(operand) for operand in operands]
    if tag == "mroot" and len(children) > 2:
        children = [Element("mrow", children=children[:-1]), children[-1]]
    if tag == "mfrac" and not _has_fraction_bar(element):
        return Element(tag, {"linethickness": "0"}, children)
    return Element(tag, children=children)


def _order_operands(element: Element, tag: str, operands: list[Element]) -> list[Element]:
    """Return `operands` in MathML's order, without the radical sign of a root."""
    is_svg = element.tag == "g"
    has_html_limit_above = not is_svg and any(
        child.tag == "mjx-over" for child in dom.get_child_elements(element)
    )
    match tag, operands:
        case "msqrt", _:
            return operands[:-1] if is_svg else operands[1:]
        case "mroot", [degree, _, *radicand] if not is_svg:
            return [*radicand, degree]
        case "mroot", _:
            return operands[:-1]
        case (("mover" | "munderover"), [limit, *others]) if has_html_limit_above:
            return [*others, limit]
        case (("msubsup" | "munderover"), [base, first, second]):
            is_first_lower = is_svg and _get_vertical_offset(first) < _get_vertical_offset(second)
            return operands if is_first_lower else [base, second, first]
    return operands


def _has_fraction_bar(fraction: Element) -> bool:
    """Return False for a stack without a bar, such as a binomial coefficient."""
    return any(child.matches("rect, mjx-frac:not([atop])") for child in dom.get_child_elements(fraction))


def _get_vertical_offset(element: Element) -> int:
    match = _VERTICAL_OFFSET.search(element.attr("transform") or "")
    return int(match[1]) if match else 0


def _rebuild_token(element: Element, tag: str) -> Element:
    """Return the token of `element`, with letters such as "𝑥" and "ℝ" as plain letters in a font."""
    text = "".join(map(_read_glyph, element.select("*")))
    text = _BRACKETS_BY_PIECE.get(text[:1], text)
    first_name = unicodedata.name(text[0], "") if text else ""
    fonts = [font for word, font in _FONT_NAMES.items() if word in first_name.split()]
    letters = (unicodedata.normalize("NFKC", glyph) if glyph.isalnum() else glyph for glyph in text)
    return Element(tag, {"mathvariant": fonts[0]} if fonts else None, [Text("".join(letters))])


def _read_glyph(element: Element) -> str:
    """Return the characters that `element` itself draws."""
    class_match = _GLYPH_CLASS.search(element.attr("class") or "")
    digits = class_match[1] if class_match else element.attr("data-c") or ""
    if not _CODE_POINT.fullmatch(digits):
        return element.text if element.tag in ("mjx-c", "mjx-utext", "text") else ""
    character = chr(min(int(digits, 16), sys.maxunicode))
    return character if unicodedata.category(character) not in ("Cs", "Cn", "Cc") else ""
