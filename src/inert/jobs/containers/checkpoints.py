"""List a checkpoint that is not safetensors: one file, or the shards of an index."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec import Struct

from inert.checkpoint.discovery import is_hidden, is_index
from inert.checkpoint.shards import listed_shard, read_index
from inert.errors import FormatError, TensorError, UsageError, listing, quote
from inert.format.tensors import LazyTensor
from inert.jobs.containers.contents import read_contents
from inert.jobs.containers.detection import detect
from inert.jobs.containers.folders import file_inside, find_weights, require_inside
from inert.jobs.containers.values import lazy_tensor
from inert.pickles.choice import Reason, choose, foreign
from inert.pickles.views import Tensor
from inert.storage.folder import Folder
from inert.storage.locate import Options, folder_around, locate, path_of
from inert.storage.source import Source

# Tied, expanded and sparse tensors all take more room than their file. This bounds how much more.
MAX_GROWTH = 100
FREE_GROWTH_BYTES = 2 << 30


class Allowance(NamedTuple):
    """How large a checkpoint may turn out to be."""

    size: int = 0  # what the user accepts, whatever the file's own size
    among: int = 1  # a folder's checkpoints share what is free, or many tiny ones would add up

    def limit(self, stored: int) -> int:
        return max(self.size, FREE_GROWTH_BYTES // self.among + MAX_GROWTH * stored)


_USUAL = Allowance()


class Named(Struct, gc=False):
    name: str
    tensor: Tensor | LazyTensor
    file: str


@dataclass
class Listing:
    """A checkpoint's tensors, which may still be unstorable or share a name."""

    name: str
    format: str
    tensors: list[Named]
    sources: list[Source]
    metadata: dict[str, str]  # for the result; a pickle has none of its own
    key: str | None = None
    left_out: list[tuple[Reason, str, str]] = field(default_factory=list)
    foreign: list[str] = field(default_factory=list)
    allowance: Allowance = _USUAL

    @property
    def other_tensors(self) -> list[str]:
        return [name for reason, _, name in self.left_out if reason != "value"]

    def describe(self) -> str:
        """Name the format, and say so if `tensors` are not all that the checkpoint has."""
        others = len(self.other_tensors)
        entry = "" if self.key is None else f"entry {quote(self.key)}; "
        return f"{self.format} ({entry}tensors left out: {others})" if others else self.format

    def lazy(self, chosen: Sequence[Named]) -> dict[str, LazyTensor]:
        """Make tensors readable, refusing what could not all be written."""
        by_name: dict[str, Named] = {}
        for named in chosen:
            if by_name.setdefault(named.name, named).tensor is not named.tensor:
                raise TensorError(
                    f"{self.name}: two different tensors would be named {quote(named.name)}; "
                    "leave them out with --exclude, or change --key or --strip-prefix"
                )
        tensors = {
            name: n.tensor
            if isinstance(n.tensor, LazyTensor)
            else lazy_tensor(name, n.tensor, n.file)
            for name, n in by_name.items()
        }
        size, stored = sum(t.nbytes for t in tensors.values()), sum(s.size for s in self.sources)
        if size > (limit := self.allowance.limit(stored)):
            largest = max(tensors, key=lambda name: tensors[name].nbytes)
            raise FormatError(
                f"{self.name}: its {stored} bytes declare {size} bytes of tensors and the limit is "
                f"{limit}; if you trust it, use `inert convert --allow-size SIZE`, or leave the "
                f"largest, {quote(largest)}, out with --exclude"
            )
        return tensors


@dataclass
class Files:
    """The files of one checkpoint, before it is known what kind they are."""

    name: str
    sources: list[Source]
    index: dict[str, str] | None = None  # tensor name -> its shard's path

    @property
    def pickled(self) -> bool:
        return bool(self.sources) and detect(self.sources[0]) not in (None, "safetensors")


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


def place_of(source: Any, options: Options) -> tuple[Folder, str] | Folder | Source:
    """Find what a user's source is. An index comes with the folder that its shards are in."""
    path = path_of(source)
    if path is not None and is_index(path):
        folder, name = folder_around(path, options)
        folder.settle()
        file = folder.file(name)
        return file if detect(file) else (folder, name)
    return locate(source, options)


def find_pickled(source: Any, options: Options) -> Listing | None:
    """List a source if it is one checkpoint, of any kind but safetensors."""
    place = place_of(source, options)
    if isinstance(place, Folder):
        place.settle()
        paths = place.files(recursive=True)
        if any(map(_names_safetensors, paths)):
            return None
        found = [weights.path for weights in find_weights(place, paths)]
        if len(found) > 1:
            raise UsageError(f"{place.name}: it holds several models; give one of {listing(found)}")
        if not found:
            return None
        place = place, found[0]
    elif isinstance(place, tuple) and _names_safetensors(place[1]):
        return None
    files = files_at(*place) if isinstance(place, tuple) else Files(place.name, [place])
    return list_pickled(files) if files.pickled else None


def _names_safetensors(path: str) -> bool:
    """Tell where the safetensors reader's own error is the one to give."""
    return ".safetensors" in path.lower() and not is_hidden(path)


def list_pickled(
    files: Files, key: str | None = None, *, everything: bool = False, allowance: Allowance = _USUAL
) -> Listing:
    contents = [read_contents(source, allowance.size) for source in files.sources]
    leaves = [leaf for part in contents for leaf in part.leaves]
    if files.index is not None:
        _check_index(files, {".".join(leaf.path[:n]) for leaf in leaves for n in (1, None)})
    try:
        choice = choose(leaves, key, everything=everything or files.index is not None)
    except UsageError as error:
        raise UsageError(f"{files.name}: {error}") from None
    homes = {
        id(leaf.tensor): source.name
        for source, part in zip(files.sources, contents, strict=True)
        for leaf in part.leaves
    }
    return Listing(
        files.name,
        contents[0].format,
        [Named(name, tensor, homes[id(tensor)]) for name, tensor in choice.tensors],
        files.sources,
        {"format": "pt"},
        choice.key,
        choice.left_out,
        foreign([name for part in contents for name in part.imports]),
        allowance,
    )


def _check_index(files: Files, held: set[str]) -> None:
    """A shard may hold more than its index lists, as `from_pretrained` loads that too."""
    if missing := [name for name in files.index or () if name not in held]:
        raise FormatError(
            f"{files.name}: the index lists {listing(missing, 5)}, which no shard holds; "
            "fetch the whole checkpoint again"
        )
