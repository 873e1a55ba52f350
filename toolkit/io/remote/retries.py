"""Ask again when a server or the network fails."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")

ATTEMPTS = 5
FIRST_DELAY_SECONDS = 0.5


def retried(request: Callable[[], _T]) -> _T:
    """What `request` returns. After a `ConnectionError` it is called again, with delays that double."""
    for attempt in range(ATTEMPTS - 1):
        try:
            return request()
        except ConnectionError:
            # Ranks must not come back together, and `random` belongs to the user's seed.
            time.sleep(FIRST_DELAY_SECONDS * 2**attempt * (0.5 + os.urandom(1)[0] / 510))
    try:
        return request()
    except ConnectionError as error:
        cause = f"{error.strerror}, in the last of {ATTEMPTS} attempts"
        raise ConnectionError(error.errno, cause, error.filename) from None
