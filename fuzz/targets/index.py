"""A shard index, in a folder of real shards."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import inert
from fuzz.scratch import scratch
from fuzz.targets.header import JSON_WORDS
from inert.errors import SafetensorError, UsageError
from inert.format.shard_index import INDEX_NAME, encode_index

WORDS = [
    *JSON_WORDS,
    *b'"weight_map" "metadata" ../ ./ / \\\\ C: sub/ .. x.safetensors sub/y.safetensors'.split(),
    *(INDEX_NAME.encode(), b"link", b"loop", b"n" * 60),
]

_SHARDS = {"x.safetensors": "ab", "sub/y.safetensors": "c", "z": "a", "../outside": "d"}


def seeds() -> Iterator[bytes]:
    whole = {"a": "x.safetensors", "b": "./x.safetensors", "c": "sub/y.safetensors"}
    yield encode_index(whole, 3)
    for encoding in ("utf-8-sig", "utf-16"):
        yield json.dumps({"weight_map": whole}).encode(encoding)
    for weight_map in ({}, {"c": "sub\\y.safetensors", "a": "z"}, {"d": "link"}, {"a": "n" * 250}):
        yield json.dumps({"weight_map": weight_map}).encode()


def _folder() -> Path:
    folder = scratch("index") / "model"
    if not folder.exists():
        (folder / "sub").mkdir(parents=True)
        for path, names in _SHARDS.items():
            tensors = {name: inert.RawTensor("U8", (len(path),), path.encode()) for name in names}
            inert.save(tensors, folder / path)
        with suppress(OSError):  # Windows keeps links for administrators
            (folder / "link").symlink_to("../outside")
            (folder / "loop").symlink_to("loop")
    return folder


def check(data: bytes) -> None:
    folder = _folder()
    (folder / INDEX_NAME).write_bytes(data)
    try:
        loaded = inert.load(folder / INDEX_NAME)
    except SafetensorError:
        loaded = None
    with suppress(UsageError):
        sound = inert.verify(folder / INDEX_NAME, structure_only=True).ok
        assert loaded is not None or not sound, "verify passes what cannot be loaded"
    if loaded is not None:
        weight_map = json.loads(data)["weight_map"]
        assert loaded.keys() == weight_map.keys()
        for name, path in weight_map.items():
            home = loaded[name].tobytes().decode()  # each tensor holds its shard's path
            assert (folder / path.replace("\\", "/")).samefile(folder / home) and ".." not in home
