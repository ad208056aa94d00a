"""`inert.open` and `inert.load`."""

from collections.abc import Iterable
from typing import Any

from inert.checkpoint.discovery import find_checkpoint, is_index, names_index
from inert.checkpoint.file import TensorFile
from inert.checkpoint.mapping import Checkpoint
from inert.checkpoint.shards import OneFile, Shards
from inert.storage.folder import Folder
from inert.storage.locate import Options, folder_around, locate, path_of


def open_checkpoint(
    source: Any,
    framework: str = "numpy",
    device: Any = "cpu",
    *,
    backend: str | None = None,
    verify: bool = True,
    storage_options: Options = None,
    repair: bool = False,
    sharding: Any = None,
) -> Checkpoint:
    """Open a checkpoint as a read-only mapping of names to tensors, reading only its header.

    `source` is a file, a model folder, an `*.index.json`, a URL, a binary file object or a buffer.
    `backend` is "mmap" for views or "pread" for owned memory; by default, whichever suits.
    `verify` checks whole tensors against the file's embedded checksums, if it has any.
    `repair` lets trailing bytes, NUL padding and metadata that is not text pass.
    `sharding`, for JAX, is one sharding or a dict of them by name: only local shards are read.
    """
    path = path_of(source)
    place: Any
    if path is not None and names_index(path):
        place, path = folder_around(path, storage_options)
    else:
        place, path = locate(source, storage_options), None
    files: OneFile | Shards
    if isinstance(place, Folder):
        place.settle()
        path = path or find_checkpoint(place)
        if is_index(path):
            files = Shards(place, path, verify=verify, repair=repair)
            return Checkpoint(files, framework, device, backend, sharding=sharding)
        place = place.file(path)
    files = OneFile(TensorFile(place, verify=verify, repair=repair))
    return Checkpoint(files, framework, device, backend, sharding=sharding)


def load(
    source: Any,
    framework: str = "numpy",
    device: Any = "cpu",
    *,
    dtype: Any = None,
    keep: str | Iterable[str] | None = None,
    backend: str | None = None,
    verify: bool = True,
    storage_options: Options = None,
    sharding: Any = None,
) -> dict[str, Any]:
    """Read every tensor of a checkpoint: `inert.open`, then `Checkpoint.load`."""
    with open_checkpoint(
        source,
        framework,
        device,
        backend=backend,
        verify=verify,
        storage_options=storage_options,
        sharding=sharding,
    ) as checkpoint:
        return checkpoint.load(dtype, keep)
