"""One suite, on all six real frameworks."""

import gc
import inspect
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from frameworks.kits import CHOICE, EVERY, HERE, ISOLATED, kit_of, sample

import inert
from inert.errors import TensorError, UsageError
from inert.frameworks import registry
from inert.storage import memory

SHAPES = {"scalar": (), "empty": (0, 3), "small": (2, 3, 4), "large": (1100, 2000)}


@pytest.fixture(params=HERE)
def kit(request):
    kit = kit_of(request.param)
    with sys.modules["jax"].enable_x64(True) if kit.module == "flax" else nullcontext():
        yield kit


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def assert_same(kit, tensors, arrays):
    assert set(tensors) == set(arrays)
    for name, array in arrays.items():
        assert isinstance(tensors[name], kit.kind)
        got = kit.values(tensors[name])
        assert (got.dtype, got.shape) == (array.dtype, array.shape), name
        assert got.tobytes() == array.tobytes(), name


@pytest.mark.skipif(CHOICE in os.environ, reason="this is that process")
@pytest.mark.parametrize("module", ISOLATED)
def test_in_a_process_of_its_own(module):
    own = Path(__file__).with_name(f"only_{module}.py")
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "--tb=short",
            "-p",
            "no:cacheprovider",
            __file__,
            own,
        ],
        env={**os.environ, CHOICE: module},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-2000:]


@pytest.mark.parametrize("code", sorted(EVERY))
def test_each_dtype_on_every_path_or_refused_by_name(kit, code, path):
    arrays = {name: sample(code, shape) for name, shape in SHAPES.items()}
    inert.numpy.save_file(arrays, path)
    if code not in kit.dtypes:
        with pytest.raises(TensorError, match=rf"model.safetensors: tensor '\w+' is {code}.*raw"):
            kit.face.load_file(path)
        return
    content = path.read_bytes()
    assert kit.face.save({name: kit.make(a) for name, a in arrays.items()}) == content
    assert kit.face.save(kit.face.load(content)) == content
    assert_same(kit, kit.face.load_file(path), arrays)
    assert_same(kit, inert.load(path, kit.module), arrays)
    for backend in ("mmap", "pread"):
        assert_same(kit, dict(inert.open(path, kit.module, backend=backend)), arrays)


def test_the_reference_reads_and_writes_the_same(kit, path):
    arrays = {code: sample(code, (3, 5)) for code in ("F32", "F16", "I32", "I64", "U8", "BOOL")}
    tensors = {name: kit.make(array) for name, array in arrays.items()}
    kit.face.save_file(tensors, path, metadata={"format": "x"})
    assert_same(kit, tensors, arrays)  # the reference turns the caller's values into numpy's
    assert path.read_bytes() == kit.reference.save(tensors, metadata={"format": "x"})
    assert_same(kit, kit.reference.load_file(path), arrays)


@pytest.mark.parametrize("name", ["save", "save_file", "load", "load_file"])
def test_signatures_are_the_references(kit, name):
    def shape(module):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        return [(p.name, p.kind, p.default) for p in parameters]

    assert shape(kit.face) == shape(kit.reference)


def test_every_spelling_of_the_framework(kit, path):
    arrays = {"w": sample("F32", (4,))}
    inert.save(arrays, path)
    for spelling in kit.spellings:
        with inert.safe_open(path, framework=spelling) as file:
            assert_same(kit, {"w": file.get_tensor("w")}, arrays)


@pytest.mark.parametrize("code", ["F32", "BF16"])
def test_slices_equal_those_of_the_whole(kit, code, path):
    whole = sample(code, (6, 5, 4))
    inert.save({"w": whole}, path)
    s = np.s_
    for index in (
        2,
        -1,
        s[1:4],
        s[4:1],
        s[::-1],
        s[:, ::2],
        s[..., 1],
        s[None, 1],
        s[1, 2, 3],
        np.array([0, 2]) if kit.module == "tensorflow" else [0, 2],
    ):
        for backend in ("mmap", "pread"):
            got = inert.safe_open(path, kit.module, backend=backend).get_slice("w")[index]
            assert_same(kit, {"w": got}, {"w": np.asarray(whole[index])})
    rows = inert.open(path, kit.module).slice("w")[kit.make(np.array([3, 0], "i4"))]
    assert_same(kit, {"w": rows}, {"w": whole[[3, 0]]})


@pytest.mark.parametrize("code", ["F32", "BF16"])
def test_views_are_saved_as_their_values(kit, code):
    whole = sample(code, (1300, 1000))
    tensor = kit.make(whole)
    indexes = {"rows": np.s_[5:9], "steps": np.s_[::2, 1::3], "column": np.s_[:, 7]}
    if kit.module != "torch":
        indexes["backwards"] = np.s_[::-1, ::-2]
    views = {name: tensor[index] for name, index in indexes.items()}
    arrays = {name: whole[index] for name, index in indexes.items()}
    if kit.module != "tensorflow":
        views["transposed"], arrays["transposed"] = tensor.T, whole.T
    assert kit.face.save(views) == inert.numpy.save(arrays)


@pytest.mark.parametrize("padding", [0, 1, 4, 8])
def test_results_compute_at_any_offset_and_outlive_the_file(kit, padding, path):
    array = sample("F32", (700, 900))
    content = inert.numpy.save({"w": array})
    size = int.from_bytes(content[:8], "little")
    header = content[8 : 8 + size] + b" " * padding
    path.write_bytes(len(header).to_bytes(8, "little") + header + content[8 + size :])
    results = [kit.face.load_file(path)["w"], inert.open(path, kit.module, backend="mmap")["w"]]
    path.unlink()
    gc.collect()
    for tensor in results:
        assert_same(kit, {"w": tensor + tensor}, {"w": array + array})


def test_results_serve_another_thread(kit):
    arrays = {"w": sample("BF16", (5,))}
    with ThreadPoolExecutor(1) as pool:
        tensors = pool.submit(kit.face.load, inert.numpy.save(arrays)).result()
    assert_same(kit, tensors, arrays)


def test_no_copy_is_made_where_the_framework_allows(kit):
    carrier = memory.empty((1 << 20,), np.dtype("f4"), 4 << 20)
    adapter = registry.named(kit.module)
    tensor = adapter.wrap(carrier, "F32")
    address = kit.address(tensor)
    assert np.frombuffer(adapter.export(tensor).content, "u1").ctypes.data == address
    assert address == carrier.ctypes.data or kit.module == "mlx"


def test_shards_checksums_casts_and_mixed_frameworks(kit, tmp_path):
    arrays = {f"w{i}": sample("F32", (100, 100), i) for i in range(4)}
    mixed = {name: kit.make(a) if name < "w2" else a for name, a in arrays.items()}
    inert.save(mixed, tmp_path / "model", max_shard_size=50_000, checksums=True)
    halves = inert.open(tmp_path / "model", kit.module).load(dtype="bfloat16")
    assert_same(kit, halves, {name: a.astype("bfloat16") for name, a in arrays.items()})


def test_load_into_fills_or_refuses(kit, path):
    arrays = {"w": sample("F32", (3, 4))}
    inert.save(arrays, path)
    targets = {"w": kit.make(np.zeros((3, 4), "f4"))}
    if kit.module in ("numpy", "torch", "paddle"):
        inert.open(path).load_into(targets)
        assert_same(kit, targets, arrays)
    else:
        with pytest.raises(TensorError, match=r"'w': .* cannot be filled in place; use load"):
            inert.open(path).load_into(targets)


@pytest.mark.skipif("paddle" not in HERE, reason="runs in Paddle's own process")
@pytest.mark.parametrize("copied", [False, True])
def test_load_into_fills_a_paddle_layer(path, copied):
    kit = kit_of("paddle")
    layer = sys.modules["paddle"].nn.Linear(3, 4, bias_attr=False)
    if copied:
        layer.register_state_dict_hook(lambda state: {k: v.clone() for k, v in state.items()})
    inert.save(arrays := {"weight": sample("F32", (3, 4))}, path)
    inert.open(path).load_into(layer)
    assert_same(kit, {"weight": layer.weight}, arrays)


def test_arrays_in_an_index_follow_the_framework(kit, path):
    inert.save({"w": np.arange(24, dtype="f4").reshape(2, 3, 4)}, path)
    checkpoint, rows = inert.open(path, kit.module), kit.make(np.array([1, 0], "i4"))
    refused = {"tensorflow": [0, 1], "paddle": (None, rows)}
    if kit.module in refused:
        with pytest.raises(IndexError, match=r"TensorFlow|Paddle"):
            checkpoint.slice("w")[refused[kit.module]]
    s = np.s_
    for index in () if kit.module == "tensorflow" else (s[0, :, rows], s[:, rows, ..., rows]):
        expected = kit.values(checkpoint["w"][index])
        assert_same(kit, {"w": checkpoint.slice("w")[index]}, {"w": expected})


def test_a_wrong_device_is_refused_at_once(kit, path):
    inert.save({"w": np.ones(1)}, path)
    with pytest.raises(UsageError, match="toaster"):
        inert.safe_open(path, kit.module, device="toaster")
