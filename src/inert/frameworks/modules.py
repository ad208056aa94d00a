"""A module's state dict may hold copies, such as extra state, and filling those changes nothing."""

from collections.abc import Container, Mapping
from typing import Any


def hand_back(module: Any, state: Mapping[str, Any], filled: Container[str]) -> None:
    """Have a module load its own `state`, unless all that was filled is its own memory."""
    if not hasattr(module, "named_buffers"):  # neither torch's nor Paddle's, so there is no telling
        if hasattr(module, "load_state_dict"):
            module.load_state_dict(state)
        return
    own = dict(module.named_parameters(remove_duplicate=False))
    own.update(module.named_buffers(remove_duplicate=False))
    if all(_is_same(own.get(name), tensor) for name, tensor in state.items() if name in filled):
        return
    if hasattr(module, "set_state_dict"):  # Paddle
        module.set_state_dict(state)
    else:
        module.load_state_dict(state, strict=False)


def _is_same(own: Any, tensor: Any) -> bool:
    return own is not None and hasattr(tensor, "data_ptr") and own.data_ptr() == tensor.data_ptr()
