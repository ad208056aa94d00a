"""Vet an old checkpoint, convert it, prove it intact and load it, all offline."""

import json
import pickle
import shlex
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import inert


def make_old_model(folder):
    """Write a small model as it was once usual to: its weights in a pickle."""
    rng = np.random.default_rng(0)
    weights = {"embed.weight": rng.standard_normal((1000, 64), np.float32)}
    for layer in range(6):
        weights[f"layers.{layer}.mlp.weight"] = rng.standard_normal((64, 64), np.float32)
        weights[f"layers.{layer}.mlp.bias"] = np.zeros(64, np.float32)
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"hidden_size": 64, "num_layers": 6}))
    (folder / "pytorch_model.bin").write_bytes(pickle.dumps(weights))
    return weights


with tempfile.TemporaryDirectory() as scratch:
    weights = make_old_model(Path(scratch, "old-model"))
    for command in (
        "inert audit old-model",
        "inert convert old-model model --checksums",
        "inert inspect model",
        "inert verify model",
    ):
        print(f"\n$ {command}", flush=True)
        subprocess.run(shlex.split(command), cwd=scratch, check=True)

    print('\n>>> inert.load("model")')
    loaded = inert.load(Path(scratch, "model"))
    assert all(np.array_equal(loaded[name], array) for name, array in weights.items())
    print(f"{len(loaded)} tensors, with the values that were pickled")
