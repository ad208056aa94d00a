"""A source: one version of one file's bytes, readable at any offset from any thread."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial

from inert.errors import FileChangedError
from inert.format.tensors import Buffer, flat
from inert.storage import parallel
from inert.storage.parallel import Task
from inert.storage.system.descriptors import MAX_BUFFERS

Piece = tuple[int, Buffer]  # an offset, and the buffer to fill from there
CHUNK_BYTES = 4 << 20  # a multiple of every dtype's size

# Streams hand their buffers on: faulting in a new one costs more than the read that fills it.
_SPARE: deque[memoryview] = deque(maxlen=8)


class Source(ABC):
    """Subclasses give `name`, `size` and `read_run`; the rest is built on those."""

    name: str
    size: int
    gap = 1024  # skipping fewer bytes than this costs more than reading them
    run_bytes = 8 << 20  # the most that one read asks for
    workers = 1  # how many reads are worth having in flight

    @abstractmethod
    def read_run(self, offset: int, buffers: list[Buffer], size: int) -> None:
        """Fill non-empty `buffers`, `size` bytes in all, from `offset` on; or raise."""

    def read(self, offset: int, size: int) -> bytes:
        """Read `size` bytes, or as many as lie before the end."""
        data = bytearray(max(0, min(size, self.size - offset)))
        self.fill([(offset, memoryview(data))])
        return bytes(data)

    def fill(self, pieces: Iterable[Piece]) -> None:
        parallel.run(self.plan(pieces), self.workers)

    def plan(self, pieces: Iterable[Piece]) -> list[Task]:
        """Turn pieces into reads of a good size: neighbours merged, and large ones split."""
        tasks: list[Task] = []
        run: list[Buffer] = []
        start = end = 0
        limit, gap, most = self.run_bytes, self.gap, MAX_BUFFERS - 1
        for offset, buffer in pieces:
            size = buffer.nbytes
            if not size:
                continue
            if offset == end and run and offset + size - start <= limit and len(run) < most:
                run.append(buffer)  # the usual case, with the fewest steps
                end += size
                continue
            if run and (not 0 <= offset - end < gap or end - start >= limit or len(run) >= most):
                tasks.append(partial(self.read_run, start, run, end - start))
                run = []
            if not run:
                start = offset
            elif offset > end:
                run.append(memoryview(bytearray(offset - end)))
            end = offset + size
            while end - start > limit and start + limit > offset:
                cut, view = start + limit - offset, flat(buffer)
                tasks.append(partial(self.read_run, start, [*run, view[:cut]], limit))
                run, buffer = [], view[cut:]
                start = offset = start + limit
            run.append(buffer)
        if run:
            tasks.append(partial(self.read_run, start, run, end - start))
        return tasks

    def stream(self, offset: int, sizes: Iterable[int]) -> Iterator[memoryview]:
        """Read consecutive chunks of the given sizes. Each is valid until the next is asked for."""
        try:
            scratch = _SPARE.pop()
        except IndexError:
            scratch = memoryview(bytearray())
        for size in sizes:
            if size > len(scratch):
                scratch = memoryview(bytearray(size))
            if 0 < size <= self.run_bytes:
                self.read_run(offset, [scratch[:size]], size)
            else:
                self.fill([(offset, scratch[:size])])
            yield scratch[:size]
            offset += size
        if len(scratch) <= CHUNK_BYTES:
            _SPARE.append(scratch)

    def map(self, offset: int, size: int, *, insist: bool = False) -> memoryview | None:
        """Make a new copy-on-write view, if that is possible and, unless `insist`, quick."""
        return None

    def prefetch(self, view: memoryview, offset: int, size: int) -> None:  # noqa: B027
        """Hint that these bytes of a view from `map(0, self.size)` are about to be used."""

    def peek(self) -> memoryview | None:
        """View all the bytes, if that is possible. Copy out of them, then `require_unchanged`."""
        return None

    def require_unchanged(self) -> None:  # noqa: B027
        """Raise if what `peek` gave may have changed meanwhile."""

    def changed(self) -> FileChangedError:
        return FileChangedError(f"{self.name}: the file changed after it was opened; open it again")


def chunk_sizes(size: int, step: int = CHUNK_BYTES) -> Iterator[int]:
    """Cut `size` bytes into the sizes that `stream` takes."""
    return (min(step, size - at) for at in range(0, size, step))


def scatter(data: memoryview, buffers: list[Buffer]) -> None:
    """Fill `buffers`, in order, from the start of `data`."""
    for view in map(flat, buffers):
        view[:], data = data[: len(view)], data[len(view) :]


def advance(buffers: list[Buffer], count: int) -> list[Buffer]:
    """Drop the first `count` bytes from `buffers`, after a partial read or write."""
    for position, buffer in enumerate(buffers):
        if count < buffer.nbytes:
            return [flat(buffer)[count:] if count else buffer, *buffers[position + 1 :]]
        count -= buffer.nbytes
    return []
