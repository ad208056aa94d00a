"""Read, write, convert and check safetensors model weights, without running code from them."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

# Each public name is imported when it is first used: reading a header should not import numpy.
_HOMES = {
    "open": "checkpoint.opening:open_checkpoint",
    "load": "checkpoint.opening:load",
    "Checkpoint": "checkpoint.mapping:Checkpoint",
    "save": "writer.saving:save",
    "Writer": "writer.streaming:Writer",
    "RawTensor": "format.tensors:RawTensor",
    "TensorInfo": "format.tensors:TensorInfo",
    "audit": "jobs.auditing.job:audit",
    "convert": "jobs.conversion.converting:convert",
    "diff": "jobs.examining.comparison:diff",
    "verify": "jobs.integrity.verification:verify",
    "install": "integrations.standin:install",
    "SafetensorError": "errors:SafetensorError",
    "safe_open": "dropin.reading:safe_open",
    "deserialize": "dropin.reading:deserialize",
    "TensorSpec": "dropin.writing:TensorSpec",
    "serialize": "dropin.writing:serialize",
    "serialize_file": "dropin.writing:serialize_file",
}
_MODULES = ("errors", "numpy", "torch", "flax", "tensorflow", "mlx", "paddle", "distributed")

if TYPE_CHECKING:
    from inert.checkpoint.mapping import Checkpoint as Checkpoint
    from inert.checkpoint.opening import load as load
    from inert.checkpoint.opening import open_checkpoint
    from inert.dropin.reading import deserialize as deserialize
    from inert.dropin.reading import safe_open as safe_open
    from inert.dropin.writing import TensorSpec as TensorSpec
    from inert.dropin.writing import serialize as serialize
    from inert.dropin.writing import serialize_file as serialize_file
    from inert.errors import SafetensorError as SafetensorError
    from inert.format.tensors import RawTensor as RawTensor
    from inert.format.tensors import TensorInfo as TensorInfo
    from inert.integrations.standin import install as install
    from inert.jobs.auditing.job import audit as audit
    from inert.jobs.conversion.converting import convert as convert
    from inert.jobs.examining.comparison import diff as diff
    from inert.jobs.integrity.verification import verify as verify
    from inert.writer.saving import save as save
    from inert.writer.streaming import Writer as Writer

    open = open_checkpoint
else:
    __all__ = [name for name in _HOMES if name != "open"]  # `import *` must not hide the built-in

    def __getattr__(name: str) -> object:
        if name in _MODULES:
            return import_module(f"inert.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'inert' has no attribute {name!r}")
        module, attribute = _HOMES[name].split(":")
        value = globals()[name] = getattr(import_module(f"inert.{module}"), attribute)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
