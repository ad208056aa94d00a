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
from inert.jobs.progress import Meter, Progress
from inert.storage.locate import folder_around, sink_at
from inert.storage.sink import Sink
from inert.storage.source import chunk_sizes
from inert.writer.destination import Destination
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
        (
            [key for key in removals if key not in old],
            "is not there to unset; `inert meta` lists the keys",
        ),
    ):
        if keys:
            raise UsageError(f"{checkpoint.name}: the metadata key {listing(keys)} {fault}")
    changes = clean_metadata(changes) or {}

    def edited(metadata: Mapping[str, str] | None) -> dict[str, str]:
        return {k: v for k, v in {**(metadata or {}), **changes}.items() if k not in removals}

    files = checkpoint.files()
    meter = Meter(sum(file.source.size - file.start for file in files), progress)
    folder, name = folder_around(checkpoint.name)

    def require_current() -> None:
        """Keep an edit from putting old tensors back over a save that landed meanwhile."""
        for file in files:
            if not folder.is_current(file.source):
                raise file.source.changed()

    if not is_index(checkpoint.name):
        with sink_at(checkpoint.name, durable=True) as sink:
            _rewrite(files[0], edited(files[0].metadata), sink, meter)
            require_current()
        return edited(old)
    shards = checkpoint.shards()

    class InPlace(Destination):
        def stale(self) -> list[str]:
            require_current()
            return [name, *shards]

    destination = InPlace(folder.path(""))
    with ExitStack() as stack:
        new: dict[str, Sink] = {}
        for path, file in shards.items():
            stack.callback((sink := destination.create(path)).discard)
            _rewrite(file, edited(file.metadata), sink, meter)
            new[path] = destination.finish(sink, {}, len(new)).sink
        destination.swap_in({**new, name: folder.file(name)})
    return edited(old)


def _rewrite(file: TensorFile, metadata: dict[str, str], sink: Sink, meter: Meter) -> None:
    """Keep the tensors' order and bytes, so that their checksums stay true."""
    tensors = {
        name: LazyTensor(e.dtype, e.shape, e.nbytes, None) for name, e in file.entries.items()
    }
    header, size = encode_header(tensors, metadata or None), file.source.size - file.start
    sink.expect(len(header) + size)
    sink.write([memoryview(header)], len(header))
    if file.digests is not None:  # tensor by tensor, which checks each
        write_data(sink, {name: meter.track(file.lazy(name)) for name in file.entries})
        return
    for chunk in file.source.stream(file.start, chunk_sizes(size)):
        sink.write([chunk], len(chunk))
        meter.advance(len(chunk))
