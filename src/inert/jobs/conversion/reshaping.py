"""Filter, rename and cast a checkpoint's tensors, in that order."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from inert.errors import FormatError, UsageError, listing, quote
from inert.format.tensors import LazyTensor
from inert.jobs.containers.checkpoints import Listing, Named
from inert.writer.inputs import lazy_tensors


@dataclass
class Reshaping:
    include: list[str]
    exclude: list[str]
    strip_prefix: list[str]
    dtype: Any
    keep_dtype: list[str]
    _used: set[tuple[str, str]] = field(default_factory=set)

    def __post_init__(self) -> None:
        if self.keep_dtype and self.dtype is None:
            raise UsageError("--keep-dtype only says what --dtype leaves alone; add --dtype")

    def apply(self, found: Listing) -> tuple[dict[str, LazyTensor], list[str]]:
        """Give the tensors to write, and the names of those that the globs leave out."""
        chosen: list[Named] = []
        filtered = []
        for named in found.tensors:
            if not self._wanted(named.name):
                filtered.append(named.name)
            else:
                chosen.append(Named(self._renamed(named.name), named.tensor, named.file))
        if filtered and not chosen:
            raise UsageError(
                f"{found.name}: --include and --exclude leave no tensor; "
                f"the names are {listing(filtered, 5)}"
            )
        if not chosen and found.format != "safetensors":
            meta = [name for reason, _, name in found.left_out if reason == "meta"]
            only = f", only meta tensors ({listing(meta, 5)})" if meta else ""
            raise FormatError(
                f"{found.name}: it holds no tensor with values{only}; "
                "check that this is the weights file"
            )
        tensors = lazy_tensors(found.lazy(chosen))
        if self.dtype is not None:
            exact = {named.name for named in chosen if getattr(named.tensor, "exact", False)}
            tensors |= self._cast({name: t for name, t in tensors.items() if name not in exact})
        return tensors, filtered

    def warnings(self) -> list[str]:
        """Point out the options that matched nothing, which are probably mistyped."""
        options = {
            "--include": self.include,
            "--exclude": self.exclude,
            "--strip-prefix": self.strip_prefix,
            "--keep-dtype": self.keep_dtype,
        }
        return [
            f"{option} {quote(pattern)} matches no tensor"
            for option, patterns in options.items()
            for pattern in patterns
            if (option, pattern) not in self._used
        ]

    def _wanted(self, name: str) -> bool:
        excluded = self.exclude and self._matches("--exclude", self.exclude, name)
        return (not self.include or self._matches("--include", self.include, name)) and not excluded

    def _matches(self, option: str, globs: list[str], name: str) -> bool:
        found = [(option, glob) for glob in globs if name == glob or fnmatchcase(name, glob)]
        self._used.update(found)
        return bool(found)

    def _renamed(self, name: str) -> str:
        for prefix in self.strip_prefix:
            if name.startswith(prefix) and name != prefix:
                self._used.add(("--strip-prefix", prefix))
                name = name[len(prefix) :]
        return name

    def _cast(self, tensors: dict[str, LazyTensor]) -> dict[str, LazyTensor]:
        from inert.checkpoint.casting import cast_lazy

        for name in tensors:
            self._matches("--keep-dtype", self.keep_dtype, name)
        return cast_lazy(tensors, self.dtype, self.keep_dtype or None, "--keep-dtype")
