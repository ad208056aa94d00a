"""A folder on this machine."""

import errno
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from inert.storage.folder import Folder
from inert.storage.local import journal
from inert.storage.local.atomic import PendingFile
from inert.storage.local.file import LocalFile
from inert.storage.sink import Sink
from inert.storage.source import Source
from inert.storage.system import directory


class LocalFolder(Folder):
    def __init__(self, path: str) -> None:
        self.name = path

    def path(self, path: str) -> str:
        return os.path.join(self.name, path)

    def files(self, *, recursive: bool = False) -> list[str]:
        """List all but folders. A link is listed as a file, whatever it leads to."""
        found, pending = [], [""]
        while pending:
            prefix = pending.pop()
            with os.scandir(self.path(prefix)) as entries:
                for entry in entries:
                    if not entry.is_dir(follow_symlinks=False):
                        found.append(prefix + entry.name)
                    elif recursive:
                        pending.append(f"{prefix}{entry.name}/")
        return sorted(found)

    def file(self, path: str) -> Source:
        try:
            return LocalFile(self.path(path), lazy=True)
        except OSError as error:
            if error.errno != errno.EINVAL:  # Windows has no names with one of <>"|?*
                raise
            raise FileNotFoundError(errno.ENOENT, error.strerror, error.filename) from None

    def escapes(self, path: str) -> bool:
        root, target = Path(os.path.realpath(self.name)), Path(os.path.realpath(self.path(path)))
        if target.is_relative_to(root):
            return False
        # The Hub's cache links <cache>/<repo>/snapshots/... to <cache>/<repo>/blobs/...,
        # and may link those on to <cache>/blobs/...
        repos = [p.parent for p in root.parents if p.name == "snapshots" and "--" in p.parent.name]
        return not any(
            target.is_relative_to(store / "blobs")
            for repo in repos
            for store in (repo, repo.parent)
        )

    def settle(self) -> None:
        journal.require_settled(self.name)

    def is_current(self, source: Source) -> bool:
        return isinstance(source, LocalFile) and source.is_current()

    def create(self, path: str, *, durable: bool, like: str | None = None) -> PendingFile:
        os.makedirs(os.path.dirname(self.path(path)), exist_ok=True)
        try:
            old = os.stat(self.path(like or path))
        except FileNotFoundError:
            old = None
        return PendingFile(self.path(path), old, durable=durable)

    def swap(
        self, new: Mapping[str, Sink], stale: Callable[[], Iterable[str]], *, durable: bool
    ) -> None:
        pending = {name: file for name, file in new.items() if isinstance(file, PendingFile)}
        assert len(pending) == len(new), "only files from `create` can be swapped in"
        with directory.folder_lock(self.name):
            journal.replay(self.name)
            journal.swap(self.name, pending, list(stale()), durable=durable)
        if durable:  # the folder itself may be new
            directory.sync_folder(os.path.dirname(os.path.abspath(self.name)))
