"""Edit a checkpoint's metadata: a new header before the same bytes, swapped in atomically."""

from collections.abc import Collection, Mapping
from contextlib import ExitStack

from inert.checkpoint.discovery import is_index
from inert.checkpoint.file import TensorFile
from inert.checkpoint.opening import open_checkpoint
from inert.errors import UsageError, listing
from inert.format.checksums import PREFIX
from inert.format.layout import encode_header
from inert.format.tensors import LazyTensor
from inert.jobs.model import Progress, tracked
from inert.storage.locate import folder_around, sink_at
from inert.storage.sink import Sink
from inert.writer.encoding import write_data
from inert.writer.inputs import clean_metadata


def edit_metadata(
    source: str,
    changes: Mapping[str, str],
    removals: Collection[str] = (),
    *,
    progress: Progress | None = None,
) -> dict[str, str]:
    """Set and remove keys in a file, or in every shard, and give the resulting metadata."""
    checkpoint = open_checkpoint(source)
    old = checkpoint.metadata
    for keys, fault in (
        ([key for key in (*changes, *removals) if key.startswith(PREFIX)], "is inert's own"),
        ([key for key in removals if key in changes], "is both set and unset"),
        ([key for key in removals if key not in old], "is not there to unset"),
    ):
        if keys:
            raise UsageError(f"{checkpoint.name}: the metadata key {listing(keys)} {fault}")
    changes = clean_metadata(changes) or {}
    tensors = tracked(checkpoint.lazy(), progress)

    def edited(metadata: Mapping[str, str] | None) -> dict[str, str]:
        return {k: v for k, v in {**(metadata or {}), **changes}.items() if k not in removals}

    files = checkpoint.files()
    folder, name = folder_around(checkpoint.name)

    def require_current() -> None:
        """Keep an edit from putting old tensors back over a save that landed meanwhile."""
        for file in files:
            if not folder.is_current(file.source):
                raise file.source.changed()

    if not is_index(checkpoint.name):
        with sink_at(checkpoint.name, durable=True) as sink:
            _rewrite(files[0], tensors, edited(files[0].metadata), sink)
            require_current()
        return edited(old)
    with ExitStack() as stack:
        new = {}
        for path, file in checkpoint.shards().items():
            sink = new[path] = folder.create(path, durable=True)
            stack.callback(sink.discard)
            _rewrite(file, tensors, edited(file.metadata), sink)
            sink.finish()
        text = memoryview((stored := folder.file(name)).read(0, stored.size))
        sink = new[name] = folder.create(name, durable=True)
        stack.callback(sink.discard)
        sink.write([text], len(text))
        sink.finish()

        def stale() -> list[str]:
            require_current()
            return list(reversed(new))

        folder.swap(new, stale, durable=True)
    return edited(old)


def _rewrite(
    file: TensorFile, tensors: Mapping[str, LazyTensor], metadata: dict[str, str], sink: Sink
) -> None:
    """Keep the tensors' order and bytes, so that their checksums stay true."""
    own = {name: tensors[name] for name in file.entries}
    header = encode_header(own, metadata or None)
    sink.expect(len(header) + file.source.size - file.start)
    write_data(sink, own, memoryview(header))
