"""Decodes and parses a page with the HTML5 algorithm, within limits on depth and element count."""

import codecs
import functools
import itertools

import numpy as np
import turbohtml

from corpus.extraction.html_pruning import prune_html
from corpus.extraction.normalization.candidates import SCANNED_ATTRIBUTE
from corpus.extraction.normalization.placeholders import remove_placeholders
from corpus.jit import jit_kernel
from corpus.mojibake import may_contain_mojibake, repair_mojibake
from corpus.words import ASCII_LIMIT

# The maxima over 2,387 real pages are 80 levels and 15,797 elements. Beyond 256 levels trafilatura silently
# drops the rest of a page, and its run time is quadratic in the number of elements in one paragraph.
MAX_DEPTH = 250
MAX_ELEMENTS = 50_000

_MAX_COMMENTS = 2 * MAX_ELEMENTS
_PREFIX_STEP_BYTES = 256 << 10
_MAX_UNCHECKED_BYTES = 4 * _PREFIX_STEP_BYTES
_DEPTH_SAMPLE_STEP = MAX_DEPTH // 2  # in elements

_TOO_DEEP_XPATH = turbohtml.XPath(f"boolean({'/*' * (MAX_DEPTH + 1)})")
_TOO_MANY_COMMENTS_XPATH = turbohtml.XPath(f"count(//comment()) > {_MAX_COMMENTS}")
# Pages about encodings quote mojibake in inline code.
_UNREPAIRED_SELECTOR = "script, style, code:not(pre code)"

# Text in a legacy encoding has fewer valid UTF-8 sequences than invalid ones.
_MIN_VALID_SEQUENCES_PER_ERROR = 5


class HtmlLimitError(Exception):
    """The page exceeds a limit. `reason` is its drop reason: "too_deep" or "too_many_elements"."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


def parse_html(payload: bytes, charset: str | None) -> turbohtml.Document:
    """Return the page's tree, or raise HtmlLimitError. `charset` comes from the Content-Type header.

    The tree lacks the content that `prune_html` removes. Mojibake is repaired, and unfilled template
    placeholders are removed.
    """
    payload, is_scanned = prune_html(payload)
    if len(payload) > _MAX_UNCHECKED_BYTES:
        _check_prefixes(payload, charset)
    document = _build_tree(payload, charset)
    _check_limits(document)
    if document.root is not None:
        document.root.attrs.pop(SCANNED_ATTRIBUTE, None)
        if is_scanned:
            document.root.attrs[SCANNED_ATTRIBUTE] = ""
    _repair_text(document)
    return document


def _repair_text(document: turbohtml.Document) -> None:
    """Repair mojibake and remove placeholders, if the visible text has any."""
    all_text = document.text  # faster than the visible text, and enough to exclude most pages
    has_mojibake = may_contain_mojibake(_remove_ascii_runs(all_text))
    has_braces = "{{" in all_text
    visible_text = get_visible_text(document) if has_mojibake or has_braces else ""
    if has_mojibake and may_contain_mojibake(visible_text):
        _repair_text_nodes(document)
    if "{{" in visible_text:
        remove_placeholders(document)


def _remove_ascii_runs(text: str) -> str:
    """Return the non-ASCII characters of `text`, and the character after each."""
    if text.isascii():
        return ""
    code_units = np.frombuffer(text.encode("utf-16-le", "surrogatepass"), np.uint16)
    output = np.empty(len(code_units), np.uint16)
    return str(output[: _copy_non_ascii(code_units, output)].data, "utf-16-le", "surrogatepass")


@jit_kernel
def _copy_non_ascii(code_units: np.ndarray, output: np.ndarray) -> int:
    size = np.uint64(0)
    previous = np.uint16(0)
    for code_unit in code_units:
        if code_unit | previous >= ASCII_LIMIT:
            output[size] = code_unit
            size += np.uint64(1)
        previous = code_unit
    return int(size)


def get_visible_text(document: turbohtml.Document) -> str:
    """Return all text except scripts and styles, including menus. Does not mutate `document`."""
    return document.to_text()


def _check_prefixes(payload: bytes, charset: str | None) -> None:
    """Raise HtmlLimitError if a prefix of `payload` exceeds a limit, since 10 MB of tags is a 500 MB tree.

    A prefix is parsed each time the tag count doubles, so the total work stays linear.
    """
    is_tag_start = np.frombuffer(payload, np.uint8) == ord("<")
    tag_count = 0
    max_unchecked_tags = 2 * MAX_ELEMENTS
    for end in range(_PREFIX_STEP_BYTES, len(payload), _PREFIX_STEP_BYTES):
        tag_count += int(np.count_nonzero(is_tag_start[end - _PREFIX_STEP_BYTES : end]))
        if tag_count > max_unchecked_tags:
            prefix_tree = _build_tree(payload[:end], charset)
            _check_limits(prefix_tree)
            if _TOO_MANY_COMMENTS_XPATH(prefix_tree):
                raise HtmlLimitError("too_many_elements")
            del prefix_tree  # free it before the next, larger prefix is parsed
            max_unchecked_tags = 2 * tag_count


def _check_limits(document: turbohtml.Document) -> None:
    sample = list(itertools.islice(document.iter_elements(), 0, None, _DEPTH_SAMPLE_STEP))
    # In document order, depth increases by at most 1 per element, so a sample gives an upper bound.
    sampled_depths = (len(list(element.ancestors)) for element in sample)
    if max(sampled_depths, default=0) + _DEPTH_SAMPLE_STEP > MAX_DEPTH and _TOO_DEEP_XPATH(document):
        raise HtmlLimitError("too_deep")
    if len(sample) * _DEPTH_SAMPLE_STEP > MAX_ELEMENTS and len(document.select("*")) > MAX_ELEMENTS:
        raise HtmlLimitError("too_many_elements")


def _repair_text_nodes(document: turbohtml.Document) -> None:
    """Repair mojibake in place. Extractors remove the control and space characters that are part of it."""
    for node in document.descendants:
        if not isinstance(node, turbohtml.Text) or (text := node.data).isascii():
            continue
        if may_contain_mojibake(text) and node.parent and not node.parent.closest(_UNREPAIRED_SELECTOR):
            node.data = repair_mojibake(text)


def _build_tree(payload: bytes, charset: str | None) -> turbohtml.Document:
    """Return the tree of `payload`, decoded as a browser decodes it unless it is UTF-8 with another label."""
    return turbohtml.parse(
        _decode_non_ascii_utf8(payload) or payload,
        encoding=charset if charset and _is_encoding_label(charset) else None,
        detect_encoding=True,
        positions=False,
        allow_declarative_shadow_roots=False,  # a shadow root would hide its text from the extractors
    )


@functools.lru_cache(maxsize=256)
def _is_encoding_label(charset: str) -> bool:
    """Return whether the Encoding Standard defines `charset`. Browsers ignore others; turbohtml raises."""
    try:
        turbohtml.parse(b"", encoding=charset)
    except LookupError, ValueError:
        return False
    return True


def _decode_non_ascii_utf8(payload: bytes) -> str | None:
    """Return the text if `payload` is UTF-8 apart from a few invalid bytes, and is not pure ASCII."""
    # Not final, because a crawler may have truncated the last character.
    try:
        text, consumed_bytes = codecs.utf_8_decode(payload, "strict", False)
    except UnicodeDecodeError:
        text, consumed_bytes = codecs.utf_8_decode(payload, "replace", False)
        valid_text, _ = codecs.utf_8_decode(payload, "ignore", False)
        error_count = len(text) - len(valid_text)
        valid_count = len(valid_text) - len(valid_text.encode("ascii", "ignore"))
        if valid_count < _MIN_VALID_SEQUENCES_PER_ERROR * error_count:
            return None
    if len(text) == consumed_bytes:  # no multi-byte sequence
        return None
    return text.removeprefix("\ufeff")
