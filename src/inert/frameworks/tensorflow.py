"""TensorFlow. Tensors load onto the CPU, and save from any device."""

from typing import Any

import numpy as np
import tensorflow as tf

from inert.errors import TensorError
from inert.format.tensors import LazyTensor
from inert.frameworks.base import Array, Framework
from inert.frameworks.fetching import code_of, dtypes_in, fetched
from inert.frameworks.numpy import Adapter as NumPy
from inert.frameworks.numpy import numpy_dtype
from inert.storage.memory import LARGE

_ALIGNMENT = 64  # a kernel aborts the process on a tensor with less


class Adapter(Framework):
    name = "tensorflow"
    dtypes = frozenset(dtypes_in(tf.dtypes, tf.dtypes.experimental))
    wants_views = False  # files align to 8 bytes only

    def wrap(self, array: Array, dtype: str) -> Any:
        adoptable = array.nbytes >= LARGE and not array.ctypes.data % _ALIGNMENT
        # Neither DLPack nor `bitcast` gives TensorFlow's 8-bit floats.
        if not (adoptable and tf.executing_eagerly()) or dtype.startswith("F8"):
            return tf.convert_to_tensor(array.view(numpy_dtype(dtype)))
        tensor = tf.experimental.dlpack.from_dlpack(array.__dlpack__())
        return tf.bitcast(tensor, tf.bfloat16) if dtype == "BF16" else tensor

    @classmethod
    def export(cls, tensor: Any) -> LazyTensor:
        if not isinstance(tensor, tf.Tensor):
            if isinstance(tensor, tf.SparseTensor | tf.RaggedTensor):
                raise TensorError(f"it is a {type(tensor).__name__}; make it dense first")
            if not tf.is_tensor(tensor):
                raise TensorError(f"it is of type {type(tensor).__name__}, not a tensor")
            tensor = tf.convert_to_tensor(tensor)  # reads a variable, with no copy
        if tf.is_symbolic_tensor(tensor):
            raise TensorError("it is symbolic and has no values; save outside tf.function")
        dtype = code_of(tensor.dtype.name)
        if "device:CPU:" in tensor.device:
            return NumPy.export(_on_host(tensor))
        return fetched(dtype, tuple(tensor.shape), lambda block: _on_host(tensor[block]))

    def index(self, index: Any) -> tuple[Any, ...]:
        if isinstance(index, list):
            raise IndexError("TensorFlow reads a list as a tuple; give one, or an array for rows")
        return super().index(index)


def _on_host(tensor: Any) -> Array:
    # `numpy()` always copies, but numpy cannot view a scalar of a dtype that it lacks.
    return np.asarray(tensor if tensor.shape.rank else tensor.numpy())
