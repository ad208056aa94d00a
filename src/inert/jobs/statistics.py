"""Summarise a tensor's values in constant memory."""

from math import prod

import numpy as np

from inert.format.tensors import LazyTensor
from inert.jobs.inspection import Stats
from inert.jobs.values import has_numbers, numbers


def measure(tensor: LazyTensor) -> Stats | None:
    if not has_numbers(tensor.dtype):
        return None
    stats, size, share = Stats(), prod(tensor.shape), 0.0
    with np.errstate(all="ignore"):
        for values in numbers(tensor):
            if values.dtype.kind == "c":
                values = np.abs(values.astype(np.complex128))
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
