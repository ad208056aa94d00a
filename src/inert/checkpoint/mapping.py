"""The handle that `inert.open` gives."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from inert.checkpoint.backends import reader_for, require_backend
from inert.checkpoint.file import TensorFile
from inert.checkpoint.shards import OneFile, Shards
from inert.errors import MissingTensorError, UsageError, quote
from inert.format.checksums import without_digests
from inert.format.dtypes import Shape
from inert.format.tensors import LazyTensor, RawTensor, TensorInfo
from inert.frameworks import registry

if TYPE_CHECKING:
    from inert.checkpoint.filling import Unmatched
    from inert.checkpoint.reader import Reader


class Slice:
    """A tensor that is read by index, and only as far as the index needs. Outlives its handle."""

    __slots__ = ("_file", "_name", "_reader")

    def __init__(self, reader: "Reader", file: TensorFile, name: str) -> None:
        self._reader = reader
        self._file = file
        self._name = name

    @property
    def dtype(self) -> str:
        return self._file.entries[self._name].dtype

    @property
    def shape(self) -> Shape:
        return self._file.entries[self._name].shape

    def __getitem__(self, index: Any) -> Any:
        if index is ...:
            return self._reader.tensor(self._file, self._name)
        return self._reader.part(self._file, self._name, index)

    def __repr__(self) -> str:
        return f"<slice of {quote(self._name)}: {self.dtype} {list(self.shape)}>"


class Checkpoint(Mapping[str, Any]):
    """A read-only mapping of names to tensors. Safe across threads, forks and pickling."""

    def __init__(
        self,
        files: OneFile | Shards,
        framework: str = "numpy",
        device: Any = "cpu",
        backend: str | None = None,
        *,
        owned: bool = False,
        sharding: Any = None,
    ) -> None:
        """`owned` makes every result a copy, whatever the backend."""
        require_backend(backend)
        self.name = files.name
        self._files: OneFile | Shards | None = files
        self._framework = registry.canonical(framework)
        self._device = device
        self._backend = backend
        self._owned = owned
        self._reader: Reader | None = None
        if sharding is not None:
            self._reader = self._sharded_reader(sharding)
        elif device != "cpu":
            self.reader()  # a wrong device is an error now, not at the first read

    # A handle is not its tensors: comparing or hashing one reads nothing.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the files. Tensors and slices that were handed out stay usable."""
        self._files = None

    def __repr__(self) -> str:
        state = "closed" if self._files is None else f"{len(self)} tensors"
        return f"<inert.Checkpoint {self.name!r}: {state}>"

    def __len__(self) -> int:
        return len(self._live().names)

    def __iter__(self) -> Iterator[str]:
        return iter(self._live().names)

    def __contains__(self, name: object) -> bool:
        return name in self._live().names

    def __getitem__(self, name: str) -> Any:
        return self.reader().tensor(self.file_of(name), name)

    @property
    def metadata(self) -> dict[str, str]:
        """The text stored with the tensors, less their checksums. The first shard has the say."""
        merged: dict[str, str] = {}
        for file in reversed(self.files()):
            merged |= without_digests(file.metadata or {})
        return merged

    def info(self, name: str) -> TensorInfo:
        file = self.file_of(name)
        entry = file.entries[name]
        return TensorInfo(entry.dtype, entry.shape, entry.nbytes, file.name)

    def slice(self, name: str) -> Slice:
        return Slice(self.reader(), self.file_of(name), name)

    def raw(self, name: str) -> RawTensor:
        """Read a tensor's stored bytes, whether or not the framework has its dtype."""
        return self.reader().raw(self.file_of(name), name)

    def load(self, dtype: Any = None, keep: str | Iterable[str] | None = None) -> dict[str, Any]:
        """Read every tensor into owned memory, or as views if the backend is "mmap".

        `dtype` casts the F16, BF16, F32 and F64 tensors whose names match no glob in `keep`.
        """
        files, casts = self.files(), None
        if dtype is not None:
            from inert.checkpoint.casting import plan_casts

            dtypes = {name: entry.dtype for file in files for name, entry in file.entries.items()}
            casts = plan_casts(dtypes, dtype, keep)
        return self.reader().everything(files, mapped=self._backend == "mmap", casts=casts)

    def load_into(self, tensors: Any, strict: bool = True) -> "Unmatched":
        """Fill a mapping of existing tensors, or a module's state dict, with no second copy."""
        from inert.checkpoint.filling import fill, fill_module

        homes = {name: file for file in self.files() for name in file.entries}
        if isinstance(tensors, Mapping):
            return fill(self.name, homes, tensors, strict=strict)
        if not hasattr(tensors, "state_dict"):
            raise UsageError(f"load_into takes a dict or a module, not {type(tensors).__name__}")
        return fill_module(self.name, homes, tensors, strict=strict)

    # For the layers above: the checkpoint's parts.

    def lazy(self) -> dict[str, LazyTensor]:
        return {name: file.lazy(name) for file in self.files() for name in file.entries}

    def files(self) -> list[TensorFile]:
        return list(self._live().files().values())

    def shards(self) -> dict[str, TensorFile]:
        """The files, by their paths in the index."""
        return self._live().files()

    def file_of(self, name: str) -> TensorFile:
        files = self._live()
        if name not in files.names:
            raise MissingTensorError(
                f"{self.name}: File does not contain tensor {quote(name)}; keys() lists the names"
            )
        return files.file_of(name)

    def reader(self) -> "Reader":
        if self._reader is None:  # made late, since listing should not import a framework
            self._reader = reader_for(self._framework, self._device, self._backend, self._owned)
        return self._reader

    def _sharded_reader(self, sharding: Any) -> "Reader":
        if self._framework != "jax":
            raise UsageError('sharding= needs framework="jax"; for torch, use inert.distributed')
        from inert.checkpoint.device_shards import ShardedReader

        reader = ShardedReader(sharding, self._device, self._backend)
        for name in reader.shardings.named:
            if name not in self:
                self.file_of(name)  # which refuses it: a mistyped name would go unsharded
        return reader

    def _live(self) -> OneFile | Shards:
        files = self._files
        if files is None:
            raise UsageError(f"{self.name}: File is closed; read inside the `with` block")
        return files
