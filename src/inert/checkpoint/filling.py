"""Fill existing tensors from a checkpoint, after checking that all of it can be done."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from inert.checkpoint.casting import CASTABLE, cast_chunks, cast_into
from inert.checkpoint.file import TensorFile
from inert.errors import TensorError, listing, quote
from inert.format.checksums import Digest
from inert.format.dtypes import header_shape
from inert.format.tensors import Buffer, blocks
from inert.frameworks import registry, staging
from inert.frameworks.base import CARRIERS, Region, Target
from inert.frameworks.sharing import holders
from inert.storage import parallel
from inert.storage.parallel import Task
from inert.storage.source import Piece

_CURE = "the targets are now partly filled; give it one of a wider dtype"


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
                _require_fit(target, homes[name], name)
                targets[name] = target
            regions[name] = target.region
        except TensorError as error:
            if strict or name in homes:
                problems.append(f"{quote(name)}: {error}")
    tied = holders(regions, {name: regions[name] for name in targets})
    unmatched = Unmatched(
        [name for name in tensors if name not in homes and name not in tied],
        [name for name in homes if name not in tensors],
    )
    if strict:
        for kind, names in unmatched._asdict().items():
            if names:
                problems.append(f"{kind} (strict=False allows that): {listing(names, len(names))}")
    problems += _drop_repeats(targets, homes)
    if problems:
        raise TensorError(
            f"{checkpoint}: nothing was loaded, because of these tensors:\n  "
            + "\n  ".join(problems)
        )
    transfer(targets, homes)
    # Views that overlap in other ways can only be compared once they are filled.
    inside = [
        (name, tied[name]) for name in targets if regions[tied.get(name, name)] != regions[name]
    ]
    for name in sorted({name for pair in inside for name in pair if name in targets}):
        held = registry.of_type(tensors[name].__class__).export(tensors[name]).chunks()
        if _digest(held) != _digest(_chunks(homes[name], name, targets[name])):
            raise TensorError(
                f"{checkpoint}: tensor {quote(name)} shares memory with another, whose stored "
                "values disagree and have overwritten it; load only one of them"
            )
    return unmatched


def _require_fit(target: Target, file: TensorFile, name: str) -> None:
    entry, shape = file.entries[name], header_shape(target.dtype, target.shape)
    if shape != entry.shape:
        raise TensorError(f"its shape is {list(shape)}, but {list(entry.shape)} is stored")
    if target.dtype != entry.dtype and not {target.dtype, entry.dtype} <= set(CASTABLE):
        raise TensorError(f"it is {target.dtype}, and the stored {entry.dtype} is not cast to that")
    if target.region.repeats:
        raise TensorError("it is an expanded view, whose values share memory")


def _drop_repeats(targets: dict[str, Target], homes: Mapping[str, TensorFile]) -> list[str]:
    """Fill a tied tensor once, and name the ties whose stored values disagree."""
    first: dict[Region, str] = {}
    problems = []
    for name, target in list(targets.items()):
        other = first.setdefault(target.region, name)
        if other != name and target.region.start != target.region.end:
            if len({_digest(_chunks(homes[n], n, target)) for n in (name, other)}) > 1:
                problems.append(f"{quote(name)}: tied to {quote(other)}, but stored differently")
            del targets[name]
    return problems


def _digest(chunks: Iterable[Buffer]) -> str:
    return Digest("", "", ()).of(chunks)


def _chunks(file: TensorFile, name: str, target: Target) -> Iterator[Buffer]:
    if file.entries[name].dtype == target.dtype:
        return file.chunks(name)
    return cast_chunks(file.lazy(name), target.dtype, f"{file.name}: tensor {quote(name)}", _CURE)


def transfer(targets: dict[str, Target], homes: Mapping[str, TensorFile]) -> None:
    direct: defaultdict[TensorFile, list[Piece]] = defaultdict(list)
    tasks: list[Task] = []
    on_this_thread: list[Task] = []  # a device's current stream belongs to the thread
    checks: list[Task] = []
    staged: list[tuple[TensorFile, str, staging.DeviceBytes]] = []
    for name, file in homes.items():
        if (target := targets.get(name)) is None:
            continue
        entry = file.entries[name]
        if target.staged is not None and entry.dtype == target.dtype:
            staged.append((file, name, target.staged))
        elif target.memory is None or not entry.nbytes:
            on_this_thread.append(partial(_assign_blocks, file, name, target))
        elif entry.dtype != target.dtype:
            where = f"{file.name}: tensor {quote(name)}"
            cast = partial(cast_into, target.memory, file.lazy(name), target.dtype)
            tasks.append(partial(cast, target.quick_cast, where, _CURE))
        else:
            direct[file].append((file.start + entry.data_offsets[0], target.memory))
            checks += [partial(file.check, name, target.memory)] * (file.digests is not None)
    for file, pieces in direct.items():
        tasks += file.source.plan(pieces)
    try:
        parallel.run(tasks, max((file.source.workers for file in set(homes.values())), default=1))
        parallel.run(checks)
        parallel.run(on_this_thread, 1)
        if staged:
            _upload(staged)
    finally:
        for target in targets.values():
            target.changed()


def _upload(staged: list[tuple[TensorFile, str, staging.DeviceBytes]]) -> None:
    homes = [(f.source, f.start + f.entries[name].data_offsets[0]) for f, name, _ in staged]
    with closing(staging.upload([tensor for _, _, tensor in staged], homes)) as sent:
        for number, chunks in groupby(sent, lambda item: item[0]):
            file, name, _ = staged[number]
            for _ in file.checked(name, (chunk for _, chunk in chunks)):
                pass


def _assign_blocks(file: TensorFile, name: str, target: Target) -> None:
    carrier = CARRIERS[target.dtype]
    shapes = np.broadcast_to(0, target.shape)
    for (block, _), chunk in zip(blocks(target.shape), _chunks(file, name, target), strict=True):
        target.assign(block, np.frombuffer(chunk, carrier).reshape(shapes[block].shape))
