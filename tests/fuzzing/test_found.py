"""One test for each kind of fault that fuzzing found."""

import io
import sys

import pytest
import torch

import inert
from fuzz.checkpoints import Moved
from inert.errors import FormatError
from inert.format.shard_index import INDEX_NAME, encode_index
from inert.pickles.machine import interpret

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("written", "text"),
    [
        (r"a\)", r"a\)"),
        (r"\u0041", r"\u0041"),
        (r"\N{DOLLAR SIGN}", r"\N{DOLLAR SIGN}"),
        (r"\x41\n", "A\n"),
    ],
)
def test_python_2_strings_know_only_their_own_escapes(written, text):
    data = f"S'{written}'\n.".encode()
    assert interpret(io.BytesIO(data), len(data)).value == text


@pytest.mark.skipif(sys.platform == "win32", reason="needs links, and POSIX's error numbers")
@pytest.mark.parametrize("shard", ["n" * 300, "folder", "file/below", "loop"])
def test_an_index_is_blamed_for_a_shard_that_is_no_file(tmp_path, shard):
    (tmp_path / "folder").mkdir()
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    (index := tmp_path / INDEX_NAME).write_bytes(encode_index({"a": shard}, 0))
    with pytest.raises(FormatError, match=r"index\.json: the shard .* is not a regular file"):
        inert.load(index)
    with pytest.raises(FormatError, match=r"index\.json: the shard .* is not a regular file"):
        inert.convert(index, tmp_path / "out.safetensors")
    assert not inert.verify(index, structure_only=True)


@pytest.mark.parametrize(
    "values",
    [torch.tensor([1 + 2j]), Moved(torch.tensor([1.5]), torch.int32, "xla", False)],
    ids=["imaginary part", "first of two casts"],
)
def test_a_device_tensor_loses_nothing_silently(tmp_path, values):
    torch.save({"w": Moved(values, torch.float32, "xla", False)}, tmp_path / "in.pt")
    with pytest.raises(FormatError, match="do not fit its dtype, 'float32'"):
        inert.convert(tmp_path / "in.pt", tmp_path / "out.safetensors")


def test_a_long_is_never_a_bool():
    data = b"(L00\nI00\nt."
    assert list(map(type, interpret(io.BytesIO(data), len(data)).value)) == [int, bool]
