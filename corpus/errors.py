"""User-facing errors. Each message is one or two lines: the cause, then the remedy."""

import difflib
from collections.abc import Iterable

from corpus.terminal import escape_control_characters


class CrawlmillError(Exception):
    """An error whose message is printed without a stack trace."""

    def __str__(self) -> str:
        """The message may quote an input, and a caller of the API may print it."""
        return "\n".join(map(escape_control_characters, super().__str__().split("\n")))


class CorruptFileError(CrawlmillError):
    """An input file is truncated or corrupt. Readers raise it after yielding the file's intact records."""


def find_closest_names(name: str, valid_names: Iterable[str], max_count: int = 1) -> list[str]:
    """Return up to `max_count` of `valid_names`, the most similar to `name` first."""
    return difflib.get_close_matches(name, list(valid_names), n=max_count, cutoff=0)
