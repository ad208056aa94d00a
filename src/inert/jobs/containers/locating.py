"""Find the files of the checkpoint that a user's source names."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from inert.checkpoint.discovery import is_hidden, is_index, names_index
from inert.checkpoint.shards import listed_shard, read_index
from inert.errors import UsageError, listing
from inert.jobs.containers.detection import detect
from inert.jobs.containers.folders import file_inside, find_weights, require_inside
from inert.storage.folder import Folder
from inert.storage.locate import Options, folder_around, locate, path_of
from inert.storage.source import Source

Place: TypeAlias = Source | Folder | tuple[Folder, str]  # an index comes with its shards' folder


@dataclass
class Files:
    """The files of one checkpoint, before it is known what kind they are."""

    name: str
    sources: list[Source]
    index: dict[str, str] | None = None  # tensor name -> its shard's path

    @cached_property
    def pickled(self) -> bool:
        return bool(self.sources) and detect(self.sources[0]) not in (None, "safetensors")


def place_of(source: Any, options: Options) -> Place:
    path = path_of(source)
    if path is not None and names_index(path):
        folder, name = folder_around(path, options)
        folder.settle()
        file = folder.file(name)
        return file if detect(file) else (folder, name)
    if isinstance(place := locate(source, options), Folder):
        place.settle()
    return place


def files_at(folder: Folder, path: str) -> Files:
    """Give the file at `path`, or its shards if it is an index."""
    source = file_inside(folder, path)
    if not is_index(path):
        return Files(source.name, [source])
    index, parent = read_index(source), path[: path.rfind("/") + 1]
    shards = []
    for shard in sorted(set(index.values())):
        require_inside(folder, parent + shard)
        shards.append(listed_shard(folder, parent + shard, source.name))
    return Files(source.name, shards, index)


def only_checkpoint(place: Place) -> Files | None:
    """Give None where there is none, or where the safetensors reader's error is the one to give."""
    if isinstance(place, Source):
        return Files(place.name, [place])
    if isinstance(place, tuple):
        return None if _names_safetensors(place[1]) else files_at(*place)
    paths = place.files(recursive=True)
    if any(map(_names_safetensors, paths)):
        return None
    found = [weights.path for weights in find_weights(place, paths)]
    if len(found) > 1:
        raise UsageError(f"{place.name}: it holds several models; give one of {listing(found)}")
    return files_at(place, found[0]) if found else None


def _names_safetensors(path: str) -> bool:
    return ".safetensors" in path.lower() and not is_hidden(path)
