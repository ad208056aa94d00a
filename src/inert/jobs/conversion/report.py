"""What a conversion wrote, and all that it did not."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct, field

from inert.storage.system.host import shell_word

_KINDS = {
    "optimizer": ("optimizer state", "get it with --key {entry}, or everything with --all"),
    "entry": ("another entry", "get it with --key {entry}, or everything with --all"),
    "attribute": ("tensors that state_dict() does not list", "get them with --all"),
    "meta": ("meta tensors", "the file holds no values for them"),
    "wrapper": ("tensor subclasses", "the tensors that they wrap are named after them"),
    "value": ("values that are not tensors", "safetensors cannot store them; keep the source"),
    "filtered": ("tensors that the globs leave out", "change --include or --exclude"),
}


class LeftOut(Struct):
    source: str
    kind: str  # a key of _KINDS
    what: str
    names: list[str]
    remedy: str


class Converted(Struct):
    """One checkpoint. A pipeline's folder has several."""

    source: str
    format: str
    key: str | None  # the entry that was converted, if not the whole
    tensors: int
    nbytes: int


class Conversion(Struct):
    checkpoints: list[Converted] = field(default_factory=list)
    files: list[str] = field(default_factory=list)  # all that was written
    left_out: list[LeftOut] = field(default_factory=list)
    foreign_imports: list[str] = field(default_factory=list)  # named by a pickle, never imported
    copied: list[str] = field(default_factory=list)  # paths inside the folder
    skipped: dict[str, str] = field(default_factory=dict)  # path inside the folder -> why
    warnings: list[str] = field(default_factory=list)


def grouped(source: str, left_out: Iterable[tuple[str, str, str]]) -> list[LeftOut]:
    """Gather `(kind, entry, name)` by kind and entry."""
    groups: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for kind, entry, name in left_out:
        groups[kind, entry].append(name)
    return [
        LeftOut(source, kind, _KINDS[kind][0], names, _KINDS[kind][1].format(entry=shell_word(e)))
        for (kind, e), names in sorted(groups.items(), key=lambda g: list(_KINDS).index(g[0][0]))
    ]
