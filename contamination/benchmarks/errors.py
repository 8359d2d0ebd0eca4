"""Context for the errors raised while a benchmark or a results file is read."""

import contextlib
from collections.abc import Iterator

from corpus.errors import CrawlmillError
from corpus.io import filesystem
from corpus.io.errors import translate_read_errors


@contextlib.contextmanager
def prefix_errors(prefix: str, url: str) -> Iterator[None]:
    """Re-raise I/O errors and CrawlmillError with `prefix`, and with `url` if the message lacks it."""
    redacted_url = filesystem.redact_url(url)
    try:
        with translate_read_errors(redacted_url):
            yield
    except CrawlmillError as error:
        context = prefix if redacted_url in str(error) else f"{prefix} ({redacted_url})"
        raise CrawlmillError(f"{context}: {error}") from error
