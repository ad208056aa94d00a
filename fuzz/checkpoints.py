"""Small checkpoints of every kind, for seeds. Only this module imports torch."""

import io
import pickle
import struct
import warnings
import zipfile
from collections.abc import Callable, Iterator
from typing import Any

import ml_dtypes
import numpy as np
import torch


def files() -> Iterator[bytes]:
    with warnings.catch_warnings(action="ignore"):
        for value in _torch_values():
            yield _written(lambda file, value=value: torch.save(value, file))
        yield _written(lambda file: torch.jit.save(torch.jit.script(torch.nn.PReLU()), file))
        row = torch.arange(4.0)
        for value in ({"a": row, "b": row[1::2]}, torch.nn.PReLU()):
            yield _written(
                lambda file, v=value: torch.save(v, file, _use_new_zipfile_serialization=False)
            )
        yield pickle.dumps({"a": row}, 3)
    grid = np.arange(6, dtype=">i2").reshape(2, 3)
    for array in (grid, np.asfortranarray(grid, "<f4"), np.array({"w": grid})):
        yield _written(lambda file, array=array: np.save(file, array))
    yield _written(lambda file: np.savez(file, a=grid, b=np.array([grid, None], object)))
    yield pickle.dumps(np.full(8200, 255, "u1"), 2)  # text long enough to stay in the file
    pieces = {"UnpackBigParamInfor@@": {"w": {"OriginShape": (3, 2), "slices": ["p", "q"]}}}
    for value in (
        {"a": grid.T, "b": np.ones(2, ml_dtypes.bfloat16), (1, b"k"): np.float32(1)},
        {np.str_("k"): grid, np.int64(1): grid[:0]},
        {"a": np.ones((2, 1, 2), "c8").transpose(1, 2, 0), "b": np.ones(1100, bool)},
        {"p": grid[0], "q": grid[1], **pieces},
    ):
        yield from (pickle.dumps(value, protocol) for protocol in (0, 2, 3, 5))


def zip_members(file: bytes) -> list[tuple[str, bytes]]:
    """Unpack a zip, without the members that inert never reads."""
    with zipfile.ZipFile(io.BytesIO(file)) as archive:
        names = [n for n in archive.namelist() if "/." not in n and "debug" not in n]
        return [(name, archive.read(name)) for name in names]


def tar_members() -> list[tuple[str, bytes]]:
    """Give the parts of torch's first format, which torch can no longer write."""
    one = pickle.dumps(1, 2)
    storage = pickle.dumps((1, "cpu", torch.ShortStorage), 2) + struct.pack("<q5h", 5, *range(5))
    tensor = pickle.dumps((3, 2, None), 2) + struct.pack("<6q", 2, 2, 2, 1, 2, 0)
    return [
        ("storages", one + storage + pickle.dumps([(2, 1, 1, 4)], 2)),
        ("tensors", one + tensor),
        ("pickle", b"\x80\x02}U\x01wU\x013Qs."),
    ]


def _written(write: Callable[[io.BytesIO], object]) -> bytes:
    write(file := io.BytesIO())
    return file.getvalue()


def _torch_values() -> Iterator[Any]:
    grid = torch.arange(16.0).reshape(4, 4)
    tagged = torch.nn.Parameter(grid[0])
    tagged.note = grid[1]
    subclassed = grid[2]
    subclassed.note = 1
    yield {"state_dict": {"a": grid, "b": grid.T[1:, ::2]}, "optimizer": [grid[0, 0]], "step": 1}
    yield {"a": grid[0].expand(2, 4), "b": torch.empty(0, 2), "c": torch.ones(2, device="meta")}
    yield [torch.ones(2, dtype=torch.complex64).conj(), torch._neg_view(grid), tagged, subclassed]
    yield {"a": grid.to(torch.float8_e4m3fn).T, "b": grid.bool(), "c": grid.untyped_storage()}
    yield grid.byte().view(torch.float4_e2m1fn_x2)
    yield torch.nn.Sequential(torch.nn.BatchNorm1d(1))
    yield torch.nested.nested_tensor([grid[0], grid[1, :2]])
    eye = torch.eye(4, dtype=torch.float16)
    yield from (eye.to_sparse(), eye.to_sparse(1), eye.to_sparse_csr(), eye.to_sparse_csc())
    yield from (eye.to_sparse_bsr(2), eye.to_sparse_bsc(2), eye.expand(2, 4, 4).to_sparse_csr())
    for dtype in (torch.qint8, torch.quint4x2):
        yield torch.quantize_per_tensor(grid, 0.5, 1, dtype)
    yield torch.quantize_per_channel(grid, grid[1], torch.zeros(4).long(), 0, torch.quint8)
    yield from (torch.zeros(2, 2).to_sparse(), torch.zeros(2, 2).to_sparse_csr())
    yield Moved(torch._neg_view(grid[0]), torch.bfloat16, "xla", False)


class Moved:
    """Pickles as a tensor on a device that has no storages does."""

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __reduce__(self) -> tuple[Any, ...]:
        return torch._utils._rebuild_device_tensor_from_cpu_tensor, self.args
