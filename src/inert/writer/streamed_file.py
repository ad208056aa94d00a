"""One local file, written tensor by tensor before its header is known."""

import os
from collections.abc import Callable, Mapping
from functools import partial

from inert.format.checksums import Digest, with_digests
from inert.format.layout import ALIGNMENT, encode_header, in_file_order
from inert.format.tensors import LazyTensor
from inert.storage.local.atomic import PendingFile
from inert.storage.sink import Sink
from inert.writer.encoding import EncodedFile, write_data
from inert.writer.spool import Spool, read_back

_SMALL_FILE = 4 << 20  # until then tensors wait in memory, so a small file gets no padding
_HEADER_ROOM = 512 << 10  # about 4,000 tensors, or 2,000 with checksums
_PAGE = 4096


class StreamedFile:
    """Leaves room for the header, and holds back each tensor that would misalign the next."""

    def __init__(
        self, sink: PendingFile, metadata: Mapping[str, str] | None, checksums: bool
    ) -> None:
        self.sink = sink
        self.size = 0
        self._metadata = metadata
        self._checksums = checksums
        self._digests: dict[str, str] = {}
        self._written: dict[str, LazyTensor] = {}
        self._held = Spool(os.path.dirname(os.path.abspath(sink.name)))
        self._room = 0

    @property
    def tensors(self) -> dict[str, LazyTensor]:
        return self._written | in_file_order(self._held.tensors)

    def add(self, name: str, tensor: LazyTensor) -> None:
        digest = Digest(name, tensor.dtype, tensor.shape) if self._checksums else None
        if digest is not None:
            hashed = partial(digest.through, tensor.chunks())
            tensor = LazyTensor(tensor.dtype, tensor.shape, tensor.nbytes, hashed)
        self.size += tensor.nbytes
        if tensor.nbytes % ALIGNMENT or self.size < _SMALL_FILE:
            self._held.add(name, tensor)
        else:
            if not self._room:
                self._room = _HEADER_ROOM + 2 * len(self._header()) // _PAGE * _PAGE
                os.lseek(self.sink.fd, self._room, os.SEEK_SET)
            write_data(self.sink, {name: tensor})
            self._written[name] = LazyTensor(tensor.dtype, tensor.shape, tensor.nbytes, None)
        if digest is not None:
            self._digests[name] = digest.hex()

    def complete(self, create: Callable[[], Sink]) -> Sink:
        """Write the rest. Give the sink that holds the file: a new one if the room ran out."""
        if not self._written:
            EncodedFile(self._held.tensors, self._full_metadata()).write(self.sink)
        elif len(header := self._header(self._room)) == self._room:
            write_data(self.sink, in_file_order(self._held.tensors))
            self.sink.write_at(0, memoryview(header))
        else:
            return self._move_to(create())
        return self.sink

    def close(self) -> None:
        """Free what was held back."""
        self._held.close()

    def _move_to(self, sink: Sink) -> Sink:
        tensors, offset = dict(self._held.tensors), self._room
        try:
            with open(self.sink.fd, "rb", closefd=False) as file:
                for name, t in self._written.items():
                    content = partial(read_back, file, offset, t.nbytes)
                    tensors[name] = LazyTensor(t.dtype, t.shape, t.nbytes, content)
                    offset += t.nbytes
                EncodedFile(tensors, self._full_metadata()).write(sink)
        finally:
            self.sink.discard()
        return sink

    def _header(self, room: int = 0) -> bytes:
        return encode_header(self.tensors, self._full_metadata(), room)

    def _full_metadata(self) -> Mapping[str, str] | None:
        return with_digests(self._metadata, self._digests) if self._checksums else self._metadata
