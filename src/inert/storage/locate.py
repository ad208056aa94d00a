"""Turn what a user calls a source or a destination into storage objects."""

import os
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from inert.errors import UsageError, also
from inert.storage.folder import Folder, Occupant
from inert.storage.local.file import LocalFile
from inert.storage.sink import Sink, StreamSink
from inert.storage.source import Source

Options: TypeAlias = Mapping[str, Any] | None

_URL = re.compile(r"(?:[a-z]+::)*[A-Za-z][A-Za-z0-9+.-]+://")


def path_of(place: object) -> str | None:
    """Give the path or URL that `place` is, if it is one. A file:// URL becomes its path."""
    if not isinstance(place, str | os.PathLike):
        return None
    path = os.fsdecode(place)
    if "://" in path and path.lower().startswith(("file:///", "file://localhost/")):
        from urllib.parse import urlsplit
        from urllib.request import url2pathname

        return url2pathname(urlsplit(path).path)
    return path


def is_url(path: str) -> bool:
    return "://" in path and _URL.match(path) is not None


def locate(source: Any, options: Options = None) -> Source | Folder:
    """Find the file or folder that a path, URL, file object or buffer is."""
    if isinstance(source, Source | Folder):
        return source
    path = path_of(source)
    if path is None:
        return _object_source(source)
    if is_url(path):
        from inert.storage import remote

        return remote.locate(path, options or {})
    return folder_at(path) if os.path.isdir(path) else LocalFile(path)


def folder_at(path: str, options: Options = None) -> Folder:
    """Give the folder at a path or URL, which need not exist yet."""
    if is_url(path):
        from inert.storage import remote

        return remote.folder_at(path, options or {})
    from inert.storage.local.folder import LocalFolder

    return LocalFolder(path)


def occupant_of(path: str, options: Options = None) -> Occupant:
    """Tell what a destination holds now."""
    if is_url(path):
        from inert.storage import remote

        return remote.occupant_of(path, options or {})
    return "folder" if os.path.isdir(path) else "file" if os.path.isfile(path) else None


def folder_around(path: str, options: Options = None) -> tuple[Folder, str]:
    """Split the path or URL of a file into its folder and its name there."""
    if is_url(path):
        from inert.storage import remote

        return remote.folder_around(path, options or {})
    folder, name = os.path.split(path)
    return folder_at(folder or "."), name


def sink_at(dest: Any, options: Options = None, *, durable: bool) -> Sink:
    """Start writing one file at a path, a URL or a binary file object."""
    path = path_of(dest)
    if path is None:
        if not hasattr(dest, "write") or hasattr(dest, "encoding"):
            raise also(TypeError, f"cannot save to {_kind(dest)}; give a path or a binary file")
        return StreamSink(dest)
    if is_url(path):
        folder, name = folder_around(path, options)
        return folder.create(name, durable=durable)
    from inert.storage.local.atomic import local_sink

    return local_sink(path, durable=durable)


def _object_source(source: Any) -> Source:
    from inert.storage.objects import BufferSource, file_object_source

    try:
        return BufferSource(source)
    except TypeError:
        if not hasattr(source, "read"):
            raise also(
                TypeError, f"cannot read {_kind(source)}; give a path, URL, binary file or buffer"
            ) from None
    except ValueError as error:
        raise UsageError(f"cannot read {_kind(source)} as bytes: {error}") from None
    return file_object_source(source)


def _kind(value: object) -> str:
    return f"an object of type {type(value).__name__}"
