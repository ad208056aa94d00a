"""A folder in a repository on the Hugging Face Hub, pinned to one commit when it is opened."""

import errno
import re
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Annotated, Any, TypeVar
from urllib.parse import quote, unquote, urljoin

import msgspec
from huggingface_hub import constants, get_token, hf_hub_url

from inert.errors import UsageError
from inert.storage.folder import Folder
from inert.storage.remote.client import TIMEOUT, Client
from inert.storage.remote.faults import retrying
from inert.storage.remote.folder import RemoteFolder, not_found
from inert.storage.remote.http_file import HttpFile
from inert.storage.source import Source

MAX_PAGES = 1000  # the Hub lists 1,000 files a page
MAX_PAGE_BYTES = 64 << 20

_URL = re.compile(
    r"(?i:hf)://(?:(?P<kind>model|dataset|space)s/)?(?P<repo>\w[\w.-]*/\w[\w.-]*)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?(?:/(?P<path>.*))?"
)
_NEXT_PAGE = re.compile(r'<([^<>]+)>\s*;\s*rel="next"')
_LOGIN = (
    "check the name; for a private or gated repository, run `hf auth login` or set HF_TOKEN, "
    "and accept its terms"
)
_Document = TypeVar("_Document")


class _Commit(msgspec.Struct):
    sha: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{40,64}$")]


class LargeFile(msgspec.Struct):
    oid: str  # the SHA-256 of the content


class HubEntry(msgspec.Struct):
    type: str
    path: str
    oid: str  # git's id: of the content, or for a large file of the pointer to it
    size: Annotated[int, msgspec.Meta(ge=0)] = 0
    lfs: LargeFile | None = None


class HubFolder(RemoteFolder):
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, options)
        self.refuse_unknown(options, "token", "endpoint", "timeout")
        if (match := _URL.fullmatch(url)) is None:
            raise UsageError(f"{self.name}: write a Hub URL as hf://org/repo[@revision][/path]")
        self.name = url  # its @ is a revision, not a login
        self._kind, self._repo = match["kind"] or "model", match["repo"]
        self._revision = unquote(match["revision"] or constants.DEFAULT_REVISION)
        self._path = (match["path"] or "").strip("/")
        self._endpoint = (options.get("endpoint") or constants.ENDPOINT).rstrip("/")
        token = options.get("token")
        if token is True or (token is None and not constants.HF_HUB_DISABLE_IMPLICIT_TOKEN):
            token = get_token()
        headers = {"authorization": f"Bearer {token}"} if token else {}
        self._client = Client(self._endpoint, headers, options.get("timeout", TIMEOUT), _LOGIN)

    @classmethod
    def locate(cls, url: str, options: Mapping[str, Any]) -> Source | Folder:
        folder = cls(url, options)
        if folder._path.endswith(".safetensors"):  # no need to list the repository
            return folder._open(folder._path, url, None)
        if (entry := folder._tree.get(folder._path)) is not None:
            return folder._open(entry.path, url, entry.size)
        if folder._path and not folder.entries:
            raise not_found(url)
        return folder

    @cached_property
    def commit(self) -> str:
        revision = quote(self._revision, safe="")
        return self._ask(f"{self._api}/revision/{revision}", _Commit)[0].sha

    @cached_property
    def entries(self) -> dict[str, HubEntry]:
        """What the Hub says of each file in or under this folder."""
        prefix = f"{self._path}/" if self._path else ""
        return {p.removeprefix(prefix): e for p, e in self._tree.items() if p.startswith(prefix)}

    def files(self, *, recursive: bool = False) -> list[str]:
        return sorted(path for path in self.entries if recursive or "/" not in path)

    def file(self, path: str) -> HttpFile:
        if (entry := self.entries.get(path)) is None:
            raise not_found(self.path(path))
        return self._open(entry.path, self.path(path), entry.size)

    @property
    def _api(self) -> str:
        return f"{self._endpoint}/api/{self._kind}s/{self._repo}"

    @cached_property
    def _tree(self) -> dict[str, HubEntry]:
        tree: dict[str, HubEntry] = {}
        url: str | None = f"{self._api}/tree/{self.commit}?recursive=true&expand=false"
        for _ in range(MAX_PAGES):
            if url is None:
                return tree
            page, url = self._ask(url, list[HubEntry])
            tree |= {entry.path: entry for entry in page if entry.type == "file"}
        raise UsageError(f"{self.name}: too many files to list; give one .safetensors file's URL")

    def _open(self, path: str, name: str, size: int | None) -> HttpFile:
        url = hf_hub_url(
            self._repo, path, repo_type=self._kind, revision=self.commit, endpoint=self._endpoint
        )
        return HttpFile(self._client, url, name, immutable=True, size=size)

    def _ask(self, url: str, kind: type[_Document]) -> tuple[_Document, str | None]:
        """Fetch one page of the Hub's API, and the URL of the next."""
        if constants.HF_HUB_OFFLINE:
            cause = "HF_HUB_OFFLINE is set; unset it, or give the path of a downloaded copy"
            raise ConnectionError(errno.ENETDOWN, cause, self.name)
        body, links = retrying(self.name, partial(self._fetch, url))
        try:
            document = msgspec.json.decode(body, type=kind)
        except (msgspec.DecodeError, RecursionError):
            cause = "the answer is not that of a Hub; check HF_ENDPOINT and any proxy"
            raise OSError(errno.EPROTO, cause, self.name) from None
        following = _NEXT_PAGE.search(links)
        return document, urljoin(url, following[1]) if following else None

    def _fetch(self, url: str) -> tuple[bytes, str]:
        with self._client.get(url, self.name) as (response, _):
            return response.read(MAX_PAGE_BYTES), response.headers.get("Link", "")
