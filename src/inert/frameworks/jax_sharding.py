"""What `sharding=` means in JAX: which boxes this process needs, and the array that they make."""

from collections.abc import Mapping
from typing import Any

import jax

from inert.errors import TensorError, UsageError, quote
from inert.format.boxes import Box
from inert.format.dtypes import Shape
from inert.frameworks.base import Array
from inert.frameworks.jax import host_values
from inert.frameworks.numpy import numpy_dtype


class Shardings:
    """One `jax.sharding.Sharding` for every tensor, or one for each name in a mapping."""

    def __init__(self, sharding: Any) -> None:
        self.named = dict(sharding) if isinstance(sharding, Mapping) else {}
        self._others = None if isinstance(sharding, Mapping) else sharding
        for value in (self._others, *self.named.values()):
            if value is not None and not isinstance(value, jax.sharding.Sharding):
                raise UsageError(
                    f"sharding={quote(value)} is invalid; give a jax.sharding.Sharding, such as "
                    "NamedSharding(mesh, spec), or a flat dict of them by tensor name"
                )

    def boxes(self, name: str, shape: Shape) -> list[Box]:
        """List the distinct parts that this process's devices hold."""
        sharding = self.named.get(name, self._others)
        if sharding is None:
            return [tuple(map(range, shape))]
        try:
            sharding.shard_shape(shape)
            indexes = sharding.addressable_devices_indices_map(shape).values()
        except (ValueError, IndexError, AssertionError) as error:
            raise TensorError(
                f"its shape {list(shape)} does not fit its sharding ({error}); "
                "give sharding= a dict with one that fits this name"
            ) from None
        return list(dict.fromkeys(_box(shape, index) for index in indexes))

    def assemble(self, name: str, shape: Shape, dtype: str, parts: Mapping[Box, Array]) -> Any:
        values = {box: host_values(part, dtype) for box, part in parts.items()}
        sharding = self.named.get(name, self._others)
        if sharding is None:
            return jax.device_put(*values.values())
        held = jax.dtypes.canonicalize_dtype(numpy_dtype(dtype))  # for a process with no part
        return jax.make_array_from_callback(
            shape, sharding, lambda index: values[_box(shape, index)], held
        )

    def wait(self, arrays: list[Any]) -> None:
        """Return once the devices have their copies, so that the host's can go."""
        jax.block_until_ready(arrays)


def _box(shape: Shape, index: tuple[slice, ...]) -> Box:
    return tuple(range(size)[cut] for size, cut in zip(shape, index, strict=True))
