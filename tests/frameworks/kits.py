"""Each framework's own way to make a tensor and to read one, which owes nothing to inert."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

from inert.format.dtypes import DTYPES

# These two bundle libraries that clash with other packages' copies, so each gets its own process.
ISOLATED = ("tensorflow", "paddle")
CHOICE = "INERT_TEST_FRAMEWORK"
HERE = [os.environ[CHOICE]] if CHOICE in os.environ else ["numpy", "torch", "flax", "mlx"]

EVERY = {code for code, dtype in DTYPES.items() if not dtype.packed}
FP8 = {code for code in EVERY if code.startswith("F8")}


class Kit(NamedTuple):
    module: str
    spellings: tuple[str, ...]
    kind: type
    dtypes: set[str]
    make: Callable  # numpy array -> tensor
    values: Callable  # tensor -> numpy array
    address: Callable = lambda tensor: np.asarray(tensor).ctypes.data

    @property
    def face(self):
        return import_module(f"inert.{self.module}")

    @property
    def reference(self):
        return import_module(f"safetensors.{self.module}")


def sample(code, shape, seed=0):
    """Make values of a dtype that are finite, and that survive JAX's 32 bits."""
    dtype = getattr(ml_dtypes, DTYPES[code].name, DTYPES[code].name)
    return (
        np.asarray(
            np.random.default_rng(seed).integers(code != "BOOL", 2 + 98 * (code != "BOOL"), shape)
        )
        .astype("f4")
        .astype(dtype)
    )


def _name(dtype):
    return str(dtype).rpartition(".")[2]


def _signed(array):
    return array.view(f"i{array.itemsize}")


def numpy_kit():
    return Kit("numpy", ("np", "numpy"), np.ndarray, EVERY, np.array, np.asarray)


def torch_kit():
    import torch

    def make(array):
        return torch.tensor(_signed(array)).view(getattr(torch, array.dtype.name))

    def values(tensor):
        bits = getattr(torch, f"int{8 * tensor.element_size()}")
        return tensor.view(bits).numpy().view(_name(tensor.dtype))

    spellings = ("pt", "torch", "pytorch")
    return Kit("torch", spellings, torch.Tensor, EVERY, make, values, torch.Tensor.data_ptr)


def flax_kit():
    import jax

    return Kit("flax", ("jax", "flax"), jax.Array, EVERY, jax.numpy.array, np.asarray)


def tensorflow_kit():
    import tensorflow as tf

    spellings, dtypes = ("tf", "tensorflow"), EVERY - {"F8_E8M0"}
    return Kit(
        "tensorflow", spellings, tf.Tensor, dtypes, tf.constant, lambda t: np.asarray(t.numpy())
    )


def import_mlx():
    if sys.platform == "win32":
        pytest.skip("MLX is not installed on Windows")
    import mlx.core as mx

    mx.set_default_device(mx.cpu)  # the Macs of a CI service have no real GPU
    return mx


def mlx_kit():
    mx = import_mlx()

    def make(array):
        if array.dtype == ml_dtypes.bfloat16:
            return mx.array(array.astype("f4")).astype(mx.bfloat16)
        return mx.array(array, mx.float64 if array.dtype == "f8" else None)

    def values(tensor):
        if tensor.dtype == mx.bfloat16:
            return np.array(tensor.astype(mx.float32)).astype(ml_dtypes.bfloat16)
        return np.array(tensor)

    return Kit("mlx", ("mlx",), mx.array, EVERY - FP8, make, values)


def paddle_kit():
    import paddle

    def make(array):
        return paddle.to_tensor(_signed(array)).view(getattr(paddle, array.dtype.name))

    def values(tensor):
        return tensor.view(f"int{8 * tensor.element_size()}").numpy().view(_name(tensor.dtype))

    dtypes = EVERY - FP8 - {"U16", "U32", "U64"} | {"F8_E4M3", "F8_E5M2"}
    return Kit("paddle", ("paddle",), paddle.Tensor, dtypes, make, values, paddle.Tensor.data_ptr)


def kit_of(module):
    return globals()[f"{module}_kit"]()
