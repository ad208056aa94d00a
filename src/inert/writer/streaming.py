"""`inert.Writer`."""

import os
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, Self

from inert.errors import TensorError, UsageError, quote
from inert.format.shard_index import SINGLE_NAME
from inert.format.tensors import LazyTensor
from inert.storage.local.atomic import PendingFile
from inert.storage.locate import Options, is_url, path_of
from inert.storage.sink import Sink
from inert.writer.destination import Destination, Shard
from inert.writer.encoding import EncodedFile
from inert.writer.inputs import clean_metadata, lazy_tensor, tensor_name
from inert.writer.spool import Spool
from inert.writer.streamed_file import StreamedFile


class Writer:
    """Saves tensors one at a time, with `inert.save`'s options.

    Nothing is published until the `with` block ends without an exception, or `close` is called.
    """

    def __init__(
        self,
        dest: Any,
        metadata: Mapping[str, str] | None = None,
        max_shard_size: int | str | None = None,
        checksums: bool = False,
        durable: bool = True,
        *,
        storage_options: Options = None,
    ) -> None:
        if (path := path_of(dest)) and not is_url(path):
            dest = os.path.join(os.getcwd(), path)  # the caller may change folder before `close`
        self._destination = Destination(dest, max_shard_size, durable, storage_options)
        self._metadata = clean_metadata(metadata)
        self._checksums = checksums
        self._names: set[str] = set()
        self._shards: list[Shard] = []
        self._lock = threading.RLock()
        self._cleanup = ExitStack()
        self._state = "open"
        # A pipe or an object store cannot go back for the header, so its tensors all wait here.
        self._waiting = Spool(None)
        self._cleanup.callback(self._waiting.close)
        self._first = self._create() if self._destination.is_local else None
        self._file = self._stream_to(self._first) if isinstance(self._first, PendingFile) else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None and self._state != "aborted":
            self.close()
        else:
            self.abort()

    def add(self, name: str, tensor: Any) -> None:
        """Save one tensor, which the caller may change or drop as soon as this returns."""
        name, lazy = tensor_name(name), lazy_tensor(name, tensor)
        with self._lock:
            self._require_open()
            if name in self._names:
                raise TensorError(f"tensor {quote(name)} was added twice; give it another name")
            try:
                self._write(name, lazy)
            except BaseException:
                self._end("failed")
                raise
            self._names.add(name)

    def close(self) -> None:
        """Publish all that was added."""
        with self._lock:
            if self._state == "closed":
                return
            self._require_open()
            try:
                self._publish()
            except BaseException:
                self._end("failed")
                raise
            self._end("closed")

    def abort(self) -> None:
        """Drop all that was added, and leave the destination as it was."""
        with self._lock:
            self._end("aborted" if self._state == "open" else self._state)

    def _write(self, name: str, tensor: LazyTensor) -> None:
        if self._file is not None and self._destination.overflows(self._file.size, tensor):
            self._end_shard(self._file)
            self._file = self._stream_to(self._create())
        (self._file or self._waiting).add(name, tensor)

    def _publish(self) -> None:
        if self._file is not None:
            self._end_shard(self._file)
            self._destination.publish(self._shards)
        elif self._first is not None:
            with self._first as sink:
                EncodedFile(self._waiting.tensors, self._metadata, self._checksums).write(sink)
        else:
            self._destination.write(self._waiting.tensors, self._metadata, self._checksums)

    def _create(self) -> Sink:
        sink = self._destination.create(SINGLE_NAME)  # shards get their names when published
        self._cleanup.callback(sink.discard)
        return sink

    def _stream_to(self, sink: Sink) -> StreamedFile:
        assert isinstance(sink, PendingFile)
        file = StreamedFile(sink, self._metadata, self._checksums)
        self._cleanup.callback(file.close)
        return file

    def _end_shard(self, file: StreamedFile) -> None:
        sink = file.complete(self._create)
        self._shards.append(self._destination.finish(sink, file.tensors, len(self._shards)))
        file.close()

    def _require_open(self) -> None:
        if self._state != "open":
            raise UsageError(f"this Writer has {self._state} and takes no more; start a new one")

    def _end(self, state: str) -> None:
        self._state = state
        self._cleanup.close()
