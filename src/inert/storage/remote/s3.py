"""S3 through s3fs: reads that are conditional on the version, and parallel multipart uploads."""

import posixpath
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import msgspec
from fsspec.asyn import sync
from fsspec.config import conf

from inert.format.shard_index import INDEX_NAME, SHARD_NAME, SINGLE_NAME
from inert.format.tensors import Buffer, flat
from inert.storage.remote.faults import PassingFault
from inert.storage.remote.interrupts import uninterrupted
from inert.storage.remote.source import scatter_bytes
from inert.storage.remote.store import Info, Store, StoreFile
from inert.storage.remote.store_folder import StoreFolder
from inert.storage.remote.swapping import JOURNAL_NAME, StagedSink
from inert.storage.sink import Sink

PART_BYTES = 8 << 20
_MAX_PARTS = 10_000  # S3's limit
_PARTS_IN_FLIGHT = 6


def _call(fs: Any, method: str, path: str, **arguments: Any) -> Any:
    """Call S3 about one object. s3fs adds the user's options, and retries a request that fails."""
    bucket, key, version = fs.split_path(path)
    if version:
        arguments["VersionId"] = version
    return fs.call_s3(method, fs.req_kw, Bucket=bucket, Key=key, **arguments)


class _Upload(msgspec.Struct):
    id: str
    parts: list[dict[str, Any]]


def _complete(store: Store, path: str, name: str, ticket: str) -> None:
    with store.use(name) as fs:
        upload = msgspec.json.decode(ticket, type=_Upload)
        parts = {"Parts": upload.parts}
        _call(fs, "complete_multipart_upload", path, UploadId=upload.id, MultipartUpload=parts)
        fs.invalidate_cache(path)


class S3File(StoreFile):
    workers = 16  # each holds its whole answer in memory

    def fetch(self, offset: int, buffers: list[Buffer], size: int) -> None:
        span, tag = f"{offset}-{offset + size - 1}", self._version[1]
        with self._store.use(self.name) as fs:
            try:
                answer = _call(fs, "get_object", self._path, Range=f"bytes={span}", IfMatch=tag)
            except OSError:
                if self.is_current():
                    raise
                raise self.changed() from None
            data = sync(fs.loop, self._receive, answer, f"bytes {span}/{self.size}")
        scatter_bytes(data, buffers)

    async def _receive(self, answer: Any, span: str) -> Any:
        try:
            if answer.get("ETag") != self._version[1]:  # not every store honours If-Match
                raise self.changed()
            if answer.get("ContentRange") != span:
                raise PassingFault("the store sent other bytes than those asked for")
            try:
                return await answer["Body"].read()
            except Exception as error:
                raise PassingFault(f"the answer broke off ({type(error).__name__})") from None
        finally:
            answer["Body"].close()


class S3Sink(StagedSink):
    """A multipart upload, which S3 shows to nobody until it is completed."""

    def __init__(self, store: Store, path: str, name: str) -> None:
        self.name, self._store, self._path = name, store, path
        self._part_bytes = PART_BYTES
        self._part = bytearray()
        self._sent: list[dict[str, Any]] = []
        self._sending: deque[Future[dict[str, Any]]] = deque()
        self._pool = ThreadPoolExecutor(_PARTS_IN_FLIGHT, "inert")
        self._upload = ""  # its id; it begins with the first part, when `discard` is sure to run

    @property
    def ticket(self) -> str:
        return msgspec.json.encode(_Upload(self._upload, self._sent)).decode()

    def expect(self, size: int) -> None:
        self._part_bytes = max(self._part_bytes, -(-size // _MAX_PARTS))

    def write(self, buffers: list[Buffer], size: int) -> None:
        for view in map(flat, buffers):
            while view:
                room = self._part_bytes - len(self._part)
                self._part += view[:room]
                view = view[room:]
                if len(self._part) == self._part_bytes:
                    self._send()

    def finish(self) -> None:
        if self._part or not (self._sent or self._sending):
            self._send()
        self._wait(0)
        self._pool.shutdown()

    def publish(self) -> None:
        with uninterrupted():
            _complete(self._store, self._path, self.name, self.ticket)
            self.owned = False

    def discard(self) -> None:
        self._pool.shutdown(cancel_futures=True)  # a part that lands after the abort would stay
        if self.owned and self._upload:
            self.owned = False
            with suppress(OSError):
                self._call("abort_multipart_upload", UploadId=self._upload)

    def _send(self) -> None:
        self._wait(_PARTS_IN_FLIGHT - 1)
        number = len(self._sent) + len(self._sending) + 1
        with uninterrupted():  # `discard` must know of the upload, and of every thread
            self._upload = self._upload or self._call("create_multipart_upload")["UploadId"]
            self._sending.append(self._pool.submit(self._upload_part, number, self._part))
        self._part = bytearray()

    def _wait(self, allowed: int) -> None:
        while len(self._sending) > allowed:
            self._sent.append(self._sending[0].result())
            self._sending.popleft()

    def _upload_part(self, number: int, data: bytearray) -> dict[str, Any]:
        answer = self._call("upload_part", UploadId=self._upload, PartNumber=number, Body=data)
        proof = {key: answer[key] for key in ("ETag", "ChecksumSHA256") if key in answer}
        return {"PartNumber": number, **proof}

    def _call(self, method: str, **arguments: Any) -> Any:
        with self._store.use(self.name) as fs:
            return _call(fs, method, self._path, **arguments)


class S3Folder(StoreFolder):
    """One listing gives every shard's version, so opening a folder costs no request for each."""

    file_kind = S3File

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        given = {**conf.get("s3", {}), **options}.get("config_kwargs") or {}
        config = {"max_pool_connections": S3File.workers, **given}
        super().__init__(url, {**options, "config_kwargs": config})
        self._listed: dict[str, Info] = {}

    def files(self, *, recursive: bool = False) -> list[str]:
        self._listed = self.describe(recursive)
        return sorted(self._listed)

    def file(self, path: str) -> StoreFile:
        info = self._listed.get(path)
        return super().file(path) if info is None else self.file_from(path, info)

    def create(self, path: str, *, durable: bool, like: str | None = None) -> Sink:
        self._listed = {}
        return S3Sink(self._store, self.inner(path), self.path(path))

    def remove(self, path: str) -> None:
        self._listed = {}
        super().remove(path)

    def is_staged(self, path: str, ticket: str) -> bool:
        try:
            with self._store.use(self.path(path)) as fs:
                upload = msgspec.json.decode(ticket, type=_Upload)
                _call(fs, "list_parts", self.inner(path), UploadId=upload.id, MaxParts=1)
        except FileNotFoundError:
            return False
        return True

    def redeem(self, path: str, ticket: str) -> None:
        _complete(self._store, self.inner(path), self.path(path), ticket)

    def sweep(self) -> None:
        """Abort the uploads to this very key, or to a checkpoint's usual names just below it."""
        with self._store.use(self.name) as fs:
            bucket, root, _ = fs.split_path(self._store.root)
            query = {"Bucket": bucket, "Prefix": root}
            while True:
                page = fs.call_s3("list_multipart_uploads", fs.req_kw, **query)
                for upload in page.get("Uploads", ()):
                    if _is_part_of(root, key := upload["Key"]):
                        path = f"{bucket}/{key}"
                        _call(fs, "abort_multipart_upload", path, UploadId=upload["UploadId"])
                if not page.get("IsTruncated"):
                    return
                query |= {name: page[f"Next{name}"] for name in ("KeyMarker", "UploadIdMarker")}


def _is_part_of(checkpoint: str, key: str) -> bool:
    folder, name = posixpath.split(key)
    usual = name in (SINGLE_NAME, INDEX_NAME, JOURNAL_NAME) or SHARD_NAME.fullmatch(name)
    return key == checkpoint or (folder == checkpoint and bool(usual))
