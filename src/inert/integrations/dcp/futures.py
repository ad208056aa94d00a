"""torch wants futures from its storage, and waits for them at once."""

from typing import Any

from torch.futures import Future


def done(result: object) -> Any:
    future = Future()
    future.set_result(result)
    return future
