"""What every job works on: named lazy tensors, from a source of any kind."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from inert.checkpoint.opening import open_checkpoint
from inert.errors import FormatError
from inert.format.tensors import Buffer, LazyTensor
from inert.storage.locate import Options

# Called with the bytes done and the bytes in all, perhaps from several threads.
Progress = Callable[[int, int], None]


@dataclass
class Model:
    """A checkpoint that has been listed but not read."""

    name: str
    format: str
    tensors: dict[str, LazyTensor]
    metadata: dict[str, str]
    files: dict[str, str]  # tensor name -> the file that holds it
    left_out: list[str] = field(default_factory=list)  # a pickle's tensors besides its weights


def open_model(source: Any, storage_options: Options = None) -> Model:
    """List a safetensors checkpoint, or the tensors that `convert` would take from any other."""
    try:
        checkpoint = open_checkpoint(source, storage_options=storage_options)
        tensors = checkpoint.lazy()
    except (FormatError, FileNotFoundError):
        from inert.jobs.containers.checkpoints import find_pickled

        if (pickled := find_pickled(source, storage_options)) is None:
            raise
        tensors = pickled.lazy(pickled.tensors)
        files = {tensor.name: tensor.file for tensor in pickled.tensors}
        return Model(pickled.name, pickled.describe(), tensors, {}, files, pickled.other_tensors)
    files = {name: file.name for file in checkpoint.files() for name in file.entries}
    return Model(checkpoint.name, "safetensors", tensors, checkpoint.metadata, files)


def tracked(tensors: dict[str, LazyTensor], progress: Progress | None) -> dict[str, LazyTensor]:
    """Wrap tensors so that reading them reports to `progress`."""
    if progress is None:
        return tensors
    done, total = 0, sum(tensor.nbytes for tensor in tensors.values())

    def counted(chunks: Callable[[], Iterable[Buffer]]) -> Iterator[Buffer]:
        nonlocal done
        for chunk in chunks():
            yield chunk
            done += chunk.nbytes
            progress(min(done, total), total)

    return {
        name: LazyTensor(t.dtype, t.shape, t.nbytes, partial(counted, t.chunks))
        for name, t in tensors.items()
    }
