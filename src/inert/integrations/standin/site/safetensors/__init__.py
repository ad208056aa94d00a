"""inert, under the name of safetensors. See `inert.integrations.standin`."""

import sys
from importlib.util import find_spec

if find_spec("inert") is None:  # `inert run` also reaches the Pythons of other environments
    raise ImportError(
        f"`inert run` puts inert in the place of safetensors, but {sys.executable} has no inert; "
        "install inert in that environment"
    )

from ._safetensors_rust import *  # noqa: F403
from ._safetensors_rust import __version__ as __version__
from ._safetensors_rust import _safe_open_handle as _safe_open_handle
