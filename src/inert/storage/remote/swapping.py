"""Replace several files of a store so that a kill at any point can be put right.

A store cannot rename or lock, so the local journal does not fit. The new files are already staged.

1. Write a journal with the files to remove, and a ticket for each staged file.
2. Remove the old files, and note in the journal that they are gone.
3. Publish the new files, then remove the journal.

Readers refuse a folder that has a journal, and `recover` repeats what is left to do.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

import msgspec

from inert.errors import FormatError, listing
from inert.format.shard_index import MAX_INDEX_BYTES, inner_path
from inert.storage.remote.folder import RemoteFolder
from inert.storage.remote.interrupts import uninterrupted
from inert.storage.sink import Sink
from inert.storage.system.host import shell_word

JOURNAL_NAME = ".inert-upload.json"


class StagedSink(Sink):
    """A sink whose finished file can be published by another process, given its `ticket`."""

    owned = True  # whether `discard` is to delete the staged file

    @property
    @abstractmethod
    def ticket(self) -> str: ...


class _Journal(msgspec.Struct):
    remove: list[str]
    add: dict[str, str]  # path -> ticket
    cleared: bool = False  # from here on, a file with a new file's name is that new file


class SwappingFolder(RemoteFolder):
    @abstractmethod
    def remove(self, path: str) -> None:
        """Delete a file, if it is there."""

    @abstractmethod
    def is_staged(self, path: str, ticket: str) -> bool:
        """Tell whether a ticket's file is still waiting. The ticket is not to be trusted."""

    @abstractmethod
    def redeem(self, path: str, ticket: str) -> None:
        """Publish a staged file."""

    @abstractmethod
    def sweep(self) -> None:
        """Drop the files that killed saves staged."""

    def settle(self) -> None:
        with suppress(PermissionError):  # how a bucket says that a file is not there
            if self._exists(JOURNAL_NAME):
                raise FormatError(
                    f"{self.name}: a save is swapping its files in, or was interrupted while it "
                    f"did; try again, or finish it with {self._command}"
                )

    def swap(
        self, new: Mapping[str, Sink], stale: Callable[[], Iterable[str]], *, durable: bool
    ) -> None:
        staged = {path: sink for path, sink in new.items() if isinstance(sink, StagedSink)}
        assert len(staged) == len(new), "only files from `create` can be swapped in"
        with suppress(FormatError):  # an earlier save that cannot be finished is replaced anyway
            self._replay()
        journal = _Journal(list(stale()), {path: sink.ticket for path, sink in staged.items()})
        if len({*journal.remove, *journal.add}) == 1:  # the store does that in one step
            next(iter(staged.values())).publish()
            if self._exists(JOURNAL_NAME):
                self.remove(JOURNAL_NAME)
            return
        with uninterrupted():
            try:
                self._record(journal)
            except BaseException:
                with suppress(OSError):  # only the answer may have been lost
                    self.remove(JOURNAL_NAME)
                raise
            for sink in staged.values():
                sink.owned = False
            self._finish(journal, list(journal.add))

    def recover(self) -> bool:
        finished = self._replay()
        with suppress(PermissionError):  # listing uploads is a right of its own
            self.sweep()
        return finished

    @property
    def _command(self) -> str:
        return f"`inert recover {shell_word(self.name)}`"

    def _replay(self) -> bool:
        """Finish or undo a swap that was cut short. Tell whether new files were put in place."""
        try:
            raw = self.file(JOURNAL_NAME).read(0, MAX_INDEX_BYTES)
            journal = msgspec.json.decode(raw, type=_Journal)
            for path in (*journal.remove, *journal.add):
                inner_path(path)
        except FileNotFoundError:
            return False
        except (msgspec.DecodeError, UnicodeError, FormatError) as error:
            raise FormatError(
                f"{self.path(JOURNAL_NAME)}: not a usable swap journal ({error}); delete it"
            ) from None
        waiting = [path for path, ticket in journal.add.items() if self.is_staged(path, ticket)]
        others = sorted(journal.add.keys() - waiting)
        if lost := [path for path in others if not (journal.cleared and self._exists(path))]:
            if not journal.cleared and all(map(self._exists, journal.remove)):
                self.remove(JOURNAL_NAME)  # the old checkpoint is still whole
                return False
            raise FormatError(
                f"{self.name}: the store has dropped the upload of {listing(lost)}, "
                "so the interrupted save cannot be finished; save again"
            )
        self._finish(journal, waiting)
        return True

    def _finish(self, journal: _Journal, waiting: list[str]) -> None:
        try:
            if not journal.cleared:
                for path in journal.remove:
                    self.remove(path)
                self._record(_Journal([], journal.add, cleared=True))
            for path in waiting:
                self.redeem(path, journal.add[path])
            self.remove(JOURNAL_NAME)
        except OSError as error:
            error.strerror = f"{error.strerror}; then {self._command} finishes the save"
            raise

    def _record(self, journal: _Journal) -> None:
        raw = msgspec.json.encode(journal)
        with self.create(JOURNAL_NAME, durable=True) as sink:
            sink.write([memoryview(raw)], len(raw))

    def _exists(self, path: str) -> bool:
        try:
            self.file(path)
        except FileNotFoundError:
            return False
        return True
