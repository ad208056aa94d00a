"""What every remote folder shares. It is read-only unless a subclass says otherwise."""

import errno
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from inert.errors import UsageError, listing
from inert.storage.folder import Folder, Occupant
from inert.storage.remote.redaction import redact
from inert.storage.sink import Sink
from inert.storage.source import Source


class RemoteFolder(Folder):
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.name = redact(url)

    @classmethod
    @abstractmethod
    def locate(cls, url: str, options: Mapping[str, Any]) -> Source | Folder:
        """Give the file or the folder that `url` is, or raise `FileNotFoundError`."""

    @classmethod
    def occupant_of(cls, url: str, options: Mapping[str, Any]) -> Occupant:
        """Tell what a save to `url` would meet. A place that is read-only is not asked."""
        return None

    @staticmethod
    def split(url: str) -> tuple[str, str]:
        """Split a file's URL into its folder's URL and its name."""
        parent, _, name = url.rpartition("/")
        return f"{parent}/", name

    def create(self, path: str, *, durable: bool, like: str | None = None) -> Sink:
        raise self._read_only()

    def swap(
        self, new: Mapping[str, Sink], stale: Callable[[], Iterable[str]], *, durable: bool
    ) -> None:
        raise self._read_only()

    def recover(self) -> bool:
        """Tidy up after a killed save, and tell whether that put new files in place."""
        raise self._read_only()

    def _read_only(self) -> UsageError:
        return UsageError(
            f"{self.name}: this kind of URL is read-only; save to a local path and upload that, "
            "or save to an object store such as s3://"
        )

    def refuse_unknown(self, options: Mapping[str, Any], *known: str) -> None:
        if unknown := sorted(set(options) - set(known)):
            raise UsageError(
                f"{self.name}: unknown storage_options {listing(unknown)}; "
                f"this kind of URL takes {listing(list(known))}"
            )


def not_found(name: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, "No such file or folder; check the URL", name)
