"""Zip archives: each member is a source whose bytes are checked against its CRC as they are used.

A member that is streamed whole is checked on the way. Any other read checks all of it first, and
inflates it once, into a temporary file, if it is deflated. A member that is peeked at goes there
too if its archive cannot be mapped.
"""

import mmap
import struct
import tempfile
import threading
import weakref
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import IO

from inert.errors import FormatError, quote
from inert.format.tensors import Buffer, flat
from inert.jobs.containers.parts import damaged, file_of
from inert.storage.objects import BufferSource
from inert.storage.source import Source, chunk_sizes

MAX_RATIO = 100  # weights deflate by a tenth, pickles by ten times, and a bomb by a thousand
FREE_ARCHIVE_BYTES = 512 << 20  # what may inflate at any ratio, such as tensors of zeros
FREE_PICKLE_BYTES = 1 << 20

_LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")
_ENCRYPTED, _SIZES_FOLLOW, _UTF8 = 0x1, 0x8, 0x800
_IN_ZIP64 = 0xFFFFFFFF
_HELD_BYTES = 32 << 20
_DEFLATED_BYTES = 32 << 10  # zlib's result then seldom outgrows its first buffer


class Archive:
    """A zip's directory. `members` keeps duplicates; `by_name` refuses them.

    It may inflate to `allowed` bytes, however small it is.
    """

    def __init__(self, source: Source, allowed: int = 0) -> None:
        self.source, self._allowed = source, allowed
        self.lock = threading.RLock()
        self._mapped = memoryview(b"")
        try:
            with zipfile.ZipFile(file_of(source)) as archive:
                entries, directory = archive.infolist(), archive.start_dir
        except (zipfile.BadZipFile, NotImplementedError, ValueError, OverflowError) as error:
            raise damaged(f"the zip archive's directory cannot be read ({quote(error)})") from None
        entries.sort(key=lambda entry: entry.header_offset)
        starts = [*(entry.header_offset for entry in entries), directory]
        if starts[0]:  # it starts as a zip, so what its directory skips is a second archive
            raise damaged("the zip archive's directory does not list its first member")
        self.members = [Member(self, *pair) for pair in zip(entries, starts[1:], strict=True)]
        self.size = sum(member.size for member in self.members)  # once inflated
        self._check_ratio("the archive", self.size, source.size, FREE_ARCHIVE_BYTES)
        # torch keeps everything in one folder, whatever its name.
        self.folder = self.members[0].path.partition("/")[0] + "/" if entries else ""
        self.is_torch = any(m.path == f"{self.folder}data.pkl" for m in self.members)

    def by_name(self) -> dict[str, "Member"]:
        seen = set()
        for member in self.members:
            # torch ignores letter case when it looks a record up. Its code files are never read.
            fold = self.is_torch and not member.path.startswith(f"{self.folder}code/")
            key = member.path.lower() if fold else member.path
            if key in seen:
                raise FormatError(
                    f"the archive has two members named {quote(member.path)}, so two readers "
                    "could see two models; get the file again from a source that you trust"
                )
            seen.add(key)
        return {member.path: member for member in self.members}

    def check_pickles(self, what: str, members: list["Member"]) -> None:
        size, stored = sum(m.size for m in members), sum(m.stored for m in members)
        self._check_ratio(what, size, stored, FREE_PICKLE_BYTES)

    def _check_ratio(self, what: str, size: int, stored: int, free: int) -> None:
        if size > (limit := max(self._allowed, free + MAX_RATIO * stored)):
            raise FormatError(
                f"{what} would inflate from {stored} to {size} bytes and the limit is {limit}, so "
                "it may be a zip bomb; if you trust it, use `inert convert --allow-size SIZE`"
            )

    @cached_property
    def spool(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def mapped_spool(self, start: int, size: int) -> memoryview:
        with self.lock:
            if len(self._mapped) < start + size:
                self.spool.flush()
                self._mapped = memoryview(
                    mmap.mmap(self.spool.fileno(), 0, access=mmap.ACCESS_READ)
                )
            return self._mapped[start : start + size]


class Member(Source):
    _start: int | None = None  # in the archive, once the local header has been checked
    _checked = False
    _spooled: int | None = None  # where its copy starts in the archive's spool

    def __init__(self, archive: Archive, entry: zipfile.ZipInfo, end: int) -> None:
        self._archive, self._entry, self._end = archive, entry, end
        self.name, self.gap = archive.source.name, archive.source.gap
        self.path, self.size, self.stored = (
            entry.orig_filename,
            entry.file_size,
            entry.compress_size,
        )
        self.deflated = entry.compress_type != zipfile.ZIP_STORED
        if entry.header_offset + _LOCAL_HEADER.size + entry.compress_size > end:
            raise self._fault("overlaps what follows it")
        if not self.deflated and entry.compress_size != self.size:
            raise self._fault(f"claims {self.size} bytes but stores {entry.compress_size}")

    def as_pickle(self, *, check: bool = True) -> Source:
        """Give the member as a source for the interpreter, whose work a bomb would multiply."""
        self._archive.check_pickles(f"the member {quote(self.path)}", [self])
        if self.size > _HELD_BYTES:
            return self
        chunks = (self._checking if check else self._chunks)(chunk_sizes(self.size))
        return BufferSource(b"".join(map(bytes, chunks)), self.name)

    def head(self, size: int) -> bytes:
        """Read the first bytes cheaply, without checking the rest."""
        size = min(size, self.size)
        return bytes(next(self._chunks([size]))) if size else b""

    def stream(self, offset: int, sizes: Iterable[int]) -> Iterator[memoryview]:
        sizes = list(sizes)
        if offset + sum(sizes) < self.size or offset > 1 << 16:  # more than a header is skipped
            return super().stream(offset, sizes)
        chunks = self._checking([offset, *sizes] if offset else sizes)
        if offset:
            next(chunks)
        return chunks

    def read_run(self, offset: int, buffers: list[Buffer], size: int) -> None:
        archive = self._archive
        if not self.deflated and self._spooled is None:
            self._check()
            archive.source.read_run(self._data_start() + offset, buffers, size)
            return
        with archive.lock:
            archive.spool.seek(self._spool() + offset)
            for buffer in buffers:
                flat(buffer)[:] = archive.spool.read(buffer.nbytes)

    def peek(self) -> memoryview:
        if self.deflated or (whole := self._archive.source.peek()) is None:
            return self._archive.mapped_spool(self._spool(), self.size)
        self._check()
        return whole[self._data_start() :][: self.size]

    def require_unchanged(self) -> None:
        if self._spooled is None:
            self._archive.source.require_unchanged()

    def _check(self) -> None:
        if not self._checked:  # two threads may both check it, which does no harm
            for _ in self._checking(chunk_sizes(self.size)):
                pass
            self._checked = True

    def _spool(self) -> int:
        """Copy the member to the archive's spool, once, and give where it starts."""
        with self._archive.lock:
            if self._spooled is None:
                start = self._archive.spool.seek(0, 2)
                self._archive.spool.writelines(self._checking(chunk_sizes(self.size)))
                self._spooled = start
            return self._spooled

    def _checking(self, sizes: Iterable[int]) -> Iterator[memoryview]:
        """Yield the whole member, raising in place of its last chunk if the CRC is wrong."""
        expected, crc, left = self._entry.CRC, 0, self.size
        wanted = expected or not self._archive.is_torch  # torch can be told to write zeros
        for chunk in self._chunks(sizes):
            left -= len(chunk)
            if wanted:
                crc = zlib.crc32(chunk, crc)
            if not left and crc != expected:
                raise self._fault(f"fails its CRC check (expected {expected:08x}, got {crc:08x})")
            yield chunk

    def _chunks(self, sizes: Iterable[int]) -> Iterator[memoryview]:
        if self.deflated:
            return self._inflate(sizes)
        return self._archive.source.stream(self._data_start(), sizes)

    def _inflate(self, sizes: Iterable[int]) -> Iterator[memoryview]:
        stored = self._archive.source.stream(
            self._data_start(), chunk_sizes(self._entry.compress_size, _DEFLATED_BYTES)
        )
        inflater = zlib.decompressobj(-zlib.MAX_WBITS)

        def fill(out: memoryview) -> bool:
            while out and not inflater.eof:
                more = inflater.unconsumed_tail or next(stored, b"")
                try:
                    part = inflater.decompress(more, len(out))
                except zlib.error as error:
                    raise self._fault(f"cannot be inflated ({error})") from None
                if not more and not part:
                    break
                out[: len(part)] = part
                out = out[len(part) :]
            return not out

        left, scratch = self.size, memoryview(b"")
        for size in sizes:
            scratch = scratch if size <= len(scratch) else memoryview(bytearray(size))
            left -= size
            if not fill(scratch[:size]) or (not left and fill(memoryview(bytearray(1)))):
                raise self._fault(f"does not inflate to the {self.size} bytes that it claims")
            yield scratch[:size]

    def _data_start(self) -> int:
        """Find the data, checking that the member's own header agrees with the directory."""
        if self._start is not None:
            return self._start
        entry = self._entry
        if entry.flag_bits & _ENCRYPTED or entry.compress_type not in (0, zipfile.ZIP_DEFLATED):
            raise FormatError(
                f"{self.name}: the member {quote(self.path)} is encrypted, or compressed by a "
                "method other than deflate; unpack the archive and zip it again"
            )
        path = self.path.encode("utf-8" if entry.flag_bits & _UTF8 else "cp437")
        header = self._archive.source.read(entry.header_offset, _LOCAL_HEADER.size + len(path))
        magic, flags, method, *claims, length, extra = _LOCAL_HEADER.unpack_from(header)
        start: int = entry.header_offset + len(header) + extra
        listed = (entry.CRC, entry.compress_size, self.size)
        if (
            (magic, method, length) != (b"PK\x03\x04", entry.compress_type, len(path))
            or not header.endswith(path)
            or start + entry.compress_size > self._end
            or not (
                flags & _SIZES_FOLLOW
                or all(a in (b, _IN_ZIP64) for a, b in zip(claims, listed, strict=True))
            )
        ):
            raise self._fault("has a header that contradicts the archive's directory")
        self._start = start
        return start

    def _fault(self, cause: str) -> FormatError:
        return damaged(f"{self.name}: the member {quote(self.path)} {cause}")
