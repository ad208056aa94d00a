import errno
import os
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import W, assert_same, linux_only, posix_only, windows_only

import inert
from inert.storage.local.file import LocalFile
from inert.storage.system import descriptors, directory, host

NEW = {"w": W}
DATA = inert.numpy.save(NEW)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def syncs(monkeypatch):
    """Record whether each sync was of a file or a folder."""
    calls = []
    kinds = {stat.S_IFDIR: "folder", stat.S_IFREG: "file"}
    monkeypatch.setattr(
        descriptors, "sync_file", lambda fd: calls.append(kinds[stat.S_IFMT(os.fstat(fd).st_mode)])
    )
    return calls


def test_new_and_replacing_saves_leave_one_file(path, platform):
    for value in range(2):
        tensors = {f"t{i}": np.full(3, value) for i in range(1500)} | {"big": np.ones(5 << 20)}
        inert.save(tensors, path, durable=False)
        assert_same(inert.load(path), tensors)
        assert list(path.parent.iterdir()) == [path]


def test_partial_reads_and_writes_are_resumed(path, monkeypatch):
    monkeypatch.setattr(
        descriptors,
        "write_some",
        lambda fd, b: os.write(fd, bytes(b[0].data if hasattr(b[0], "data") else b[0])[:5]),
    )
    read_at = descriptors.read_at
    monkeypatch.setattr(
        descriptors, "read_at", lambda fd, b, at: read_at(fd, [memoryview(b[0]).cast("B")[:3]], at)
    )
    inert.save({"a": W, "b": W}, path)
    assert_same(inert.load(path), {"a": W, "b": W})


@posix_only
@pytest.mark.parametrize("linux", [True, False])
def test_umask_and_the_old_mode_are_honoured(path, linux, monkeypatch):
    monkeypatch.setattr(host, "LINUX", linux and host.LINUX)
    before = os.umask(0o022)
    try:
        inert.numpy.save_file(NEW, path)
        assert mode(path) == 0o644
        for old in (0o600, 0o664, 0o400):
            path.chmod(old)
            with inert.Writer(path):
                assert {mode(file) for file in path.parent.iterdir()} == {old}
            assert mode(path) == old
    finally:
        os.umask(before)


@posix_only
def test_what_is_synced(path, syncs):
    inert.numpy.save_file(NEW, path)
    assert syncs == []
    inert.numpy.save_file(NEW, path)
    assert syncs == ["file"]
    inert.save(NEW, path.with_name("other"))
    assert syncs == ["file", "file", "folder"]


@posix_only
def test_a_link_is_replaced_and_its_target_is_not(path):
    blob = path.with_name("blob")
    blob.write_bytes(b"shared")
    path.symlink_to(blob)
    inert.save(NEW, path)
    assert (path.is_symlink(), path.read_bytes(), blob.read_bytes()) == (False, DATA, b"shared")


@posix_only
def test_a_pipe_is_written_straight_through(path):
    os.mkfifo(path)
    with ThreadPoolExecutor() as pool:
        received = pool.submit(path.read_bytes)
        inert.save(NEW, path)
        assert received.result() == DATA and path.is_fifo()
    with pytest.raises(OSError, match="Not a regular file"):
        inert.open(path)


@posix_only
def test_stdout_is_written_even_when_it_is_a_file(path):
    code = "import inert, numpy; inert.save({'w': numpy.array([1.5, -2], 'f4')}, '/dev/stdout')"
    path.write_bytes(b"log")
    with path.open("ab") as file:
        subprocess.run([sys.executable, "-c", code], stdout=file, check=True)
    assert path.read_bytes() == b"log" + DATA


@linux_only
def test_a_full_device_is_an_os_error():
    with pytest.raises(OSError) as caught:
        inert.save(NEW, "/dev/full")
    assert caught.value.errno == errno.ENOSPC


def test_a_file_system_with_no_extras_takes_a_save(path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOTSUP, "not supported")

    for name in ("ftruncate", "posix_fallocate", "fsync", "fchmod", "fchown", "link"):
        monkeypatch.setattr(os, name, unsupported, raising=False)
    monkeypatch.setattr(directory, "create_unnamed", lambda *_: None)
    for _ in range(2):
        inert.save(NEW, path)
    assert path.read_bytes() == DATA


def test_a_failed_write_names_the_destination(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nowhere\W+x'"):
        inert.save(NEW, tmp_path / "nowhere" / "x")


@windows_only
@pytest.mark.parametrize("limit", [None, 8])
def test_a_file_that_cannot_be_removed_stops_a_save_before_any_change(tmp_path, limit):
    inert.save({"a": W, "b": W}, tmp_path, max_shard_size=limit)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    last = max(tmp_path.glob("*.safetensors"))
    dest = tmp_path if limit else last
    with last.open("rb"), pytest.raises(PermissionError, match=f"in use.*{last.name}"):
        inert.save(NEW, dest)
    last.chmod(stat.S_IREAD)
    with pytest.raises(PermissionError, match=f"read-only.*{last.name}"):
        inert.save(NEW, dest)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@windows_only
def test_a_save_outwaits_a_brief_reader(path, monkeypatch):
    path.write_bytes(b"old")
    with path.open("rb") as reader:
        monkeypatch.setattr(directory.time, "sleep", lambda _: reader.close())
        inert.save(NEW, path)
    assert path.read_bytes() == DATA


def test_threads_share_a_descriptor_that_cannot_be_reopened(path, platform):
    """As a download has, once it is in a temporary file."""
    words = np.arange(1 << 16, dtype="<u4")
    path.write_bytes(words)
    source = LocalFile("download", fd=os.open(path, os.O_RDONLY | descriptors.BINARY))
    start = threading.Barrier(8)

    def read_all(step):
        start.wait()
        return b"".join(source.read(at, step) for at in range(0, words.nbytes, step))

    with ThreadPoolExecutor(8) as pool:
        assert all(data == words.tobytes() for data in pool.map(read_all, range(500, 508)))


def test_a_mapped_file_can_be_saved_over_itself(path):
    inert.save(NEW, path)
    tensors = inert.torch.load_file(path)
    inert.torch.save_file({"v": tensors["w"], "w": tensors["w"] * 2}, path)
    assert tensors["w"].tolist() == inert.load(path)["v"].tolist() == W.tolist()
