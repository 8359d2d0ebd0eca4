"""Translate the exceptions of filesystems and their clients into CrawlmillError."""

import contextlib
from collections.abc import Iterator

from corpus.errors import CrawlmillError
from corpus.io.filesystem import is_local
from corpus.io.stores import find_store


class PathNotFoundError(CrawlmillError):
    """No file exists at the path or URL."""


def get_io_error_types(url: str) -> tuple[type[Exception], ...]:
    """Return the exception types with which the filesystem of `url` reports a failure."""
    if is_local(url):
        return (OSError,)
    if store := find_store(url):
        return store.import_error_types()
    return OSError, ValueError, ImportError  # fsspec raises the last two for an unsupported protocol


def describe_error(error: BaseException) -> str:
    """Return the cause of `error` in one line, without a final period."""
    message = getattr(error, "strerror", None) or str(error)
    return message.strip().partition("\n")[0].rstrip(".")


@contextlib.contextmanager
def translate_read_errors(url: str) -> Iterator[None]:
    """Re-raise filesystem errors as a CrawlmillError that names `url`."""
    try:
        yield
    except FileNotFoundError as error:
        hint = ", and HF_TOKEN if the data set is private or gated" if url.startswith("hf://") else ""
        raise PathNotFoundError(f"{url} does not exist. Check the path{hint}.") from error
    except get_io_error_types(url) as error:
        store = find_store(url)
        hint = store.access_hint if store else "its permissions"
        raise CrawlmillError(
            f"Cannot read {url}: {describe_error(error)}.\nCheck the path and {hint}."
        ) from error


@contextlib.contextmanager
def translate_write_errors(url: str, remedy: str = "Set --out to a writable location.") -> Iterator[None]:
    """Re-raise filesystem errors as a CrawlmillError that names `url` and ends with `remedy`."""
    try:
        yield
    except get_io_error_types(url) as error:
        raise CrawlmillError(f"Cannot write {url}: {describe_error(error)}.\n{remedy}") from error
