"""Read for `sharding=`: only the parts that this process's devices hold, a batch at a time."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

from inert.checkpoint.file import TensorFile
from inert.checkpoint.reader import Reader
from inert.checkpoint.windows import window
from inert.errors import TensorError
from inert.format.boxes import Box
from inert.frameworks import registry
from inert.frameworks.base import CARRIERS, Array
from inert.frameworks.jax_sharding import Shardings

BATCH_BYTES = 512 << 20


class _Wanted(NamedTuple):
    file: TensorFile
    name: str
    boxes: list[Box]


class ShardedReader(Reader):
    def __init__(self, sharding: Any, device: Any, backend: str | None) -> None:
        super().__init__(registry.named("jax", device), backend, owned=True)
        self.shardings = Shardings(sharding)
        self._host = Reader(registry.named("numpy"), backend, owned=True)

    def tensor(self, file: TensorFile, name: str) -> Any:
        return self._read([self._want(file, name)], {})[name]

    def everything(
        self, files: Sequence[TensorFile], *, mapped: bool, casts: dict[str, str] | None = None
    ) -> dict[str, Any]:
        wanted = [self._want(file, name) for file in files for name in file.entries]
        tensors: dict[str, Any] = {}
        for batch in _batches(wanted):
            tensors |= self._read(batch, casts or {})
        return tensors

    def _want(self, file: TensorFile, name: str) -> _Wanted:
        self._require(file, [name])
        try:
            return _Wanted(file, name, self.shardings.boxes(name, file.entries[name].shape))
        except TensorError as error:
            self._blame(file, [name], error)

    def _read(self, batch: list[_Wanted], casts: dict[str, str]) -> dict[str, Any]:
        parts: dict[str, dict[Box, Array]] = {name: {} for _, name, _ in batch}
        for turn in range(max(len(boxes) for _, _, boxes in batch)):  # a box of each tensor
            names = defaultdict(list)
            for file, name, boxes in batch:
                if turn < len(boxes):
                    names[window(file, name, boxes[turn], peek=self._peek)].append(name)
            files = [_only(file, chosen) for file, chosen in names.items()]
            arrays = self._host.everything(files, mapped=False, casts=casts)
            for _, name, boxes in batch:
                if name in arrays:
                    parts[name][boxes[turn]] = arrays.pop(name)
        tensors = {}
        for file, name, _ in batch:
            entry = file.entries[name]
            dtype = casts.get(name, entry.dtype)
            try:
                tensors[name] = self.shardings.assemble(name, entry.shape, dtype, parts.pop(name))
            except TensorError as error:
                self._blame(file, [name], error)
        self.shardings.wait(list(tensors.values()))
        return tensors


def _only(file: TensorFile, names: list[str]) -> TensorFile:
    part = copy.copy(file)
    part.entries = {name: file.entries[name] for name in names}
    return part


def _batches(wanted: list[_Wanted]) -> Iterator[list[_Wanted]]:
    batch, size = [], 0
    for item in wanted:
        batch.append(item)
        itemsize = CARRIERS[item.file.entries[item.name].dtype].itemsize
        size += sum(prod(map(len, box)) for box in item.boxes) * itemsize
        if size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
