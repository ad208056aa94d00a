"""Turn files into a framework's tensors, by one handle's choice of framework and backend."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NoReturn

from inert.checkpoint import carriers, slicing, transfer
from inert.checkpoint.casting import cast_into
from inert.checkpoint.file import TensorFile
from inert.errors import TensorError
from inert.format.entry import Entry
from inert.format.selection import consecutive
from inert.format.tensors import RawTensor
from inert.frameworks.base import Array, Framework
from inert.storage import parallel
from inert.storage.parallel import Task


class Reader:
    """Holds nothing of any file, so handles and threads can share one."""

    def __init__(self, framework: Framework, backend: str | None, *, owned: bool) -> None:
        """`owned` makes every result a copy, whatever the backend."""
        self.framework = framework
        self._peek = backend != "pread"  # scattered values may be copied out of a mapping
        self._insist = backend == "mmap"  # map even where page faults are slow
        self._mapped = self._peek and not owned and (self._insist or framework.wants_views)

    def tensor(self, file: TensorFile, name: str) -> Any:
        framework, entry = self.framework, file.entries[name]
        if entry.dtype not in framework.dtypes:
            self._require(file, [name])
        try:
            if not framework.wants_values:
                return framework.wrap(carriers.blank(entry), entry.dtype)
            if self._mapped:
                array = carriers.view_whole(file, name, self._insist)
            else:
                array = carriers.read(file, entry, 0, carriers.shape_of(entry))
            if file.digests is not None:
                file.check(name, array)
            return framework.wrap(array, entry.dtype)
        except ValueError as error:
            self._blame(file, [name], error)

    def part(self, file: TensorFile, name: str, index: Any) -> Any:
        framework, entry = self.framework, file.entries[name]
        if entry.dtype not in framework.dtypes:
            self._require(file, [name])
        try:
            whole = carriers.shape_of(entry)
            if (run := consecutive(whole, index)) is None:
                array = slicing.read_part(file, name, index, framework, peek=self._peek)
                return framework.wrap(array, entry.dtype)
            first, shape = run
            if shape != whole:
                if self._mapped:
                    array = carriers.view(file, entry, first, shape, self._insist)
                else:
                    array = carriers.read(file, entry, first, shape)
                if file.digests is not None and array.nbytes == entry.nbytes:
                    file.check(name, array)
                return framework.wrap(array, entry.dtype)
        except ValueError as error:
            self._blame(file, [name], error)
        return self.tensor(file, name)

    def raw(self, file: TensorFile, name: str) -> RawTensor:
        entry = file.entries[name]
        plain = Entry("U8", (entry.nbytes,), entry.data_offsets)
        if self._mapped:
            array = carriers.view(file, plain, 0, plain.shape, self._insist)
        else:
            array = carriers.read(file, plain, 0, plain.shape)
        file.check(name, array)
        return RawTensor(entry.dtype, entry.shape, array.data)

    def everything(
        self, files: Sequence[TensorFile], *, mapped: bool, casts: dict[str, str] | None = None
    ) -> dict[str, Any]:
        """Read all files with one pool of threads. `casts` gives some names another dtype."""
        framework, casts = self.framework, casts or {}
        if framework.empty is not None:
            return self._staged(files, casts, framework.empty)
        loaded, tasks, checks, workers = [], [], [], 1
        for file in files:
            entries = list(file.entries.values())
            dtypes = [entry.dtype for entry in entries]
            if not framework.dtypes.issuperset(dtypes):
                self._require(file, file.entries)
            try:
                if casts:
                    dtypes = list(map(casts.get, file.entries, dtypes))
                    arrays, reads = self._plan_casts(file, dtypes)
                elif not framework.wants_values:
                    arrays, reads = list(map(carriers.blank, entries)), []
                elif mapped and self._mapped:
                    arrays, reads = carriers.plan_mapped(file, set(dtypes), insist=self._insist)
                else:
                    arrays, reads = carriers.plan_owned(file, entries)
            except ValueError as error:
                self._blame(file, list(file.entries), error)
            loaded.append((file, arrays, dtypes))
            tasks += reads
            if file.digests is not None and framework.wants_values:
                checks.append(partial(_checks, file, arrays, casts))
            workers = max(workers, file.source.workers)
        parallel.run(tasks, workers)
        if checks:
            parallel.run([task for plan in checks for task in plan()])
        tensors: dict[str, Any] = {}
        for file, arrays, dtypes in loaded:
            try:
                tensors.update(zip(file.entries, framework.wrap_all(arrays, dtypes), strict=True))
            except TensorError as error:
                self._blame(file, [name for name in file.entries if name not in tensors], error)
        return tensors

    def _staged(
        self, files: Sequence[TensorFile], casts: dict[str, str], empty: Callable[..., Any]
    ) -> dict[str, Any]:
        """Make every tensor on its device, and then fill them all through the pipeline."""
        homes, tensors = {name: file for file in files for name in file.entries}, {}
        for name, file in homes.items():
            self._require(file, [name])
            entry = file.entries[name]
            tensors[name] = empty(carriers.shape_of(entry), casts.get(name, entry.dtype))
        transfer.run({name: self.framework.target(t) for name, t in tensors.items()}, homes)
        return tensors

    def _plan_casts(self, file: TensorFile, dtypes: list[str]) -> tuple[list[Array], list[Task]]:
        arrays = carriers.allocate(list(file.entries.values()), dtypes)
        pieces, tasks = [], list[Task]()
        for (name, entry), dtype, array in zip(file.entries.items(), dtypes, arrays, strict=True):
            if dtype == entry.dtype:
                pieces.append((file.start + entry.data_offsets[0], array))
            else:
                quick, where = self.framework.quick_cast, file.where(name)
                tasks.append(partial(cast_into, array, file.lazy(name), dtype, quick, where))
        return arrays, tasks + file.source.plan(pieces)

    def _require(self, file: TensorFile, names: Iterable[str]) -> None:
        """Refuse the first of `names` that the framework cannot hold."""
        for name in names:
            dtype = file.entries[name].dtype
            if dtype not in self.framework.dtypes:
                raise TensorError(
                    f"{file.where(name)} is {dtype}, which {self.framework.name} "
                    "has no dtype for; read its bytes with raw()"
                )
            carriers.require_shape(file, name)

    def _blame(self, file: TensorFile, names: list[str], error: Exception) -> NoReturn:
        """Raise `error` again with a tensor's name, which the fast paths do not carry."""
        self._require(file, names)
        if isinstance(error, TensorError):
            raise TensorError(f"{file.where(names[0])}: {error}") from None
        raise error


def _checks(file: TensorFile, arrays: list[Array], casts: dict[str, str]) -> list[Task]:
    pairs = zip(file.entries, arrays, strict=True)  # a cast checks its tensor as it streams
    return [partial(file.check, name, array) for name, array in pairs if name not in casts]
