"""Tree operations that several normalization rules share."""

import functools
import itertools
import re
from collections.abc import Iterable

from turbohtml import Element, Node, Text

BLOCK_SELECTOR = "p, div, ul, ol, li, dl, dt, dd, h1, h2, h3, h4, h5, h6, blockquote, section, figure"

_MAX_SKIPPED_NODES = 8  # bounds each search, so that a page of empty elements takes linear time
_LEADING_INTEGER = re.compile(r"\s*([-+]?[0-9]{1,9})")
_OPERAND = re.compile(r"[\d.,]*|[^\W\d]|\([^()]*\)")
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_TAG_NAME = re.compile(r"[A-Za-z][A-Za-z0-9._-]*")


def is_valid_tag_name(name: str) -> bool:
    """Return whether `name` is an ASCII XML name without a prefix, which turbohtml and lxml both accept."""
    return _TAG_NAME.fullmatch(name) is not None


def get_name_words(element: Element) -> frozenset[str]:
    """Return the lowercase words of the class, id and role, split at punctuation and camelCase boundaries."""
    return _split_names(f"{element.attr('class', '')} {element.attr('id', '')} {element.attr('role', '')}")


@functools.lru_cache(maxsize=256)
def _split_names(names: str) -> frozenset[str]:
    return frozenset(" ".join(_NAME_WORD.findall(names)).lower().split())


def get_collapsed_text(node: Node) -> str:
    """Return the text of `node` with each run of whitespace as one space, and none at the ends."""
    return " ".join(node.text.split())


def is_visible_text(node: Node | None) -> bool:
    """Return whether `node` is a text node that is not only whitespace."""
    return isinstance(node, Text) and bool(node.data.strip())


def replace_with_text(element: Element, text: str) -> None:
    """Replace `element` by `text`, unless another rule has already detached it."""
    if element.parent is not None:
        element.replace_with(Text(text))


def parenthesize_expression(element: Element) -> None:
    """Put the content of `element` in parentheses, unless it is one operand."""
    if not _OPERAND.fullmatch(element.text.strip()):
        element.insert(0, Text("("))
        element.append(Text(")"))


def find_first_element(nodes: Iterable[Node]) -> Element | None:
    """Return the first element among the first few `nodes`."""
    for node in itertools.islice(nodes, _MAX_SKIPPED_NODES):
        if isinstance(node, Element):
            return node
    return None


def find_first_text(nodes: Iterable[Node]) -> str:
    """Return the text of the first node that has any, among the first few `nodes`."""
    nearest_nodes = itertools.islice(nodes, _MAX_SKIPPED_NODES)
    return next(filter(None, (node.text for node in nearest_nodes if isinstance(node, Element | Text))), "")


def find_adjacent_elements(element: Element) -> list[Element]:
    """Return the previous and the next sibling element, where they exist."""
    siblings = [find_first_element(element.previous_siblings), find_first_element(element.next_siblings)]
    return [sibling for sibling in siblings if sibling is not None]


def get_child_elements(element: Element) -> list[Element]:
    return [child for child in element.children if isinstance(child, Element)]


def parse_integer_attribute(element: Element, name: str, default: int) -> int:
    """Return the leading integer of attribute `name` as a browser reads it, or `default`."""
    value = element.attr(name)
    match = _LEADING_INTEGER.match(value) if value else None
    return int(match[1]) if match else default
