"""Removes the `{{placeholders}}` of client-side templates, which a script would have filled in."""

import re

from turbohtml import Document, Element, Text

from corpus.extraction.normalization import dom

# The limits on a block's other text. Longer text is more probably about templates than part of one.
MAX_TEMPLATE_TEXT_LENGTH = 100  # inside an element with a framework's attributes
MAX_LABEL_LENGTH = 20  # elsewhere

FRAMEWORK_ATTRIBUTE_PREFIXES = ("ng-", "v-", ":", "@")  # AngularJS and Vue

_PLACEHOLDER = re.compile(r"(?<![\^_}])\{\{[^{}\\]{2,200}\}\}")  # in TeX, braces follow "^", "_" or "}"
_QUOTED_SELECTOR = (
    "pre, code, kbd, samp, tt, var, math, script, [class*=code], [class*=highlight], [class*=math], [v-pre], "
    "[ng-non-bindable]"
)
_BLOCK_SELECTOR = f"{dom.BLOCK_SELECTOR}, td, th, body"


def remove_placeholders(document: Document) -> None:
    """Empty each innermost block that has a placeholder outside code, and little other text."""
    blocks = dict.fromkeys(
        node.closest(_BLOCK_SELECTOR)
        for node in document.descendants
        if isinstance(node, Text) and _has_placeholder(node)
    )
    for block in blocks:
        if block and _is_unrendered_template(block):
            block.clear()


def _has_placeholder(node: Text) -> bool:
    text = node.data
    if "{{" not in text or "\\" in text:
        return False
    return _PLACEHOLDER.search(text) is not None and node.closest(_QUOTED_SELECTOR) is None


def _is_unrendered_template(block: Element) -> bool:
    other_text = " ".join(_PLACEHOLDER.sub("", block.text).split())
    if len(other_text) > MAX_TEMPLATE_TEXT_LENGTH:
        return False
    names = (
        name
        for element in (block, *block.ancestors)
        if isinstance(element, Element)
        for name in element.attrs
    )
    if any(name.startswith(FRAMEWORK_ATTRIBUTE_PREFIXES) for name in names):
        return True
    # Documentation lists a template's variables in tables and definition lists.
    return len(other_text) <= MAX_LABEL_LENGTH and not block.closest("td, th, dt")
