"""What every remote file shares: a request is slow, so keep the start and ask for much at once."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from inert.format.tensors import Buffer, flat
from inert.storage.remote.faults import PassingFault, retrying
from inert.storage.source import Source, scatter

HEAD_BYTES = 128 << 10  # holds the header of nearly every shard
COPY_BYTES = 256 << 10  # stays in the processor's cache on its way from the socket
_STREAM_REQUEST_BYTES = 2 << 20
_STREAM_AHEAD_BYTES = 32 << 20
_SMALL_BYTES = 256 << 10
_WINDOW_BYTES = 1 << 20


class RemoteSource(Source):
    """Subclasses give `name`, `size` and `fetch`."""

    gap = 64 << 10
    run_bytes = 4 << 20
    workers = 32
    head = b""  # the first bytes, once they have been seen
    _window = 0, b""  # an offset, and bytes that were read ahead from there
    _small_end = -1  # where the last stream ended, if it was a small one

    @abstractmethod
    def fetch(self, offset: int, buffers: list[Buffer], size: int) -> None:
        """Make one attempt at `read_run`, and check that the bytes are of the opened version."""

    def read_run(self, offset: int, buffers: list[Buffer], size: int) -> None:
        if (kept := self._kept(offset, size)) is not None:
            scatter(kept, buffers)
        else:
            retrying(self.name, partial(self.fetch, offset, buffers, size))

    def read(self, offset: int, size: int) -> bytes:
        """Read in at most one request, so that a header of any size costs two."""
        end = min(offset + size, self.size)
        if not self.head and offset < end <= HEAD_BYTES:
            self.head = self._read_once(0, min(HEAD_BYTES, self.size))
        known = self.head[offset:end]
        return known + self._read_once(offset + len(known), end)

    def stream(self, offset: int, sizes: Iterable[int]) -> Iterator[memoryview]:
        sizes = list(sizes)
        total = sum(sizes)
        follows, small = offset == self._small_end, total <= _SMALL_BYTES
        self._small_end = offset + total if small else -1
        if not small:
            self._window = 0, b""
            return self._stream_ahead(offset, sizes)
        if follows and self._kept(offset, total) is None:  # a run of small tensors: expect more
            self._window = offset, self._read_once(offset, min(offset + _WINDOW_BYTES, self.size))
        return super().stream(offset, sizes)

    def _kept(self, offset: int, size: int) -> memoryview | None:
        for start, data in ((0, self.head), self._window):
            if start <= offset and offset + size <= start + len(data):
                return memoryview(data)[offset - start : offset - start + size]
        return None

    def _stream_ahead(self, offset: int, sizes: list[int]) -> Iterator[memoryview]:
        ahead: deque[tuple[Future[None], list[memoryview], int]] = deque()
        pool = ThreadPoolExecutor(self.workers, "inert")
        try:
            for chunks in _batches(sizes):
                size = sum(map(len, chunks))
                pieces = []
                for chunk in chunks:
                    pieces.append((offset, chunk))
                    offset += len(chunk)
                ahead.append((pool.submit(self.fill, pieces), chunks, size))
                while sum(size for _, _, size in ahead) >= _STREAM_AHEAD_BYTES:
                    yield from _arrived(*ahead.popleft()[:2])
            while ahead:
                yield from _arrived(*ahead.popleft()[:2])
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # the buffers are its own

    def _read_once(self, start: int, end: int) -> bytes:
        if start >= end:
            return b""
        data = bytearray(end - start)
        self.read_run(start, [memoryview(data)], len(data))
        return bytes(data)


def scatter_body(read: Callable[[int], Buffer], buffers: list[Buffer]) -> None:
    """Fill `buffers` from a body, where `read(n)` gives up to n bytes, and none at the end."""
    for view in map(flat, buffers):
        while view:
            if not (count := len(data := read(min(len(view), COPY_BYTES)))):
                raise PassingFault("the server's answer ended early")
            view[:count] = data
            view = view[count:]


def scatter_bytes(data: Buffer, buffers: list[Buffer]) -> None:
    rest, size = memoryview(data), sum(buffer.nbytes for buffer in buffers)
    if len(rest) != size:
        raise PassingFault(f"asked for {size} bytes and got {len(rest)}")
    scatter(rest, buffers)


def _batches(sizes: Iterable[int]) -> Iterator[list[memoryview]]:
    """Allocate the chunks, in groups that are each worth a request."""
    batch, total = [], 0
    for size in sizes:
        batch.append(memoryview(bytearray(size)))
        total += size
        if total >= _STREAM_REQUEST_BYTES:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def _arrived(request: Future[None], chunks: list[memoryview]) -> list[memoryview]:
    request.result()
    return chunks
