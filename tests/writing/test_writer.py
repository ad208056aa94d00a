import io

import numpy as np
import pytest
import safetensors.numpy
from support import W, assert_same, linux_only, process_counter, run_python

import inert
from inert.writer import spool, streamed_file

rng = np.random.default_rng(0)
TENSORS = {
    f"t{i}": rng.integers(0, 99, size).astype(dtype)
    for i, (size, dtype) in enumerate(
        [(3, "u1"), (700_000, "f8"), (5, "f2"), (0, "f4"), (1001, "f4"), (900_000, "i8"), (7, "c8")]
    )
}


def write(dest, tensors=TENSORS, **options):
    with inert.Writer(dest, {"k": "v"}, **options) as writer:
        for name, array in tensors.items():
            scratch = array.copy()
            writer.add(name, scratch)
            scratch[...] = 0


def assert_aligned(source):
    for file in inert.open(source).files():
        for name, entry in file.entries.items():
            assert (file.start + entry.data_offsets[0]) % TENSORS[name].itemsize == 0


@pytest.mark.parametrize("checksums", [False, True])
@pytest.mark.parametrize("memory", [0, 1 << 30])
def test_files_are_valid_and_aligned(path, checksums, memory, platform, monkeypatch):
    monkeypatch.setattr(spool, "_MEMORY_BYTES", memory)
    file = io.BytesIO()
    for dest in (path, file):
        write(dest, checksums=checksums)
        assert_same(inert.load(dest), TENSORS)
        assert_aligned(dest)
        assert (inert.open(dest).files()[0].digests is not None) == checksums
    assert_same(safetensors.numpy.load_file(path), TENSORS)
    assert inert.open(path).metadata == {"k": "v"}


def test_a_small_file_has_no_padding(path):
    write(path, {"w": W})
    assert path.read_bytes() == safetensors.numpy.save({"w": W}, {"k": "v"})


def test_shards(tmp_path):
    write(tmp_path, max_shard_size="6MB", checksums=True)
    assert len(inert.open(tmp_path).files()) == 3
    assert_same(inert.load(tmp_path), TENSORS)
    assert_aligned(tmp_path)


def test_a_header_that_outgrows_its_room(path, monkeypatch):
    monkeypatch.setattr(streamed_file, "_HEADER_ROOM", 64)
    write(path, checksums=True)
    assert_same(inert.load(path), TENSORS)
    assert list(path.parent.iterdir()) == [path]


@linux_only
def test_each_byte_is_written_once(path):
    before = process_counter("io", "wchar")
    write(path)
    assert process_counter("io", "wchar") - before == path.stat().st_size


@linux_only
def test_memory_stays_near_one_tensor(path):
    code = """
import sys, numpy as np, inert
with inert.Writer(sys.argv[1], durable=False) as writer:
    for i in range(40):
        writer.add(str(i), np.ones(10_000_000 + i % 2, "u1"))
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    assert int(run_python(code, path)) < 110_000 < path.stat().st_size // 3000


def test_an_exception_publishes_nothing(path, platform):
    path.write_bytes(b"old")
    with pytest.raises(ZeroDivisionError), inert.Writer(path) as writer:
        writer.add("big", TENSORS["t1"])
        raise ZeroDivisionError
    assert path.read_bytes() == b"old" and list(path.parent.iterdir()) == [path]


def test_a_refused_tensor_leaves_the_writer_usable(path):
    with inert.Writer(path) as writer:
        writer.add("w", W)
        for name, tensor in (("w", W), ("list", [1])):
            with pytest.raises(inert.SafetensorError, match=repr(name)):
                writer.add(name, tensor)
    assert list(inert.load(path)) == ["w"]
    with pytest.raises(inert.SafetensorError, match="closed"):
        writer.add("late", W)


def test_a_swallowed_write_failure_still_publishes_nothing(path, tmp_path):
    inert.save(TENSORS, source := tmp_path / "source")
    lazy = inert.open(source).lazy()["t1"]
    source.write_bytes(b"")
    with pytest.raises(inert.SafetensorError, match="failed"), inert.Writer(path) as writer:  # noqa: SIM117
        with pytest.raises(inert.SafetensorError, match="changed"):
            writer.add("t", lazy)
    assert not path.exists()


def test_changing_folder_does_not_move_the_destination(tmp_path, monkeypatch):
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path)
    with inert.Writer("out", max_shard_size=8) as writer:
        writer.add("a", W)
        monkeypatch.chdir("other")
        writer.add("b", W)
    assert list(inert.load(tmp_path / "out")) == ["a", "b"]
