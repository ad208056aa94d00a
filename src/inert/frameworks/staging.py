"""Move bytes between files and devices through a bounded pool of pinned buffers.

Tensors are packed into slots. While some slots cross to or from the device, others are read or
written. Neighbouring small tensors cross as one transfer, by way of a scratch buffer on the
device. Two rules keep the values right: a slot is not reused until its transfer has ended, and
every tensor is a copy, never a view of a slot or of the scratch buffer.

Nothing here knows CUDA: a `Link` makes the few calls, all from the caller's thread.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import groupby
from typing import Any, NamedTuple, Protocol

from inert.format.tensors import Buffer, LazyTensor
from inert.storage import parallel
from inert.storage.source import Piece, Source

SLOT_BYTES = 16 << 20  # a power of two, since torch rounds pinned memory up to one
SLOTS = 16
SMALL_BYTES = 256 << 10  # below this, starting a transfer costs about as much as its bytes

Bytes = Any  # a flat byte tensor, on the host or on a device: it has `len` and slices
Wait = Callable[[], object]


class Link(Protocol):
    """The way to one device. Its copies happen in the order given, but at any later time."""

    def pinned(self, size: int) -> tuple[Bytes, memoryview]:
        """Allocate host memory, as the device and as Python see it."""

    def empty(self, size: int) -> Bytes:
        """Allocate memory on the device."""

    def copy(self, target: Bytes, source: Bytes) -> None: ...

    def mark(self) -> Wait:
        """Give a call that waits for the copies so far, and raises if one failed."""


class DeviceBytes(NamedTuple):
    """A tensor's own bytes on a device. As a `LazyTensor`'s content, a call yields them plainly."""

    link: Link
    data: Bytes
    plain: Callable[[], Iterator[Buffer]]

    def __call__(self) -> Iterator[Buffer]:
        return self.plain()


class _Part(NamedTuple):
    """As much of one tensor as is in one slot."""

    tensor: int  # its place in the list
    skip: int  # the bytes of it that came before
    at: int  # in the slot
    size: int

    @property
    def span(self) -> slice:
        return slice(self.at, self.at + self.size)


class _Slot:
    def __init__(self, link: Link, size: int) -> None:
        self.host, self.view = link.pinned(size)
        self.wait: Wait = lambda: None


class _Pool:
    """The slots and scratch buffers of one pass over some tensors."""

    def __init__(self, tensors: Sequence[DeviceBytes]) -> None:
        self._tensors = tensors
        self._size = min(SLOT_BYTES, sum(len(tensor.data) for tensor in tensors))
        self._slots: list[_Slot] = []
        self._scratch: dict[Link, Bytes] = {}
        self._busy: set[Link] = set()

    def batches(self) -> Iterator[tuple[_Slot, list[_Part]]]:
        """Give the slots in rotation, each once its last transfer has ended."""
        for number, parts in enumerate(self._pack()):
            if number < SLOTS:
                self._slots.append(_Slot(self._tensors[parts[0].tensor].link, self._size))
            slot = self._slots[number % SLOTS]
            slot.wait()
            yield slot, parts

    def send(self, slot: _Slot, parts: list[_Part], *, to_device: bool) -> None:
        """Start the copies of one slot."""
        link = self._tensors[parts[0].tensor].link
        self._busy.add(link)
        for small, group in groupby(parts, lambda part: part.size < SMALL_BYTES):
            run, near = list(group), slot.host
            steps = []  # each from the host's side to the device's
            if small and len(run) > 1:
                if link not in self._scratch:
                    self._scratch[link] = link.empty(self._size)
                span, near = slice(run[0].at, run[-1].span.stop), self._scratch[link]
                steps.append((slot.host[span], near[span]))
            for part in run:
                data = self._tensors[part.tensor].data
                whole = part.size == len(data)
                steps.append((near[part.span], data if whole else data[part.skip :][: part.size]))
            if to_device:
                for source, target in steps:
                    link.copy(target, source)
            else:
                for target, source in reversed(steps):
                    link.copy(target, source)
        slot.wait = link.mark()

    def close(self) -> None:
        """Wait for every copy, after a failure too: they use memory that is about to go."""
        with ExitStack() as stack:
            for link in self._busy:
                stack.callback(lambda link: link.mark()(), link)

    def _pack(self) -> Iterator[list[_Part]]:
        parts: list[_Part] = []
        used, link = 0, None
        for number, tensor in enumerate(self._tensors):
            skip, total = 0, len(tensor.data)
            while skip < total:
                if parts and (used == self._size or tensor.link != link):
                    yield parts
                    parts, used = [], 0
                size, link = min(total - skip, self._size - used), tensor.link
                parts.append(_Part(number, skip, used, size))
                skip, used = skip + size, used + size
        if parts:
            yield parts


def upload(
    tensors: Sequence[DeviceBytes], homes: Sequence[tuple[Source, int]]
) -> Generator[tuple[int, memoryview]]:
    """Fill each tensor from its source and offset. All are ready when the generator ends.

    Yields each tensor's number and bytes, in order and in chunks, for those who check them.
    """
    from concurrent.futures import Future, ThreadPoolExecutor  # slow to import, for every save

    def read(slot: _Slot, parts: list[_Part]) -> None:
        for source, group in groupby(parts, lambda part: homes[part.tensor][0]):
            pieces: list[Piece] = [(homes[p.tensor][1] + p.skip, slot.view[p.span]) for p in group]
            parallel.run(source.plan(pieces), max(1, source.workers // ahead))

    def send_oldest() -> Iterator[tuple[int, memoryview]]:
        slot, parts, filling = reading.popleft()
        filling.result()
        pool.send(slot, parts, to_device=True)
        return ((part.tensor, slot.view[part.span]) for part in parts)

    ahead = max(1, SLOTS * 3 // 4)  # the other slots are on their way to the device
    reading: deque[tuple[_Slot, list[_Part], Future[None]]] = deque()
    with closing(_Pool(tensors)) as pool, ThreadPoolExecutor(ahead, "inert") as threads:
        for slot, parts in pool.batches():
            reading.append((slot, parts, threads.submit(read, slot, parts)))
            if len(reading) == ahead:
                yield from send_oldest()
        while reading:
            yield from send_oldest()


def download(tensors: Sequence[DeviceBytes]) -> Generator[memoryview]:
    """Yield the tensors' bytes in order. A chunk is of one tensor, and lasts until the next."""

    def oldest() -> Iterator[memoryview]:
        slot, parts = crossing.popleft()
        slot.wait()
        return (slot.view[part.span] for part in parts)

    crossing: deque[tuple[_Slot, list[_Part]]] = deque()
    with closing(_Pool(tensors)) as pool:
        for slot, parts in pool.batches():
            pool.send(slot, parts, to_device=False)
            crossing.append((slot, parts))
            if len(crossing) == SLOTS:
                yield from oldest()
        while crossing:
            yield from oldest()


class Downloads:
    """One download for all those of a file's tensors that are on devices, to be taken in order."""

    def __init__(self, tensors: Iterable[LazyTensor]) -> None:
        self._chunks = download([t.content for t in tensors if type(t.content) is DeviceBytes])

    def take(self, size: int) -> Iterator[memoryview]:
        while size:
            chunk = next(self._chunks)
            size -= len(chunk)
            yield chunk
