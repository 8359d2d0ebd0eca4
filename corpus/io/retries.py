"""The retry policy for remote reads, from the `input` settings."""

import contextlib
import errno
import logging
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from corpus.errors import CrawlmillError
from corpus.io.errors import describe_error
from corpus.io.filesystem import redact_url
from corpus.readers.settings import InputSettings
from corpus.terminal import escape_control_characters

if TYPE_CHECKING:
    import tenacity

MIN_REPORTED_WAIT_SECONDS = 10  # shorter outages are retried without a message

_MAX_BACKOFF_FACTOR = 30  # times input.retry_seconds
_MAX_CONNECT_RETRIES_NEW_HOST = 1  # a host that has never responded is probably mistyped
_MAX_CONNECT_RETRIES_REACHABLE_HOST = 8  # about two minutes
_LOGGER = logging.getLogger(__name__)


class TransientError(Exception):
    """A failure that a retry may overcome."""


class ConnectError(TransientError):
    """No connection was established."""


class RetryPolicy:
    def __init__(self, url: str, settings: InputSettings, was_reachable: bool = False) -> None:
        import tenacity

        self.was_reachable = was_reachable
        self._url = redact_url(url)
        self._max_retries = settings.retries
        self._connect_failure_count = 0  # consecutive
        initial_delay = settings.retry_seconds
        self._retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            wait=tenacity.wait_exponential_jitter(
                multiplier=initial_delay, max=_MAX_BACKOFF_FACTOR * initial_delay, jitter=initial_delay / 2
            ),
        )

    def call_with_retries[T](
        self, operation: Callable[[], T], on_failure: Callable[[], None] = lambda: None
    ) -> T:
        """Return the result of `operation`. After a TransientError, call `on_failure` and retry."""

        def handle_failure(state: tenacity.RetryCallState) -> None:
            on_failure()
            self._check_attempt(state)

        self._connect_failure_count = 0
        return self._retrying.copy(after=handle_failure)(operation)

    def _check_attempt(self, state: tenacity.RetryCallState) -> None:
        """Raise CrawlmillError if no retry remains after a failed attempt."""
        error = state.outcome.exception() if state.outcome else None
        self._connect_failure_count = (
            self._connect_failure_count + 1 if isinstance(error, ConnectError) else 0
        )
        max_connect_retries = (
            _MAX_CONNECT_RETRIES_REACHABLE_HOST if self.was_reachable else _MAX_CONNECT_RETRIES_NEW_HOST
        )
        if state.attempt_number > self._max_retries or self._connect_failure_count > max_connect_retries:
            raise CrawlmillError(
                f"Could not fetch {self._url} in {state.attempt_number} attempts: {error}.\n"
                "Check the URL and the connection, then rerun the command to resume."
            ) from error
        if state.idle_for >= MIN_REPORTED_WAIT_SECONDS:
            _LOGGER.warning(
                "Retry %d of %d for %s: %s.",
                state.attempt_number,
                self._max_retries,
                self._url,
                escape_control_characters(str(error)),
            )


@contextlib.contextmanager
def translate_throttling() -> Iterator[None]:
    """Re-raise S3's SlowDown and HTTP 503, which s3fs reports as EBUSY, as TransientError."""
    try:
        yield
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        raise TransientError(f"the store is throttling requests ({describe_error(error)})") from error
