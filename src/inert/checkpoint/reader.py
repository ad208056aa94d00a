"""Turn files into a framework's tensors, by one handle's choice of framework and backend."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

from inert.checkpoint import carriers, filling, slicing
from inert.checkpoint.casting import cast_into
from inert.checkpoint.file import TensorFile
from inert.errors import SafetensorError, TensorError, quote
from inert.format.tensors import RawTensor
from inert.frameworks.base import Array, Framework
from inert.storage import parallel
from inert.storage.parallel import Task

_ALL = slice(None)


class Reader:
    def __init__(self, framework: Framework, *, mapped: bool, insist: bool, peek: bool) -> None:
        """Results are views if `mapped`; `peek` lets slices be copied out of a mapping.

        `insist` maps even where page faults are slow.
        """
        self.framework = framework
        self._mapped = mapped and (insist or framework.wants_views)
        self._insist = insist
        self._peek = peek

    def tensor(self, file: TensorFile, name: str) -> Any:
        framework, entry = self.framework, file.entries[name]
        if entry.dtype not in framework.dtypes:
            self._refuse(file, [name])
        try:
            if not framework.wants_values:
                return framework.wrap(carriers.blank(entry), entry.dtype)
            array = carriers.read_whole(file, name, mapped=self._mapped, insist=self._insist)
            if file.digests is not None:
                file.check(name, array)
            return framework.wrap(array, entry.dtype)
        except ValueError as error:
            self._refuse(file, [name], error)

    def part(self, file: TensorFile, name: str, index: Any) -> Any:
        if type(index) is slice and index == _ALL and file.entries[name].shape:
            return self.tensor(file, name)
        framework, dtype = self.framework, file.entries[name].dtype
        if dtype not in framework.dtypes:
            self._refuse(file, [name])
        try:
            array = slicing.read_rows(file, name, index, mapped=self._mapped, insist=self._insist)
            if array is None:
                array = slicing.read_part(file, name, index, framework, peek=self._peek)
            return framework.wrap(array, dtype)
        except TensorError as error:
            self._refuse(file, [name], error)

    def raw(self, file: TensorFile, name: str) -> RawTensor:
        entry = file.entries[name]
        offset, size = file.start + entry.data_offsets[0], entry.nbytes
        array = carriers.read_range(
            file, offset, size, (size,), "U8", mapped=self._mapped, insist=self._insist
        )
        file.check(name, array)
        return RawTensor(entry.dtype, entry.shape, array.data)

    def everything(
        self, files: Sequence[TensorFile], *, mapped: bool, casts: dict[str, str] | None = None
    ) -> dict[str, Any]:
        """Read all files with one pool of threads. `casts` gives some names another dtype."""
        casts = casts or {}
        if self.framework.empty is not None:
            return self._staged(files, casts, self.framework.empty)
        loaded, tasks = [], []
        for file in files:
            try:
                arrays, reads = self._plan(file, mapped and self._mapped, casts)
            except ValueError as error:
                self._refuse(file, list(file.entries), error)
            loaded.append(arrays)
            tasks += reads
        parallel.run(tasks, max((file.source.workers for file in files), default=1))
        if self.framework.wants_values and any(file.digests is not None for file in files):
            _check_digests(files, loaded, casts)
        tensors: dict[str, Any] = {}
        for file, arrays in zip(files, loaded, strict=True):
            try:
                wrapped = self.framework.wrap_all(arrays, _dtypes(file, casts))
                tensors.update(zip(file.entries, wrapped, strict=True))
            except TensorError as error:
                self._refuse(file, [name for name in file.entries if name not in tensors], error)
        return tensors

    def _staged(
        self, files: Sequence[TensorFile], casts: dict[str, str], empty: Callable[..., Any]
    ) -> dict[str, Any]:
        """Make every tensor on its device, and then fill them all through the pipeline."""
        homes, tensors = {name: file for file in files for name in file.entries}, {}
        for name, file in homes.items():
            entry = file.entries[name]
            if entry.dtype not in self.framework.dtypes:
                self._refuse(file, [name])
            carriers.require_shape(file, name)
            tensors[name] = empty(carriers.shape_of(entry), casts.get(name, entry.dtype))
        filling.transfer({name: self.framework.target(t) for name, t in tensors.items()}, homes)
        return tensors

    def _plan(
        self, file: TensorFile, mapped: bool, casts: dict[str, str]
    ) -> tuple[list[Array], list[Task]]:
        entries = list(file.entries.values())
        dtypes = {entry.dtype for entry in entries}
        if not dtypes <= self.framework.dtypes:
            raise TensorError("it has a dtype that the framework lacks")  # `_refuse` names it
        if not (self.framework.wants_values or casts):
            return [carriers.blank(entry) for entry in entries], []
        if mapped and not casts:
            return carriers.plan_mapped(file, dtypes, insist=self._insist)
        if not casts:
            return carriers.plan_owned(file, entries)
        arrays = carriers.allocate(entries, _dtypes(file, casts))
        pieces, tasks = [], list[Task]()
        for (name, entry), array in zip(file.entries.items(), arrays, strict=True):
            if name in casts:
                where = f"{file.name}: tensor {quote(name)}"
                cast = partial(cast_into, array, file.lazy(name), casts[name])
                tasks.append(partial(cast, self.framework.quick_cast, where))
            else:
                pieces.append((file.start + entry.data_offsets[0], array))
        return arrays, tasks + file.source.plan(pieces)

    def _refuse(
        self, file: TensorFile, names: list[str], error: Exception | None = None
    ) -> NoReturn:
        """Raise for the first of `names` that the framework cannot hold, or else for `error`."""
        for name in names:
            dtype = file.entries[name].dtype
            if dtype not in self.framework.dtypes:
                raise TensorError(
                    f"{file.name}: tensor {quote(name)} is {dtype}, which {self.framework.name} "
                    "has no dtype for; read its bytes with raw()"
                )
            carriers.require_shape(file, name)
        assert error is not None
        if isinstance(error, SafetensorError):
            raise TensorError(f"{file.name}: tensor {quote(names[0])}: {error}") from None
        raise error


def _dtypes(file: TensorFile, casts: dict[str, str]) -> list[str]:
    if casts:
        return [casts.get(name, entry.dtype) for name, entry in file.entries.items()]
    return [entry.dtype for entry in file.entries.values()]


def _check_digests(
    files: Sequence[TensorFile], loaded: list[list[Array]], streamed: dict[str, str]
) -> None:
    parallel.run(
        [
            partial(file.check, name, array)
            for file, arrays in zip(files, loaded, strict=True)
            if file.digests is not None
            for name, array in zip(file.entries, arrays, strict=True)
            if name not in streamed
        ]
    )
