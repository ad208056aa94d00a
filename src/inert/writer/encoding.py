"""Lay tensors out as one file, and send its bytes to a sink or into memory."""

from collections.abc import Iterator, Mapping
from functools import partial

from inert.errors import TensorError, quote
from inert.format.checksums import Digest, with_digests
from inert.format.layout import encode_header, in_file_order
from inert.format.tensors import Buffer, LazyTensor, flat
from inert.frameworks.staging import DeviceBytes, Downloads
from inert.storage import parallel
from inert.storage.objects import copy_bytes
from inert.storage.sink import Sink
from inert.storage.system.descriptors import MAX_BUFFERS

_BATCH_BYTES = 16 << 20  # small enough for the disk to start early, and for Ctrl-C to be quick
_WORTH_COPYING = 64 << 10  # a chunk below this is copied, to share a system call with others


class EncodedFile:
    """A header and the tensors that follow it. Making one does all that can be refused."""

    def __init__(
        self,
        tensors: Mapping[str, LazyTensor],
        metadata: Mapping[str, str] | None,
        checksums: bool = False,
    ) -> None:
        self.tensors = in_file_order(tensors)
        if checksums:
            metadata = with_digests(metadata, _digests(self.tensors))
        self.header = memoryview(encode_header(self.tensors, metadata))
        self.size = len(self.header) + sum(tensor.nbytes for tensor in tensors.values())

    def write(self, sink: Sink) -> None:
        sink.expect(self.size)
        write_data(sink, self.tensors, self.header)

    def to_bytes(self) -> bytes:
        if self.size < _BATCH_BYTES:
            parts = [c if keep else bytes(flat(c)) for c, keep in _chunks(self.tensors)]
            return b"".join([self.header, *parts])
        from inert.storage.memory import build_bytes

        return build_bytes(self.size, self._fill)

    def _fill(self, out: memoryview) -> None:
        offset, tasks = len(self.header), list[parallel.Task]()
        out[:offset] = self.header
        for chunk, lasting in _chunks(self.tensors):
            copy = partial(copy_bytes, out[offset : offset + chunk.nbytes], flat(chunk))
            offset += chunk.nbytes
            if lasting and chunk.nbytes >= _WORTH_COPYING:
                tasks.append(copy)
            else:
                copy()
        parallel.run(tasks)


def write_data(sink: Sink, tensors: Mapping[str, LazyTensor], prefix: Buffer = None) -> None:
    """Write `prefix` and the tensors' bytes in few calls, straight from the tensors' memory."""
    batch, size = ([], 0) if prefix is None else ([prefix], prefix.nbytes)
    for chunk, lasting in _chunks(tensors):
        if not lasting and chunk.nbytes < _WORTH_COPYING:
            chunk, lasting = memoryview(bytes(flat(chunk))), True
        batch.append(chunk)
        size += chunk.nbytes
        if not lasting or size >= _BATCH_BYTES or len(batch) == MAX_BUFFERS:
            sink.write(batch, size)
            batch, size = [], 0
    if batch:
        sink.write(batch, size)


def _chunks(tensors: Mapping[str, LazyTensor]) -> Iterator[tuple[Buffer, bool]]:
    """Yield non-empty chunks of bounded size, and whether each outlasts the next one."""
    downloads = None
    for name, tensor in tensors.items():
        content = tensor.content
        if callable(content):
            if type(content) is DeviceBytes:
                downloads = downloads or Downloads(tensors.values())
                content = partial(downloads.take, tensor.nbytes)
            size = 0
            for chunk in content():
                size += chunk.nbytes
                if chunk.nbytes and size <= tensor.nbytes:
                    yield chunk, False
            if size != tensor.nbytes:
                raise TensorError(
                    f"tensor {quote(name)}: expected {tensor.nbytes} bytes, got {size}"
                )
        elif tensor.nbytes > _BATCH_BYTES:
            view = flat(content)
            for start in range(0, tensor.nbytes, _BATCH_BYTES):
                yield view[start : start + _BATCH_BYTES], True
        elif tensor.nbytes:
            yield content, True


def _digests(tensors: Mapping[str, LazyTensor]) -> dict[str, str]:
    digests = {}

    def add(name: str, tensor: LazyTensor) -> None:
        digests[name] = Digest(name, tensor.dtype, tensor.shape).of(tensor.chunks())

    # Only plain memory goes to other threads: a device's current stream belongs to this one.
    for workers, lazy in ((parallel.CORES, False), (1, True)):
        chosen = [item for item in tensors.items() if callable(item[1].content) is lazy]
        parallel.run([partial(add, *item) for item in chosen], workers)
    return digests
