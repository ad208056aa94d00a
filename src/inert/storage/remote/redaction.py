"""Keep credentials out of names and messages."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

_USER = re.compile(r"(?<=://)[^/?#]*@")
_QUERY = re.compile(r"\?\S*")
_SECRET_OPTION = re.compile(r"key|secret|token|pass|auth|credential|cookie|connection_string", re.I)


def redact(text: str) -> str:
    """Drop the user, password and query from every URL in `text`."""
    return _QUERY.sub("", _USER.sub("", text))


def scrub(message: str, options: Mapping[str, Any]) -> str:
    """Make another library's message fit to show: it may quote a URL or any of its options."""
    for secret in _secrets(options):
        message = message.replace(secret, "***")
    return redact(message)


def _secrets(options: Mapping[str, Any], hidden: bool = False) -> Iterator[str]:
    for key, value in options.items():
        secret = hidden or key == "headers" or _SECRET_OPTION.search(str(key)) is not None
        if isinstance(value, Mapping):
            yield from _secrets(value, secret)
        elif secret and isinstance(value, str) and value.strip():
            yield value.strip()
