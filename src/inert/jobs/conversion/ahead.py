"""Read several tensors at once, where inflating or casting them keeps a core busy."""

from collections.abc import Iterator, Mapping
from functools import cached_property, partial

from msgspec.structs import replace

from inert.format.layout import in_file_order
from inert.format.tensors import Buffer, LazyTensor, flat
from inert.storage import parallel

_BATCH_BYTES = 32 << 20
_SMALL_BYTES = 256 << 10  # below this, threads only wait for each other
_LARGE_BYTES = _BATCH_BYTES // 2


class ReadAhead:
    """Holds one batch of tensors at a time, however many files it serves."""

    def __init__(self) -> None:
        self._held: object = None

    def over(self, tensors: Mapping[str, LazyTensor]) -> dict[str, LazyTensor]:
        """Wrap one file's tensors, which are then best read in the file's order."""
        result = dict(tensors)
        middling = {n: t for n, t in tensors.items() if _SMALL_BYTES <= t.nbytes <= _LARGE_BYTES}
        batch: dict[int, LazyTensor] = {}  # by offset
        at = 0
        for name, t in in_file_order(middling).items():
            if at + t.nbytes > _BATCH_BYTES:
                batch, at = {}, 0
            batch[at] = t
            result[name] = replace(t, content=partial(self._chunks, batch, at))
            at += t.nbytes
        return result

    @cached_property
    def _memory(self) -> memoryview:
        return memoryview(bytearray(_BATCH_BYTES))

    def _chunks(self, batch: dict[int, LazyTensor], at: int) -> Iterator[Buffer]:
        if self._held is not batch:
            parallel.run([partial(_read, t, self._memory[start:]) for start, t in batch.items()])
            self._held = batch
        yield self._memory[at : at + batch[at].nbytes]


def _read(tensor: LazyTensor, out: memoryview) -> None:
    for chunk in tensor.chunks():
        out[: chunk.nbytes] = flat(chunk)
        out = out[chunk.nbytes :]
