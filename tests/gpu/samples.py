"""Tensors of every torch dtype and of awkward sizes, and a bit-for-bit comparison."""

import torch

from inert.frameworks.torch import TORCH_DTYPES


def sample(seed, largest, count=60):
    generator = torch.Generator().manual_seed(seed)
    tensors = {"scalar": torch.tensor(seed + 0.5), "empty": torch.zeros(0, 3)}
    dtypes = list(TORCH_DTYPES.values())
    for number in range(count):
        dtype = dtypes[number % len(dtypes)]
        size = int(largest ** torch.rand((), generator=generator).item()) // 3 // dtype.itemsize + 1
        top, shape = 2 if dtype is torch.bool else 256, (3, size * dtype.itemsize)
        noise = torch.randint(top, shape, generator=generator, dtype=torch.uint8)
        tensors[f"t{number}"] = noise.view(dtype)
    return tensors


def blanks(tensors, device="cpu"):
    return {name: torch.empty_like(tensor, device=device) for name, tensor in tensors.items()}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        assert (found[name].dtype, found[name].shape) == (tensor.dtype, tensor.shape), name
        pair = [t.reshape(-1).view(torch.uint8).cpu() for t in (found[name], tensor)]
        assert torch.equal(*pair), name
