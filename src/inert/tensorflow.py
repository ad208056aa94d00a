"""The drop-in for `safetensors.tensorflow`."""

from inert.dropin.faces import Loaders, save, save_file

__all__ = ["load", "load_file", "save", "save_file"]

_loaders = Loaders("tensorflow")
load, load_file = _loaders.load, _loaders.load_file
