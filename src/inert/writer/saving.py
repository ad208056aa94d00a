"""`inert.save`."""

from collections.abc import Mapping
from typing import Any

from inert.storage.locate import Options
from inert.writer.destination import Destination
from inert.writer.inputs import clean_metadata, lazy_tensors


def save(
    tensors: Mapping[str, Any],
    dest: Any,
    metadata: Mapping[str, str] | None = None,
    max_shard_size: int | str | None = None,
    checksums: bool = False,
    durable: bool = True,
    *,
    storage_options: Options = None,
) -> None:
    """Save tensors of any frameworks to a file, a folder, a URL or a binary file object.

    What was at `dest` stays whole unless the save succeeds. `max_shard_size` writes a folder of
    shards, `checksums` embeds a digest for each tensor, and `durable=False` skips the sync of
    files that replace nothing.
    """
    destination = Destination(dest, max_shard_size, durable, storage_options)
    destination.write(lazy_tensors(tensors), clean_metadata(metadata), checksums)
