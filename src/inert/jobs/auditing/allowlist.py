"""Judge each pickle stream of a file by the names that it would import.

A name is listed only if calling it, with any arguments, builds data and imports nothing else.
That leaves out `torch.storage._load_from_bytes`, which unpickles whatever it is given.
"""

import re
from collections.abc import Iterable, Iterator

from inert.errors import listing
from inert.jobs.auditing.rules import Hit
from inert.jobs.containers.streams import Stream
from inert.pickles.data import Global, name_of

_DTYPES = (
    r"bool|u?int(8|16|32|64)|b?float(16|32|64)|float[48]_e\dm\d[a-z_2]*|complex(32|64|128)"
    r"|qu?int(8|32|4x2|2x4)"
)
_STORAGES = (
    "Untyped|Typed|Double|Float|Half|BFloat16|Long|Int|Short|Char|Byte|Bool"
    "|ComplexDouble|ComplexFloat|QInt8|QInt32|QUInt8|QUInt4x2|QUInt2x4"
)
_NAMES = {
    "builtins": "bytearray|bytes|complex|dict|frozenset|list|set|slice|tuple",
    "collections": "Counter|OrderedDict",
    "_codecs": "encode",
    "numpy": "dtype|ndarray",
    "numpy._core.multiarray": "_reconstruct|scalar",
    "numpy._core.numeric": "_frombuffer",
    "ml_dtypes": _DTYPES,
    "torch": f"Size|Tensor|device|per_(tensor|channel)_(affine|symmetric)|{_DTYPES}"
    f"|({_STORAGES})(Storage|Tensor)",
    "torch.cuda": f"({_STORAGES})(Storage|Tensor)",
    "torch.storage": "UntypedStorage|TypedStorage",
    "torch.serialization": "_get_layout",
    "torch.nn.parameter": "Parameter",
    "torch._tensor": "_rebuild_from_type(_v2)?",
    "torch._utils": "_rebuild_(tensor(_v[23])?|parameter(_with_state)?|qtensor|sparse_tensor"
    "|nested_tensor|meta_tensor_no_storage|device_tensor_from_(numpy|cpu_tensor))",
}


def is_tensor_builder(name: Global) -> bool:
    module = name_of(name).removesuffix(f".{name.name}")
    return module in _NAMES and re.fullmatch(_NAMES[module], name.name) is not None


def check_streams(streams: Iterable[Stream]) -> Iterator[Hit]:
    """Give at least one hit if there is a stream, and `broken-file` if a container is damaged."""
    count, place, names, clean = 0, "", dict[str, None](), True
    for stream in streams:
        count, place = count + 1, stream.place
        names |= dict.fromkeys(map(str, stream.imports))
        if foreign := [str(name) for name in stream.imports if not is_tensor_builder(name)]:
            yield Hit("pickle-import", f"it names {listing(foreign)}", place)
        if stream.error and stream.is_pickle:
            evidence = f"{stream.error}; until there it names {_named(stream.imports)}"
            yield Hit("pickle-broken", evidence, place)
        elif stream.error:
            yield Hit("broken-file", stream.error, place)
        clean = clean and not (foreign or stream.error)
    if count and clean:
        yield Hit(
            "pickle", f"it names {_named(names)}", place if count == 1 else f"{count} streams"
        )


def _named(names: Iterable[object]) -> str:
    return listing(list(map(str, names))) or "nothing"
