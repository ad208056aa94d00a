"""`inert.diff`: compare two checkpoints of any kind, in constant memory."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import repeat
from operator import attrgetter
from typing import Any

from msgspec import Struct, field

from inert.format.dtypes import Shape
from inert.jobs.examining.model import SMALL_BYTES, Model, batches, has_numbers, open_model
from inert.jobs.progress import Meter, Progress
from inert.storage import parallel
from inert.storage.locate import Options


class Change(Struct, gc=False):
    """A tensor that both checkpoints have, but not alike. Pairs are (a's, b's).

    `max_error` is the largest |b - a|, and `relative_error` is ||b - a|| / ||a|| in the Euclidean
    norm. Both are infinite if a NaN or Inf came or went, and None if values were not compared.
    """

    name: str
    dtypes: tuple[str, str]
    shapes: tuple[Shape, Shape]
    max_error: float | None = None
    relative_error: float | None = None


class Difference(Struct):
    """How `b` differs from `a`. Each tensor is counted under the first heading that fits."""

    a: str
    b: str
    equal: bool = True
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    reshaped: list[Change] = field(default_factory=list)
    retyped: list[Change] = field(default_factory=list)
    changed: list[Change] = field(default_factory=list)
    unchanged: int = 0
    metadata: dict[str, tuple[str | None, str | None]] = field(default_factory=dict)
    not_compared: list[str] = field(default_factory=list)  # a pickle's tensors besides its weights


def diff(
    a: Any, b: Any, *, storage_options: Options = None, progress: Progress | None = None
) -> Difference:
    """Compare two sources. A tensor is unchanged if its dtype, shape and bytes are the same."""
    old, new = open_model(a, storage_options), open_model(b, storage_options)
    report = Difference(old.name, new.name)
    report.not_compared = sorted({*old.left_out, *new.left_out})
    report.added = sorted(new.tensors.keys() - old.tensors.keys())
    report.removed = sorted(old.tensors.keys() - new.tensors.keys())
    # A pickle has no metadata, so the `format` that `convert` gives it is no difference.
    implied = set() if old.format == new.format == "safetensors" else {"format"}
    for key in sorted((old.metadata.keys() | new.metadata.keys()) - implied):
        if (values := (old.metadata.get(key), new.metadata.get(key)))[0] != values[1]:
            report.metadata[key] = values
    changes = sorted(_changes(old, new, progress), key=attrgetter("name"))
    for change in changes:
        if change.shapes[0] != change.shapes[1]:
            report.reshaped.append(change)
        elif change.dtypes[0] != change.dtypes[1]:
            report.retyped.append(change)
        else:
            report.changed.append(change)
    report.unchanged = len(old.tensors) - len(report.removed) - len(changes)
    report.equal = not (changes or report.added or report.removed or report.metadata)
    return report


def _changes(old: Model, new: Model, progress: Progress | None) -> list[Change]:
    changes: list[Change] = []
    large: dict[str, int] = {}
    small = defaultdict[tuple[str, str], dict[str, int]](dict)  # sizes by name, for each two dtypes
    for name, a in old.tensors.items():
        if (b := new.tensors.get(name)) is None:
            continue
        if a.shape != b.shape:
            changes.append(Change(name, (a.dtype, b.dtype), (a.shape, b.shape)))
        elif 0 < (size := a.nbytes) <= SMALL_BYTES:
            small[a.dtype, b.dtype][name] = size
        else:
            large[name] = size
    meter = Meter(sum(sum(sizes.values()) for sizes in (large, *small.values())), progress)
    for dtypes, sizes in small.items():
        for names, starts in batches(sizes):
            pair = old.join(names), new.join(names)
            if dtypes[0] != dtypes[1] or pair[0] != pair[1]:
                changes += _changes_in_batch(old, names, starts, dtypes, *pair)
            meter.advance(len(pair[0]))

    def compare(name: str) -> None:
        from inert.jobs.examining.distances import errors, same_bytes

        a, b = old.lazy(name), new.lazy(name)
        if a.dtype == b.dtype and same_bytes(meter.track(a), b):
            return
        found = errors(meter.track(a), b) if has_numbers(a.dtype) and has_numbers(b.dtype) else ()
        changes.append(Change(name, (a.dtype, b.dtype), (a.shape, b.shape), *found))

    parallel.run([partial(compare, name) for name in large])
    return changes


def _changes_in_batch(
    old: Model,
    names: list[str],
    starts: list[int],
    dtypes: tuple[str, str],
    a: bytearray,
    b: bytearray,
) -> Iterator[Change]:
    from inert.jobs.examining.distances import (  # equal batches need no numpy
        batch_differs,
        batch_errors,
    )

    differs = batch_differs(a, b, starts) if dtypes[0] == dtypes[1] else repeat(True)
    comparable = all(map(has_numbers, dtypes))
    errors = batch_errors(a, b, dtypes, starts) if comparable else (repeat(None), repeat(None))
    for name, changed, largest, relative in zip(names, differs, *errors, strict=False):
        if changed:
            shape = old.tensors[name].shape
            yield Change(name, dtypes, (shape, shape), largest, relative)
