"""A folder on a plain web server. It cannot be listed, so the usual names are tried."""

import netrc
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from inert.errors import FormatError, UsageError
from inert.format.shard_index import MAX_INDEX_BYTES, decode_index
from inert.storage import parallel
from inert.storage.folder import Folder
from inert.storage.remote.client import TIMEOUT, Client, basic_login
from inert.storage.remote.folder import RemoteFolder
from inert.storage.remote.http_file import HttpFile
from inert.storage.source import Source

_STEMS = ("model", "diffusion_pytorch_model", "adapter_model")
_INDEXES = [f"{stem}.safetensors.index.json" for stem in _STEMS]
_USUAL_NAMES = [*_INDEXES, *(f"{stem}.safetensors" for stem in _STEMS)]
_LOGIN = (
    "check the URL, or log in through ~/.netrc or, from Python, with "
    "storage_options={'headers': {'Authorization': ...}}"
)


class WebFolder(RemoteFolder):
    """The URL's query goes to each of its files, as a signature for a whole container must."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        self.refuse_unknown(options, "headers", "timeout", "immutable")
        try:
            self._url = urlsplit(url)
            _ = self._url.port
        except ValueError:  # perhaps a password with a slash in it, so show none of it
            raise UsageError(
                "the URL has no valid host and port; percent-encode any password in it"
            ) from None
        headers = {**self._login(), **options.get("headers", {})}
        self._client = Client(url, headers, options.get("timeout", TIMEOUT), _LOGIN)
        self._immutable = bool(options.get("immutable"))
        self._probed: dict[str, HttpFile] = {}

    @classmethod
    def locate(cls, url: str, options: Mapping[str, Any]) -> Source | Folder:
        folder = cls(url, options)
        path = folder._url.path
        if not path or path.endswith("/"):
            return folder
        could_be_folder = not path.endswith((".safetensors", ".json"))
        try:
            file = folder._open(url, folder.name)
        except (FileNotFoundError, PermissionError):
            if could_be_folder and folder.files():
                return folder
            raise
        return folder if could_be_folder and file.is_web_page and folder.files() else file

    @staticmethod
    def split(url: str) -> tuple[str, str]:
        address, *query = re.split(r"(?=[?#])", url, maxsplit=1)
        parent, name = RemoteFolder.split(address)
        return "".join([parent, *query]), unquote(name)

    def files(self, *, recursive: bool = False) -> list[str]:
        """List the checkpoints that have a usual name, with their shards."""
        found, refusals = self._probe(_USUAL_NAMES)
        if refusals and not found:
            raise refusals[0]
        for index in [found[name] for name in _INDEXES if name in found]:
            with suppress(FormatError):  # whoever reads the index says what is wrong with it
                shards = decode_index(index.read(0, MAX_INDEX_BYTES)).values()
                found |= self._probe(set(shards) - set(found))[0]
        self._probed = found
        return sorted(found)

    def file(self, path: str) -> HttpFile:
        return self._probed.get(path) or self._open_inner(path)

    def is_current(self, source: Source) -> bool:
        try:
            now = self._open_inner(source.name.removeprefix(self.path("")))
        except FileNotFoundError:
            return False
        assert isinstance(source, HttpFile)
        return now.same_version(source)

    def _probe(self, paths: Iterable[str]) -> tuple[dict[str, HttpFile], list[OSError]]:
        found: dict[str, HttpFile] = {}
        refusals: list[OSError] = []

        def probe(path: str) -> None:
            try:
                if not (file := self._open_inner(path)).is_web_page:  # some sites never say 404
                    found[path] = file
            except FileNotFoundError:
                pass
            except PermissionError as error:  # also how a bucket says that a file is not there
                refusals.append(error)

        parallel.run([partial(probe, path) for path in paths], HttpFile.workers)
        return found, refusals

    def _open_inner(self, path: str) -> HttpFile:
        url = self._url._replace(path=f"{self._url.path.rstrip('/')}/{quote(path)}")
        return self._open(url.geturl(), self.path(path))

    def _open(self, url: str, name: str) -> HttpFile:
        return HttpFile(self._client, url, name, immutable=self._immutable)

    def _login(self) -> dict[str, str]:
        if self._url.username is not None:
            return basic_login(unquote(f"{self._url.username}:{self._url.password or ''}"))
        with suppress(OSError, KeyError, netrc.NetrcParseError):
            # Only an entry for this very host: the file's `default` is not for strangers.
            user, _, password = netrc.netrc().hosts[self._url.hostname or ""]
            return basic_login(f"{user}:{password}")
        return {}
