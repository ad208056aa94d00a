"""`load_into`: check that all of a fill can be done, ties included, before any of it is."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from inert.checkpoint import transfer
from inert.checkpoint.backends import reader_for
from inert.checkpoint.casting import CASTABLE
from inert.checkpoint.file import TensorFile
from inert.errors import TensorError, listing, quote
from inert.format.checksums import Digest
from inert.format.dtypes import header_shape
from inert.format.entry import Entry
from inert.format.tensors import Buffer
from inert.frameworks import registry
from inert.frameworks.base import Region, Target
from inert.frameworks.modules import hand_back
from inert.frameworks.sharing import holders, overlapping, partly_overlapping


class Unmatched(NamedTuple):
    """The names that only the targets have, and those that only the checkpoint has."""

    missing: list[str]
    unexpected: list[str]


def fill(
    checkpoint: str, homes: Mapping[str, TensorFile], tensors: Mapping[str, Any], *, strict: bool
) -> Unmatched:
    """Fill `tensors` from the files in `homes`, which is keyed by tensor name."""
    targets, regions, problems = {}, {}, []
    for name, tensor in tensors.items():
        try:
            target = registry.of_type(tensor.__class__).target(tensor)
            if name in homes:
                _require_fit(target, homes[name].entries[name])
                targets[name] = target
            regions[name] = target.region
        except TensorError as error:
            if strict or name in homes:
                problems.append(f"{quote(name)}: {error}")
    shared = overlapping(regions)
    stored = {name: region for name, region in shared.items() if name in targets}
    tied = holders(shared, stored)
    unmatched = Unmatched(
        [name for name in tensors if name not in homes and name not in tied],
        [name for name in homes if name not in tensors],
    )
    if strict:
        for kind, names in unmatched._asdict().items():
            if names:
                problems.append(f"{kind} (strict=False allows that): {listing(names, len(names))}")

    def stored_digest(name: str, dtype: str) -> str:
        return _digest(transfer.stored_as(homes[name], name, dtype))

    first: dict[Region, str] = {}
    for name, region in stored.items():
        if (other := first.setdefault(region, name)) != name:  # one tensor, so it is filled once
            dtype = targets.pop(name).dtype
            if stored_digest(name, dtype) != stored_digest(other, dtype):
                problems.append(f"{quote(name)}: tied to {quote(other)}, but stored differently")
    if problems:
        raise TensorError(
            f"{checkpoint}: nothing was loaded, because of these tensors:\n  "
            + "\n  ".join(problems)
        )
    transfer.run(targets, homes)
    # Views that overlap in other ways can only be compared once they are filled.
    for name in partly_overlapping({name: stored[name] for name in first.values()}):
        target = targets[name]
        held = target.framework.export(target.tensor).chunks()
        if _digest(held) != stored_digest(name, target.dtype):
            raise TensorError(
                f"{checkpoint}: tensor {quote(name)} shares memory with another, whose stored "
                "values disagree and have overwritten it; load only one of them"
            )
    return unmatched


def fill_module(
    checkpoint: str, homes: Mapping[str, TensorFile], module: Any, *, strict: bool
) -> Unmatched:
    state = module.state_dict()
    missing, unexpected = fill(checkpoint, homes, state, strict=strict)

    def as_stored(name: str) -> Any:
        """A copy in another dtype has rounded what the module itself may hold in full."""
        target = registry.of_type(state[name].__class__).target(state[name])
        if target.dtype == homes[name].entries[name].dtype:
            return state[name]
        return reader_for(target.framework.name, "cpu", None, True).tensor(homes[name], name)

    if (ignored := hand_back(module, state, homes, as_stored)) and strict:
        raise TensorError(
            f"{checkpoint}: the module gives only copies of {listing(ignored)}, and does not load "
            "them under those names; strict=False allows that"
        )
    return Unmatched(missing, unexpected + ignored)


def _require_fit(target: Target, entry: Entry) -> None:
    if (shape := header_shape(target.dtype, target.shape)) != entry.shape:
        raise TensorError(f"its shape is {list(shape)}, but {list(entry.shape)} is stored")
    if target.dtype != entry.dtype and not {target.dtype, entry.dtype} <= set(CASTABLE):
        raise TensorError(f"it is {target.dtype}, and the stored {entry.dtype} is not cast to that")
    if target.region.repeats:
        raise TensorError("it is an expanded view, whose values share memory")


def _digest(chunks: Iterable[Buffer]) -> str:
    return Digest("", "", ()).of(chunks)
