"""The text of a SHA256SUMS file, as GNU `sha256sum` writes and reads it."""

import re
from collections.abc import Mapping

from inert.errors import FormatError, quote

NAME = "SHA256SUMS"
MAX_BYTES = 100_000_000

_DIGEST = "(?P<digest>[0-9A-Fa-f]{64})"
_PLAIN = re.compile(rf"\\?{_DIGEST}[ \t][ *]?(?P<path>.+)")
_TAGGED = re.compile(rf"\\?SHA256 ?\((?P<path>.+)\) ?= ?{_DIGEST}")
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r"}
_ORIGINALS = {escaped: original for original, escaped in _ESCAPES.items()}


def encode(digests: Mapping[str, str]) -> bytes:
    lines = []
    for path, digest in digests.items():
        escaped = path.translate(str.maketrans(_ESCAPES))
        mark = "" if escaped == path else "\\"
        lines.append(f"{mark}{digest}  {escaped}\n")
    return "".join(lines).encode(errors="surrogateescape")


def decode(raw: bytes) -> dict[str, str]:
    """Read the digest of each path. The paths are as written, so they may lead anywhere."""
    digests: dict[str, str] = {}
    for number, text in enumerate(raw.splitlines(), 1):
        line = text.decode("utf-8-sig", "surrogateescape").lstrip()
        if not line or line.startswith("#"):
            continue
        if (match := _PLAIN.fullmatch(line) or _TAGGED.fullmatch(line)) is None:
            raise FormatError(
                f"line {number} is not a SHA-256 digest and a file name in UTF-8 text: "
                f"{quote(line, 100)}; fetch the list again"
            )
        path, digest = match["path"].removeprefix("./"), match["digest"].lower()
        if line.startswith("\\"):
            path = re.sub(r"\\[\\nr]", lambda escape: _ORIGINALS[escape[0]], path)
        if digests.setdefault(path, digest) != digest:
            raise FormatError(f"line {number} gives {quote(path)} a second, different digest")
    return digests
