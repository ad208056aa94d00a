"""List a checkpoint that is not safetensors: one file, or the shards of an index."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

from msgspec import Struct

from inert.errors import FormatError, TensorError, UsageError, listing, quote
from inert.format.tensors import LazyTensor
from inert.jobs.containers.contents import read_contents
from inert.jobs.containers.locating import Files, only_checkpoint, place_of
from inert.jobs.containers.values import lazy_tensor
from inert.pickles.choice import Reason, choose, foreign
from inert.pickles.views import Sparse, Tensor
from inert.storage.locate import Options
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
    deflated: bool = False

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
        sizes = {n: max(t.nbytes, _entries(by_name[n].tensor)) for n, t in tensors.items()}
        size, stored = sum(sizes.values()), sum(source.size for source in self.sources)
        if size > (limit := self.allowance.limit(stored)):
            largest = max(sizes, key=sizes.__getitem__)
            raise FormatError(
                f"{self.name}: its {stored} bytes declare {size} bytes of tensors and the limit is "
                f"{limit}; if you trust it, use `inert convert --allow-size SIZE`, or leave the "
                f"largest, {quote(largest)}, out with --exclude"
            )
        return tensors


def find_pickled(source: Any, options: Options) -> Listing | None:
    """List a source if it is one checkpoint, of any kind but safetensors."""
    files = only_checkpoint(place_of(source, options))
    return list_pickled(files) if files and files.pickled else None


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
        any(part.deflated for part in contents),
    )


def _entries(tensor: Tensor | LazyTensor) -> int:
    """Count a sparse tensor's numbers, which each of its names reads however small it is."""
    parts = (tensor.values, *tensor.indices) if isinstance(tensor, Sparse) else ()
    return sum(prod(part.shape) for part in parts)


def _check_index(files: Files, held: set[str]) -> None:
    """A shard may hold more than its index lists, as `from_pretrained` loads that too."""
    if missing := [name for name in files.index or () if name not in held]:
        raise FormatError(
            f"{files.name}: the index lists {listing(missing, 5)}, which no shard holds; "
            "fetch the whole checkpoint again"
        )
