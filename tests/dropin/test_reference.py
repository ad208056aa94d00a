"""The drop-in names against the installed reference."""

import inspect
import pickle

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import W, assert_same, hub_file, torch_tensors
from torch import nn

import inert

LIBRARIES = pytest.mark.parametrize("library", [safetensors, inert], ids=lambda m: m.__name__)
names = st.text(max_size=6).filter(lambda name: name != "__metadata__")


@pytest.mark.parametrize(
    "name",
    [
        *("safe_open", "TensorSpec", "serialize", "serialize_file", "deserialize"),
        *(
            f"{m}.{f}"
            for m in ("numpy", "torch")
            for f in ("save", "save_file", "load", "load_file")
        ),
        *("torch.save_model", "torch.load_model"),
    ],
)
def test_signatures(name):
    def parameters(library):
        for part in name.split("."):
            library = getattr(library, part)
        return list(inspect.signature(library).parameters.values())

    for ours, theirs in zip(parameters(inert), parameters(safetensors), strict=True):
        assert (ours.name, ours.kind) == (theirs.name, theirs.kind)
        assert theirs.default in (..., ours.default)


@settings(max_examples=300)
@given(
    st.dictionaries(names, torch_tensors(), min_size=1, max_size=6),
    st.none() | st.dictionaries(names, names, max_size=1),
)
def test_same_bytes_and_same_values(tmp_path_factory, tensors, metadata):
    path = tmp_path_factory.getbasetemp() / "property.safetensors"
    path.unlink(missing_ok=True)
    data = safetensors.torch.save(tensors, metadata)
    inert.torch.save_file(tensors, path, metadata)
    assert path.read_bytes() == inert.torch.save(tensors, metadata) == data
    assert_same(inert.torch.load(data), tensors)
    assert dict(inert.deserialize(data)) == dict(safetensors.deserialize(data))
    theirs = safetensors.safe_open(path, "pt")
    for backend in ("mmap", "pread"):
        ours = inert.safe_open(path, "pt", backend=backend)
        assert (ours.keys(), ours.metadata()) == (theirs.keys(), theirs.metadata())
        assert_same(ours.get_tensors(), tensors)
        assert_same({name: ours.get_slice(name)[...] for name in ours}, tensors)
        for name in tensors:
            a, b = ours.get_slice(name), theirs.get_slice(name)
            assert (a.get_shape(), a.get_dtype()) == (b.get_shape(), b.get_dtype())


@pytest.mark.parametrize(
    "repo",
    [
        "openai-community/gpt2",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "timm/resnet18.a1_in1k",
        "facebook/bart-large-cnn",
    ],
)
def test_hub_models(repo):
    path = hub_file(repo)
    ours, theirs = inert.torch.load_file(path), safetensors.torch.load_file(path)
    assert list(ours) == list(theirs)
    assert_same(ours, theirs)
    assert inert.torch.save(ours, {"format": "pt"}) == safetensors.torch.save(
        theirs, {"format": "pt"}
    )


@LIBRARIES
def test_contracts_that_both_keep(library, path):
    library.numpy.save_file({"b": W, "a": W.astype("u1")}, filename=path)
    with library.safe_open(filename=path, framework="np") as file:
        assert (file.keys(), file.offset_keys(), file.metadata()) == (["a", "b"], ["b", "a"], None)
        part = file.get_slice("b")
        assert file in {file}
        for wrong in (lambda: file.get_tensor("c"), lambda: file.get_slice("c"), lambda: part[5]):
            with pytest.raises(library.SafetensorError):
                wrong()
    assert part[1:].tolist() == [-2]
    for error, wrong in (
        (library.SafetensorError, file.keys),
        (library.SafetensorError, lambda: library.safe_open(path, "x")),
        (library.SafetensorError, lambda: library.safe_open(path, "np", backend="x")),
        (library.SafetensorError, lambda: library.numpy.save_file({}, path / "x")),
        (library.SafetensorError, lambda: library.numpy.save({"z": np.zeros(1, "c16")})),
        (FileNotFoundError, lambda: library.numpy.load_file(path.with_name("no"))),
        (OSError, lambda: library.numpy.load_file(path.parent)),
        (TypeError, lambda: library.numpy.save({}, {"a": 1})),
        (ValueError, lambda: library.torch.save({"a": [1]})),
        (ValueError, lambda: library.torch.save({"a": torch.ones(1).to_sparse()})),
    ):
        with pytest.raises(error):
            wrong()


@LIBRARIES
def test_tensor_specs(library, path):
    def spec(dtype, shape):
        return library.TensorSpec(dtype=dtype, shape=shape, data_ptr=W.ctypes.data, data_len=8)

    assert (spec("float4_e2m1fn_x2", [8]).shape, spec("bfloat16", [4]).dtype) == ([16], "BF16")
    library.serialize_file({"w": spec("float32", [2])}, path)
    assert (
        path.read_bytes()
        == library.serialize({"w": spec("float32", [2])})
        == inert.numpy.save({"w": W})
    )
    for wrong in (lambda: spec("x", [2]), lambda: library.serialize({"w": spec("float32", [3])})):
        with pytest.raises(library.SafetensorError):
            wrong()


def test_a_handle_is_a_picklable_collection(path):
    inert.numpy.save_file({"b": W, "a": W}, path)
    file = pickle.loads(pickle.dumps(inert.safe_open(path, "pt")))
    assert (len(file), "a" in file, list(file)) == (2, True, ["a", "b"])
    file.get_tensor("a").zero_()
    assert pickle.loads(pickle.dumps(file.get_slice("a")))[:].tolist() == W.tolist()


def test_a_failed_save_is_both_kinds_of_error(path):
    with pytest.raises(FileNotFoundError) as caught:
        inert.numpy.save_file({}, path / "x")
    again = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(again, inert.SafetensorError) and again.filename == str(path / "x")


def tied():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    model[1].weight = model[0].weight
    model.register_buffer("row", model[0].weight.detach()[1])
    return model


def packed():
    model = nn.GRU(2, 3)
    nn.utils.vector_to_parameters(torch.randn(63), model.parameters())
    return model


def test_save_model_stores_what_the_reference_stores(path):
    model, theirs, metadata = tied(), path.with_name("theirs"), {"k": "v"}
    del model.row
    inert.torch.save_model(model, path)
    safetensors.torch.save_model(model, theirs)
    assert path.read_bytes() == theirs.read_bytes()
    inert.torch.save_model(model, path, metadata)
    assert metadata == {"k": "v"}


@pytest.mark.parametrize(("make", "stored"), [(tied, 3), (packed, 4)])
def test_models_with_shared_memory_round_trip(make, stored, path):
    source, target = make(), make()
    inert.torch.save_model(source, path)
    assert len(inert.open(path)) == stored
    assert inert.torch.load_model(target, path) == (set(), [])
    assert_same(target.state_dict(), source.state_dict())


@LIBRARIES
def test_load_model_reports_what_does_not_match(library, path):
    model = tied()
    del model.row
    inert.save({"0.weight": torch.ones(3, 3), "1.weight": torch.zeros(3, 3), "x": W}, path)
    missing, unexpected = library.torch.load_model(model, path, strict=False)
    assert (missing, sorted(unexpected)) == ({"0.bias", "1.bias"}, ["1.weight", "x"])
    with pytest.raises(RuntimeError, match=r"Missing key.*0\.bias"):
        library.torch.load_model(model, path)
