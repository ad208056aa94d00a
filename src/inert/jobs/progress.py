"""Tell a caller how far a job has read."""

from collections.abc import Callable, Iterator
from functools import partial

from inert.format.tensors import Buffer, LazyTensor

# Called with the bytes done and the bytes in all, perhaps from several threads.
Progress = Callable[[int, int], None]


class Meter:
    def __init__(self, total: int, progress: Progress | None) -> None:
        self._done, self._total, self._progress = 0, total, progress

    def advance(self, size: int) -> None:
        self._done += size
        if self._progress is not None:
            self._progress(min(self._done, self._total), self._total)

    def track(self, tensor: LazyTensor) -> LazyTensor:
        """Wrap a tensor so that reading it counts."""
        return LazyTensor(tensor.dtype, tensor.shape, tensor.nbytes, partial(self._count, tensor))

    def _count(self, tensor: LazyTensor) -> Iterator[Buffer]:
        for chunk in tensor.chunks():
            yield chunk
            self.advance(chunk.nbytes)


def tracked(tensors: dict[str, LazyTensor], progress: Progress | None) -> dict[str, LazyTensor]:
    if progress is None:
        return tensors
    meter = Meter(sum(tensor.nbytes for tensor in tensors.values()), progress)
    return {name: meter.track(tensor) for name, tensor in tensors.items()}
