"""From a user's `framework=`, `device=` and `backend=` to the reader that serves them."""

from functools import cache
from typing import TYPE_CHECKING, Any

from inert.errors import UsageError
from inert.frameworks import registry

if TYPE_CHECKING:
    from inert.checkpoint.reader import Reader


def require_backend(backend: str | None) -> None:
    if backend not in (None, "mmap", "pread"):
        raise UsageError(f"backend {backend!r} is invalid; use 'mmap' or 'pread'")


def reader_for(framework: str, device: Any, backend: str | None, owned: bool) -> "Reader":
    """Making one takes a tenth of a tiny file's load, so those for the CPU are kept."""
    require_backend(backend)
    return (_kept if device == "cpu" else _new)(framework, device, backend, owned)


def _new(framework: str, device: Any, backend: str | None, owned: bool) -> "Reader":
    from inert.checkpoint.reader import Reader  # imports numpy, which listing does not need

    return Reader(registry.named(framework, device), backend, owned=owned)


_kept = cache(_new)
