"""`inert.diff`: compare two checkpoints of any kind, in constant memory."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct, field

from inert.format.dtypes import Shape
from inert.format.tensors import LazyTensor, flat
from inert.frameworks.base import Array
from inert.jobs.model import Progress, open_model, tracked
from inert.jobs.values import has_numbers, numbers
from inert.storage import parallel
from inert.storage.locate import Options

_SMALL_BYTES = 64 << 10


class Change(Struct):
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
    shared = tracked({name: t for name, t in old.tensors.items() if name in new.tensors}, progress)
    changes: dict[str, Change | None] = {}

    def compare(name: str) -> None:
        changes[name] = _compare(name, shared[name], new.tensors[name], old.tensors[name])

    # On small tensors, threads would only queue for the GIL.
    for workers, large in ((1, False), (parallel.CORES, True)):
        names = [name for name, t in shared.items() if (t.nbytes > _SMALL_BYTES) is large]
        parallel.run([partial(compare, name) for name in names], workers)
    for name in sorted(changes):
        if (change := changes[name]) is None:
            report.unchanged += 1
        elif change.shapes[0] != change.shapes[1]:
            report.reshaped.append(change)
        else:
            (report.changed if len(set(change.dtypes)) == 1 else report.retyped).append(change)
    report.equal = report.unchanged == len(old.tensors) == len(new.tensors) and not report.metadata
    return report


def _compare(name: str, a: LazyTensor, b: LazyTensor, a_again: LazyTensor) -> Change | None:
    change = Change(name, (a.dtype, b.dtype), (a.shape, b.shape))
    if a.shape != b.shape:
        return change
    if a.dtype == b.dtype:
        if all(_same(x, y) for x, y in _in_step(_bytes(a), _bytes(b))):
            return None
        a = a_again
    if has_numbers(a.dtype) and has_numbers(b.dtype):
        change.max_error, change.relative_error = _errors(a, b)
    return change


def _bytes(tensor: LazyTensor) -> Iterator[Array]:
    return (np.frombuffer(flat(chunk), np.uint8) for chunk in tensor.chunks() if chunk.nbytes)


def _same(a: Array, b: Array) -> bool:
    if len(a) <= _SMALL_BYTES:
        return a.tobytes() == b.tobytes()
    words = len(a) // 8 * 8  # comparing 8 bytes at a time is several times faster
    same = not (a[:words].view(np.uint64) != b[:words].view(np.uint64)).any()
    return same and a[words:].tobytes() == b[words:].tobytes()


def _in_step(left: Iterable[Array], right: Iterator[Array]) -> Iterator[tuple[Array, Array]]:
    """Pair up two streams of one total length, which may be cut in different places."""
    b = np.empty(0)
    for a in left:
        while len(a):
            b = b if len(b) else next(right)
            count = min(len(a), len(b))
            yield a[:count], b[:count]
            a, b = a[count:], b[count:]
    next(right, None)  # reaching the end is what checks a digest


def _errors(a: LazyTensor, b: LazyTensor) -> tuple[float, float]:
    largest = error_norm = norm = 0.0
    with np.errstate(all="ignore"):
        for x, y in _in_step(numbers(a), numbers(b)):
            errors, sizes = _distance(x, y), np.abs(_wide(x))
            if not np.isfinite(errors.max()):
                same = (x == y) | (np.isnan(x) & np.isnan(y))
                errors = np.where(same, 0.0, np.nan_to_num(errors, nan=np.inf, posinf=np.inf))
                sizes = np.where(np.isfinite(sizes), sizes, 0.0)
            largest = max(largest, float(errors.max()))
            error_norm, norm = math.hypot(error_norm, _norm(errors)), math.hypot(norm, _norm(sizes))
    return largest, error_norm / norm if norm else math.inf if largest else 0.0


def _wide(values: Array) -> Array:
    return values.astype(np.result_type(values, np.float64), copy=False)


def _distance(x: Array, y: Array) -> Array:
    distance: Array
    if x.dtype.kind in "iu" and x.dtype == y.dtype:  # doubles would blur large integers
        distance = (np.maximum(x, y) - np.minimum(x, y)).view(f"u{x.itemsize}").astype(np.float64)
    else:
        distance = np.abs(_wide(y) - _wide(x))
    return distance


def _norm(sizes: Array) -> float:
    scale = float(sizes.max())  # scaled, so that squares neither overflow nor vanish
    if not 0 < scale < math.inf:
        return scale
    scaled = sizes if 1e-100 < scale < 1e100 else sizes / scale
    return math.sqrt(np.einsum("i,i", scaled, scaled)) * (1 if scaled is sizes else scale)
