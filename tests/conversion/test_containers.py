"""Every container gives the values that torch or numpy reads from it."""

import io
import pickle
import pickletools
import struct
import zipfile
from collections import OrderedDict

import ml_dtypes
import numpy as np
import pytest
import torch
from conversion.forms import (
    assert_same,
    converted,
    left_out,
    legacy,
    numpy_file,
    old_tar,
    rezipped,
    saved,
    tarred,
)

from inert.jobs.containers.streams import pickle_streams
from inert.storage.objects import BufferSource

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

BASE = torch.arange(60_000.0).reshape(200, 300)
STATE = OrderedDict(whole=BASE, turned=BASE.t(), part=BASE[5:9, 1::2], own=torch.ones(3))


def without_crcs(value):
    torch.serialization.set_crc32_options(False)
    try:
        return saved(value)
    finally:
        torch.serialization.set_crc32_options(True)


def zip64(value):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 10)
        return rezipped(saved(value))


def big_endian(value):
    def swap(name, content):
        if "/data/" in name:
            return np.frombuffer(content, "u4").byteswap().tobytes()
        return b"big" if name.endswith("byteorder") else content

    return rezipped(saved(value), swap)


def python_2(value):
    """Write every string as Python 2 wrote `str`."""
    file = io.BytesIO(data := legacy(value))
    result = bytearray(data)
    for _ in range(5):
        for opcode, _, at in pickletools.genops(file):
            if opcode.name == "BINUNICODE":
                result[at : at + 1] = b"T"
    return bytes(result)


FORMS = {
    "zip": saved,
    "protocol 4": lambda value: saved(value, pickle_protocol=4),
    "protocol 5": lambda value: saved(value, pickle_protocol=5),
    "deflated": lambda value: rezipped(saved(value), method=zipfile.ZIP_DEFLATED),
    "zip64": zip64,
    "no CRCs": without_crcs,
    "big-endian": big_endian,
    "legacy": legacy,
    "legacy protocol 1": lambda value: legacy(value, pickle_protocol=1),
    "legacy protocol 4": lambda value: legacy(value, pickle_protocol=4),
    "Python 2": python_2,
    "tar": old_tar,
    "CUDA": lambda value: legacy(value).replace(b"\x03\0\0\0cpu", b"\x06\0\0\0cuda:3"),
}


@pytest.mark.parametrize("form", FORMS)
def test_torch_containers(tmp_path, form):
    tensors, report = converted(tmp_path, FORMS[form](STATE))
    assert_same(tensors, torch.load(tmp_path / "source", "cpu", weights_only=False))
    assert_same(tensors, STATE)
    assert not report.left_out
    assert not report.foreign_imports


@pytest.mark.parametrize("protocol", range(6))
def test_tensors_in_a_plain_pickle(tmp_path, protocol):
    assert_same(converted(tmp_path, pickle.dumps(STATE, protocol))[0], STATE)


def test_big_endian_swaps_by_dtype(tmp_path):
    state = {"c": torch.tensor([1 + 2j, 3 - 4j]), "i": torch.tensor([1, -2], dtype=torch.int32)}
    assert_same(converted(tmp_path, big_endian(state))[0], state)


def test_a_legacy_storage_view(tmp_path):
    data = legacy({"w": torch.arange(6.0)[:2]})
    assert data.count(b"K\x06Nt") == 1
    data = data.replace(b"K\x06Nt", b"K\x06U\x01vK\x03K\x02\x87t")
    assert_same(converted(tmp_path, data)[0], torch.load(tmp_path / "source", weights_only=False))
    assert converted(tmp_path, data)[0]["w"].tolist() == [3, 4]


GRID = np.arange(240_000).reshape(20, 30, 400)
ARRAYS = {
    "c": GRID.astype("f4"),
    "fortran": np.asfortranarray(GRID.astype("f8")),
    "permuted": GRID.transpose(1, 0, 2),
    "big": GRID.astype(">i4"),
    "complex": np.array([1 + 2j], ">c8"),
    "bool": GRID[0, 0] % 3 == 0,
    "scalar": np.array(2.5, "f2"),
    "empty": np.zeros((0, 3), "u2"),
}
EXPECTED = {k: torch.from_numpy(a.astype(a.dtype.newbyteorder("="))) for k, a in ARRAYS.items()}


@pytest.mark.parametrize("protocol", range(6))
def test_pickled_arrays(tmp_path, protocol):
    extra = {"bf16": np.ones(3, ml_dtypes.bfloat16), "words": np.array(["a"]), "n": np.float32(1)}
    tensors, report = converted(tmp_path, pickle.dumps(ARRAYS | extra, protocol))
    assert_same(tensors, EXPECTED | {"bf16": torch.ones(3, dtype=torch.bfloat16)})
    assert left_out(report) == {"value": ["words", "n"]}


def test_an_array_from_python_2(tmp_path):
    array = np.array([1.5, -2e30], "f4")
    data = pickle.dumps(array, 3).replace(b"C\x08", b"U\x08").replace(b"numpy._core", b"numpy.core")
    assert_same(converted(tmp_path, data)[0], {"tensor": torch.from_numpy(array)})


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz(tmp_path, save):
    data = numpy_file(save, **ARRAYS, words=np.array(["a"]), inner={"x": ARRAYS["bool"]})
    tensors, report = converted(tmp_path, data)
    assert_same(tensors, EXPECTED | {"inner.x": EXPECTED["bool"]})
    assert left_out(report) == {"value": ["words"]}


@pytest.mark.parametrize("name", ARRAYS)
def test_npy(tmp_path, name):
    tensors, _ = converted(tmp_path, numpy_file(np.save, ARRAYS[name]))
    assert_same(tensors, {"tensor": EXPECTED[name]})


def test_a_dict_in_an_npy(tmp_path):
    assert_same(converted(tmp_path, numpy_file(np.save, ARRAYS))[0], EXPECTED)


@pytest.mark.parametrize("protocol", [2, 4])
def test_paddle(tmp_path, protocol):
    paddle = pytest.importorskip("paddle")
    state = paddle.nn.Linear(3, 4).state_dict()
    expected = {name: torch.from_numpy(value.numpy()) for name, value in state.items()}
    for value in (state, {"model": state, "epoch": 1}):
        paddle.save(value, file := io.BytesIO(), protocol=protocol)
        assert_same(converted(tmp_path, file.getvalue())[0], expected)


def test_a_paddle_parameter_in_pieces(tmp_path):
    whole = np.arange(6, dtype="f4")
    plan = {"w": {"OriginShape": (2, 3), "slices": ["w@@.0", "w@@.1"]}}
    data = pickle.dumps({"w@@.0": whole[:4], "w@@.1": whole[4:], "UnpackBigParamInfor@@": plan}, 2)
    assert_same(converted(tmp_path, data)[0], {"w": torch.arange(6.0).reshape(2, 3)})


class Scripted(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = torch.nn.LSTM(2, 2)
        self.model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
        self.offset = torch.rand(2)

    def forward(self, x):
        return self.model(x) + self.offset


def scripted(module):
    torch.jit.save(module, file := io.BytesIO())
    return file.getvalue()


def test_torchscript(tmp_path):
    module = Scripted().eval()
    for script in (torch.jit.script(module), torch.jit.trace(module, torch.ones(2, 2))):
        tensors, report = converted(tmp_path, scripted(script))
        assert_same(tensors, torch.jit.load(tmp_path / "source").state_dict())
        (name,) = left_out(report)["attribute"]
        assert torch.equal(converted(tmp_path, scripted(script), all=True)[0][name], module.offset)


def test_a_frozen_module_gives_its_constants(tmp_path):
    layer = torch.nn.Linear(2, 3, bias=False).eval()
    tensors, _ = converted(tmp_path, scripted(torch.jit.freeze(torch.jit.script(layer))))
    assert_same(tensors, {"CONSTANTS.c0": layer.weight})


@pytest.mark.parametrize("form", FORMS)
def test_streams_name_the_imports_of_every_container(form):
    streams = list(pickle_streams(BufferSource(FORMS[form](STATE))))
    assert [stream.error for stream in streams] == [None] * len(streams)
    assert "torch.FloatStorage" in {str(name) for stream in streams for name in stream.imports}


def test_streams_are_found_inside_other_files():
    broken = b"\x80\x02cmarker\nfn\n)R\xff"
    inner = rezipped(saved(STATE), lambda n, content: broken if n.endswith(".pkl") else content)
    (stream,) = pickle_streams(BufferSource(tarred([("notes", b"cat\ndog\n"), ("m", inner)])))
    assert (stream.place, list(map(str, stream.imports))) == ("m > archive/data.pkl", ["marker.fn"])
    assert stream.error


def test_files_that_hold_no_pickle_have_no_streams():
    header = struct.pack("<Q", 0x280) + b"{}".ljust(0x280)  # it starts as protocol 2 does
    for data in (b"", b"cat\ndog\n", b'{"a": 1}', header, numpy_file(np.savez, **ARRAYS)):
        assert not list(pickle_streams(BufferSource(data)))
