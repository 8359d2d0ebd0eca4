"""Detection of the headers and meta tags with which a site opts out of model training."""

import re
from collections.abc import Mapping

import turbohtml

_HEADER_NAMES: tuple[str, ...] = ("x-robots-tag", "tdm-reservation", "content-signal", "content-usage")
_ROBOTS_NAMES = ("x-robots-tag", "robots", "ccbot")
_NOAI_PATTERN = re.compile(r"(?<![\w-])noai(?![\w-])", re.IGNORECASE)  # "noimageai" applies only to images
# Each matches one item of a comma-separated list. An item of Content-Usage may have parameters.
_CONTENT_SIGNAL_PATTERN = re.compile(r"(?:^|,)\s*ai-train\s*=\s*no\s*(?:,|$)", re.IGNORECASE)
_CONTENT_USAGE_PATTERN = re.compile(r"(?:^|,)\s*train-ai\s*=\s*n\s*(?:[,;]|$)", re.IGNORECASE)


def get_opt_out_reason(headers: Mapping[str, str], document: turbohtml.Document | None) -> str | None:
    """Return the drop reason, which names the signal, or None if the page does not opt out.

    `headers` has lowercase names, and the values of a repeated header are joined by commas.
    """
    directives = [(name, headers.get(name, "")) for name in _HEADER_NAMES]
    if document is not None:
        for meta in document.select("meta"):
            if name := meta.attr("name") or meta.attr("http-equiv"):
                directives.append((name.strip().lower(), meta.attr("content") or ""))
    for name, value in directives:
        if name in _ROBOTS_NAMES and _NOAI_PATTERN.search(value):
            return "noai"
        if name == "tdm-reservation" and "1" in map(str.strip, value.split(",")):
            return "tdm_reservation"
        if name == "content-signal" and _CONTENT_SIGNAL_PATTERN.search(value):
            return "content_signal"
        if name == "content-usage" and _CONTENT_USAGE_PATTERN.search(value):
            return "content_usage"
    return None
