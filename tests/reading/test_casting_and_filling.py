import itertools

import numpy as np
import pytest
import torch
from support import assert_same
from torch import nn

import inert
from inert.errors import TensorError

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def opened(tensors, **options):
    return inert.open(inert.torch.save(tensors), "torch", **options)


@pytest.mark.parametrize(("source", "target"), list(itertools.product(FLOATS, FLOATS)))
def test_casts_round_as_torch_does(source, target):
    torch.manual_seed(0)
    edges = [1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40, -0.0, 1e-42, 6e-8, 65000, float("inf")]
    values = torch.cat([torch.tensor(edges, dtype=torch.float64), torch.randn(1_200_000).double()])
    tensors = {"w": values.to(source), "steps": torch.arange(3), "s": torch.tensor(2.0)}
    expected = {**tensors, "w": tensors["w"].to(target), "s": tensors["s"].to(target)}
    assert_same(opened(tensors).load(target), expected)
    with_numpy = inert.load(inert.torch.save(tensors), dtype=target)
    assert inert.numpy.save(with_numpy) == inert.torch.save(expected)
    targets = {name: torch.zeros_like(tensor) for name, tensor in expected.items()}
    opened(tensors).load_into(targets)
    assert_same(targets, expected)


@pytest.mark.parametrize(
    "dtype", ["F16", "fp16", "float16", np.float16, np.dtype("f2"), torch.half]
)
def test_spellings_of_a_dtype(dtype):
    assert opened({"w": torch.tensor([float("nan")])}).load(dtype)["w"].dtype is torch.float16


@pytest.mark.parametrize(("value", "dtype"), [(-1e5, "F16"), (3.4e38, "BF16"), (1e39, "F32")])
def test_an_overflow_names_the_tensor_and_the_cure(value, dtype):
    checkpoint = opened({"a.mask": torch.tensor([0, value], dtype=torch.float64)})
    with pytest.raises(TensorError, match=r"'a\.mask'.*overflows.*keep="):
        checkpoint.load(dtype)
    assert checkpoint.load(dtype, keep="*.mask")["a.mask"][1] == value


def test_narrow_floats_need_an_explicit_keep():
    checkpoint = opened({"w": torch.ones(2).to(torch.float8_e4m3fn), "w_scale": torch.ones(1)})
    with pytest.raises(TensorError, match=r"scales.*keep="):
        checkpoint.load("BF16")
    assert checkpoint.load("BF16", keep=["*scale"])["w_scale"].dtype is torch.float32
    assert checkpoint.load("BF16", keep=[])["w"].dtype is torch.float8_e4m3fn
    with pytest.raises(inert.SafetensorError, match="cannot cast"):
        checkpoint.load("I8")


def tied_model():
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5), nn.BatchNorm1d(5))
    model[1].weight = model[0].weight
    return model


def test_a_module_with_tied_weights_is_filled_in_place(path):
    source, model = tied_model(), tied_model()
    address = model[0].weight.data_ptr()
    for save in (inert.torch.save_model, lambda m, p: inert.save(m.state_dict(), p)):
        nn.init.normal_(source[0].weight)
        save(source, path)
        assert inert.open(path).load_into(model) == ([], [])
        assert_same(model.state_dict(), source.state_dict())
    assert model[1].weight.data_ptr() == address


def test_strided_targets_of_both_frameworks():
    values = torch.randn(1100, 1000)
    targets = {
        "transposed": torch.zeros(1000, 1100).T,
        "stepped": torch.zeros(1100, 2000, dtype=torch.float64)[:, ::2],
        "fortran": np.zeros((1100, 1000), "f4", order="F"),
        "big-endian": np.zeros((1100, 1000), ">f4")[::-1],
    }
    opened(dict.fromkeys(targets, values)).load_into(targets)
    assert all(np.array_equal(np.asarray(target), values.numpy()) for target in targets.values())
    conjugate = torch.zeros(1, dtype=torch.complex64).conj()
    opened({"z": torch.tensor([1 + 2j])}).load_into({"z": conjugate})
    assert conjugate.item() == 1 + 2j


def test_every_problem_is_listed_and_nothing_changes():
    names = ["fine", "extra", "shape", "meta", "ints", "expanded", "tie_a"]
    checkpoint = opened({**dict.fromkeys(names, torch.ones(2)), "tie_b": torch.zeros(2)})
    targets = {
        "fine": torch.zeros(2),
        "absent": torch.zeros(2),
        "shape": torch.zeros(3),
        "meta": torch.zeros(2, device="meta"),
        "ints": torch.zeros(2, dtype=torch.int32),
        "expanded": torch.zeros(1).expand(2),
        **dict.fromkeys(["tie_a", "tie_b"], torch.zeros(2)),
    }
    with pytest.raises(TensorError) as caught:
        checkpoint.load_into(targets)
    assert all(repr(name) in str(caught.value) for name in [*names[1:], "absent", "tie_b"])
    assert not targets["fine"].any()
    missing, unexpected = checkpoint.load_into(
        {k: targets[k] for k in ("fine", "absent")}, strict=False
    )
    assert (missing, len(unexpected), targets["fine"].tolist()) == (["absent"], 7, [1, 1])


def test_autograd_notices_a_filled_parameter():
    weight = nn.Parameter(torch.ones(2))
    loss = (weight * weight).sum()
    opened({"w": torch.zeros(2)}).load_into({"w": weight})
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_a_mistyped_keep_does_not_pass_for_one():
    checkpoint = opened({"w": torch.ones(2).to(torch.float8_e4m3fn), "w_scale": torch.ones(1)})
    with pytest.raises(TensorError, match="matches none"):
        checkpoint.load("F16", keep="*.scale")


def test_overlapping_targets_must_agree():
    target, values = torch.zeros(2, 2), torch.tensor([[1.0, 2], [3, 4]])
    opened({"a": values, "b": values.T}).load_into({"a": target, "b": target.T})
    assert torch.equal(target, values)
    with pytest.raises(TensorError, match="shares memory"):
        opened({"a": values, "b": values}).load_into({"a": target, "b": target.T})


class Scaled(nn.Linear):
    """Keeps state that its state dict holds only a copy of."""

    scale = 1.0

    def get_extra_state(self):
        return torch.tensor(self.scale)

    def set_extra_state(self, state):
        self.scale = state.item()


def test_a_module_takes_in_the_copies_in_its_state_dict():
    old, new = (nn.Sequential(Scaled(2, 2), nn.BatchNorm1d(2)) for _ in range(2))
    old[0].scale = 5.0
    assert opened(old.state_dict()).load_into(new) == ([], [])
    assert new[0].scale == 5.0
    assert_same(new.state_dict(), old.state_dict())
    opened({"0._extra_state": torch.tensor(7.0)}).load_into(new, strict=False)
    assert new[0].scale == 7.0 and torch.equal(new[0].weight, old[0].weight)


def test_any_holder_of_state_takes_it_in():
    class Holder:
        def state_dict(self):
            return {"w": np.zeros(2)}

        def load_state_dict(self, state):
            self.values = state["w"].tolist()

    opened({"w": np.ones(2)}).load_into(holder := Holder())
    assert holder.values == [1, 1]


def test_a_plain_module_is_filled_once():
    model = nn.Sequential(*[nn.BatchNorm1d(2)] * 2)
    model.load_state_dict = lambda *_: pytest.fail("it was loaded again")
    opened({name: value + 1 for name, value in model.state_dict().items()}).load_into(model)
    assert model[1].weight.tolist() == [2, 2]


def test_a_module_that_renames_its_own_tensors():
    class Wrapper(nn.Sequential):
        def state_dict(self):
            return self[0].state_dict()

        def load_state_dict(self, state):
            pytest.fail("it was loaded again")

    model = Wrapper(nn.Linear(1, 1, bias=False))
    opened({"weight": torch.full((1, 1), 3.0)}).load_into(model)
    assert model[0].weight.item() == 3


def test_copies_that_are_not_stored_or_not_taken_in():
    class Halved(nn.Linear):
        def state_dict(self):
            return {"weight": self.weight.half(), "bias": self.bias.half(), "b": self.bias.half()}

    model = Halved(1, 1)
    weight, stored = model.weight.item(), {"bias": torch.tensor([1 + 2**-20]), "b": torch.ones(1)}
    assert opened(stored).load_into(model, strict=False) == (["weight"], ["b"])
    assert (model.weight.item(), model.bias.item()) == (weight, 1 + 2**-20)
    with pytest.raises(TensorError, match="only copies of 'b'"):
        opened(stored | {"weight": torch.ones(1, 1)}).load_into(model)


def test_what_a_layer_works_out_as_it_loads():
    class Derived(nn.Linear):
        def _load_from_state_dict(self, *arguments):
            super()._load_from_state_dict(*arguments)
            self.seen = self.weight.item()

    hooked = nn.Linear(1, 1, bias=False)
    hooked.register_load_state_dict_post_hook(lambda m, _: setattr(m, "seen", m.weight.item()))
    for layer in (Derived(1, 1, bias=False), hooked):
        opened({"0.weight": torch.full((1, 1), 3.0)}).load_into(nn.Sequential(layer))
        assert layer.seen == 3


@pytest.mark.filterwarnings("ignore")
def test_a_quantized_layer_keeps_what_is_not_stored():
    model = nn.Sequential(nn.Embedding(4, 2), nn.Linear(2, 2))
    model = torch.ao.quantization.quantize_dynamic(model, {nn.Linear})
    before = model[1](torch.ones(1, 2))
    missing, _ = opened({"0.weight": torch.ones(4, 2)}).load_into(model, strict=False)
    assert "1.scale" in missing and torch.equal(model(torch.tensor([3])), before)


def test_a_hooked_module_made_in_inference_mode():
    with torch.inference_mode():
        old, new = (nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)) for _ in range(2))
    opened(old.state_dict()).load_into(new)
    assert_same(new.state_dict(), old.state_dict())


def test_load_model_reports_a_view_that_disagrees(path):
    model = nn.Sequential(nn.Embedding(8, 4), nn.Linear(4, 6, bias=False))
    inert.torch.save_model(model, path)
    model[1].weight = nn.Parameter(model[0].weight.data[:6])
    with pytest.raises(RuntimeError, match="Unexpected key"):
        inert.torch.load_model(model, path)
    model.corner = nn.Parameter(model[0].weight.data[:1, 1])
    inert.torch.save_file(model.state_dict(), path)
    assert inert.torch.load_model(model, path) == (set(), [])
