"""Find the adapter for a framework's name or for a tensor, importing only that framework."""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from inert.errors import TensorError, UsageError

if TYPE_CHECKING:
    from inert.frameworks.base import Framework

# adapter module -> its spellings in `framework=`, and the packages that define its tensors
_ADAPTERS = {
    "numpy": (("numpy", "np"), ("numpy",)),
    "torch": (("torch", "pt", "pytorch"), ("torch",)),
    "jax": (("jax", "flax"), ("jax", "jaxlib")),
    "tensorflow": (("tensorflow", "tf"), ("tensorflow",)),
    "mlx": (("mlx",), ("mlx",)),
    "paddle": (("paddle",), ("paddle",)),
}
_BY_SPELLING = {name: module for module, (names, _) in _ADAPTERS.items() for name in names}
_BY_PACKAGE = {name: module for module, (_, names) in _ADAPTERS.items() for name in names}


def canonical(framework: str) -> str:
    """Check a framework's name, without importing anything."""
    if framework not in _BY_SPELLING:
        raise UsageError(f"framework {framework!r} is invalid; use one of {', '.join(_ADAPTERS)}")
    return _BY_SPELLING[framework]


def named(framework: str, device: Any = "cpu") -> "Framework":
    return _adapter(canonical(framework))(device)


@cache
def of_type(kind: type) -> type["Framework"]:
    for base in kind.__mro__:
        if module := _BY_PACKAGE.get(base.__module__.partition(".")[0]):
            return _adapter(module)
    cure = (
        "give each of its tensors a name" if issubclass(kind, dict) else "use numpy.asarray on it"
    )
    raise TensorError(f"it is of type {kind.__name__}, not a tensor; {cure}")


@cache
def _adapter(module: str) -> type["Framework"]:
    adapter: type[Framework] = import_module(f"inert.frameworks.{module}").Adapter
    return adapter
