"""Runs trafilatura on a normalized page, after rewriting the markup that it would mishandle."""

import functools
import logging
import re
import warnings
from collections.abc import Callable

from turbohtml import Document, Element, Text

from corpus.extraction.fast.word_boundaries import are_separate_words
from corpus.extraction.normalization import dom

MIN_SENTENCE_LENGTH = 20  # of an element's own text, for its inline children to be part of a sentence

# trafilatura deletes these by tag or class name, also from the middle of a sentence.
_INLINE_SELECTOR = (
    "time, label, output, blink, noindex, :is(span, a, b, strong, i, em, cite, small, abbr, font, u, mark)"
    ":is([class], [id], [style], [aria-hidden])"
)
_KEPT_INLINE_TAGS = {"a", "b", "strong", "i", "em"}
# It unwraps these without a separator.
_NESTED_BLOCK_SELECTOR = (
    ":is(li, dt, dd, td, th, blockquote, h1, h2, h3, h4, h5, h6) :is(div, section, header, address, center)"
)
_BULLET_BEFORE_NUMBER = re.compile(r"^( *)- +(?=(?:\d+|[A-Za-z]|[ivx]+)\. )", re.MULTILINE)


def extract_main_text(document: Document) -> str:
    """Return the main text, or "" if there is none. Mutates `document`."""
    document.remove("link, meta")  # trafilatura would parse these only to discard them
    _rename_invalid_tags(document)
    _separate_adjacent_words(document)
    _protect_inline_elements(document)
    _protect_code(document)
    _separate_nested_blocks(document)
    text = _load_trafilatura()(document.html)
    return _BULLET_BEFORE_NUMBER.sub(r"\1", text)


def _rename_invalid_tags(document: Document) -> None:
    """Rename tags such as <user@example.com>. trafilatura discards the page if lxml rejects a tag name."""
    for element in document.select("*"):
        if not dom.is_valid_tag_name(element.tag) and ":" not in element.tag:  # it handles prefixed names
            element.tag = "span"


def _separate_adjacent_words(document: Document) -> None:
    """Insert a space between adjacent inline elements where `fast` writes one."""
    for element in document.select("* + :is(span, a, b, strong, i, em, label)"):
        previous_node = element.previous_sibling
        if (
            isinstance(previous_node, Element)
            and not element.closest("pre, code")
            and are_separate_words(previous_node, element)
        ):
            element.insert_before(Text(" "))


def _protect_inline_elements(document: Document) -> None:
    """Remove the names of the inline elements that are inside sentences."""

    @functools.cache
    def is_sentence(element: Element) -> bool:
        own_length = sum(len(child.data.strip()) for child in element.children if isinstance(child, Text))
        if own_length >= MIN_SENTENCE_LENGTH or (own_length > 0 and element.tag == "p"):
            return True
        parent = element.parent
        return (
            isinstance(parent, Element)
            and element.matches("a, span, b, strong, i, em")
            and is_sentence(parent)
        )

    for element in document.select(_INLINE_SELECTOR):
        parent = element.parent
        if isinstance(parent, Element) and is_sentence(parent) and not element.select_one(dom.BLOCK_SELECTOR):
            for name in ("class", "id", "style", "aria-hidden", "role"):
                element.attrs.pop(name, None)
            if element.tag not in _KEPT_INLINE_TAGS:
                element.tag = "span"


def _separate_nested_blocks(document: Document) -> None:
    """Mark the boundaries of nested blocks with <p> and <br>, which trafilatura does not join."""
    for block in document.select(_NESTED_BLOCK_SELECTOR):
        if not block.text.strip():
            continue
        if block.select_one(dom.BLOCK_SELECTOR) is None:
            block.tag = "p"
        block.insert_before(Text(" "))
        block.insert_after(Text(" "))
    for block in document.select("div"):
        if dom.is_visible_text(block.previous_sibling):
            block.insert_before(Element("br"))
        if dom.is_visible_text(block.next_sibling):
            block.insert_after(Element("br"))


def _protect_code(document: Document) -> None:
    """Give each <pre> the form in which trafilatura keeps whitespace, outside elements that it deletes."""
    for pre in document.select("pre"):
        if not pre.select_one(dom.BLOCK_SELECTOR):
            pre.text = pre.text
            pre.wrap_children(Element("code"))
        if figure := pre.closest("figure"):
            figure.tag = "div"


@functools.cache
def _load_trafilatura() -> Callable[[str], str]:
    with warnings.catch_warnings(action="ignore"):  # it warns on import if SOCKS proxy support is missing
        from trafilatura import core
        from trafilatura.settings import Extractor

    logging.getLogger("trafilatura").setLevel(logging.CRITICAL)  # it logs every page that has no text
    # Its deduplication keeps state across pages, which would make a page's text depend on the page order.
    options = Extractor(comments=False, dedup=False)

    def extract_from_html(html: str) -> str:
        """Run the two steps of `trafilatura.extract`, of which the second decodes character references again.

        Unless the text is escaped between them, code that shows `&lt;` gets `<`, and `&#12;` is an error.
        """
        result = core.bare_extraction(html, options=options)
        if result is None or isinstance(result, dict):
            return ""
        for element in result.body.iter():
            element.text = element.text and element.text.replace("&", "&amp;")
            element.tail = element.tail and element.tail.replace("&", "&amp;")
        return core.determine_returnstring(result, options)

    return extract_from_html
