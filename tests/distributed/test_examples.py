"""The examples of docs/distributed.md, run as they are printed."""

import json
import os
import re
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from distributed.loopback import on_loopback

import inert
from inert.integrations.dcp.state import KEY

PAGE = Path(__file__).parents[2] / "docs" / "distributed.md"


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE.read_text("utf-8"), re.M | re.S)


def run(command, folder, environment):
    done = subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.skipif(sys.platform != "linux", reason="gloo needs the loopback interface's name")
def test_torchrun_trains_and_resumes_on_fewer_ranks(tmp_path):
    (script, _), (commands,) = blocks("python"), blocks("sh")
    # Skip Python's shutdown, in which gloo's threads now and then abort, with or without inert.
    (tmp_path / "train.py").write_text(f"{script}import os; os._exit(0)\n")
    for line in commands.splitlines():
        program, *words = shlex.split(line, comments=True)
        command = [Path(sysconfig.get_path("scripts"), program), *words]
        printed = run(command, tmp_path, on_loopback() | {"CUDA_VISIBLE_DEVICES": ""})
    assert "weight" in printed
    with inert.open(tmp_path / "run") as saved:
        assert json.loads(saved.metadata[KEY])["step"] == 2
        assert saved["optimizer.state.weight.step"] == 2
        assert saved["weight"].shape == (64, 64)


def test_jax_loads_sharded_and_saves_the_same_model(tmp_path):
    _, script = blocks("python")
    values = np.arange(32, dtype=np.float32)
    inert.save({"wte.weight": values.reshape(8, 4), "ln_f.bias": values}, f"{tmp_path}/model/")
    script += 'print(*params["wte.weight"].addressable_data(0).shape)'
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    assert run([sys.executable, "-c", script], tmp_path, environment).split() == ["2", "4"]
    before, after = (tmp_path / name / "model.safetensors" for name in ("model", "out"))
    assert after.read_bytes() == before.read_bytes()
