"""Writes the inline formatting that changes a text's meaning: strikethrough, overlines and CSS scripts."""

import re

from turbohtml import Element, Text

from corpus.extraction.normalization import dom, superscripts
from corpus.extraction.normalization.candidates import KeywordSelector

STRIKETHROUGH_SELECTORS = ["del", "s", "strike"]
STYLED_SPAN_SELECTOR = KeywordSelector(
    "span[style]:is([style*=vertical-align][style*=su], [style*=line-through], [style*=overline], "
    "[style*=border-top])"
)

MAX_STRIKETHROUGH_LENGTH = 500  # longer text is usually inside an unclosed tag
MAX_OVERLINE_LENGTH = 20

_STRIKETHROUGH_DELIMITER = "~~"
_MARKED_ATTRIBUTE = "data-strikethrough"  # prevents a second pair of delimiters in nested elements
_COMBINING_OVERLINE = "\u0305"
_SCRIPT_STYLE = re.compile(r"vertical-align\s*:\s*(sup|sub)")
_DECORATION_STYLE = re.compile(r"text-decoration(?:-line)?\s*:[^;]*(line-through|overline)")


def convert_styled_span(span: Element) -> None:
    """Convert a <span> whose inline style makes it a script, a radicand, overlined or struck through."""
    style = span.attr("style") or ""
    decoration = match[1] if (match := _DECORATION_STYLE.search(style)) else None
    has_overline = decoration == "overline" or "border-top" in style
    if match := _SCRIPT_STYLE.search(style):
        superscripts.convert_script_span(span, match[1])
    elif decoration == "line-through":
        mark_strikethrough(span)
    elif has_overline and dom.find_first_text(span.previous_siblings).rstrip().endswith(("√", "∛", "∜")):
        dom.parenthesize_expression(span)
    elif decoration == "overline" and len(span.text) <= MAX_OVERLINE_LENGTH:
        for node in _get_visible_text_nodes(span):
            node.data = re.sub(r"\w", rf"\g<0>{_COMBINING_OVERLINE}", node.data)


def mark_strikethrough(element: Element) -> None:
    """Put struck text between `~~`, as in Markdown, and separate it from its replacement."""
    text = element.text
    is_marked = _STRIKETHROUGH_DELIMITER in text or element.closest(f"[{_MARKED_ATTRIBUTE}]")
    if is_marked or len(text) > MAX_STRIKETHROUGH_LENGTH or not any(map(str.isalnum, text)):
        return
    nodes = _get_visible_text_nodes(element)
    has_blocks = element.select_one(f"br, td, {dom.BLOCK_SELECTOR}")
    for first, last in zip(nodes, nodes, strict=True) if has_blocks else [(nodes[0], nodes[-1])]:
        start = len(first.data) - len(first.data.lstrip())
        first.data = first.data[:start] + _STRIKETHROUGH_DELIMITER + first.data[start:]
        end = len(last.data.rstrip())
        last.data = last.data[:end] + _STRIKETHROUGH_DELIMITER + last.data[end:]
    next_character = dom.find_first_text(element.next_siblings)[:1]
    is_word_part = text.isalpha() and dom.find_first_text(element.previous_siblings)[-1:].isalpha()
    precedes_replacement = next_character.isalnum() or next_character in ("$", "€", "£")
    if precedes_replacement and not is_word_part and not element.closest("pre"):
        element.insert_after(Text(" "))
    element.tag = "span"  # trafilatura deletes <del>, <s> and <strike>
    element.attrs[_MARKED_ATTRIBUTE] = ""


def _get_visible_text_nodes(element: Element) -> list[Text]:
    return [node for node in element.descendants if isinstance(node, Text) and node.data.strip()]
