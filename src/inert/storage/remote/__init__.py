"""Files and folders behind a URL: on a web server, on the Hub, or in a store that fsspec knows."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from inert.errors import missing_extra
from inert.storage.folder import Folder, Occupant
from inert.storage.remote.folder import RemoteFolder
from inert.storage.remote.redaction import redact
from inert.storage.source import Source


def locate(url: str, options: Mapping[str, Any]) -> Source | Folder:
    """Find out whether a URL is a file or a folder."""
    return _kind(url).locate(url, options)


def folder_at(url: str, options: Mapping[str, Any]) -> Folder:
    return _kind(url)(url, options)


def occupant_of(url: str, options: Mapping[str, Any]) -> Occupant:
    return _kind(url).occupant_of(url, options)


def folder_around(url: str, options: Mapping[str, Any]) -> tuple[Folder, str]:
    kind = _kind(url)
    parent, name = kind.split(url)
    return kind(parent, options), name


def recover(url: str) -> bool:
    return _kind(url)(url, {}).recover()


def _kind(url: str) -> type[RemoteFolder]:
    scheme = url.partition("://")[0].lower()
    if scheme in ("http", "https"):
        _require(url, "urllib3")
        from inert.storage.remote.web import WebFolder

        return WebFolder
    if scheme == "hf":
        _require(url, "urllib3", "huggingface_hub")
        from inert.storage.remote.hub import HubFolder

        return HubFolder
    if scheme in ("s3", "s3a"):
        _require(url, "s3fs")
        from inert.storage.remote.s3 import S3Folder

        return S3Folder
    _require(url, "fsspec")
    from inert.storage.remote.store_folder import StoreFolder

    return StoreFolder


def _require(url: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise missing_extra(redact(url), "remote")
