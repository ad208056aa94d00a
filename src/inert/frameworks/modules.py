"""Finish loading a module whose state dict has been filled, where the fill alone would not do.

A state dict may hold copies, such as extra state, and a module may work things out as it loads.
"""

import copy
import inspect
from collections.abc import Callable, Container
from typing import Any

_LOAD_HOOKS = ("_load_state_dict_pre_hooks", "_load_state_dict_post_hooks")


def hand_back(
    module: Any, state: Any, filled: Container[str], as_stored: Callable[[str], Any]
) -> list[str]:
    """Have a module load its `state` if it needs to. Name the copies that it ignored."""
    own = {_address(t) for kind in ("parameters", "buffers") for t in _all(module, kind)} - {None}
    copies = {name for name in state if name in filled and _address(state[name]) not in own}
    load = getattr(module, "load_state_dict", None) or getattr(module, "set_state_dict", None)
    if load is None or not (copies or any(map(_has_load_logic, _all(module, "modules")))):
        return []
    if "strict" not in inspect.signature(load).parameters:
        load(state)
        return []
    stored = copy.copy(state)  # with its attributes, where torch notes each layer's version
    for name in state:
        if name not in filled:
            del stored[name]
        elif name in copies:
            stored[name] = as_stored(name)
    ignored = getattr(load(stored, strict=False), "unexpected_keys", ())
    return [name for name in ignored if name in copies]


def _all(module: Any, kind: str) -> Any:
    method = getattr(module, kind, None)
    return method() if callable(method) else ()


def _has_load_logic(layer: Any) -> bool:
    """That of torch.nn's own layers only upgrades old checkpoints, and so does not count."""
    method = getattr(type(layer), "_load_from_state_dict", None)
    if method is not None and not method.__module__.startswith("torch.nn."):
        return True
    return any(getattr(layer, hooks, None) for hooks in _LOAD_HOOKS)


def _address(tensor: Any) -> int | None:
    try:
        return int(tensor.data_ptr())
    except (AttributeError, RuntimeError, ValueError):  # an array, or a sparse or lazy tensor
        return None
