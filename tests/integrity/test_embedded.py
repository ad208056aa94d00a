"""Digests embedded in a file: written by each writer, and checked by each whole read."""

import json
import random
import struct

import numpy as np
import pytest
import safetensors.numpy
from blake3 import blake3
from integrity.damage import SHARD, edit_header, flip, found
from remote.models import assert_same, weights

import inert
from inert.errors import ChecksumError, UsageError

KEY = "inert.checksums.v1"
TENSORS = {"a": np.arange(6, dtype="<i4").reshape(2, 3), "é": np.ones((), "<f4")}
TENSORS |= {"empty": np.zeros((0, 2), "<f4"), "z": np.arange(3, dtype="u1")}


def stream(tensors, dest, **options):
    with inert.Writer(dest, **options) as writer:
        for name, tensor in tensors.items():
            writer.add(name, tensor)


def stored(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata() or {}


@pytest.fixture(params=[inert.save, stream])
def write(request):
    return request.param


@pytest.fixture
def path(tmp_path):
    inert.save(TENSORS, tmp_path / "m.safetensors", checksums=True)
    return tmp_path / "m.safetensors"


def test_the_file_is_plain_safetensors_and_follows_the_spec(write, tmp_path):
    def by_the_spec(name, tensor):
        dtype = {"i": b"I32", "f": b"F32", "u": b"U8"}[tensor.dtype.kind]
        parts = [len(name.encode()), name.encode(), len(dtype), dtype, tensor.ndim, *tensor.shape]
        prefix = b"".join(struct.pack("<Q", p) if isinstance(p, int) else p for p in parts)
        return blake3(prefix + tensor.tobytes()).hexdigest()

    write(TENSORS, path := tmp_path / "m.safetensors", metadata={"k": "v"}, checksums=True)
    assert json.loads(stored(path)[KEY]) == {n: by_the_spec(n, t) for n, t in TENSORS.items()}
    assert_same(safetensors.numpy.load_file(path), TENSORS)
    assert_same(inert.load(path), TENSORS)
    assert inert.open(path).metadata == {"k": "v"}
    assert found(path) == found(path.read_bytes()) == set()


def test_verify_names_the_damaged_tensor(write, tmp_path, run):
    tensors, rng = weights(rows=2100) | {"small": np.full(9, 7.0)}, random.Random(0)
    write(tensors, path := tmp_path / "m.safetensors", checksums=True)
    data = path.read_bytes()
    for name, tensor in tensors.items():
        at = data.index(tensor.tobytes()) + rng.randrange(tensor.nbytes)
        flip(path, at)
        assert found(path) == {("changed", name)}
        assert f"tensor {name!r}" in run("verify", path)[1]
        flip(path, at)


@pytest.mark.parametrize(
    ("edit", "problems"),
    [
        (lambda h: h["a"].update(dtype="F32"), {("changed", "a")}),
        (lambda h: h["a"].update(shape=[3, 2]), {("changed", "a")}),
        (lambda h: h.update(b=h.pop("a")), {("missing", "a"), ("unlisted", "b")}),
        (lambda h: h.update(a=h["z"], z=h["a"]), {("changed", "a"), ("changed", "z")}),
        (lambda h: h.pop("empty"), {("missing", "empty")}),
        (lambda h: h.update(more=h["empty"]), {("unlisted", "more")}),
        (lambda h: h["__metadata__"].update({KEY: "[]"}), {("invalid", "m.safetensors")}),
    ],
)
def test_an_edited_header_is_a_mismatch(path, edit, problems):
    edit_header(path, edit)
    assert found(path) == problems


def test_digests_of_an_unknown_version_do_not_pass(path):
    edit_header(path, lambda h: h.update(__metadata__={"inert.checksums.v9": "{}"}))
    with pytest.raises(UsageError, match="nothing to check"):
        inert.verify(path)


READS = {
    "item": lambda checkpoint: checkpoint["z"],
    "raw": lambda checkpoint: checkpoint.raw("z"),
    "load": lambda checkpoint: checkpoint.load(),
    "cast": lambda checkpoint: checkpoint.load("float16"),
    "whole slice": lambda checkpoint: checkpoint.slice("z")[:],
    "load_into": lambda checkpoint: checkpoint.load_into({n: t.copy() for n, t in TENSORS.items()}),
}


@pytest.mark.parametrize("backend", ["mmap", "pread"])
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_every_whole_read_is_checked(path, read, backend):
    flip(path)
    with pytest.raises(ChecksumError, match=r"m\.safetensors.*'z'"):
        read(inert.open(path, backend=backend))
    read(inert.open(path, backend=backend, verify=False))


def test_what_is_not_checked(path):
    flip(path)
    assert inert.open(path).slice("z")[1:].tolist() == [1, 3]
    assert inert.numpy.load_file(path)["z"].tolist() == [0, 1, 3]
    assert inert.load(path, verify=False)["z"].tolist() == [0, 1, 3]


def test_a_remote_read_is_checked(path, server):
    flip(path)
    url = server.put("m.safetensors", path.read_bytes())
    assert found(url) == {("changed", "z")}
    with pytest.raises(ChecksumError):
        inert.load(url)


@pytest.mark.parametrize("writer", [inert.save, stream, inert.numpy.save_file])
def test_stale_digests_are_not_carried_into_a_new_file(path, tmp_path, writer):
    writer({"a": np.ones(2)}, tmp_path / "new.safetensors", metadata=stored(path) | {"k": "v"})
    assert stored(tmp_path / "new.safetensors") == {"k": "v"}


def test_editing_metadata_keeps_the_digests_right(path, run):
    assert run("meta", path, "--set", "k=v")[0] == 0
    assert found(path) == set()


def test_a_shard_cannot_pass_by_losing_its_digests(write, tmp_path):
    write(weights(rows=4), tmp_path, max_shard_size=9000, checksums=True)
    (tmp_path / "config.json").touch()
    report = inert.verify(tmp_path)
    assert report.ok
    assert "'config.json'" in report.notes[0]
    edit_header(tmp_path / SHARD, lambda header: header.pop("__metadata__"))
    assert found(tmp_path) == {("unchecked", SHARD)}


def test_tensors_of_any_size_verify_wherever_the_reads_cut_them(tmp_path):
    rng = random.Random(0)
    sizes = [rng.choice([0, 1, 16 << 10, 100_001, 512 << 10, 700_000]) for _ in range(80)]
    tensors = {f"t{n:02}": np.frombuffer(rng.randbytes(size), "u1") for n, size in enumerate(sizes)}
    inert.save(tensors, path := tmp_path / "m.safetensors", checksums=True)
    assert found(path) == set()
    damaged = [name for name in rng.sample(sorted(tensors), 12) if tensors[name].size]
    for name in damaged:
        after = sum(sizes[int(name[1:]) + 1 :])
        flip(path, -after - rng.choice([1, tensors[name].size]))
    assert found(path) == {("changed", name) for name in damaged}


@pytest.mark.parametrize("output", ["out.safetensors", "out"])
def test_what_convert_writes_with_checksums_verifies(tmp_path, run, output):
    np.savez(source := tmp_path / "old.npz", a=TENSORS["a"], z=TENSORS["z"])
    shards = ["--max-shard-size", "24"] if output == "out" else []
    out = tmp_path / output
    assert run("convert", source, out, *shards)[0] == 0
    assert run("verify", out)[0] == 2
    assert run("convert", source, out, *shards, "--checksums", "--force")[0] == 0
    assert run("verify", out)[0] == 0
    flip(max(tmp_path.rglob("*.safetensors")))
    status, printed, _ = run("verify", out)
    assert status == 1
    assert "tensor 'z'" in printed
