"""What inspect and diff work on: the tensors of any source, read singly or in batches."""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from inert.checkpoint.file import TensorFile
from inert.checkpoint.mapping import Checkpoint
from inert.checkpoint.opening import open_checkpoint
from inert.errors import FormatError, TensorError, UsageError
from inert.format.entry import Entry
from inert.format.tensors import LazyTensor, flat
from inert.storage.locate import Options

if TYPE_CHECKING:
    from inert.jobs.containers.checkpoints import Listing

# Up to this size, Python's work for each tensor outweighs the values, so tensors go in batches.
SMALL_BYTES = 64 << 10
_BATCH_BYTES = 1 << 20


class Model(ABC):
    """A checkpoint that has been listed but not read."""

    name: str
    format: str
    metadata: dict[str, str]
    tensors: Mapping[str, Entry | LazyTensor]  # for their dtypes, shapes and sizes
    left_out: Sequence[str] = ()  # a pickle's tensors besides its weights

    @abstractmethod
    def files(self) -> dict[str, str]:
        """Name the file that holds each tensor."""

    @abstractmethod
    def lazy(self, name: str) -> LazyTensor: ...

    @abstractmethod
    def join(self, names: list[str]) -> bytearray:
        """Read small tensors, end to end."""


class _Safetensors(Model):
    format = "safetensors"

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.name, self.metadata = checkpoint.name, checkpoint.metadata
        self.tensors: dict[str, Entry] = {}
        self._homes: dict[str, TensorFile] = {}
        for file in checkpoint.files():
            self.tensors |= file.entries
            self._homes |= dict.fromkeys(file.entries, file)

    def files(self) -> dict[str, str]:
        return {name: file.name for name, file in self._homes.items()}

    def lazy(self, name: str) -> LazyTensor:
        return self._homes[name].lazy(name)

    def join(self, names: list[str]) -> bytearray:
        # A run of neighbours is [its start in the file's data, its start in the result, its size].
        runs, run = defaultdict[TensorFile, list[list[int]]](list), []
        file, size, end = None, 0, 0
        for name in names:
            begin, next_end = self.tensors[name].data_offsets
            if self._homes[name] is not file or begin != end:
                file = self._homes[name]
                runs[file].append(run := [begin, size, 0])
            end = next_end
            run[2] += end - begin
            size += end - begin
        view = memoryview(data := bytearray(size))
        for file, found in runs.items():
            file.source.fill((file.start + b, view[at : at + n]) for b, at, n in sorted(found))
        if any(file.digests is not None for file in runs):
            for name in names:
                size = self.tensors[name].nbytes
                self._homes[name].check(name, view[:size])
                view = view[size:]
        return data


class _Pickled(Model):
    def __init__(self, listing: "Listing") -> None:
        self.name, self.format, self.metadata = listing.name, listing.describe(), {}
        self.tensors: dict[str, LazyTensor] = listing.lazy(listing.tensors)
        self.left_out = listing.other_tensors
        self._listing = listing

    def files(self) -> dict[str, str]:
        return {tensor.name: tensor.file for tensor in self._listing.tensors}

    def lazy(self, name: str) -> LazyTensor:
        return self.tensors[name]

    def join(self, names: list[str]) -> bytearray:
        data = bytearray()
        for name in names:
            for chunk in self.tensors[name].chunks():
                data += flat(chunk) if chunk.nbytes else b""
        return data


def open_model(source: Any, storage_options: Options = None) -> Model:
    """List a safetensors checkpoint, or the tensors that `convert` would take from any other."""
    try:
        return _Safetensors(open_checkpoint(source, storage_options=storage_options))
    except (FormatError, FileNotFoundError):
        if (model := _open_pickled(source, storage_options)) is None:
            raise
        return model


def _open_pickled(source: Any, storage_options: Options) -> Model | None:
    from inert.jobs.containers.checkpoints import find_pickled

    try:
        listing = find_pickled(source, storage_options)
        return None if listing is None else _Pickled(listing)
    except (FormatError, TensorError, UsageError) as error:
        if re.search(r" --[a-z]", str(error)):  # its cure is an option
            error.args = (f"{error}; only `inert convert` has such options, so convert it first",)
        raise


def has_numbers(dtype: str) -> bool:
    """The format does not say in which order F6 packs its bits, so those stay bytes."""
    return not dtype.startswith("F6_")


def batches(sizes: Mapping[str, int]) -> Iterator[tuple[list[str], list[int]]]:
    """Cut small tensors, given their sizes, into batches: names, and where each tensor starts."""
    names, starts, total = list[str](), list[int](), 0
    for name, size in sizes.items():
        names.append(name)
        starts.append(total)
        total += size
        if total >= _BATCH_BYTES:
            yield names, starts
            names, starts, total = [], [], 0
    if names:
        yield names, starts
