"""Every error that inert raises itself. I/O failures stay the usual `OSError`."""

from functools import cache
from typing import Any


class SafetensorError(Exception):
    """The base of inert's errors."""


class FormatError(SafetensorError):
    """A file is damaged, passes a limit, or is not what it was opened as."""


class FileChangedError(SafetensorError):
    """A file is no longer the version that was opened."""


class ChecksumError(SafetensorError):
    """A tensor's bytes do not match the digest stored with them."""


class TensorError(SafetensorError, ValueError):
    """A tensor cannot be stored, represented or filled as asked."""


class UsageError(SafetensorError, ValueError):
    """An argument is wrong, or a handle is closed."""


class MissingTensorError(SafetensorError, KeyError):
    """A checkpoint has no tensor of that name."""

    __str__ = Exception.__str__  # KeyError would wrap the message in quotes


class MissingExtraError(SafetensorError, ImportError):
    """An optional dependency is not installed."""


def missing_extra(purpose: str, extra: str) -> MissingExtraError:
    return MissingExtraError(
        f"{purpose} needs inert's {extra!r} extra: "
        f'run pip install ".[{extra}]" in a clone of inert'
    )


def also(kind: type, *args: object) -> SafetensorError:
    """Make an error that is caught both as a `SafetensorError` and as the built-in `kind`."""
    return _both(kind)(*args)


@cache
def _both(kind: Any) -> type[SafetensorError]:
    def reduce(self: Exception) -> tuple[object, ...]:
        return also, (kind, *kind.__reduce__(self)[1])

    return type(kind.__name__, (kind, SafetensorError), {"__reduce__": reduce})


def quote(value: object, limit: int = 200) -> str:
    """Show a value from a file in a message: control characters escaped, length bounded."""
    text = repr(value)
    return text if len(text) <= limit else f"{text[:limit]}..."


def listing(values: list[str], limit: int = 20) -> str:
    """Quote several names for a message, and count those past the limit."""
    shown = ", ".join(map(quote, values[:limit]))
    return shown if len(values) <= limit else f"{shown} and {len(values) - limit} more"
