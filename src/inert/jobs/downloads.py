"""What the audit and the integrity checks both know about the files of a downloaded model."""

import posixpath

from inert.errors import FormatError
from inert.storage.source import Source

# What git and `hf download --local-dir` keep for themselves, and rewrite as they please.
BOOKKEEPING = (".git/", ".cache/huggingface/")


def is_mac_companion(path: str, source: Source) -> bool:
    """Recognise the `._NAME` that macOS puts beside a file on foreign disks and in archives."""
    return posixpath.basename(path).startswith("._") and source.read(0, 4) == b"\0\5\x16\7"


def read_whole(source: Source, limit: int) -> bytes:
    if source.size > limit:
        raise FormatError(f"it has {source.size:,} bytes, and the limit is {limit:,}")
    return source.read(0, source.size)
