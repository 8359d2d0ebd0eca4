"""Restricts the selectors that search class names and styles to a few candidate elements.

Such a selector reads an attribute of hundreds of elements. So the pruning scan searches those attributes for
the keywords of all selectors at once, and adds CANDIDATE_ATTRIBUTE to each element that has one.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

from turbohtml import Document, Element

CANDIDATE_ATTRIBUTE = "_"
# On the root element if the scan reached the end of the page. Without it, any element can be a candidate.
SCANNED_ATTRIBUTE = "data-scanned"

_SUBSTRING_TEST = re.compile(r"\[(?P<attribute>class|style)\*=(?:'(?P<quoted>[^']+)'|(?P<bare>[\w-]+))")
_CLASS_TEST = re.compile(r"\.([\w-]+)")
_LEADING_TAG = re.compile(r"[a-z]*")


class KeywordSelector(str):
    """A selector whose alternatives have one tag or none, and each require a keyword or `[hidden]`.

    A keyword is the operand of `.name`, `[class*=...]` or `[style*=...]`.
    """

    def __init__(self, selector: str) -> None:
        self.tag = match[0] if (match := _LEADING_TAG.match(selector)) else ""


def list_keywords(selectors: Iterable[str], attribute: str) -> list[str]:
    """Return the keywords that each KeywordSelector among `selectors` seeks in "class" or "style"."""
    text = ", ".join(selector for selector in selectors if isinstance(selector, KeywordSelector))
    tests = (test for test in _SUBSTRING_TEST.finditer(text) if test["attribute"] == attribute)
    keywords = [test["quoted"] or test["bare"] for test in tests]
    class_names = _CLASS_TEST.findall(text) if attribute == "class" else []
    return [*keywords, *class_names, "&"]  # a character reference can encode any keyword


class CandidateIndex:
    """Answers queries on `document` until its first mutation."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._is_scanned = document.root is not None and document.root.attr(SCANNED_ATTRIBUTE) is not None
        candidates = document.select(f"[{CANDIDATE_ATTRIBUTE}]") if self._is_scanned else []
        self._candidates_by_tag = defaultdict[str, list[Element]](list, {"": candidates})
        for element in candidates:
            self._candidates_by_tag[element.tag].append(element)

    def select_elements(self, selector: str) -> list[Element]:
        if not (self._is_scanned and isinstance(selector, KeywordSelector)):
            return self._document.select(selector)
        return [element for element in self._candidates_by_tag[selector.tag] if element.matches(selector)]

    def may_contain_tag(self, tags: Iterable[str]) -> bool:
        """Return False if no element has one of `tags`, which must be among the scan's keywords."""
        return not self._is_scanned or not self._candidates_by_tag.keys().isdisjoint(tags)
