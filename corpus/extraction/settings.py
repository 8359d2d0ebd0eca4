"""Settings for main-text extraction."""

from typing import Literal

from corpus.settings import Settings

ExtractorName = Literal["auto", "fast", "trafilatura"]
DEFAULT_EXTRACTOR: ExtractorName = "auto"


class ExtractSettings(Settings):
    extractor: ExtractorName = DEFAULT_EXTRACTOR
    """The main-text extractor: crawlmill's own `fast`, `trafilatura`, or `auto`, which uses `fast` and falls
    back to trafilatura on small pages where `fast` has low confidence."""

    opt_outs: bool = True
    """Drop pages that opt out of AI training or text mining with a header or a meta tag."""
