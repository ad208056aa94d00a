"""A module's state dict may hold copies, such as extra state, and filling those changes nothing."""

import copy
import inspect
from collections.abc import Container
from typing import Any


def hand_back(module: Any, state: Any, filled: Container[str]) -> list[str]:
    """Have a module load its `state` if a copy was filled. Name the copies that it ignored."""
    kinds = [getattr(module, kind, None) for kind in ("parameters", "buffers")]
    own = {_address(tensor) for kind in kinds if callable(kind) for tensor in kind()} - {None}
    copies = {name for name in state if name in filled and _address(state[name]) not in own}
    load = getattr(module, "load_state_dict", None) or getattr(module, "set_state_dict", None)
    if not copies or load is None:
        return []
    if "strict" not in inspect.signature(load).parameters:
        load(state)
        return []
    stored = copy.copy(state)  # with its attributes, where torch notes each layer's version
    for name in [name for name in state if name not in filled]:
        del stored[name]
    ignored = getattr(load(stored, strict=False), "unexpected_keys", ())
    return [name for name in ignored if name in copies]


def _address(tensor: Any) -> int | None:
    try:
        return int(tensor.data_ptr())
    except (AttributeError, RuntimeError, ValueError):  # an array, or a sparse or lazy tensor
        return None
