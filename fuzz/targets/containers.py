"""Checkpoints in every container, read through to their tensors' bytes.

Checksums would stop nearly every mutation. So the first byte picks how the rest becomes a file:
as it is, or as names and contents that are packed into a sound zip or tar.
"""

import io
import pickletools
import re
import tarfile
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from math import prod
from random import Random

import numpy as np

from inert.errors import SafetensorError
from inert.format.dtypes import BITS, BY_NAME
from inert.format.tensors import LazyTensor
from inert.jobs.containers import streams
from inert.jobs.containers.checkpoints import list_pickled
from inert.jobs.containers.locating import Files
from inert.pickles.rebuilding import BUILDERS
from inert.pickles.views import ELEMENT_BYTES, View
from inert.storage.objects import BufferSource, FileObjectSource

RAW, STORED, DEFLATED, TAR = range(4)
_CUT = b"\xfe|\xfd"  # between names and contents
_MAX_READ = 1 << 20  # a few bytes may rightly declare gigabytes

_GLOBALS = [
    *BUILDERS,
    *(f"torch.{name}" for name in (*ELEMENT_BYTES, "Size", "sparse_coo", "per_channel_affine")),
    *(f"torch.{kind}Storage" for kind in ("Float", "Long", "Int", "Bool", "Byte", "QUInt2x4")),
    *("collections.OrderedDict", "builtins.set", "builtins.bytearray", "copyreg._reconstructor"),
]
_NUMBERS = (0, 1, 2, 3, 4, 8, 65, -1, 2**20, 2**31, 2**56, 2**63 - 1, 2**64)
_TAR_TYPES = (*tarfile.SUPPORTED_TYPES, tarfile.XHDTYPE, tarfile.XGLTYPE)
# Each pushes one value.
_VALUES = [
    *(b"N", b"\x88", b")", b"]", b"}", b"C\0", b"U\0", b"Fnan\n", b"V\\ud800\n", b"]2a"),
    *(b"L%d\n" % number for number in _NUMBERS),
    *(b"(" + b"K\1" * rank + b"t" for rank in (1, 2, 3, 33, 64)),
    *(b"K\0\x85", b"K\0K\0\x86", b"}U\3neg\x88s", b"}U\4conj\x88s", b"\x8a\xff" + b"\1" * 255),
]
_IMPORTS = [b"c%b\n%b\n" % tuple(name.encode().rsplit(b".", 1)) for name in _GLOBALS]
WORDS = [
    *(_CUT, b"PK\1\2", b"PK\3\4", b"PK\5\6", b"PK\6\6", b"PK\6\7", b"\xff" * 8, b"big", b"little"),
    *(b"0" + value for value in _VALUES if len(value) < 64),
]


def seeds() -> Iterator[bytes]:
    from fuzz import checkpoints

    for file in checkpoints.files():
        if file.startswith(b"PK"):
            yield _listed(STORED, checkpoints.zip_members(file))
        else:
            yield bytes([RAW]) + file
    yield (tar := _listed(TAR, checkpoints.tar_members()))
    yield bytes([RAW]) + file_from(tar)[:5120]  # without most of its padding
    first = next(checkpoints.files())
    yield bytes([RAW]) + first
    yield bytes([RAW]) + file_from(_listed(DEFLATED, checkpoints.zip_members(first)))


def _listed(mode: int, members: list[tuple[str, bytes]]) -> bytes:
    return bytes([mode]) + _CUT.join(name.encode() + _CUT + content for name, content in members)


def file_from(data: bytes) -> bytes:
    mode, rest = int.from_bytes(data[:1]) % 4, data[1:]
    if mode == RAW:
        return _with_tar_checksums(rest)
    parts = rest.split(_CUT)
    names = [name[:200].decode("latin1").replace("\0", "") or "x" for name in parts[::2]]
    members, file = zip(names, parts[1::2], strict=False), io.BytesIO()
    if mode == TAR:
        with tarfile.open(fileobj=file, mode="w") as tar:
            for name, content in members:
                info = tarfile.TarInfo(name)
                info.size = len(content)
                info.pax_headers = {"size": str(info.size)} if name == "storages" else {}
                tar.addfile(info, io.BytesIO(content))
    else:
        method = zipfile.ZIP_STORED if mode == STORED else zipfile.ZIP_DEFLATED
        with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(file, "w") as archive:
            for name, content in members:
                archive.writestr(zipfile.ZipInfo(name), content, method)
    return file.getvalue()


def _with_tar_checksums(data: bytes) -> bytes:
    file = bytearray(data)
    for at in range(0, len(file) - 511, 512):
        if file[at + 257 : at + 262] == b"ustar":
            file[at + 148 : at + 156] = b" " * 8
            file[at + 148 : at + 155] = b"%06o\0" % sum(file[at : at + 512])
    return bytes(file)


def mutate(data: bytes, random: Random) -> bytes:
    """Change one field of an archive's header, or else a pickle."""
    if headers := [found.start() - 257 for found in re.finditer(b"ustar", data[257:])]:
        size = b"%011o" % random.randrange(2048)
        wide = (random.choice([-512, -1, *_NUMBERS]) % 2**96 | 1 << 95).to_bytes(12)
        at, field = random.choice([(124, size), (124, wide), (156, random.choice(_TAR_TYPES))])
        at += 257 + random.choice(headers)
    elif headers := [found.end() for found in re.finditer(rb"PK[\1-\6][\2-\7]", data)]:
        at = random.choice(headers) + 2 * random.randrange(26)
        width = random.choice([2, 4, 8])
        field = (random.choice(_NUMBERS) % 256**width).to_bytes(width, "little")
    else:
        return _mutate_pickle(data, random)
    return data[:at] + field + data[at + len(field) :]


def _mutate_pickle(data: bytes, random: Random) -> bytes:
    """Change a pickle between two instructions, which a change of bytes seldom leaves whole."""
    file, steps = io.BytesIO(data), []
    file.seek(random.choice([m.start() for m in re.finditer(rb"\x80[\2-\5]", data)] or [1]))
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        for _, _, start in pickletools.genops(file):
            steps.append((start, file.tell()))
    if not steps:
        return data
    start, end = random.choice(steps)
    earlier = b"h%c" % random.randrange(min(256, 1 + len(steps) // 3))
    value = random.choice([random.choice(_VALUES), random.choice(_IMPORTS), earlier])
    wrap = random.choice([b"\x85", value + b"b", value + b"a", b"U\1k" + value + b"s"])
    call = b"q\xff0" + random.choice(_IMPORTS) + b"(h\xff" + value + b"tR"
    change = random.choice([b"0" + value, b"0" + value, wrap, call])
    if random.random() < 0.3:
        return data[:start] + value + data[end:]
    return data[:end] + change + data[end:]


def check(data: bytes) -> None:
    file = file_from(data)  # a file object cannot be mapped, so thin views of it are read
    source = (
        BufferSource(file, "file") if len(data) % 3 else FileObjectSource(io.BytesIO(file), "file")
    )
    source.gap = len(data) % 2 * 4096  # with none, even a small view is gathered piece by piece
    list(streams.pickle_streams(source))  # what `audit` reads, which never raises
    try:
        listing = list_pickled(Files("file", [source]), everything=True)
    except SafetensorError:
        return
    for named in listing.tensors[:20]:
        with suppress(SafetensorError):
            named.name.encode()
            _check_values(listing.lazy([named])[named.name], named.tensor)
    with suppress(SafetensorError):
        list_pickled(Files("file", [source])).describe()


def _check_values(tensor: LazyTensor, description: object) -> None:
    assert prod(tensor.shape) * BITS[tensor.dtype] == 8 * tensor.nbytes
    if tensor.nbytes > _MAX_READ:
        return
    content = b"".join(map(bytes, tensor.chunks()))
    assert len(content) == tensor.nbytes
    if content and isinstance(view := description, View) and view.dtype in BY_NAME:
        storage = view.storage
        if not (view.conjugate or view.negative or view.cast or storage.big_endian):
            places = np.array([view.offset])
            for size, stride in zip(view.shape, view.strides, strict=True):
                places = np.add.outer(places, np.arange(size) * stride).ravel()
            width = ELEMENT_BYTES[view.dtype]
            stored = storage.data.read(0, storage.data.size // width * width)
            assert content == np.frombuffer(stored, f"V{width}")[places].tobytes()
