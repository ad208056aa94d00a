"""Files in any store that fsspec knows, using only what every fsspec file system offers."""

import errno
import glob
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import fsspec

from inert.errors import MissingExtraError, SafetensorError, UsageError
from inert.format.tensors import Buffer, flat
from inert.storage.local.atomic import temporary_name
from inert.storage.remote.faults import PassingFault
from inert.storage.remote.folder import not_found
from inert.storage.remote.interrupts import uninterrupted
from inert.storage.remote.redaction import redact, scrub
from inert.storage.remote.source import RemoteSource, scatter_bytes
from inert.storage.remote.swapping import StagedSink

Info = Mapping[str, Any]

# The names under which stores report a version, in lower case.
_TAGS = ("etag", "generation", "md5hash", "crc")
_TIMES = ("mtime", "lastmodified", "last_modified", "modified", "modify", "updated", "created")


class Store:
    """A way to a file system that can be pickled and forked: fsspec keeps one for each process."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url, self._options = url, dict(options)
        try:
            self.root: str = fsspec.url_to_fs(url, **self._options)[1].rstrip("/")
        except ImportError as error:
            raise MissingExtraError(f"{redact(url)}: {error}") from None
        except OSError:
            raise
        except Exception as error:  # each file system has its own kinds
            cause = scrub(str(error), options)
            raise UsageError(f"{redact(url)}: {cause}; check the URL and its options") from None

    @contextmanager
    def use(self, name: str) -> Iterator[Any]:
        """Give the file system, and turn whatever it raises into an `OSError` about `name`."""
        try:
            yield fsspec.url_to_fs(self._url, **self._options)[0]
        except (SafetensorError, PassingFault, MemoryError):
            raise
        except FileNotFoundError:
            raise not_found(name) from None
        except Exception as error:  # each store's client has its own kinds
            text = getattr(error, "strerror", None) or str(error)
            cause = f"{scrub(text, self._options)}; check the URL, the credentials and any quota"
            if isinstance(error, PermissionError):
                raise PermissionError(errno.EACCES, cause, name) from None
            if isinstance(error, ConnectionError | TimeoutError):
                raise ConnectionError(errno.EIO, cause, name) from None
            raise OSError(errno.EIO, cause, name) from None

    def move(self, old: str, new: str, name: str) -> None:
        with self.use(name) as fs:
            # fsspec's own `mv` copies and removes too, but takes brackets for a pattern.
            if glob.has_magic(old + new) and type(fs).mv is fsspec.AbstractFileSystem.mv:
                fs.cp_file(old, new)
                fs.rm_file(old)
            else:
                fs.mv(old, new)

    def info(self, path: str, name: str) -> Info:
        with self.use(name) as fs:
            fs.invalidate_cache()
            info: Info = fs.info(path)
        return info


class StoreFile(RemoteSource):
    """Asks for the version again after each read, as fsspec has no conditional one."""

    def __init__(self, store: Store, path: str, name: str, info: Info) -> None:
        self.name, self.size = name, info["size"]
        self._store, self._path, self._version = store, path, _version(info)
        with store.use(name) as fs:
            if not fs.async_impl:  # such as FTP or an archive: one connection, one position
                self.workers = 1

    def fetch(self, offset: int, buffers: list[Buffer], size: int) -> None:
        try:
            with self._store.use(self.name) as fs:
                data = fs.cat_file(self._path, start=offset, end=offset + size)
            current = self.is_current()
        except FileNotFoundError:
            current = False
        except ConnectionError as error:
            raise PassingFault(error.strerror or "") from None
        if not current:
            raise self.changed()
        scatter_bytes(data, buffers)

    def is_current(self) -> bool:
        try:
            return _version(self._store.info(self._path, self.name)) == self._version
        except FileNotFoundError:
            return False


class StoreSink(StagedSink):
    """Streams to a temporary name beside the target, then moves the file into place."""

    def __init__(self, store: Store, path: str, name: str) -> None:
        self.name, self._store, self._path = name, store, path
        self._temporary = staged_path(path, temporary_name())
        self._file: Any = None  # opened by the first write, when `discard` is sure to run

    @property
    def ticket(self) -> str:
        return posixpath.basename(self._temporary)

    def write(self, buffers: list[Buffer], size: int) -> None:
        with self._store.use(self.name) as fs:
            file = self._open(fs)
            for view in map(flat, buffers):
                for at in range(0, len(view), RemoteSource.run_bytes):  # fsspec copies each write
                    file.write(view[at : at + RemoteSource.run_bytes])

    def finish(self) -> None:
        with self._store.use(self.name) as fs:
            self._open(fs).close()

    def publish(self) -> None:
        with uninterrupted():
            self._store.move(self._temporary, self._path, self.name)
            self.owned = False

    def discard(self) -> None:
        if self.owned and self._file is not None:
            self.owned = False
            with suppress(OSError):
                self.finish()
            with suppress(OSError), self._store.use(self.name) as fs:
                fs.rm_file(self._temporary)

    def _open(self, fs: Any) -> Any:
        if self._file is None:
            if not fs.async_impl:  # object stores have no folders, and would make a bucket
                fs.makedirs(posixpath.dirname(self._path), exist_ok=True)
            with uninterrupted():
                self._file = fs.open(self._temporary, "wb")
        return self._file


def staged_path(path: str, ticket: str) -> str:
    """Give the place where the file for `path` waits to be published."""
    return posixpath.join(posixpath.dirname(path), ticket)


def _version(info: Info) -> tuple[object, ...]:
    lower = {key.lower(): value for key, value in info.items()}
    return info["size"], next(filter(None, map(lower.get, _TAGS + _TIMES)), None)
