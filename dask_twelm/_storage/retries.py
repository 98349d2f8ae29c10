"""Tell a passing failure of a server or a disk from a lasting one, and wait for it to pass."""

from __future__ import annotations

import errno
import time
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

_PAUSES = (0.1, 0.4, 1.6, 6.4)  # Seconds.
# By name, because aiohttp and botocore, which define most of them, are optional.
_PASSING_TYPES = {
    "ConnectionError", "TimeoutError", "ClientConnectionError", "ClientPayloadError",
    "HTTPClientError",
}  # fmt: skip
_PASSING_ERRNOS = (errno.EAGAIN, errno.EBUSY, errno.EMFILE, errno.ENFILE, errno.ESTALE)
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


def with_retries(place: object, action: Callable[[], Result]) -> Result:
    """Run `action`, which reads or writes `place` and is safe to repeat.

    A failure that should pass but does not is a `ConnectionError`, and refused access is a
    `PermissionError`, so that callers take neither for a missing or damaged file.
    """
    pauses = iter(_PAUSES)
    while True:
        try:
            return action()
        except Exception as error:
            # fsspec reports any failed HTTP request as a missing file, with the truth as its cause.
            cause = error.__cause__ or error
            if _status(cause) in (401, 403):
                raise PermissionError(f"Access to {place} was refused: {cause}") from error
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                message = f"The disk is too full for {place}. Free space, or give another path."
                raise OSError(error.errno, message) from error
            if not (_is_passing(error) or _is_passing(cause)):
                raise
            if (pause := next(pauses, None)) is None:
                raise ConnectionError(
                    f"Cannot reach {place}: {str(cause) or type(cause).__name__}. "
                    "Check the address and the connection, or try again later."
                ) from error
        time.sleep(pause)


def _is_passing(error: BaseException) -> bool:
    return (
        any(kind.__name__ in _PASSING_TYPES for kind in type(error).__mro__)
        or getattr(error, "errno", None) in _PASSING_ERRNOS
        or _status(error) in _PASSING_STATUSES
    )


def _status(error: BaseException) -> int | None:
    """The HTTP status in an error from botocore or aiohttp."""
    if isinstance(response := getattr(error, "response", None), dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return getattr(error, "status", None)
