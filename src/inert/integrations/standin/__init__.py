"""Make `import safetensors` give inert, in this process or in a program and its children.

`site/` holds a package named safetensors, and its metadata. Being first on the import path is all
that it needs, so `find_spec`, `importlib.metadata` and pickling work by Python's own rules.
"""

import os
import sys
from importlib import import_module

from inert.errors import UsageError

SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")


def install() -> None:
    """Make `import safetensors` give inert, here and in `multiprocessing` workers.

    Call it before anything imports safetensors. Calling it again does nothing.
    """
    from inert.dropin.reading import safe_open

    imported = sys.modules.get("safetensors")
    if imported is None:
        sys.path.insert(0, SITE)
        import_module("safetensors")  # now, so that no later change to the path can undo it
    elif getattr(imported, "safe_open", None) is not safe_open:
        raise UsageError(
            f"inert.install() came too late: {imported!r} is already imported, and libraries keep "
            "its functions. Call install() before importing transformers, diffusers, peft or "
            "the like, or start the program with `inert run`"
        )
