"""NumPy's .npy file: a header that is a Python literal, then raw values or a pickle."""

import ast
import re
import warnings
from functools import lru_cache
from typing import Any, NamedTuple

from inert.errors import FormatError
from inert.jobs.containers.parts import damaged

MAGIC = b"\x93NUMPY"
MAX_HEADER_BYTES = 10_000  # numpy's own limit
HEAD_BYTES = 12 + MAX_HEADER_BYTES


class Header(NamedTuple):
    descr: Any
    fortran: bool
    shape: Any
    start: int

    @property
    def pickled(self) -> bool:
        """Tell whether the values may be Python objects, which are stored as a pickle."""
        return type(self.descr) is not str or "O" in self.descr or "object" in self.descr

    @property
    def of_objects(self) -> bool:
        """Tell whether they are nothing but objects, as opposed to records."""
        return self.pickled and type(self.descr) is str


def read_header(head: bytes) -> Header:
    """Parse the first `HEAD_BYTES` of a file."""
    text_at = 10 if head[6:7] == b"\x01" else 12
    length = int.from_bytes(head[8:text_at], "little")
    if length > MAX_HEADER_BYTES:
        raise FormatError(
            f"an array's header takes {length} bytes and the limit is {MAX_HEADER_BYTES}; "
            "save the array with a plain numeric dtype"
        )
    return _parse(head[text_at : text_at + length].decode("latin1"), text_at + length)


@lru_cache(maxsize=64)  # an .npz of many arrays has few different headers
def _parse(text: str, start: int) -> Header:
    try:
        with warnings.catch_warnings(action="ignore"):
            # Python 2 wrote long integers as 3L. A literal is parsed, never run.
            header = ast.literal_eval(re.sub(r"(?<=\d)L\b", "", text))
        return Header(header["descr"], bool(header["fortran_order"]), header["shape"], start)
    except (SyntaxError, ValueError, TypeError, KeyError, RecursionError, MemoryError):
        raise damaged("an array's header cannot be read") from None
