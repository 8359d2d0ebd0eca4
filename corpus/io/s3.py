"""An S3 filesystem that outlasts throttling. botocore and s3fs give up after about ten attempts."""

import logging
import random
from http import HTTPStatus
from typing import Any

import s3fs

_MAX_ATTEMPTS = 500  # about eight minutes
_INITIAL_DELAY_SECONDS = 0.05
_MAX_DELAY_SECONDS = 2.0
_ATTEMPTS_PER_WARNING = 20
_LOGGER = logging.getLogger(__name__)


class RetryingS3FileSystem(s3fs.S3FileSystem):
    async def set_session(self, *arguments: Any, **options: Any) -> Any:
        client = await super().set_session(*arguments, **options)
        # botocore emits this event after every request. s3fs would never retry those of a listing.
        client.meta.events.register_first("needs-retry.s3", _get_retry_delay, unique_id=__name__)
        return client


def _get_retry_delay(response: tuple[Any, Any] | None, attempts: int, **_: Any) -> float | None:
    """Return the seconds to wait after `SlowDown`, or None to leave the decision to botocore."""
    is_throttled = response is not None and response[0].status_code == HTTPStatus.SERVICE_UNAVAILABLE
    if not is_throttled or attempts >= _MAX_ATTEMPTS:
        return None
    if attempts % _ATTEMPTS_PER_WARNING == 0:
        _LOGGER.warning("S3 is throttling requests: retry %d of %d.", attempts, _MAX_ATTEMPTS)
    return random.uniform(0, min(_INITIAL_DELAY_SECONDS * 2**attempts, _MAX_DELAY_SECONDS))
