"""Per-tensor BLAKE3 digests, kept in the metadata so that the file stays plain safetensors."""

import struct
from collections.abc import Iterable, Iterator, Mapping

import msgspec

from inert.errors import FormatError
from inert.format.dtypes import Shape
from inert.format.tensors import Buffer, flat
from inert.format.text import parse_json

PREFIX = "inert.checksums."
KEY = f"{PREFIX}v1"


def preamble(name: str, dtype: str, shape: Shape) -> bytes:
    """Give what a digest covers before the tensor's bytes."""
    text, code = name.encode(), dtype.encode()
    layout = f"<Q{len(text)}sQ{len(code)}s{1 + len(shape)}Q"
    return struct.pack(layout, len(text), text, len(code), code, len(shape), *shape)


class Digest:
    """The digest of one tensor: its name, dtype and shape, then its bytes."""

    def __init__(self, name: str, dtype: str, shape: Shape) -> None:
        from blake3 import blake3

        self._hasher: blake3 = blake3(preamble(name, dtype, shape))

    def through(self, chunks: Iterable[Buffer]) -> Iterator[Buffer]:
        """Pass chunks on, hashing each on its way."""
        for chunk in chunks:
            if chunk.nbytes:
                self._hasher.update(flat(chunk))
            yield chunk

    def of(self, chunks: Iterable[Buffer]) -> str:
        """Hash the remaining chunks and return the digest."""
        for _ in self.through(chunks):
            pass
        return self.hex()

    def hex(self) -> str:
        return self._hasher.hexdigest()


def stored_digests(metadata: Mapping[str, str] | None) -> dict[str, str] | None:
    """Read the digests by tensor name, or None if the file has none."""
    if not metadata or KEY not in metadata:
        return None
    try:
        return msgspec.convert(parse_json(metadata[KEY]), dict[str, str])
    except (FormatError, msgspec.ValidationError) as error:
        raise FormatError(
            f"the checksums under {KEY!r} are damaged: {error}; fetch the file again"
        ) from None


def with_digests(metadata: Mapping[str, str] | None, digests: dict[str, str]) -> dict[str, str]:
    return {**(metadata or {}), KEY: msgspec.json.encode(digests, order="sorted").decode()}


def without_digests(metadata: Mapping[str, str]) -> dict[str, str]:
    """Drop the digests of any version: they describe one file and are stale in any other."""
    return {key: value for key, value in metadata.items() if not key.startswith(PREFIX)}
