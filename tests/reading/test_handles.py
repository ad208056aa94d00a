import gzip
import io
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import (
    W,
    assert_same,
    build,
    entry,
    linux_only,
    open_descriptors,
    posix_only,
    process_counter,
    run_python,
)

import inert
from inert.errors import FileChangedError
from inert.format.dtypes import DTYPES
from inert.storage.system import paging

TENSORS = {
    "big": np.arange(3_000_000, dtype="f4").reshape(1000, -1),
    "small": np.arange(5, dtype="i2"),
    "empty": np.zeros((0, 3)),
    "scalar": np.array(True),
}
BACKENDS = pytest.mark.parametrize("backend", [None, "mmap", "pread"])


@pytest.fixture
def saved(path):
    inert.save(TENSORS, path, {"step": "7"}, durable=False)
    return path


def is_mapped(address, path):
    with open("/proc/self/maps") as maps:
        ranges = [line.split()[0].split("-") for line in maps if str(path) in line]
    return any(int(low, 16) <= address < int(high, 16) for low, high in ranges)


@BACKENDS
def test_every_kind_of_source_gives_the_same_tensors(saved, backend, platform):
    data = saved.read_bytes()
    with saved.open("rb") as file, gzip.open(io.BytesIO(gzip.compress(data, 1))) as packed:
        buffers = data, bytearray(data), memoryview(data), np.frombuffer(data, "u1")
        for source in (saved, str(saved), saved.parent, file, packed, io.BytesIO(data), *buffers):
            with inert.open(source, backend=backend) as checkpoint:
                assert checkpoint.metadata == {"step": "7"}
                assert_same(dict(checkpoint), TENSORS)
                assert_same(checkpoint.load(), TENSORS)
        assert not file.closed


def test_the_handle_is_a_hashable_mapping_that_closes(saved):
    with inert.open(saved) as checkpoint:
        assert len(checkpoint) == 4 and "big" in checkpoint and checkpoint.get("no") is None
        assert checkpoint.info("big") == ("F32", (1000, 3000), 12_000_000, str(saved))
        assert {checkpoint: 1}[checkpoint] == 1
        with pytest.raises(KeyError, match=r"model\.safetensors.*'no'") as caught:
            checkpoint["no"]
        assert isinstance(caught.value, inert.SafetensorError)
        part = checkpoint.slice("small")
    if os.name == "posix":  # Windows keeps no file open, as that would lock it
        saved.unlink()
    assert part[1:3].tolist() == [1, 2]
    with pytest.raises(inert.SafetensorError, match="closed"):
        checkpoint["small"]


@BACKENDS
@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_results_are_writable_and_independent(saved, backend, framework):
    before = saved.read_bytes()
    for source in (saved, buffer := bytearray(before)):
        checkpoint = inert.open(source, framework, backend=backend)
        for name in ("big", "small"):
            part = checkpoint.slice(name)
            reads = [
                checkpoint[name],
                checkpoint[name],
                part[...],
                part[:],
                checkpoint.load()[name],
            ]
            reads += [part[:999], part[::1], part[None][0]]
            for read in reads:
                assert np.array_equal(np.asarray(read), TENSORS[name][: len(read)])
                read[...] = -1
            checkpoint.raw(name).data[0] = 255
    assert saved.read_bytes() == buffer == before


@BACKENDS
@pytest.mark.parametrize("padding", range(8))
def test_tensors_are_aligned_with_storage_of_their_own(path, backend, padding):
    header = {
        "u": entry("U8", [3], [0, 3]),
        "w": entry("F64", [1], [3, 11]),
        "h": entry("BF16", [2, 2], [11, 19]),
    }
    path.write_bytes(build(build(header, b"")[8:] + b" " * padding, bytes(range(19))))
    checkpoint = inert.open(path, "torch", backend=backend)
    for tensor in (*checkpoint.values(), *checkpoint.load().values(), checkpoint.slice("h")[1]):
        assert tensor.data_ptr() % tensor.element_size() == 0
        assert tensor.untyped_storage().nbytes() == tensor.nbytes


@linux_only
def test_what_is_mapped_and_what_is_owned(saved, monkeypatch):
    def mapped(tensor):
        return is_mapped(np.asarray(tensor).ctypes.data, saved)

    assert mapped(inert.open(saved)["big"]) and mapped(inert.load(saved, backend="mmap")["big"])
    assert mapped(inert.torch.load_file(saved)["big"])
    assert not mapped(inert.load(saved)["big"]) and not mapped(inert.numpy.load_file(saved)["big"])
    assert not mapped(inert.torch.load_file(saved, backend="pread")["big"])
    monkeypatch.setattr(paging, "faults_are_fast", lambda fd: False)
    assert not mapped(inert.open(saved)["big"]) and mapped(inert.open(saved, backend="mmap")["big"])
    monkeypatch.setattr(paging, "map_file", lambda *a, **k: None)
    assert_same(inert.load(saved, backend="mmap"), TENSORS)


@linux_only
def test_results_hold_no_descriptor_and_handles_hold_few(saved):
    before = open_descriptors()
    with inert.open(saved) as checkpoint:
        results = dict(checkpoint)
    assert open_descriptors() <= before
    handles = [inert.open(saved) for _ in range(2000)]
    assert open_descriptors() <= before + 1024
    assert handles[-1]["small"].tolist() == results["small"].tolist()


@linux_only
def test_an_owned_load_costs_its_size_and_dropping_a_tensor_frees_it(path):
    inert.save({f"t{i}": np.ones(1_100_000, "f8") for i in range(20)}, path, durable=False)
    before = process_counter("status", "RssAnon")
    tensors = inert.load(path)
    loaded = process_counter("status", "RssAnon")
    assert (loaded - before) * 1024 < 1.05 * path.stat().st_size
    kept = tensors["t7"][5:]
    del tensors
    assert (loaded - process_counter("status", "RssAnon")) * 1024 > 18 * 8_800_000
    assert kept.min() == kept.max() == 1


@linux_only
def test_a_file_larger_than_memory_is_listed_and_read(path):
    size = 1 << 40
    header = build({"w": entry(), "vast": entry("U8", [size], [8, 8 + size])})
    path.write_bytes(header)
    os.truncate(path, len(header) + size)
    for backend in (None, "pread"):
        checkpoint = inert.open(path, backend=backend)
        assert checkpoint["w"].tolist() == W.tolist()
        assert checkpoint.slice("vast")[:: size // 4].tolist() == [0] * 4


def test_a_handle_reads_one_version(saved):
    checkpoint = inert.open(saved, backend="pread")
    frozen = pickle.dumps(checkpoint)
    assert_same(pickle.loads(frozen).load(), TENSORS)
    with saved.open("r+b") as file:
        file.truncate(100)
    for handle in (checkpoint, pickle.loads(frozen)):
        with pytest.raises(FileChangedError, match=r"model\.safetensors"):
            handle["big"]


@posix_only
def test_an_open_handle_outlasts_a_replacing_save(saved):
    checkpoint = inert.open(saved)
    frozen = pickle.dumps(checkpoint)
    inert.save(
        {name: np.zeros_like(array) for name, array in TENSORS.items()}, saved, {"step": "8"}
    )
    assert_same(checkpoint.load(), TENSORS)
    with pytest.raises(FileChangedError):
        pickle.loads(frozen)["small"]


@BACKENDS
def test_sixteen_threads_share_a_handle(saved, backend, platform):
    checkpoint = inert.open(saved, backend=backend)

    def work(row):
        small = checkpoint["small"]
        small += row
        return small[0] == row and np.array_equal(
            checkpoint.slice("big")[row, ::7], TENSORS["big"][row, ::7]
        )

    with ThreadPoolExecutor(16) as pool:
        assert all(pool.map(work, range(1000)))


@posix_only
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_dataloader_workers_share_a_handle(path, tmp_path, start):
    inert.save({f"{i}": np.full(9, i) for i in range(64)}, path)
    script = tmp_path / "train.py"
    script.write_text(
        "import sys, inert, torch\n"
        "if __name__ == '__main__':\n"
        "    data = inert.open(sys.argv[1], 'torch')\n"
        "    data['0'].fill_(99)\n"
        "    options = dict(num_workers=2, multiprocessing_context=sys.argv[2])\n"
        "    loader = torch.utils.data.DataLoader(data, 8, sampler=list(data), **options)\n"
        "    print(sum(int(batch.sum()) for batch in loader))\n"
    )
    code = "import runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
    assert int(run_python(code, script, path, start)) == 9 * sum(range(64))


@pytest.mark.parametrize("code", DTYPES)
def test_every_dtype_can_be_listed_and_copied_raw(code, path):
    raw = inert.RawTensor(code, (2, 4), bytes([1]) * DTYPES[code].bits)
    inert.save({"x": raw}, path)
    for framework, lacks in (("numpy", DTYPES[code].packed), ("torch", code.startswith("F6_"))):
        checkpoint = inert.open(path, framework)
        assert checkpoint.raw("x") == raw
        if lacks:
            for read in (
                checkpoint.load,
                lambda c=checkpoint: c["x"],
                lambda c=checkpoint: c.slice("x")[0],
            ):
                with pytest.raises(inert.SafetensorError, match=f"'x' is {code}.*{framework}"):
                    read()
        else:
            assert str(checkpoint["x"].dtype).endswith(DTYPES[code].name)
            assert inert.numpy.save(checkpoint.load()) == path.read_bytes()


@pytest.mark.parametrize("device", [torch.device("cpu"), "cpu:0", "meta", torch.device("meta")])
def test_any_torch_device(saved, device):
    checkpoint = inert.open(saved, "torch", device)
    for tensor in (checkpoint["big"], checkpoint.load()["big"], checkpoint.slice("big")[::1]):
        assert (tensor.device.type, tensor.shape) == (torch.device(device).type, (1000, 3000))


@pytest.mark.parametrize(
    "options",
    [{"framework": "x"}, {"backend": "x"}, {"device": "cuda"}, {"framework": "pt", "device": "x"}],
)
def test_wrong_options_are_refused_at_once(saved, options):
    with pytest.raises(inert.SafetensorError, match=r"'x'|cuda"):
        inert.open(saved, **options)


def test_wrong_sources_are_named(saved, tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        inert.open(tmp_path / "nowhere")
    with pytest.raises(TypeError, match="int"):
        inert.open(3)
    with saved.open() as text, pytest.raises(inert.SafetensorError, match="'rb'"):
        inert.open(text)


@posix_only
def test_an_unreadable_file_is_a_permission_error(saved):
    code = """
import os, sys, inert
inert.safe_open
os.chdir(sys.argv[1])
os.chmod(".", 0o755), os.chmod("model.safetensors", 0)
os.geteuid() or os.seteuid(65534)
try: inert.safe_open("model.safetensors", "np")
except OSError as error: print(type(error).__name__)
"""
    assert run_python(code, saved.parent) == "PermissionError\n"


def test_listing_imports_no_framework(saved):
    code = "import sys, inert; inert.open(sys.argv[1]).info('big'); print('numpy' in sys.modules)"
    assert run_python(code, saved) == "False\n"


@linux_only
def test_opening_and_closing_leaks_nothing(saved):
    code = """
import os, sys, inert
def usage():
    memory = int(open("/proc/self/status").read().split("VmRSS:")[1].split()[0])
    return memory // 1024, len(os.listdir("/proc/self/fd")), len(list(open("/proc/self/maps")))
for count in (1000, 100_000):
    for _ in range(count):
        with inert.open(sys.argv[1]) as checkpoint:
            checkpoint["small"]
    print(*usage())
"""
    before, after = (map(int, line.split()) for line in run_python(code, saved).splitlines())
    assert max(b - a for a, b in zip(before, after, strict=True)) <= 1


def test_a_file_object_that_forks_could_share_is_refused_in_one(saved, monkeypatch):
    with gzip.open(io.BytesIO(gzip.compress(saved.read_bytes(), 1))) as file:
        checkpoint = inert.open(file)
        monkeypatch.setattr(os, "getpid", lambda: -1)
        with pytest.raises(inert.SafetensorError, match="forks"):
            checkpoint["small"]


def test_empty_torch_tensors_are_ordinary_and_raw_ones_pickle(saved):
    for tensor in (inert.load(saved, "torch")["empty"], inert.open(saved, "torch")["empty"]):
        assert tensor.stride() == (3, 1) and tensor.resize_(5).numel() == 5
    raw = inert.open(saved).raw("small")
    assert pickle.loads(pickle.dumps(raw)) == raw
