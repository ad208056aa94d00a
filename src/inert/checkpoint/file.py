"""One safetensors file: its header, and its tensors as bytes. Listing needs no numpy."""

from collections.abc import Iterable, Iterator
from functools import partial

from inert.errors import ChecksumError, FormatError, TensorError, quote
from inert.format import checksums
from inert.format.dtypes import BITS, carrier_shape
from inert.format.header import LENGTH_BYTES, decode_header, header_length
from inert.format.tensors import Buffer, LazyTensor, blocks
from inert.storage.source import Source

_FIRST_READ = 4096  # enough for a small header, and to tell what else the file might be


class TensorFile:
    def __init__(self, source: Source, *, verify: bool = True, repair: bool = False) -> None:
        self.source = source
        self.name = source.name
        head = source.read(0, _FIRST_READ)
        try:
            length = header_length(head, source.size)
            raw = head[LENGTH_BYTES : LENGTH_BYTES + length]
            if len(raw) < length:
                raw = source.read(LENGTH_BYTES, length)
            header = decode_header(raw, source.size, repair=repair)
            self.digests = checksums.stored_digests(header.metadata) if verify else None
        except FormatError as error:
            raise FormatError(f"{self.name}: {error}") from None
        self.entries = header.entries
        self.metadata = header.metadata
        self.start = header.start
        # For `carriers`: the file's shared mapping, and the names that have had their view of it.
        self.mapping: memoryview | None = None
        self.viewed: dict[str, object] = {}

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "mapping": None, "viewed": {}}

    def where(self, name: str) -> str:
        """Name a tensor and its file, to start a message."""
        return f"{self.name}: tensor {quote(name)}"

    def lazy(self, name: str) -> LazyTensor:
        entry = self.entries[name]
        return LazyTensor(entry.dtype, entry.shape, entry.nbytes, partial(self.chunks, name))

    def chunks(self, name: str) -> Iterator[Buffer]:
        """Stream a tensor, a chunk for each of its `blocks`, and check its digest at the end."""
        entry = self.entries[name]
        try:
            shape = carrier_shape(entry.dtype, entry.shape)
        except TensorError:  # no carrier fits, so it goes as plain bytes
            shape = (entry.nbytes,)
        itemsize = max(1, BITS[entry.dtype] // 8)
        sizes = (count * itemsize for _, count in blocks(shape))
        return self.checked(name, self.source.stream(self.start + entry.data_offsets[0], sizes))

    def checked(self, name: str, chunks: Iterable[Buffer]) -> Iterator[Buffer]:
        if self.digests is None:
            yield from chunks
            return
        entry = self.entries[name]
        digest = checksums.Digest(name, entry.dtype, entry.shape)
        yield from digest.through(chunks)
        if digest.hex() != self.digests.get(name):
            fault = "does not match its checksum" if name in self.digests else "has no checksum"
            raise ChecksumError(
                f"{self.where(name)} {fault}, so the file was damaged or edited; "
                "fetch it again (from Python, verify=False reads it as it is)"
            )

    def check(self, name: str, data: Buffer) -> None:
        """Check a tensor that has been read whole."""
        for _ in self.checked(name, [data]):
            pass
