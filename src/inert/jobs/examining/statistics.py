"""Summarise tensors' values in constant memory."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from math import prod

import numpy as np

from inert.frameworks.base import Array
from inert.jobs.examining.inspection import Stats
from inert.jobs.examining.model import SMALL_BYTES, Model, batches, has_numbers
from inert.jobs.examining.values import decode, numbers, positions
from inert.jobs.progress import Meter, Progress
from inert.storage import parallel


def measure(model: Model, progress: Progress | None) -> dict[str, Stats]:
    """Measure every tensor that has numbers."""
    stats: dict[str, Stats] = {}
    large: dict[str, int] = {}
    small = defaultdict[str, dict[str, int]](dict)  # sizes by name, for each dtype
    for name, tensor in model.tensors.items():
        if has_numbers(tensor.dtype):
            size = tensor.nbytes
            (small[tensor.dtype] if 0 < size <= SMALL_BYTES else large)[name] = size
    meter = Meter(sum(sum(sizes.values()) for sizes in (large, *small.values())), progress)
    for dtype, sizes in small.items():
        for names, starts in batches(sizes):
            data = model.join(names)
            found = _of_parts(decode(data, dtype), positions(starts, dtype))
            stats.update(zip(names, found, strict=True))
            meter.advance(len(data))

    def add(name: str) -> None:
        tensor = meter.track(model.lazy(name))
        stats[name] = _of_stream(numbers(tensor), prod(tensor.shape))

    parallel.run([partial(add, name) for name in large])
    return stats


@np.errstate(all="ignore")
def _of_parts(values: Array, starts: Array) -> list[Stats]:
    values, counts = _real(values), np.diff(starts, append=len(values))
    lows, highs = (extreme.reduceat(values, starts) for extreme in (np.minimum, np.maximum))
    means = np.add.reduceat(values, starts, dtype=np.float64) / counts
    stats = list(map(Stats, lows.tolist(), highs.tolist(), means.tolist()))
    for n in np.flatnonzero(~np.isfinite(means)):  # a NaN, an Inf, or a sum that overflows
        stats[n] = _of_stream([values[starts[n] : starts[n] + counts[n]]], int(counts[n]))
    return stats


@np.errstate(all="ignore")
def _of_stream(pieces: Iterable[Array], size: int) -> Stats:
    stats, share = Stats(), 0.0
    for values in map(_real, pieces):
        low, high = values.min(), values.max()
        if not (np.isfinite(low) and np.isfinite(high)):
            stats.nan += int(np.isnan(values).sum())
            stats.inf += int(np.isinf(values).sum())
            if not (values := values[np.isfinite(values)]).size:
                continue
            low, high = values.min(), values.max()
        stats.min = low.item() if stats.min is None else min(low.item(), stats.min)
        stats.max = high.item() if stats.max is None else max(high.item(), stats.max)
        total = values.sum(dtype=np.float64)
        share += float(total / size if np.isfinite(total) else (values / size).sum())
    if stats.min is not None:
        stats.mean = share * (size / (size - stats.nan - stats.inf))
    return stats


def _real(values: Array) -> Array:
    return np.abs(values.astype(np.complex128)) if values.dtype.kind == "c" else values
