"""Replace several files of a folder so that a kill at any point can be put right.

1. Publish a journal that lists the new files' temporary names and the files to remove.
2. Give the new files those names. The last one's name is the commit mark.
3. Remove the old files, then rename the new ones, which takes the mark away.
4. Remove the journal.

With the mark present, `replay` goes forward. Without it the folder holds one whole version,
old or new, and `replay` only tidies up.
"""

import errno
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from inert.errors import FormatError
from inert.format.shard_index import MAX_INDEX_BYTES, inner_path
from inert.storage.local.atomic import TEMPORARY_NAME, PendingFile, temporary_name
from inert.storage.local.file import LocalFile
from inert.storage.system import directory, host

JOURNAL_NAME = ".inert-swap.json"


class _Journal(msgspec.Struct):
    version: int
    remove: list[str]
    add: dict[str, str]  # final name -> temporary name


def swap(folder: str, new: Mapping[str, PendingFile], stale: list[str], *, durable: bool) -> None:
    """Swap finished files in. The caller holds the folder's lock."""
    for name in new:
        path = os.path.join(folder, name)
        if os.path.isdir(path) and not os.path.islink(path):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    journal = _Journal(1, stale, {name: temporary_name() for name in new})
    _check(folder, journal)  # never publish one that `replay` would refuse
    for name in {*stale, *new}:
        directory.require_removable(os.path.join(folder, name))
    sync = durable or bool(stale)
    *others, (last, last_file) = new.items()
    try:
        with PendingFile(os.path.join(folder, JOURNAL_NAME), None, durable=sync) as file:
            file.write_at(0, memoryview(msgspec.json.encode(journal)))
        for name, pending in others:
            pending.park(os.path.join(folder, journal.add[name]))
        if sync:
            directory.sync_folder(folder)
        last_file.park(os.path.join(folder, journal.add[last]))
        replay(folder, sync=sync)
    except BaseException:
        with suppress(OSError):  # Ctrl-C must not leave the folder between two versions
            replay(folder)
        raise


def replay(folder: str, *, sync: bool = True) -> bool:
    """Finish or undo a swap, under the folder's lock. Tell whether new files were put in place."""
    journal = _read(folder)
    if journal is None:
        return False

    def at(name: str) -> str:
        return os.path.join(folder, name)

    def barrier() -> None:
        if sync:
            directory.sync_folder(folder)

    waiting = {name: temp for name, temp in journal.add.items() if os.path.exists(at(temp))}
    committed = _committed(folder, journal)
    if committed:
        barrier()
        one_step = list(journal.add) if len(journal.add) == 1 else []  # a rename replaces it
        # After the first rename the old files are gone, and where letter case is ignored an old
        # name may lead to a new file.
        for name in journal.remove if len(waiting) == len(journal.add) else ():
            if name not in one_step:
                with suppress(FileNotFoundError):
                    directory.patiently(os.unlink, at(name))
        for number, (name, temp) in enumerate(waiting.items(), 1):
            if number in (1, len(waiting)):
                barrier()
            directory.patiently(os.replace, at(temp), at(name))
        barrier()
    else:
        for temp in waiting.values():
            directory.patiently(os.unlink, at(temp))
    directory.patiently(os.unlink, at(JOURNAL_NAME))
    return committed


def recover(folder: str) -> bool:
    """Put right a folder whose swap was cut short. Tell whether new files were put in place."""
    os.listdir(folder)  # a mistyped path is an error, not a folder with nothing to do
    with directory.folder_lock(folder):
        finished = replay(folder)
        for name in os.listdir(folder):
            if TEMPORARY_NAME.fullmatch(name):  # left by a save that was killed before its swap
                os.unlink(os.path.join(folder, name))
        return finished


def require_settled(folder: str) -> None:
    if not os.path.exists(os.path.join(folder, JOURNAL_NAME)):
        return
    with directory.folder_lock(folder):
        journal = _read(folder)
        if journal is not None and _committed(folder, journal):
            raise FormatError(
                f"{folder}: a save was interrupted while it swapped its files in; "
                f"nothing is lost, and `inert recover {host.shell_word(folder)}` finishes it"
            )


def _committed(folder: str, journal: _Journal) -> bool:
    return os.path.exists(os.path.join(folder, list(journal.add.values())[-1]))


def _read(folder: str) -> _Journal | None:
    """Read the journal, which may have come with a download and so is not trusted."""
    path = os.path.join(folder, JOURNAL_NAME)
    try:
        journal = msgspec.json.decode(LocalFile(path).read(0, MAX_INDEX_BYTES), type=_Journal)
        _check(folder, journal)
    except FileNotFoundError:
        return None
    except (msgspec.DecodeError, UnicodeError, FormatError) as error:
        raise FormatError(f"{path}: not a usable swap journal ({error}); delete it") from None
    return journal


def _check(folder: str, journal: _Journal) -> None:
    if journal.version != 1 or not journal.add:
        raise FormatError("its version is unknown")
    weights = all(".safetensors" in n.lower() or n in journal.add for n in journal.remove)
    if not (weights and all(map(TEMPORARY_NAME.fullmatch, journal.add.values()))):
        raise FormatError("it lists files that inert did not write")
    root = os.path.realpath(folder)
    for name in (*journal.remove, *journal.add):
        parent = os.path.realpath(os.path.dirname(os.path.join(root, inner_path(name))))
        if not Path(parent).is_relative_to(root):
            raise FormatError("it lists files outside the folder")
