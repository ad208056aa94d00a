"""What tests of every area share: handmade files, random tensors, the command and Hub models."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import strategies as st

from inert.format.dtypes import DTYPES

W = np.array([1.5, -2.0], "<f4")
linux_only = pytest.mark.skipif(
    sys.platform != "linux", reason="uses /proc, or Linux's limits or names"
)
posix_only = pytest.mark.skipif(os.name != "posix", reason="uses modes, links, forks or signals")
windows_only = pytest.mark.skipif(sys.platform != "win32", reason="uses Windows's file locks")


def entry(dtype="F32", shape=(2,), offsets=(0, 8)):
    return {"dtype": dtype, "shape": list(shape), "data_offsets": list(offsets)}


def build(header, data=None):
    """Make a file's bytes from a header given as a dict, text or bytes, with no padding."""
    if isinstance(header, dict):
        header = json.dumps(header, separators=(",", ":"))
    raw = header.encode() if isinstance(header, str) else header
    return len(raw).to_bytes(8, "little") + raw + (W.tobytes() if data is None else data)


def bytes_of(tensor):
    """Give the row-major bytes of a numpy array or a torch tensor."""
    if isinstance(tensor, np.ndarray):
        return tensor.tobytes()
    import torch

    if not tensor.numel():
        return b""
    return tensor.contiguous().as_strided([tensor.numel()], [1]).view(torch.uint8).numpy().tobytes()


def assert_same(actual, expected):
    """Assert that two dicts of tensors have the same names, dtypes, shapes and bits."""
    assert sorted(actual) == sorted(expected)
    for name, tensor in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (tensor.dtype, tensor.shape), name
        assert bytes_of(actual[name]) == bytes_of(tensor), name


@st.composite
def torch_tensors(draw):
    import torch

    name = draw(st.sampled_from([d.name for d in DTYPES.values() if hasattr(torch, d.name)]))
    dtype = getattr(torch, name)
    shape = draw(st.lists(st.integers(0, 4), min_size="float4" in name, max_size=3))
    size = int(np.prod(shape)) * dtype.itemsize
    if not size:
        return torch.empty(shape, dtype=dtype)
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    data = rng.integers(0, 2 if name == "bool" else 256, size, dtype=np.uint8)
    return torch.tensor(data).view(dtype).reshape(shape)


def run_inert(*arguments, **options):
    command = [sys.executable, "-m", "inert", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def run_python(code, *arguments):
    """Run code in a new process, and give what it printed."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def hub_file(repo, name="model.safetensors"):
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repo, name))
    except Exception as error:
        pytest.skip(f"cannot download {repo}: {type(error).__name__}")


def open_descriptors():
    return len(os.listdir("/proc/self/fd"))


def process_counter(file, key):
    """Read a number from /proc/self/io or /proc/self/status."""
    return int(Path("/proc/self", file).read_text().split(f"{key}:")[1].split()[0])
