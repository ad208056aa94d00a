"""Try a request again after a fault that may pass, a bounded number of times."""

import errno
import random
import time
from collections.abc import Callable
from typing import TypeVar

ATTEMPTS = 5
FIRST_PAUSE = 0.25  # seconds; it doubles with each attempt
LONGEST_PAUSE = 30.0

_Result = TypeVar("_Result")
_jitter = random.SystemRandom()  # leaves the caller's seeded generator alone


class PassingFault(Exception):
    """A dropped connection, a short body, a busy server. Its text holds no credential."""

    def __init__(self, cause: str, pause: float = 0) -> None:
        super().__init__(cause)
        self.pause = pause  # what the server asked for


def retrying(name: str, attempt: Callable[[], _Result]) -> _Result:
    count = 0
    while True:
        try:
            return attempt()
        except PassingFault as fault:
            count += 1
            if count == ATTEMPTS:
                cause = f"{fault}, in each of {ATTEMPTS} attempts; check the URL, or try later"
                raise ConnectionError(errno.EIO, cause, name) from None
            backoff = FIRST_PAUSE * 2 ** (count - 1) * _jitter.uniform(0.5, 1)
            time.sleep(min(max(backoff, fault.pause), LONGEST_PAUSE))
