"""Writes the numbers of ordered lists into their items."""

import re
import string

from turbohtml import Element, Text

from corpus.extraction.normalization import dom

# Lists with these names are page structure, and a style sheet hides their numbers.
_UNNUMBERED_NAME_WORDS = {
    "breadcrumb", "breadcrumbs", "bullets", "carousel", "children", "comment", "commentlist", "comments",
    "menu", "nav", "navigation", "navlist", "pagination", "slides", "tabs", "unstyled",
}  # fmt: skip
# These name feeds of links or cards, but also the ordinary lists inside a post.
_FEED_NAME_WORDS = {
    "archive", "archives", "article", "articles", "blog", "cards", "entries", "feed", "grid", "latest",
    "message", "messages", "news", "post", "postlist", "posts", "product", "products", "recent", "related",
    "replies", "reply", "result", "results", "stories", "threads", "timeline", "topics",
}  # fmt: skip
_CARD_SELECTOR = "article, time, :is(h1, h2, h3, h4) a[href]:not([href^='#']), a[href] :is(h1, h2, h3, h4)"
_UNNUMBERED_SELECTOR = (
    "nav *, pre *, [class*=readcrumb] > *, [id*=readcrumb] > *, .list-none, [style*=list-style][style*=none]"
)
_TYPES_BY_STYLE = {
    "lower-alpha": "a", "lower-latin": "a", "upper-alpha": "A", "upper-latin": "A", "lower-roman": "i",
    "upper-roman": "I", "loweralpha": "a", "upperalpha": "A", "lowerroman": "i", "upperroman": "I",
}  # fmt: skip
_ROMAN_NUMERALS = {
    "m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40, "x": 10, "ix": 9,
    "v": 5, "iv": 4, "i": 1,
}  # fmt: skip
_MAX_ROMAN_NUMBER = 3999
_WRITTEN_MARKER = re.compile(r"\(?(\w+)[.):](?!\d)")


def insert_item_numbers(ordered_list: Element) -> None:
    """Prefix each item's text with its marker, following `start`, `reversed`, `type` and `value`."""
    items = [child for child in dom.get_child_elements(ordered_list) if child.tag == "li"]
    if not items or _is_unnumbered(ordered_list) or _is_unnumbered(items[0]) or _is_feed(ordered_list, items):
        return
    step = 1 if ordered_list.attr("reversed") is None else -1
    number = dom.parse_integer_attribute(ordered_list, "start", 1 if step > 0 else len(items))
    marker_type = _get_marker_type(ordered_list)
    markers = {}
    for item in items:
        number = dom.parse_integer_attribute(item, "value", number)
        markers[item] = _format_number(number, marker_type)
        number += step
    # In a minority of the items, a leading number that equals the marker is a coincidence.
    numbered_items = {item for item, marker in markers.items() if _has_separate_number(item, marker)}
    has_own_numbers = 2 * len(numbered_items) > len(items)
    for item, marker in markers.items():
        if not (has_own_numbers and item in numbered_items):
            _insert_marker(item, marker)


def _has_separate_number(item: Element, marker: str) -> bool:
    """Return whether the first text node of `item` is `marker`, and more text follows it."""
    texts = iter(item.stripped_strings)
    return next(texts, None) == marker and next(texts, None) is not None


def _is_unnumbered(element: Element) -> bool:
    return element.matches(_UNNUMBERED_SELECTOR) or bool(dom.get_name_words(element) & _UNNUMBERED_NAME_WORDS)


def _is_feed(ordered_list: Element, items: list[Element]) -> bool:
    """Return whether the list lays out posts or products, rather than numbering steps or statements."""
    if ordered_list.attr("class") and all(item.select_one(_CARD_SELECTOR) for item in items):
        return True
    name_words = dom.get_name_words(ordered_list) | dom.get_name_words(items[0])
    return bool(name_words & _FEED_NAME_WORDS) and not any(map(_starts_with_prose, items))


def _starts_with_prose(item: Element) -> bool:
    """Return whether the first text of `item` is outside links, headings and layout elements."""
    first_text = _find_first_text(item)
    return first_text is not None and first_text.closest("li, a, div, h1, h2, h3, h4, h5, h6, time") == item


def _find_first_text(item: Element) -> Text | None:
    return next((node for node in item.descendants if isinstance(node, Text) and node.data.strip()), None)


def _get_marker_type(ordered_list: Element) -> str:
    """Return "1", "a", "A", "i" or "I", as in the `type` attribute."""
    styles = f"{ordered_list.attr('style')} {ordered_list.attr('class')}"
    styled_types = (marker_type for style, marker_type in _TYPES_BY_STYLE.items() if style in styles)
    return next(styled_types, ordered_list.attr("type") or "1")


def _insert_marker(item: Element, marker: str) -> None:
    """Insert `marker` into the first text of `item`, so that both are in the same block."""
    first_text = _find_first_text(item)
    if first_text is None or first_text.closest("ol, ul") != item.parent:
        return
    text = first_text.data.lstrip()
    written_marker = _WRITTEN_MARKER.match(text)
    if written_marker and written_marker[1] == marker:
        return  # the page writes the number itself
    if first_text.closest("pre"):
        item.insert(0, Text(f"{marker}."))
    else:
        first_text.data = f"{marker}. {text}"


def _format_number(number: int, marker_type: str) -> str:
    marker = ""
    if marker_type in ("a", "A"):
        remainder = number
        while remainder > 0:
            remainder, letter_index = divmod(remainder - 1, len(string.ascii_lowercase))
            marker = string.ascii_lowercase[letter_index] + marker
    elif marker_type in ("i", "I") and 0 < number <= _MAX_ROMAN_NUMBER:
        remainder = number
        for numeral, value in _ROMAN_NUMERALS.items():
            count, remainder = divmod(remainder, value)
            marker += numeral * count
    return (marker.upper() if marker_type.isupper() else marker) or str(number)
