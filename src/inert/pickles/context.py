"""What the container that a pickle came in must supply to give the pickle its meaning."""

from typing import Any, Protocol

from inert.pickles.data import Global
from inert.pickles.views import Storage, View


class Context(Protocol):
    def referenced(self, key: Any) -> Storage | View | None:
        """Resolve a persistent id. None stands for something that is no tensor."""

    def data(self, string: Any) -> Any:
        """Give storage data for a value that stands for bytes, or raise."""

    def embedded(self, string: Any) -> Storage:
        """Give the storage in a torch file that the pickle holds as bytes."""

    def declared(self, kind: Global) -> frozenset[str] | None:
        """Name the parameters and buffers of a TorchScript module class, if `kind` is one."""
