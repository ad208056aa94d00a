"""Describe a checkpoint from its headers and, if asked, from its values."""

from collections import Counter
from math import prod
from typing import Any

from msgspec import Struct

from inert.format.dtypes import Shape
from inert.jobs.examining.model import open_model
from inert.jobs.progress import Progress


class Stats(Struct, gc=False):
    """`min`, `max` and `mean` are over the finite values; of complex ones, their magnitudes."""

    min: float | None = None
    max: float | None = None
    mean: float | None = None
    nan: int = 0
    inf: int = 0


class TensorSummary(Struct, omit_defaults=True, gc=False):
    name: str
    dtype: str
    shape: Shape
    nbytes: int
    file: str
    stats: Stats | None = None


class Summary(Struct):
    source: str
    format: str
    files: list[str]
    parameters: int
    nbytes: int
    dtypes: dict[str, int]  # parameters by dtype, most first
    metadata: dict[str, str]
    tensors: list[TensorSummary]


def summarise(source: Any, *, stats: bool = False, progress: Progress | None = None) -> Summary:
    model = open_model(source)
    files, measured = model.files(), {}
    if stats:
        from inert.jobs.examining.statistics import measure

        measured = measure(model, progress)
    tensors = [
        TensorSummary(name, t.dtype, t.shape, t.nbytes, files[name], measured.get(name))
        for name, t in model.tensors.items()
    ]
    dtypes = Counter[str]()
    for tensor in tensors:
        dtypes[tensor.dtype] += prod(tensor.shape)
    return Summary(
        model.name,
        model.format,
        list(dict.fromkeys(files.values())),
        dtypes.total(),
        sum(tensor.nbytes for tensor in tensors),
        dict(dtypes.most_common()),
        model.metadata,
        tensors,
    )
