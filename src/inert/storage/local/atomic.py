"""Write a local file beside its target, then move it into place in one step."""

import errno
import os
import re
import stat
from contextlib import suppress

from inert.format.tensors import Buffer, flat
from inert.storage.sink import Sink, StreamSink, write_all
from inert.storage.system import descriptors, directory, host

TEMPORARY_NAME = re.compile(r"\.inert-[0-9a-f]{16}\.tmp")
_WORTH_A_HINT = 1 << 20


def local_sink(path: str, *, durable: bool) -> Sink:
    """Open the right sink for a path: atomic for a file, straight through for anything else."""
    try:
        old: os.stat_result | None = os.stat(path)
    except FileNotFoundError:
        old = None
    if old is not None:
        if stat.S_ISDIR(old.st_mode):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        fd = directory.named_descriptor(path)
        if fd is not None or not stat.S_ISREG(old.st_mode):
            file = open(path if fd is None else os.dup(fd), "wb")  # noqa: SIM115
            return StreamSink(file, path, owned=True)
    return PendingFile(path, old, durable=durable)


def temporary_name() -> str:
    return f".inert-{os.urandom(8).hex()}.tmp"


class PendingFile(Sink):
    """A file that will become `path`. Where the system allows, it has no name until then."""

    fd = -1
    _temporary: str | None = None  # its name so far

    def __init__(self, path: str, old: os.stat_result | None, *, durable: bool) -> None:
        """`old` describes what will be replaced, whose owner and mode the new file takes."""
        self.name = path
        self._path = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
        self._folder = os.path.dirname(self._path)
        self._durable = durable
        self._must_sync = durable or old is not None
        self._written = 0
        mode = 0o666 if old is None else old.st_mode & 0o600 | (0 if host.POSIX else 0o200)
        try:
            if (fd := directory.create_unnamed(self._folder, mode)) is None:
                self._temporary = os.path.join(self._folder, temporary_name())
                flags = os.O_RDWR | os.O_CREAT | os.O_EXCL | descriptors.BINARY
                fd = os.open(self._temporary, flags, mode)
            self.fd = fd
            if old is not None:
                directory.copy_access(fd, old)
        except BaseException as error:
            self.discard()
            raise self._named(error) from None

    def __del__(self) -> None:
        self.discard()

    def expect(self, size: int) -> None:
        if size >= _WORTH_A_HINT:
            descriptors.preallocate(self.fd, size)

    def write(self, buffers: list[Buffer], size: int) -> None:
        try:
            write_all(self.fd, buffers, size)
        except OSError as error:
            raise self._named(error) from None
        if self._must_sync and size >= _WORTH_A_HINT:
            descriptors.start_writeback(self.fd, self._written, size)
        self._written += size

    def write_at(self, offset: int, buffer: Buffer) -> None:
        """Write at `offset`, and go on from the end of `buffer`."""
        self._written = os.lseek(self.fd, offset, os.SEEK_SET)
        self.write([flat(buffer)], buffer.nbytes)

    def finish(self) -> None:
        if self._must_sync and self.fd >= 0:
            descriptors.sync_file(self.fd)

    def park(self, path: str | None = None) -> None:
        """Close the finished file under a temporary name; at a given `path`, also disown it."""
        target = path or self._temporary or os.path.join(self._folder, temporary_name())
        if self._temporary is None:
            self._temporary = target
            directory.give_name(self.fd, target)
        self._close()
        if path is not None:
            directory.patiently(os.replace, self._temporary, path)
            self._temporary = None

    def share(self, name: str) -> str:
        """Close the file under a name in its folder that others can open, and give its path."""
        path = os.path.join(self._folder, name)
        self.park(path)
        self._temporary = path
        return path

    def publish(self) -> None:
        try:
            if not self._publish_as_new():
                if not self._must_sync and os.path.lexists(self._path):  # it appeared meanwhile
                    self._must_sync = True
                    self.finish()
                directory.require_removable(self._path)
                self.park()
                self.park(self._path)
        except OSError as error:
            raise self._named(error) from None
        if self._durable:
            directory.sync_folder(self._folder)

    def discard(self) -> None:
        with suppress(OSError):
            self._close()
        if self._temporary is not None:
            with suppress(OSError):
                directory.patiently(os.unlink, self._temporary)
            self._temporary = None

    def _publish_as_new(self) -> bool:
        if self._temporary is not None:
            return False
        try:
            directory.give_name(self.fd, self._path)
        except FileExistsError:
            return False
        return True

    def _close(self) -> None:
        fd, self.fd = self.fd, -1
        if fd >= 0:
            os.close(fd)

    def _named(self, error: BaseException) -> BaseException:
        """Make an I/O error name the destination, not a temporary file."""
        if isinstance(error, OSError) and error.errno is not None:
            return OSError(error.errno, error.strerror, self.name)
        return error
