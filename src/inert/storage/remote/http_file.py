"""One version of a file on a web server.

Ranges are only put together when each answer proves that it is the right range of the same
version. A server that cannot give that proof sends the file once, whole, to a temporary file.
"""

import os
import re
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from urllib3 import BaseHTTPResponse

from inert.format.entry import MAX_HEADER_BYTES
from inert.format.tensors import Buffer
from inert.storage.local.file import LocalFile
from inert.storage.remote.client import Client
from inert.storage.remote.faults import PassingFault, retrying
from inert.storage.remote.source import COPY_BYTES, HEAD_BYTES, RemoteSource, scatter_body
from inert.storage.system import descriptors

_CONTENT_RANGE = re.compile(r"bytes[ =](\d{1,20})-(\d{1,20})/(\d{1,20})", re.I)


class HttpFile(RemoteSource):
    is_web_page = False
    _version: str | None = None
    _use_ranges = True
    _copy: LocalFile | None = None
    _copy_digest: bytes | None = None  # lets an unpickled twin check its own download

    def __init__(
        self, client: Client, url: str, name: str, *, immutable: bool, size: int | None = None
    ) -> None:
        """Learn the size and version from a first request, unless the `size` is known."""
        self.name = name
        self._client = client
        self._url = self._shortcut = url
        self._immutable = immutable
        self._locks: dict[int, threading.Lock] = {}
        if size is None:
            retrying(name, self._meet)
        else:
            self.size = size

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_locks": {}, "_copy": None}

    def same_version(self, other: "HttpFile") -> bool:
        same_start = self.head[:HEAD_BYTES] == other.head[:HEAD_BYTES]
        return same_start and (self.size, self._version) == (other.size, other._version)

    def read(self, offset: int, size: int) -> bytes:
        end = min(offset + size, self.size)
        if self._unproven and offset <= len(self.head) < end <= 8 + MAX_HEADER_BYTES:
            # One answer is always of one version, so a long header needs no download.
            retrying(self.name, partial(self._extend_head, end))
        return super().read(offset, size)

    def fetch(self, offset: int, buffers: list[Buffer], size: int) -> None:
        if self._use_ranges and not self._unproven:
            with self._get(range(offset, offset + size)) as response:
                self._check(response, range(offset, offset + size))
                if response.status == 206 or not offset:
                    scatter_body(response.read, buffers)
                    return
                self._use_ranges = False
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            copy = self._copy or self._download()
            if not descriptors.reads_at_offsets():  # threads would share the file's position
                copy.read_run(offset, buffers, size)
                return
        copy.read_run(offset, buffers, size)

    @property
    def _unproven(self) -> bool:
        return self._version is None and not self._immutable

    def _meet(self) -> None:
        with self._get(range(HEAD_BYTES)) as response:
            self._version = None if self._immutable or _is_young(response) else _version(response)
            self.is_web_page = response.headers.get("Content-Type", "").startswith("text/html")
            self._use_ranges = response.status != 200
            if response.status == 416:  # an empty file has no first byte
                self.size = 0
            elif (size := _size(response)) is not None:
                self.size = size
                self.head = self._start_of(response, min(size, HEAD_BYTES))
            elif response.status == 200:
                self.size = self._save(response).size
            else:
                raise PassingFault("the server does not say how large the file is")

    def _extend_head(self, end: int) -> None:
        with self._get(range(end)) as response:
            head = self._start_of(response, end)
        if not head.startswith(self.head[:end]):
            raise self.changed()
        self.head = head

    def _start_of(self, response: BaseHTTPResponse, size: int) -> bytes:
        self._check(response, range(size))
        data = bytearray(size)
        scatter_body(response.read, [memoryview(data)] if size else [])
        return bytes(data)

    def _download(self) -> LocalFile:
        with self._get(None) as response:
            self._check(response, range(self.size))
            return self._save(response, self.size)

    def _save(self, response: BaseHTTPResponse, size: int | None = None) -> LocalFile:
        from blake3 import blake3

        hasher = blake3()
        with tempfile.TemporaryFile() as file:
            while data := response.read(COPY_BYTES):
                file.write(data)
                hasher.update(data)
                if size is not None and file.tell() > size:
                    raise self.changed()
            if size is not None and file.tell() < size:
                raise PassingFault(f"expected {size} bytes and got {file.tell()}")
            file.flush()
            copy = LocalFile(self.name, fd=os.dup(file.fileno()))
        digest = hasher.digest()
        if copy.read(0, len(self.head)) != self.head or self._copy_digest not in (None, digest):
            raise self.changed()
        self._copy, self._copy_digest = copy, digest
        return copy

    def _check(self, response: BaseHTTPResponse, span: range) -> None:
        """Require `span` of the opened version, or else the whole of it."""
        if (
            response.status == 416
            or _size(response) not in (None, self.size)
            or (self._version is not None and _version(response) != self._version)
        ):
            raise self.changed()
        if response.status == 206:
            given = _content_range(response)
            if (
                given is None
                or given[0] != span
                or response.length_remaining not in (None, len(span))
            ):
                raise PassingFault("the server sent other bytes than those asked for")

    @contextmanager
    def _get(self, span: range | None) -> Iterator[BaseHTTPResponse]:
        """Go straight to where the last redirect led, until that signed address expires."""
        with ExitStack() as stack:
            shortcut = self._shortcut
            try:
                answer = stack.enter_context(self._client.get(shortcut, self.name, span))
            except (OSError, PassingFault):
                if shortcut == self._url:
                    raise
                answer = stack.enter_context(self._client.get(self._url, self.name, span))
            response, self._shortcut = answer
            yield response


def _version(response: BaseHTTPResponse) -> str | None:
    tag = response.headers.get("ETag", "W/")  # a weak tag may stay when the bytes change
    return response.headers.get("Last-Modified") if tag.startswith("W/") else tag


def _is_young(response: BaseHTTPResponse) -> bool:
    """Tell whether the version is this very second, in which the file can still change unseen."""
    return _version(response) == response.headers.get("Date")


def _content_range(response: BaseHTTPResponse) -> tuple[range, int] | None:
    match = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", "").strip())
    return (range(int(match[1]), int(match[2]) + 1), int(match[3])) if match else None


def _size(response: BaseHTTPResponse) -> int | None:
    """Give the size of the whole file. Call it before reading the body."""
    if response.status == 200:
        return response.length_remaining
    given = _content_range(response)
    return None if given is None else given[1]
