"""A folder: named files to read, and a way to replace several of them as one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, TypeAlias

from inert.storage.sink import Sink
from inert.storage.source import Source

Occupant: TypeAlias = Literal["file", "folder"] | None


class Folder(ABC):
    """Paths inside a folder are relative, with forward slashes."""

    name: str

    @abstractmethod
    def files(self, *, recursive: bool = False) -> list[str]:
        """List the files, sorted."""

    @abstractmethod
    def file(self, path: str) -> Source:
        """Fix a file's version now, to be read later; or raise `FileNotFoundError`."""

    def escapes(self, path: str) -> bool:
        """Tell whether a link leads `path` out of the folder."""
        return False

    def settle(self) -> None:  # noqa: B027
        """Wait for a `swap` that is under way, and raise if one was cut short."""

    def is_current(self, source: Source) -> bool:
        """Tell whether a file of this folder is still the version that `source` reads."""
        return True

    @abstractmethod
    def create(self, path: str, *, durable: bool, like: str | None = None) -> Sink:
        """Start a file for `swap`. It replaces the file `like`, or else the one at `path`."""

    @abstractmethod
    def swap(
        self, new: Mapping[str, Sink], stale: Callable[[], Iterable[str]], *, durable: bool
    ) -> None:
        """Remove the `stale()` files in order, then publish the finished `new` ones in order.

        With an index first to go and last to come, a reader finds the old checkpoint, the new
        one or none, but never a mix.
        """

    def path(self, path: str) -> str:
        """Name a file of this folder for a message."""
        return f"{self.name.rstrip('/')}/{path}"
