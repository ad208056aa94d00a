"""MLX, whose arrays are all in memory that the host can read."""

from typing import Any

import mlx.core as mx
import numpy as np

from inert.errors import TensorError
from inert.format.tensors import LazyTensor
from inert.frameworks.base import Array, Framework
from inert.frameworks.fetching import dtypes_in
from inert.frameworks.numpy import Adapter as NumPy
from inert.frameworks.numpy import numpy_dtype

_DTYPES = {"BOOL": mx.bool_, **dtypes_in(mx)}


class Adapter(Framework):
    name = "mlx"
    skips_empty_ellipsis = True
    dtypes = frozenset(_DTYPES)

    def wrap(self, array: Array, dtype: str) -> Any:
        if dtype != "BF16":
            return mx.array(array, _DTYPES[dtype])  # unasked, MLX would narrow F64
        tensor = mx.array(array).view(mx.bfloat16)
        mx.eval(tensor)  # a pending view could only be evaluated on this thread
        return tensor

    @classmethod
    def export(cls, tensor: Any) -> LazyTensor:
        if not isinstance(tensor, mx.array):
            raise TensorError(f"it is of type {type(tensor).__name__}, not an array")
        if tensor.dtype == mx.bfloat16:
            return NumPy.export(np.asarray(tensor.view(mx.uint16)).view(numpy_dtype("BF16")))
        return NumPy.export(np.asarray(tensor))
