"""The files that a path stands for: a whole folder, or one file and those that it names."""

import errno
import os
import re
from typing import Any

from inert.errors import FormatError
from inert.format.shard_index import inner_path, is_safetensors_index
from inert.jobs.downloads import BOOKKEEPING
from inert.jobs.integrity.report import Kind, Problem
from inert.storage.folder import Folder
from inert.storage.locate import Options, folder_around, is_url, locate, path_of
from inert.storage.source import Source

SIGNATURE = "model.sig"

_INDEX = re.compile(r"\.index(\.[\w-]+)?\.json$", re.IGNORECASE)


class Target:
    """`files` holds what can be read. `refused` holds why each other path cannot."""

    def __init__(self, source: Any, options: Options = None) -> None:
        found, path = locate(source, options), path_of(source)
        self.name = found.name
        self.is_local = path is not None and not is_url(found.name)
        self.is_folder = isinstance(found, Folder)
        self.files: dict[str, Source] = {}
        self.refused: dict[str, Problem] = {}
        self.folder: Folder | None = None
        self._escaping: dict[str, bool] = {}  # by subfolder
        if isinstance(found, Folder):
            self.folder = found
            found.settle()
            for name in found.files(recursive=True):
                if not name.startswith(BOOKKEEPING):
                    self._admit(name)
            return
        name = found.name
        if path is not None:
            self.folder, name = folder_around(path, options)
        self.files[name] = found

    def is_index(self, path: str) -> bool:
        """An index that is asked about stands for its shards, whatever their format."""
        is_asked = not self.is_folder and path == next(iter(self.files))
        return is_safetensors_index(path) or (is_asked and _INDEX.search(path) is not None)

    def find(self, path: str) -> str | None:
        """Take in a path that a file names. Give its key in `files` or `refused`, if it exists."""
        if path in self.files or path in self.refused:
            return path
        try:
            path = inner_path(path)
        except FormatError as error:
            if ".." not in path and not os.path.isabs(path) and path[1:2] != ":":
                return None  # only an odd name, which the listing would have had
            self._refuse("outside", path, str(error))
            return path
        # A web folder cannot be listed, so the file may be there all the same.
        if path not in self.files and self.beside(path) is not None:
            self._admit(path)
        return path if path in self.files or path in self.refused else None

    def beside(self, path: str) -> Source | None:
        """Give a file of the folder without taking it in."""
        if path in self.files or path in self.refused or self.folder is None:
            return self.files.get(path)
        try:
            return self.folder.file(path)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, UnicodeEncodeError):
            return None
        except OSError as error:
            if error.errno in (errno.ENAMETOOLONG, errno.ELOOP):
                return None
            if isinstance(error, PermissionError) and is_url(self.name):
                return None  # how a bucket says that a file is not there
            raise

    def require_regular(self) -> None:
        for problem in self.refused.values():
            assert self.folder is not None
            raise FormatError(f"{self.folder.path(problem.file)}: {problem.detail}")

    def _admit(self, path: str) -> None:
        assert self.folder is not None
        if self._escapes(self.folder, path):
            self._refuse("outside", path, "it is a link out of the folder; replace it by a copy")
            return
        try:
            self.files[path] = self.folder.file(path)
        except (FileNotFoundError, NotADirectoryError):
            self._refuse("missing", path, "it is a link to nothing; fetch the file again")
        except OSError as error:
            if error.errno not in (errno.EISDIR, errno.ESPIPE, errno.ELOOP):
                raise
            self._refuse("invalid", path, "it is not a regular file or a link to one; remove it")

    def _escapes(self, folder: Folder, path: str) -> bool:
        """Resolving a path costs more than hashing a small file, so ask once for each subfolder."""
        if os.path.islink(folder.path(path)):
            return folder.escapes(path)
        parent = path.rpartition("/")[0]
        if parent not in self._escaping:
            self._escaping[parent] = folder.escapes(parent)
        return self._escaping[parent]

    def _refuse(self, kind: Kind, path: str, detail: str) -> None:
        self.refused[path] = Problem(kind, path, detail)
