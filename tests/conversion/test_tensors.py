"""Every kind of tensor comes out with the values that torch gives it."""

import random
import zipfile

import numpy as np
import pytest
import torch
from conversion.forms import Call, assert_same, converted, left_out, legacy, rezipped, saved
from torch.testing._internal.two_tensor import TwoTensor

from inert.errors import FormatError, TensorError
from inert.format.dtypes import BY_NAME
from inert.jobs.containers import strided
from inert.storage.local.file import LocalFile

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


class Tagged(torch.Tensor):
    pass


def deflated(value):
    return rezipped(saved(value), method=zipfile.ZIP_DEFLATED)


def test_every_storable_dtype(tmp_path):
    generator = torch.Generator().manual_seed(0)
    state = {}
    for name in BY_NAME.keys() & dir(torch):
        data = torch.randint(2 if name == "bool" else 256, (6, 48), generator=generator).byte()
        state[name] = data.view(getattr(torch, name))
        state[f"{name} view"] = state[name][1::2, 2:]
    assert len(state) == 40
    assert_same(converted(tmp_path, saved(state))[0], state)


@pytest.mark.parametrize(("save", "mappable"), [(saved, True), (legacy, False), (deflated, False)])
@pytest.mark.parametrize(("block", "window"), [(1 << 20, 1 << 20), (256, 64), (4096, 16)])
def test_random_views(tmp_path, monkeypatch, save, mappable, block, window):
    if not mappable:  # as on Windows or NFS
        monkeypatch.setattr(LocalFile, "peek", lambda self: None)
    monkeypatch.setattr(strided, "_BLOCK_BYTES", block)
    monkeypatch.setattr(strided, "_WINDOW_BYTES", window)
    rng, base = random.Random(block), torch.arange(200_000, dtype=torch.int32)
    state = {}
    for n in range(120):
        shape = rng.choices([0, 1, 2, 3, 7], [1, 5, 5, 5, 5], k=rng.randrange(5))
        strides = rng.choices([0, 1, 2, 7, 21, 1500, 8000], k=len(shape))
        state[str(n)] = base.as_strided(shape, strides, rng.randrange(100))
    state["turned"] = base.view(400, 500).t()[: block // 16]
    state["other storage"] = (-base)[5::900]
    assert_same(converted(tmp_path, save(state))[0], state)


@pytest.mark.parametrize("save", [saved, legacy, deflated])
def test_columns_do_not_each_read_their_storage(tmp_path, monkeypatch, save):
    matrix = torch.rand(2000, 100)
    state = {str(n): matrix[:, n] for n in range(100)}
    sizes, read_run = [], LocalFile.read_run
    monkeypatch.setattr(LocalFile, "read_run", lambda *a: sizes.append(a[3]) or read_run(*a))
    assert_same(converted(tmp_path, save(state))[0], state)
    if save is not legacy or LocalFile(str(tmp_path / "source")).peek():
        assert sum(sizes) < 2 * matrix.nbytes


def test_lazy_bits(tmp_path):
    z = torch.randn(3, 4, dtype=torch.complex64)
    state = {
        "conj": z.conj(),
        "turned": z.mH,
        "both": z.conj()._neg_view(),
        "neg": torch.view_as_real(z.clone())._neg_view(),
        "bf16": torch.randn(4).bfloat16()._neg_view(),
        "int": torch.arange(3)._neg_view(),
    }
    assert_same(converted(tmp_path, saved(state))[0], state)


def test_parameters_subclasses_and_ties(tmp_path):
    noted, tied = torch.nn.Parameter(torch.rand(2)), torch.rand(3)
    noted.mask = torch.ones(2)
    state = {
        "parameter": torch.nn.Parameter(torch.rand(2)),
        "noted": noted,
        "buffer": torch.nn.Buffer(torch.rand(2)),
        "subclass": torch.rand(2).as_subclass(Tagged),
        "both": torch.nn.Parameter(torch.rand(2).as_subclass(Tagged)),
        "tied 1": tied,
        "tied 2": tied,
    }
    tensors, report = converted(tmp_path, saved(state))
    assert_same(tensors, state)
    assert left_out(report) == {"attribute": ["noted.mask"]}
    assert report.foreign_imports == [f"{__name__}.Tagged"]


def test_rebuild_functions_of_other_versions_and_devices(tmp_path):
    t, utils = torch.rand(2, 3), torch._utils
    geometry = (t._typed_storage(), 1, (2, 2), (3, 1))
    state = {
        "first": Call(utils._rebuild_tensor, *geometry),
        "typed": Call(
            torch._tensor._rebuild_from_type, utils._rebuild_tensor, Tagged, geometry, {}
        ),
        "constructed": Call(torch.nn.Parameter, t),
        "set": Call(torch.FloatTensor, state=geometry),
        "cpu": Call(utils._rebuild_device_tensor_from_cpu_tensor, t, torch.half, "cpu", False),
        "numpy": Call(
            utils._rebuild_device_tensor_from_numpy, t.numpy(), torch.bfloat16, "cpu", False
        ),
    }
    tensors, _ = converted(tmp_path, saved(state))
    assert_same(tensors, torch.load(tmp_path / "source", weights_only=False))


def test_a_bare_storage(tmp_path):
    tensors, _ = converted(tmp_path, saved({"s": torch.arange(3.0)._typed_storage()}))
    assert_same(tensors, {"s": torch.arange(3.0)})
    with pytest.raises(TensorError, match="complex128"):
        converted(tmp_path, saved(torch.ones(1, dtype=torch.complex128)._typed_storage()))


def test_sparse_tensors_become_dense(tmp_path):
    dense = torch.arange(1.0, 25).reshape(4, 6) * (torch.arange(24).reshape(4, 6) % 5 == 0)
    batch, hybrid = torch.stack([dense, dense.flip(0)]), torch.stack([dense, dense * 2], -1)
    state = {
        "coo": dense.to_sparse(),
        "hybrid coo": hybrid.to_sparse(2),
        "repeats": torch.sparse_coo_tensor([[1, 1, 0]], [1.0, 2.0, 4.0], (3,)),
        "nothing": torch.zeros(2, 2).to_sparse(),
        "nothing csr": torch.zeros(2, 2).to_sparse_csr(),
        "scalar": torch.tensor(3.0).to_sparse(),
        "bool": dense.bool().to_sparse(),
        "bf16": dense.bfloat16().to_sparse(),
        "blocks": torch.sparse_coo_tensor([[0, 1999], [5, 999]], [1, 2], (2000, 1000)),
        "csr": dense.to_sparse_csr(),
        "csc": dense.to_sparse_csc(),
        "bsr": dense.to_sparse_bsr((2, 3)),
        "bsc": dense.to_sparse_bsc((2, 3)),
        "batched": batch.to_sparse_csc(),
        "batched bsr": batch.to_sparse_bsr((2, 2)),
        "hybrid bsc": hybrid.to_sparse_bsc((2, 3), dense_dim=1),
    }
    assert_same(converted(tmp_path, saved(state))[0], {k: v.to_dense() for k, v in state.items()})


@pytest.mark.parametrize("index", [3, -1])
def test_a_sparse_index_outside_the_shape(tmp_path, index):
    parts = (torch.tensor([[index]]), torch.ones(1), (3,))
    data = saved({"s": Call(torch._utils._rebuild_sparse_tensor, torch.sparse_coo, parts)})
    with pytest.raises(FormatError, match=r"source: 's': .* outside its shape"):
        converted(tmp_path, data)
    assert not (tmp_path / "out.safetensors").exists()


@pytest.mark.parametrize("dtype", ["qint8", "quint8", "qint32", "quint4x2", "quint2x4"])
def test_quantized_tensors_give_integers_scale_and_zero_point(tmp_path, dtype):
    q = torch.quantize_per_tensor(torch.rand(3, 5), 0.25, 1, getattr(torch, dtype))
    tensors, _ = converted(tmp_path, saved({"q": q}), dtype="f16")
    assert tensors["q.scale"].dtype == torch.float64
    values = (tensors["q"].int() - tensors["q.zero_point"]) * tensors["q.scale"]
    assert torch.equal(values.float(), q.dequantize())


def test_quantized_by_channel(tmp_path):
    q = torch.quantize_per_channel(torch.rand(2, 3), torch.rand(3), torch.arange(3), 1, torch.qint8)
    expected = {
        "q": q.int_repr(),
        "q.scale": q.q_per_channel_scales(),
        "q.zero_point": q.q_per_channel_zero_points(),
        "q.axis": torch.tensor(1),
    }
    assert_same(converted(tmp_path, saved({"q": q}))[0], expected)


def test_a_quantized_model_keeps_its_weights(tmp_path):
    if torch.backends.quantized.engine == "none":  # on Arm, none is chosen unasked
        torch.backends.quantized.engine = "qnnpack"
    model = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(2, 3)))
    for value in (model, model.state_dict()):
        tensors, _ = converted(tmp_path, saved(value))
        (integers,) = (t for t in tensors.values() if t.dtype == torch.int8)
        assert torch.equal(integers, model[0].weight().int_repr())


def test_nested_tensors_and_wrappers_give_their_parts(tmp_path):
    a, b = torch.rand(2, 3), torch.rand(2, 3)
    state = {"nested": torch.nested.nested_tensor([a, b[:1]]), "pair": TwoTensor(a, b)}
    tensors, report = converted(tmp_path, saved(state))
    assert_same(tensors, {"nested.0": a, "nested.1": b[:1], "pair.a": a, "pair.b": b})
    assert left_out(report) == {"wrapper": ["pair"]}


def test_meta_tensors_are_reported(tmp_path):
    state = {"m": torch.empty(9, device="meta"), "u": torch.nn.UninitializedParameter()}
    tensors, report = converted(tmp_path, saved(state | {"w": torch.ones(1)}))
    assert (list(tensors), left_out(report)) == (["w"], {"meta": ["m", "u"]})


@pytest.mark.parametrize("wide", [torch.ones(2, dtype=torch.complex128), np.ones(2, "c16")])
def test_an_unstorable_dtype_is_refused_by_name(tmp_path, wide):
    data = saved({"wide": wide, "w": torch.ones(1)})
    with pytest.raises(TensorError, match=r"'wide' is 'complex128'.*--exclude"):
        converted(tmp_path, data)
    assert list(converted(tmp_path, data, exclude="wide")[0]) == ["w"]


@pytest.mark.parametrize(
    "geometry",
    [(0, (5,), (1,)), (3, (2,), (1,)), (0, (2,), (4,)), (-1, (1,), (1,)), (3, (2,), (-1,))],
)
@pytest.mark.parametrize("save", [saved, legacy])
def test_a_view_outside_its_storage(tmp_path, save, geometry):
    view = Call(torch._utils._rebuild_tensor, torch.ones(4)._typed_storage(), *geometry)
    with pytest.raises(FormatError, match="a tensor"):
        converted(tmp_path, save({"w": view, "next": torch.ones(100)}))
