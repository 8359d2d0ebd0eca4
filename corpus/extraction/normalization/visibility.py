"""Removes what a reader never sees. Content that a click reveals, such as tabs and accordions, stays."""

import functools
import re

from turbohtml import Element, Text

from corpus.extraction.normalization import dom
from corpus.extraction.normalization.candidates import KeywordSelector

_NON_TEXT_TAGS = (
    "style svg template iframe noembed noframes select datalist textarea audio video canvas rt rp"
)
NON_TEXT_SELECTORS = [
    *_NON_TEXT_TAGS.split(),
    'script:not([type="application/ld+json"])',  # trafilatura reads JSON-LD
    KeywordSelector("span:is(.katex-html, .mw-editsection)"),
    KeywordSelector("a:is(.headerlink, .hash-link, .doc-anchor, .header-anchor[aria-hidden], .mw-jump-link)"),
]
PERMALINK_SELECTOR = 'a[href^="#"]'
SCREEN_READER_SELECTOR = KeywordSelector("span:is(.sr-only, .screen-reader-text, .visually-hidden)")
METADATA_SELECTORS = ["title", 'script[type="application/ld+json"]']
HIDDEN_SELECTOR = KeywordSelector(
    "[hidden], [style]:is([style*=none i], [style*=hidden i], [style*=':-'], [style*=': -'])"
)
_MOBILE_CLASS_SUBSTRINGS = """d-sm-none d-md-none d-lg-none d-xl-none sm:hidden md:hidden lg:hidden hidden-md
hidden-lg hidden-desktop visible-xs visible-phone Mobile mobile"""
_HAS_MOBILE_CLASS = ", ".join(f"[class*='{substring}']" for substring in _MOBILE_CLASS_SUBSTRINGS.split())
MOBILE_SELECTORS = [KeywordSelector(f"{tag}:is({_HAS_MOBILE_CLASS})") for tag in ["div", "section", "p"]]

MIN_COPY_LENGTH = 20
MIN_ARTICLE_LENGTH = 1000  # a hidden element with this much non-link text may be a page that a script shows
MAX_ARTICLE_LINK_FRACTION = 0.03
MAX_NOTICE_LENGTH = 300  # a longer <noscript> may be the page's content, as on Discourse forums

_PROBE_LENGTH = 1000
_PERMALINK_SYMBOLS = ("¶", "#", "🔗")
_HIDING_STYLE = re.compile(
    r"(?<![\w-])(?:display\s*:\s*none|visibility\s*:\s*hidden|(?:left|top|text-indent)\s*:\s*-\d{4})",
    re.IGNORECASE,
)
_NO_DISPLAY_STYLE = re.compile(r"display\s*:\s*none", re.IGNORECASE)
_ZERO_SIZE_STYLE = re.compile(r"(?<![\w-])(?:height|width)\s*:\s*[01](?:px)?\s*(?:;|$)")
_DISCLOSURE_NAME_WORDS = {
    "abstract", "accordion", "animated", "answer", "collapse", "collapsed", "collapsible", "description",
    "details", "expand", "expandable", "expanded", "faq", "full", "more", "pane", "panel", "proof",
    "readmore", "slide", "solution", "spoiler", "step", "tab", "tabbed", "tabcontent", "tabpanel", "tabs",
    "toggle", "transcript", "wow",
}  # fmt: skip
_STATUS_NAME_WORDS = {"alert", "error", "loading", "modal", "popup", "status", "success", "tooltip"}
_CONTENT_SELECTOR = "main, article, [hidden=until-found], [aria-labelledby], [id^='S:']"
_TOGGLE_SELECTOR = "button:not([type=submit]), dt, [aria-expanded], [aria-controls], [onclick]"
_DESKTOP_CLASS = re.compile(r"(?:hide|hidden|no)[-_]?(?:on-|for-)?mobile|mobile[-_]?hid", re.IGNORECASE)
_BLOCK_STYLE = re.compile(r"display\s*:\s*block")


def move_to_head(element: Element) -> None:
    """Move a metadata element into <head>, so that <body> contains only visible text."""
    root = element.closest("html")
    if root and not element.closest("head") and (head := root.find("head")):
        head.append(element)


def remove_permalink(link: Element) -> None:
    """Remove the symbol with which a heading links to itself. It is visible only under the pointer."""
    if len(link) == 1 and link.text.strip() in _PERMALINK_SYMBOLS:
        link.extract()


def remove_script_notice(noscript: Element) -> None:
    """Remove a request to enable JavaScript."""
    text = noscript.text
    if "javascript" in text.lower() and len(dom.get_collapsed_text(noscript)) <= MAX_NOTICE_LENGTH:
        noscript.extract()


def remove_hidden_element(element: Element) -> None:
    """Remove `element` if an attribute or its inline style hides it, and nothing suggests it is revealed."""
    style = element.attr("style") or ""
    has_hidden_attribute = element.attr("hidden") is not None
    is_hidden = has_hidden_attribute or _is_hiding_style(style)
    if not is_hidden or not element.text.strip() or _is_revealable(element):
        return
    if element.tag in ("td", "th") and not has_hidden_attribute and not _NO_DISPLAY_STYLE.search(style):
        element.clear()  # the cell still occupies its column
    else:
        element.extract()


def convert_screen_reader_text(element: Element) -> None:
    """Remove text for screen readers, unless it is a fraction's operator or a data cell's only text."""
    text = element.text.strip()
    if text in ("", "+", "/", "⁄") and element.closest(".frac, .sfrac"):
        if text in ("/", "⁄"):
            for operand in dom.find_adjacent_elements(element):
                dom.parenthesize_expression(operand)
            dom.replace_with_text(element, text)
        else:
            dom.replace_with_text(element, " ")  # between the parts of a mixed number
    elif (
        (cell := element.closest("td"))
        and cell.text.strip() == text
        and not element.closest("a, button, label")
    ):
        dom.replace_with_text(element, text)
    else:
        element.extract()


def remove_mobile_copy(element: Element) -> None:
    """Remove an element that is only for small screens, if an adjacent element contains the same text."""
    if _DESKTOP_CLASS.search(element.attr("class") or ""):
        return
    siblings = dom.find_adjacent_elements(element)
    raw_text = element.text if siblings else ""
    probe = max(raw_text[:_PROBE_LENGTH].split(), key=len, default="")
    for sibling_text in (sibling.text for sibling in siblings):
        if probe in sibling_text:  # removing whitespace is much slower than this test
            text = "".join(raw_text.split())
            if len(text) >= MIN_COPY_LENGTH and text in "".join(sibling_text.split()):
                element.extract()
                return


def separate_styled_block(element: Element) -> None:
    """Put spaces around an inline element that is styled as a block, so that words are not joined."""
    if _BLOCK_STYLE.search(element.attr("style") or "") and not element.closest("pre"):
        element.insert_before(Text(" "))
        element.insert_after(Text(" "))


def unwrap_inline_button(button: Element) -> None:
    """Replace a button inside a sentence, such as a glossary term, by its content."""
    if dom.is_visible_text(button.previous_sibling) and dom.is_visible_text(button.next_sibling):
        button.unwrap()


@functools.lru_cache(maxsize=256)
def _is_hiding_style(style: str) -> bool:
    # With padding, a height of 0 makes a visible box of a fixed aspect ratio.
    is_clipped = "overflow" in style and "padding" not in style and _ZERO_SIZE_STYLE.search(style)
    return bool(is_clipped or _HIDING_STYLE.search(style))


def _is_revealable(element: Element) -> bool:
    name_words = dom.get_name_words(element)
    if element.matches("html, head, body"):
        return True
    if name_words & _STATUS_NAME_WORDS:
        return False
    if name_words & _DISCLOSURE_NAME_WORDS or element.matches(_CONTENT_SELECTOR):
        return True
    if element.tag == "span":
        return False
    parent = element.parent
    if isinstance(parent, Element) and parent.tag != "body" and _is_disclosure_container(parent):
        return True
    toggle = dom.find_first_element(element.previous_siblings)
    if toggle and not element.closest("form") and _is_toggle(toggle):
        return True
    return element.select_one("h1, article, main, pre") is not None or _is_long_prose(element)


def _is_disclosure_container(element: Element) -> bool:
    # These words also name ordinary containers, as in "full-width" and "panel-body".
    return bool(dom.get_name_words(element) & _DISCLOSURE_NAME_WORDS - {"full", "description", "panel"})


def _is_toggle(element: Element) -> bool:
    if element.matches(_TOGGLE_SELECTOR) or dom.get_name_words(element) & {"question", "toggle", "accordion"}:
        return True
    children = dom.get_child_elements(element)
    return len(children) == 1 and children[0].matches(_TOGGLE_SELECTOR)


def _is_long_prose(element: Element) -> bool:
    """Return whether `element` has the length of an article and, unlike link spam, few links."""
    text_length = sum(map(len, element.stripped_strings))
    if text_length < MIN_ARTICLE_LENGTH:
        return False
    link_length = sum(len(link.text.strip()) for link in element.select("a[href^=http]"))
    return link_length <= MAX_ARTICLE_LINK_FRACTION * text_length
