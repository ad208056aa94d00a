"""What a header holds for each tensor, and the limits on a header."""

from typing import TYPE_CHECKING, Annotated, Literal

from msgspec import Meta, Struct

from inert.format.dtypes import DTYPES

MAX_HEADER_BYTES = 100_000_000
MAX_RANK = 64
MAX_DEPTH = 128
METADATA_KEY = "__metadata__"

_Count = Annotated[int, Meta(ge=0)]
if TYPE_CHECKING:
    _Code = str
else:
    _Code = Literal[tuple(DTYPES)]


class Entry(Struct, gc=False, forbid_unknown_fields=True):
    """One tensor. Its offsets count from the start of the data."""

    dtype: _Code
    shape: Annotated[tuple[_Count, ...], Meta(max_length=MAX_RANK)]
    data_offsets: tuple[_Count, _Count]

    @property
    def nbytes(self) -> int:
        return self.data_offsets[1] - self.data_offsets[0]
