"""A folder in any store that fsspec knows."""

import posixpath
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from inert.storage.folder import Folder, Occupant
from inert.storage.local.atomic import TEMPORARY_NAME
from inert.storage.remote.folder import not_found
from inert.storage.remote.store import Info, Store, StoreFile, StoreSink, staged_path
from inert.storage.remote.swapping import SwappingFolder
from inert.storage.sink import Sink
from inert.storage.source import Source


class StoreFolder(SwappingFolder):
    file_kind = StoreFile

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        self._store = Store(url, options)

    @classmethod
    def locate(cls, url: str, options: Mapping[str, Any]) -> Source | Folder:
        folder = cls(url, options)
        store = folder._store
        info = store.info(store.root, folder.name)
        if folder._is_meant(info, slash=url.endswith("/")):
            return folder
        return cls.file_kind(store, store.root, folder.name, info)

    @classmethod
    def occupant_of(cls, url: str, options: Mapping[str, Any]) -> Occupant:
        folder = cls(url, options)
        try:
            info = folder._store.info(folder._store.root, folder.name)
        except (FileNotFoundError, PermissionError):  # a drop box takes files, but shows none
            return None
        return "folder" if folder._is_meant(info) else "file" if info["size"] else None

    def _is_meant(self, info: Info, *, slash: bool = False) -> bool:
        """An object may have a folder's name: as its empty marker, or to be passed by a slash."""
        if info["type"] == "directory":
            return True
        return (slash or not info["size"]) and bool(self.files(recursive=True))

    @staticmethod
    def split(url: str) -> tuple[str, str]:
        """Split the link that has the path, in chains like `simplecache::s3://a/b` too."""
        before, scheme_end, rest = url.partition("://")
        path, link, after = rest.partition("::")
        parent, name = posixpath.split(path)
        return f"{before}{scheme_end}{parent}{link}{after}", name

    def files(self, *, recursive: bool = False) -> list[str]:
        return sorted(self.describe(recursive))

    def file(self, path: str) -> StoreFile:
        return self.file_from(path, self._store.info(self.inner(path), self.path(path)))

    def is_current(self, source: Source) -> bool:
        return isinstance(source, StoreFile) and source.is_current()

    def create(self, path: str, *, durable: bool, like: str | None = None) -> Sink:
        return StoreSink(self._store, self.inner(path), self.path(path))

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError), self._store.use(self.path(path)) as fs:
            fs.rm_file(self.inner(path))

    def is_staged(self, path: str, ticket: str) -> bool:
        return TEMPORARY_NAME.fullmatch(ticket) is not None and self._exists(
            staged_path(path, ticket)
        )

    def redeem(self, path: str, ticket: str) -> None:
        self._store.move(self.inner(staged_path(path, ticket)), self.inner(path), self.path(path))

    def sweep(self) -> None:
        for path in filter(TEMPORARY_NAME.fullmatch, self.files()):
            self.remove(path)

    def inner(self, path: str) -> str:
        return posixpath.join(self._store.root, path)

    def file_from(self, path: str, info: Info) -> StoreFile:
        if info["type"] == "directory":
            raise not_found(self.path(path))
        return self.file_kind(self._store, self.inner(path), self.path(path), info)

    def describe(self, recursive: bool) -> dict[str, Info]:
        """List the files afresh, with what the store says of each."""
        root, infos = self._store.root, []
        with suppress(FileNotFoundError), self._store.use(self.name) as fs:
            fs.invalidate_cache()
            infos = fs.find(root, detail=True).values() if recursive else fs.ls(root, detail=True)
        return {
            info["name"].removeprefix(root).lstrip("/"): info
            for info in infos
            if info["type"] != "directory" and info["name"].rstrip("/") != root
            if not info["name"].endswith("/")  # an object that only marks a folder
        }
