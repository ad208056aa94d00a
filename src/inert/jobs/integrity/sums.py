"""The text of a SHA256SUMS file, as GNU `sha256sum` writes and reads it."""

import re
from collections.abc import Mapping

from inert.errors import FormatError, quote

NAME = "SHA256SUMS"
MAX_BYTES = 100_000_000

_DIGEST = "(?P<digest>[0-9A-Fa-f]{64})"
_PLAIN = re.compile(rf"\\?{_DIGEST}[ \t][ *]?(?P<path>.+)")
_TAGGED = re.compile(rf"\\?SHA256 ?\((?P<path>.+)\) ?= ?{_DIGEST}")
_ENTRY = re.compile(r"(?:[\s\ufeff]++|#.*+)*+(.*)")  # past blank lines, comments and BOMs
_ESCAPES = {"\\": "\\\\", "\n": "\\n", "\r": "\\r"}
_ESCAPING = str.maketrans(_ESCAPES)
_ORIGINALS = {escaped: original for original, escaped in _ESCAPES.items()}


def encode(digests: Mapping[str, str]) -> bytes:
    lines = []
    for path, digest in digests.items():
        escaped = path.translate(_ESCAPING)
        mark = "" if escaped == path else "\\"
        lines.append(f"{mark}{digest}  {escaped}\n")
    return "".join(lines).encode(errors="surrogateescape")


def decode(raw: bytes) -> dict[str, str]:
    """Read the digest of each path. The paths are as written, so they may lead anywhere."""
    digests: dict[str, str] = {}
    text = raw.decode(errors="surrogateescape").replace("\r\n", "\n").replace("\r", "\n")
    number, at = 1, 0
    for found in _ENTRY.finditer(text):
        if not (line := found[1]):
            break
        number, at = number + text.count("\n", at, found.start(1)), found.start(1)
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
