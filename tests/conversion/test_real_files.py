"""Checkpoints that published wheels ship, against torch's own reading of them."""

import subprocess
import sys
import zipfile

import pytest
import torch
from conversion.forms import assert_same, converted

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def state_dict(path):
    return torch.load(path, "cpu", weights_only=True)


def lightning(path):
    return torch.load(path, "cpu", weights_only=False)["state_dict"]


def torchscript(path):
    return torch.jit.load(path).state_dict()


@pytest.mark.parametrize(
    ("requirement", "suffix", "count", "load"),
    [
        ("lpips==0.1.4", ".pth", 6, state_dict),
        ("facenet-pytorch==2.6.0", ".pt", 3, state_dict),
        ("pesto-pitch==2.0.1", ".ckpt", 2, lightning),
        ("silero-vad==6.3", ".jit", 1, torchscript),
    ],
)
def test_a_wheels_checkpoints(request, tmp_path, requirement, suffix, count, load):
    folder = request.config.cache.mkdir(requirement)
    if not any(folder.glob("*.whl")):
        pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
        options = ["--retries=0", "--timeout=10", "--dest", folder, requirement]
        if subprocess.run([*pip, *options], capture_output=True, check=False).returncode:
            pytest.skip(f"{requirement} could not be downloaded")
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        files = [wheel.read(name) for name in wheel.namelist() if name.endswith(suffix)]
    assert len(files) == count
    for data in files:
        tensors, _ = converted(tmp_path, data)
        assert_same(tensors, load(tmp_path / "source"))
