"""A checkpoint in the making, as the coordinating rank sees it.

The shards are laid out from shapes alone and made at full size under hidden names. All ranks then
write their values in place. The headers come last, and then the usual swap publishes it all.
"""

import os
from collections.abc import Mapping
from typing import NamedTuple

from inert.checkpoint.file import TensorFile
from inert.format.layout import encode_header, in_file_order
from inert.format.shard_index import shard_names
from inert.format.tensors import LazyTensor
from inert.integrations.dcp import state
from inert.storage.local import shared
from inert.storage.local.atomic import PendingFile
from inert.storage.local.file import LocalFile
from inert.storage.sink import Sink
from inert.writer.destination import Destination, Shard
from inert.writer.encoding import EncodedFile

# torch shows the values of plain state only after the layout is fixed, so the first header keeps
# room for them: this much, and twice the tensors' names, which an optimizer lists.
STATE_ROOM = 32 << 10


class Place(NamedTuple):
    """Where a tensor's bytes go."""

    file: str  # a hidden name in the folder
    offset: int


class Draft:
    def __init__(
        self,
        destination: Destination,
        tensors: Mapping[str, LazyTensor],
        metadata: Mapping[str, str],
        *,
        has_state: bool,
    ) -> None:
        """Only the dtypes, shapes and sizes of `tensors` are used."""
        self._destination = destination
        self._metadata = metadata
        self._groups = [in_file_order(group) for group in destination.split(tensors)]
        self._names = shard_names(len(self._groups))
        self._starts = [len(encode_header(group, metadata)) for group in self._groups]
        if has_state:
            room = STATE_ROOM + 2 * sum(map(len, tensors))
            self._starts[0] += room + -room % 8
        self._sinks: list[Sink] = []
        self._files: dict[str, shared.SharedFile] = {}  # by their hidden names
        self.places: dict[str, Place] = {}
        try:
            self._create()
        except BaseException:
            self.discard()
            raise

    @property
    def name(self) -> str:
        """A hidden file's name, which no other draft has."""
        return next(iter(self._files))

    def holds(self, sample: shared.Sample) -> bool:
        return self._files[sample.file].holds(sample)

    def publish(self, plain: Mapping[str, str]) -> None:
        """Finish the files and swap them in. `plain` is the encoded state, by name."""
        shards = []
        for number, file in enumerate(self._files.values()):
            group, start = self._groups[number], self._starts[number]
            metadata = dict(self._metadata)
            if plain and not number:
                metadata[state.KEY] = state.join_values(plain)
            header = encode_header(group, metadata, start)
            sink: Sink = file.pending
            if len(header) == start:
                file.seal(memoryview(header))
            else:
                file.seal(memoryview(encode_header(group, self._metadata, start)))
                sink = self._copy(file.path, self._names[number], metadata)
            shards.append(Shard(sink, {name: tensor.nbytes for name, tensor in group.items()}))
        self._destination.publish(shards)

    def discard(self) -> None:
        """Remove whatever was not published."""
        for sink in self._sinks:
            sink.discard()

    def _create(self) -> None:
        for name, group, offset in zip(self._names, self._groups, self._starts, strict=True):
            pending = self._start(name)
            assert isinstance(pending, PendingFile), "the writer refuses URLs"
            if not self._files:
                shared.sweep(os.path.dirname(pending.name))
            size = offset + sum(tensor.nbytes for tensor in group.values())
            file = shared.SharedFile(pending, size)
            self._files[file.name] = file
            for key, tensor in group.items():
                self.places[key] = Place(file.name, offset)
                offset += tensor.nbytes

    def _copy(self, path: str, name: str, metadata: Mapping[str, str]) -> Sink:
        """Stream a shard into a new one, since the state has outgrown its room."""
        file, sink = TensorFile(LocalFile(path)), self._start(name)
        EncodedFile({key: file.lazy(key) for key in file.entries}, metadata).write(sink)
        sink.finish()
        return sink

    def _start(self, name: str) -> Sink:
        self._sinks.append(self._destination.create(name))
        return self._sinks[-1]
