import io
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import torch
from support import W, assert_same

import inert
from inert.errors import TensorError

GRID = np.arange(24).reshape(2, 3, 4)
ARRAYS = {
    "fortran": np.asfortranarray(GRID),
    "reversed": np.arange(20)[:4][::-1],
    "big-endian": GRID.astype(">f4"),
    "broadcast": np.broadcast_to(np.arange(3), (4, 3)),
    "strided bfloat16": GRID.astype(ml_dtypes.bfloat16).T,
    "scalar": np.float32(3),
    "matrix": GRID[0].view(np.matrix).T,
    "large": np.arange(3_000_000).reshape(3, 1000, 1000).transpose(2, 0, 1),
}
TORCH = {
    "conjugate": lambda: torch.tensor([1 + 2j]).conj(),
    "negative": lambda: torch.tensor([1 + 2j]).conj().imag,
    "transposed": lambda: torch.tensor(GRID).transpose(0, 2),
    "channels last": lambda: torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
    "expanded": lambda: torch.arange(3).expand(2, 3),
    "offset": lambda: torch.arange(9)[4:],
    "parameter": lambda: torch.nn.Parameter(torch.randn(3, 2).bfloat16().T),
    "strided fp8": lambda: torch.randn(3, 2).to(torch.float8_e5m2).T,
    "large": lambda: torch.randn(1500, 1000).T,
}


def freed():
    tensor = torch.ones(8)[2:]
    tensor.untyped_storage().resize_(0)
    return tensor


UNSTORABLE = {
    "complex128": lambda: torch.zeros(1, dtype=torch.complex128),
    "qint8": lambda: torch.quantize_per_tensor(torch.ones(1), 1.0, 0, torch.qint8),
    "sparse": lambda: torch.ones(1).to_sparse(),
    "meta": lambda: torch.ones(1, device="meta"),
    "nested": lambda: torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]),
    "freed": freed,
    "initialised": lambda: torch.nn.LazyLinear(1).weight,
    "object": lambda: np.array([None]),
    "float4": lambda: np.zeros(2, ml_dtypes.float4_e2m1fn),
    "mask": lambda: np.ma.array([1, 2], mask=[0, 1]),
    "list": lambda: [1, 2],
    "needs 8 bytes": lambda: inert.RawTensor("F32", (2,), b"123"),
}


@pytest.mark.parametrize("array", ARRAYS.values(), ids=ARRAYS)
def test_numpy_saves_logical_values(array, path):
    inert.save({"x": array}, path)
    assert inert.numpy.save({"x": array}) == path.read_bytes()
    loaded = inert.load(path)["x"]
    assert np.array_equal(loaded, array) and loaded.dtype.name == array.dtype.name


@pytest.mark.parametrize("make", TORCH.values(), ids=TORCH)
def test_torch_saves_logical_values(make):
    tensor = make()
    loaded = inert.torch.load(inert.torch.save({"x": tensor}))["x"]
    assert loaded.dtype == tensor.dtype and loaded.tolist() == tensor.tolist()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("why", UNSTORABLE)
def test_what_cannot_be_stored_is_refused_by_name(why, path):
    path.write_bytes(b"old")
    with pytest.raises(TensorError, match=f"'bad': .*{why}"):
        inert.save({"a": W, "bad": UNSTORABLE[why]()}, path)
    assert path.read_bytes() == b"old" and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("tensors", "metadata", "words"),
    [
        ({"__metadata__": W}, None, "reserves"),
        ({1: W}, None, "must be text"),
        ({"\ud800": W}, None, "Unicode"),
        ({}, {"epoch": 3}, "'epoch' must be text"),
        ({}, {"vast": "x" * 100_000_000}, "limit"),
        ([W], None, "expected a dict"),
    ],
    ids=range(6),
)
def test_wrong_names_and_metadata(tensors, metadata, words, path):
    with pytest.raises(inert.SafetensorError, match=words):
        inert.save(tensors, path, metadata)
    assert not path.exists()


def test_frameworks_mix_and_one_tensor_can_have_two_names():
    tensor, file = torch.tensor(W), io.BytesIO()
    inert.save({"a": tensor, np.str_("b"): tensor, "c": W}, file)
    assert_same(inert.load(file), dict.fromkeys("abc", W))


def test_metadata_is_sorted_and_may_be_empty():
    assert inert.numpy.save({}, {"a": "1", "b": "2"}) == inert.numpy.save({}, {"b": "2", "a": "1"})
    assert inert.load(inert.numpy.save({}, {})) == {}


def test_saving_leaves_a_tensor_resizable():
    tensor = torch.ones(2)
    inert.torch.save({"x": tensor})
    assert tensor.resize_(1000).numel() == 1000


def test_a_strided_array_is_not_copied_whole(path):
    array = np.broadcast_to(np.arange(5000.0), (4000, 5000))
    tracemalloc.start()
    inert.save({"x": array}, path, durable=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6 < 160e6 < path.stat().st_size


def test_a_tensor_inside_vmap_is_refused_by_name():
    with pytest.raises(TensorError, match=r"'x': .* outside vmap"):
        torch.vmap(lambda row: inert.torch.save({"x": row}))(torch.ones(2, 2))
