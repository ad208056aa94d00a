"""Which tensors are taken, what they are named, and what the report says of the rest."""

import argparse
import enum
import pickle
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from conversion.forms import assert_same, converted, left_out, legacy, saved
from omegaconf import OmegaConf
from safetensors import safe_open

from inert.errors import FormatError, TensorError, UsageError

A, B = torch.rand(2), torch.rand(3)
STATE = {"layer.weight": A, "layer.bias": B}
Pair = namedtuple("Pair", "a b")


@dataclass(slots=True)
class Slotted:
    inner: object


class AttributeDict(dict):
    def __init__(self, **values):
        super().__init__(values)
        vars(self).update(values)


class Part(enum.Enum):
    HEAD = "head"


class Name(str):
    pass


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        shared = torch.nn.Linear(2, 2, bias=False)
        self.model = torch.nn.Sequential(shared, torch.nn.ReLU(), torch.nn.BatchNorm1d(2), shared)
        self.head = torch.nn.Linear(2, 2)
        self.rnn = torch.nn.GRU(2, 2)
        self.register_buffer("cache", torch.ones(2), persistent=False)
        self.table = torch.ones(3)
        vars(self.head)["owner"] = self


@pytest.mark.parametrize("key", ["state_dict", "model", "model_state_dict", "module", "net"])
def test_a_training_checkpoint_gives_its_weights(tmp_path, key):
    config = OmegaConf.create({"model": {"layers": [1, 2]}})
    data = saved(
        {
            key: STATE,
            "ema": {"layer.weight": B},
            "optimizer_states": [{"state": {0: {"exp_avg": A}}}],
            "cfg": config,
            "args": argparse.Namespace(lr=0.1),
        }
    )
    tensors, report = converted(tmp_path, data)
    assert_same(tensors, STATE)
    assert safe_open(tmp_path / "out.safetensors", "pt").metadata() == {"format": "pt"}
    assert report.checkpoints[0].key == key
    assert left_out(report) == {
        "optimizer": ["optimizer_states.0.state.0.exp_avg"],
        "entry": ["ema.layer.weight"],
        "value": ["cfg", "args"],
    }
    assert "--key ema" in report.left_out[1].remedy
    assert {"argparse.Namespace", "omegaconf.dictconfig.DictConfig"} < set(report.foreign_imports)
    assert_same(converted(tmp_path, data, key="ema")[0], {"layer.weight": B})
    assert_same(converted(tmp_path, data, key="optimizer_states.0.state")[0], {"0.exp_avg": A})
    assert len(converted(tmp_path, data, all=True)[0]) == 4
    with pytest.raises(UsageError, match=r"source: no tensor lies under the key 'em'.*'ema'"):
        converted(tmp_path, data, key="em")


@pytest.mark.parametrize(
    ("value", "names"),
    [
        (A, ["tensor"]),
        ([A, (B, 3)], ["0", "1.0"]),
        ({"model.a": A, "model.b": B}, ["model.a", "model.b"]),
        ({"model": A, "b": B}, ["b", "model"]),
        ({"G": {"w": A}, "D": {"w": B}}, ["D.w", "G.w"]),
        ({"model": {"w": A}, "state_dict": {"w": B}}, ["model.w", "state_dict.w"]),
        ({"weights": [A], "biases": [B]}, ["biases.0", "weights.0"]),
        ({"model": {"state_dict": {"w": A}, "step": B}}, ["w"]),
        ({"model": {"net": {"w": A}, "head": {"w": B}}}, ["head.w", "net.w"]),
        ({"net": {"w": A}, "accent_encoder": {"w": B}}, ["accent_encoder.w", "net.w"]),
        ({"net": {"w": A}, "train_losses": [B], "best_acc1": B}, ["w"]),
        ({"network_weights": {"w": A}, "optimizer_state": {"m": B}}, ["w"]),
        ({"model": "resnet", "state_dict": {"w": A}}, ["w"]),
        ({(1, "a"): A, None: B, b"k": A, "\ud800": B}, ["1.a", "None", "\\ud800", "k"]),
        ({"p": Pair(A, B), "s": Slotted(A)}, ["p.0", "p.1", "s.inner"]),
        (argparse.Namespace(state_dict=AttributeDict(w=A)), ["w"]),
    ],
)
def test_names(tmp_path, value, names):
    assert sorted(converted(tmp_path, saved(value))[0]) == names


@pytest.mark.parametrize("protocol", [0, 1, 2])
def test_objects_in_the_oldest_protocols(tmp_path, protocol):
    value = {"d": AttributeDict(w=np.ones(1)), "n": argparse.Namespace(w=np.ones(1))}
    assert sorted(converted(tmp_path, pickle.dumps(value, protocol))[0]) == ["d.w", "n.w"]


@pytest.mark.parametrize("save", [saved, legacy, pickle.dumps])
def test_a_whole_module_gives_its_state_dict(tmp_path, save):
    net = Net()
    for value in (net, {"model": net, "epoch": 3}):
        tensors, report = converted(tmp_path, save(value))
        assert_same(tensors, net.state_dict())
        assert {name.split(".")[-1] for name in left_out(report)["attribute"]} == {"cache", "table"}
    everything = converted(tmp_path, save(net), all=True)[0]
    assert everything.keys() - net.state_dict().keys() == {"cache", "table"}


@pytest.mark.parametrize("protocol", range(6))
def test_keys_that_wrap_text_or_a_number_keep_it(tmp_path, protocol):
    keys = {"wé": np.str_("wé"), "-5": np.int64(-5), "200": np.uint8(200), "head": Part.HEAD}
    keys |= {"name": Name("name"), "raw": b"raw", "#6": np.float32(1), "#7": range(3, 4)}
    value = {key: np.full(1, n) for n, key in enumerate(keys.values())}
    tensors, _ = converted(tmp_path, pickle.dumps(value, protocol))
    assert {name: t.item() for name, t in tensors.items()} == {k: n for n, k in enumerate(keys)}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_compiled_module_gives_its_state_dict(tmp_path):
    compiled = torch.compile(torch.nn.Linear(2, 2), backend="eager")
    for value in (compiled, torch.nn.Sequential(compiled)):
        assert_same(converted(tmp_path, saved(value))[0], value.state_dict())


def test_a_graph_module_gives_its_state_dict(tmp_path):
    graph = torch.fx.symbolic_trace(torch.nn.Sequential(torch.nn.Linear(2, 2)))
    assert_same(converted(tmp_path, saved(graph))[0], graph.state_dict())


def test_a_whole_optimizer_hides_no_tensor(tmp_path):
    layer = torch.nn.Linear(2, 2)
    optimizer = torch.optim.Adam(layer.parameters())
    layer(A).sum().backward()
    optimizer.step()
    tensors, _ = converted(tmp_path, saved({"model": layer, "optimizer": optimizer}), all=True)
    assert torch.equal(
        tensors["optimizer.state.#0.exp_avg"], optimizer.state[layer.weight]["exp_avg"]
    )


@pytest.mark.parametrize("value", [{"a.b": A, "a": {"b": B}}, {1: A, "1": B}])
def test_names_never_collide_silently(tmp_path, value):
    with pytest.raises(TensorError, match="two different tensors would be named"):
        converted(tmp_path, saved(value))


def test_the_reserved_name_is_refused(tmp_path):
    with pytest.raises(TensorError, match="reserves"):
        converted(tmp_path, saved({"__metadata__": A}))


def test_a_file_with_no_tensors(tmp_path):
    with pytest.raises(FormatError, match=r"no tensor with values, only meta tensors \('m'\)"):
        converted(tmp_path, saved({"m": torch.empty(2, device="meta")}))
