"""Settings for reading input files."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from corpus.settings import Settings


def _check_text_column(value: object) -> object:
    names = value if isinstance(value, list | tuple) else [value]
    if not (names and all(isinstance(name, str) and name for name in names)):
        raise ValueError(f"{value!r:.80} is not a field name or a list of field names.")
    return value


TextColumn = str | list[str]


class SourceSettings(Settings):
    text_column: Annotated[TextColumn, BeforeValidator(_check_text_column)] = "text"
    """Replaces `input.text_column` for the files of `--source NAME=PATH`. If it is not set,
    `input.text_column` applies."""


class InputSettings(Settings):
    text_column: Annotated[TextColumn, BeforeValidator(_check_text_column)] = "text"
    """The field or column that contains a document's text or its chat messages, or a list of such fields, in
    JSON, Parquet, Arrow and CSV files. A dotted path selects a nested field."""

    on_damaged: Literal["stop", "skip"] = "stop"
    """How to handle a truncated or corrupt file. `stop` fails the run after the other files are processed.
    `skip` keeps the file's intact records, and records the error in the manifest."""

    retries: int = Field(default=100, ge=0)
    """The maximum number of consecutive retries of a transfer that receives no data. Common Crawl returns
    HTTP 503 to all clients when it is busy, and asks them to keep retrying. A failure to connect is retried
    at most 8 times, or once if the host has never responded."""

    retry_seconds: float = Field(default=1.0, ge=0)
    """The delay in seconds before the first retry. It doubles with each failure, up to 30 times this value.
    Common Crawl asks for at most one retry per second."""

    stall_seconds: float = Field(default=30.0, gt=0)
    """The HTTP connect and read timeout in seconds, after which the transfer resumes on a new connection."""
