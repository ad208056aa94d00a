"""Finish loading a module whose state dict has been filled, where the fill alone would not do.

A state dict may hold copies, such as extra state, and a module may work things out as it loads.
"""

import copy
import inspect
import sys
from collections.abc import Callable, Container
from contextlib import nullcontext
from typing import Any

_LOAD_HOOKS = ("_load_state_dict_pre_hooks", "_load_state_dict_post_hooks")


def hand_back(
    module: Any, state: Any, filled: Container[str], as_stored: Callable[[str], Any]
) -> list[str]:
    """Have a module load its `state` if it needs to. Name the copies that it ignored."""
    tensors = [*_all(module, "parameters"), *_all(module, "buffers")]
    own = set(map(_address, tensors)) - {None}
    copies = {name for name in state if name in filled and _address(state[name]) not in own}
    layers = dict(_all(module, "named_modules"))
    loaders = tuple(f"{at}." if at else "" for at, layer in layers.items() if _loads_itself(layer))
    is_hooked = any(getattr(one, hooks, None) for one in layers.values() for hooks in _LOAD_HOOKS)
    load = getattr(module, "load_state_dict", None) or getattr(module, "set_state_dict", None)
    if load is None or not (copies or loaders or is_hooked):
        return []
    if "strict" not in inspect.signature(load).parameters:
        load(state)
        return []
    stored = copy.copy(state)  # with its attributes, where torch notes each layer's version
    for name in state:
        if name in copies:
            stored[name] = as_stored(name)
        # An unfilled copy could undo its tie's new values, but a quantized layer needs every key.
        elif name not in filled and not name.startswith(loaders):
            del stored[name]
    is_inference = any(
        t.is_inference() for t in filter(_address, tensors) if hasattr(t, "is_inference")
    )
    with sys.modules["torch"].inference_mode() if is_inference else nullcontext():
        ignored = getattr(load(stored, strict=False), "unexpected_keys", ())
    return [name for name in ignored if name in copies]


def _all(module: Any, kind: str) -> Any:
    method = getattr(module, kind, None)
    return method() if callable(method) else ()


def _loads_itself(layer: Any) -> bool:
    """The logic of torch.nn's own layers only upgrades old checkpoints, and so does not count."""
    method = getattr(type(layer), "_load_from_state_dict", None)
    return method is not None and not method.__module__.startswith("torch.nn.")


def _address(tensor: Any) -> int | None:
    try:
        return int(tensor.data_ptr())
    except (AttributeError, RuntimeError, ValueError):  # an array, or a sparse or lazy tensor
        return None
