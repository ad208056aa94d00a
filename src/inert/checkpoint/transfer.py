"""Move stored values into tensors that exist, each by the quickest way that it allows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from itertools import groupby
from operator import attrgetter

import numpy as np

from inert.checkpoint.casting import cast_chunks, cast_into
from inert.checkpoint.file import TensorFile
from inert.format.tensors import Buffer, blocks
from inert.frameworks import staging
from inert.frameworks.base import CARRIERS, Target
from inert.storage import parallel
from inert.storage.parallel import Task
from inert.storage.source import Piece

_CURE = "the targets are now partly filled; give it one of a wider dtype"


def run(targets: Mapping[str, Target], homes: Mapping[str, TensorFile]) -> None:
    """Fill `targets`, which fit, from the files in `homes`. Both are keyed by tensor name."""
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
        elif target.memory is None:
            on_this_thread.append(partial(_assign_blocks, file, name, target))
        elif entry.dtype != target.dtype:
            cast = partial(cast_into, target.memory, file.lazy(name), target.dtype)
            tasks.append(partial(cast, target.framework.quick_cast, file.where(name), _CURE))
        else:
            direct[file].append((file.start + entry.data_offsets[0], target.memory))
            if file.digests is not None:
                checks.append(partial(file.check, name, target.memory))
    for file, pieces in direct.items():
        tasks += file.source.plan(pieces)
    try:
        parallel.run(tasks, max((file.source.workers for file in set(homes.values())), default=1))
        parallel.run(checks)
        parallel.run(on_this_thread, 1)
        if staged:
            _upload(staged)
    finally:
        for framework, group in groupby(targets.values(), attrgetter("framework")):
            framework.changed([target.tensor for target in group])


def stored_as(file: TensorFile, name: str, dtype: str) -> Iterator[Buffer]:
    """Stream a tensor's values as a target of `dtype` would get them."""
    if file.entries[name].dtype == dtype:
        return file.chunks(name)
    return cast_chunks(file.lazy(name), dtype, file.where(name), _CURE)


def _upload(staged: list[tuple[TensorFile, str, staging.DeviceBytes]]) -> None:
    homes = [(f.source, f.start + f.entries[name].data_offsets[0]) for f, name, _ in staged]
    with closing(staging.upload([tensor for _, _, tensor in staged], homes)) as sent:
        for number, chunks in groupby(sent, lambda item: item[0]):
            file, name, _ = staged[number]
            for _ in file.checked(name, (chunk for _, chunk in chunks)):
                pass


def _assign_blocks(file: TensorFile, name: str, target: Target) -> None:
    carrier, shapes = CARRIERS[target.dtype], np.broadcast_to(0, target.shape)
    chunks = stored_as(file, name, target.dtype)
    for (block, _), chunk in zip(blocks(target.shape), chunks, strict=True):
        values = np.frombuffer(chunk, carrier).reshape(shapes[block].shape)
        target.framework.assign(target.tensor, block, values)
