"""Lists of checksums: SHA256SUMS in a folder, or the digests embedded in a file.

The first byte picks which. `verify` may pass only if the list holds every true digest.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import inert
from fuzz.scratch import scratch
from fuzz.targets.header import JSON_WORDS
from inert.errors import SafetensorError
from inert.format import checksums
from inert.jobs.integrity import sums

_FILES = {"a.txt": b"one", "sub/é b": b"two", "c": b""}
_SUMS = {path: hashlib.sha256(content).hexdigest() for path, content in _FILES.items()}
_TENSORS = {"a": inert.RawTensor("U8", (2,), b"ab"), "é": inert.RawTensor("F32", (0, 2), b"")}
_DIGESTS = {
    name: checksums.Digest(name, dtype, shape).of([memoryview(content)])
    for name, (dtype, shape, content) in _TENSORS.items()
}

WORDS = [
    *JSON_WORDS,
    *(word.encode() for word in (*_FILES, *_SUMS.values(), *_DIGESTS.values(), sums.NAME)),
    *(b"SHA256 (", b") = ", b"\r\n", b"\n\\", b"\\n", b" *", b"../", b"./", b"sub/", b"n" * 60),
]


def seeds() -> Iterator[bytes]:
    plain = sums.encode(_SUMS)
    tagged = "".join(f"SHA256 (./{path}) = {digest.upper()}\n" for path, digest in _SUMS.items())
    odd = sums.encode({**_SUMS, "x\\y\n": "0" * 64, "../up": "1" * 64, "n" * 250: "2" * 64})
    for text in (plain, tagged.encode(), odd, b"\xef\xbb\xbf# x\n" + plain.replace(b"\n", b"\r\n")):
        yield b"\0" + text
    for digests in (_DIGESTS, {}, {**_DIGESTS, "gone": ""}):
        yield b"\1" + json.dumps(digests).encode()


def check(data: bytes) -> None:
    if int.from_bytes(data[:1]) % 2:
        _check_embedded(data[1:].decode(errors="replace"))
    else:
        _check_list(data[1:])


def _folder() -> Path:
    folder = scratch("checksums")
    if not (folder / "sub").exists():
        (folder / "sub").mkdir()
        for path, content in _FILES.items():
            (folder / path).write_bytes(content)
    return folder


def _passes(source: object) -> bool:
    with suppress(SafetensorError):
        return inert.verify(source).ok
    return False


def _check_list(text: bytes) -> None:
    (_folder() / sums.NAME).write_bytes(text)
    if _passes(_folder()):
        for path, digest in _SUMS.items():
            name = re.escape(Path(path).name.encode())
            pattern = b"%b.*%b|%b.*%b" % (digest.encode(), name, name, digest.encode())
            assert re.search(pattern, text, re.IGNORECASE), f"nothing vouches for {path}"
    with suppress(SafetensorError):
        if sums.decode(text) == _SUMS:
            assert _passes(_folder())


def _check_embedded(text: str) -> None:
    header, at = {"__metadata__": {checksums.KEY: text}}, 0
    for name, (dtype, shape, content) in _TENSORS.items():
        offsets = [at, at := at + len(content)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
    raw = json.dumps(header).encode()
    file = len(raw).to_bytes(8, "little") + raw + b"".join(t.data for t in _TENSORS.values())
    if _passes(file):
        assert json.loads(text) == _DIGESTS
    try:
        inert.load(file)
    except SafetensorError:
        assert not _passes(file), "verify passes what cannot be loaded"
    else:
        assert _DIGESTS.items() <= json.loads(text).items()
