"""How far two tensors' values are apart: the largest error, and the relative one."""

from collections.abc import Iterable, Iterator

import numpy as np

from inert.format.tensors import LazyTensor, flat
from inert.frameworks.base import Array
from inert.jobs.examining.values import decode, numbers, positions

_WHOLE = np.zeros(1, np.intp)  # the starts of an array that is one part


def same_bytes(a: LazyTensor, b: LazyTensor) -> bool:
    return all(_same(x, y) for x, y in _in_step(_bytes(a), _bytes(b)))


def errors(a: LazyTensor, b: LazyTensor) -> tuple[float, float]:
    """Compare two tensors of one shape, in constant memory."""
    largest, error_norm, norm = 0.0, np.zeros(1), np.zeros(1)
    for x, y in _in_step(numbers(a), numbers(b)):
        peak, error_part, part = _figures(x, y, _WHOLE)
        largest = max(largest, float(peak[0]))
        error_norm, norm = np.hypot(error_norm, error_part), np.hypot(norm, part)
    return largest, float(_relative(error_norm, norm)[0])


def batch_differs(a: bytearray, b: bytearray, starts: list[int]) -> list[bool]:
    """Tell which of the tensors that start at these bytes are not the same."""
    unequal = np.frombuffer(a, np.uint8) != np.frombuffer(b, np.uint8)
    differs: list[bool] = np.logical_or.reduceat(unequal, starts).tolist()
    return differs


def batch_errors(
    a: bytearray, b: bytearray, dtypes: tuple[str, str], starts: list[int]
) -> tuple[list[float], list[float]]:
    """Give the `errors` of each tensor. `starts` count the bytes of `a`."""
    x, y = decode(a, dtypes[0]), decode(b, dtypes[1])
    largest, error_norms, norms = _figures(x, y, positions(starts, dtypes[0]))
    return largest.tolist(), _relative(error_norms, norms).tolist()


def _bytes(tensor: LazyTensor) -> Iterator[Array]:
    return (np.frombuffer(flat(chunk), np.uint8) for chunk in tensor.chunks() if chunk.nbytes)


def _same(a: Array, b: Array) -> bool:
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


@np.errstate(all="ignore")
def _figures(x: Array, y: Array, starts: Array) -> tuple[Array, Array, Array]:
    """Give the largest |y - x|, ||y - x|| and ||x|| of each part."""
    gaps, sizes = _gaps(x, y), np.abs(_wide(x))
    if not np.isfinite(gaps.max()):
        same = (x == y) | (np.isnan(x) & np.isnan(y))
        gaps = np.where(same, 0.0, np.nan_to_num(gaps, nan=np.inf, posinf=np.inf))
        sizes = np.where(np.isfinite(sizes), sizes, 0.0)
    return *_peaks_and_norms(gaps, starts), _peaks_and_norms(sizes, starts)[1]


def _wide(values: Array) -> Array:
    return values.astype(np.result_type(values, np.float64), copy=False)


def _gaps(x: Array, y: Array) -> Array:
    if x.dtype.kind in "iu" and x.dtype == y.dtype:  # doubles would blur large integers
        gaps = (np.maximum(x, y) - np.minimum(x, y)).view(f"u{x.itemsize}").astype(np.float64)
    else:
        gaps = np.abs(_wide(y) - _wide(x))
    return np.asarray(gaps)


def _peaks_and_norms(sizes: Array, starts: Array) -> tuple[Array, Array]:
    """Overwrites `sizes`."""
    peaks = np.maximum.reduceat(sizes, starts)
    extreme = (peaks > 0) & (peaks < np.inf) & ((peaks < 1e-100) | (peaks > 1e100))
    scales = np.where(extreme, peaks, 1)  # so that squares neither overflow nor vanish
    if extreme.any():
        sizes /= np.repeat(scales, np.diff(starts, append=len(sizes)))
        scales = scales.astype(np.longdouble)  # a norm may pass the largest double
    return peaks, np.sqrt(np.add.reduceat(np.square(sizes, out=sizes), starts)) * scales


@np.errstate(all="ignore")
def _relative(error_norms: Array, norms: Array) -> Array:
    return np.where(error_norms == 0, 0.0, error_norms / norms).astype(np.float64)
