"""Auditing a model folder.

`make bench` installs modelaudit in an environment of its own, and names its command in $MODELAUDIT.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import inert
from benchmarks.harness import Row, hub_model, process, race, timed


def run(scratch: Path) -> Iterator[Row]:
    # Real files in place of the cache's links, and no `hf://`, so that both tools stay local.
    real = shutil.copytree(hub_model("HuggingFaceTB/SmolLM2-135M-Instruct"), scratch / "audited")
    small = shutil.copytree(real, scratch / "audited-small")
    with inert.open(real) as weights:
        inert.save({name: np.zeros(1) for name in weights}, small / "model.safetensors")
    jobs = {
        "inert": timed(partial(inert.audit, real)),
        "inert, 8 bytes a tensor": timed(partial(inert.audit, small)),
    }
    yield race("`inert.audit`, SmolLM2's folder", jobs, rounds=51, note="1.0: size does not matter")

    if not (modelaudit := shutil.which(os.environ.get("MODELAUDIT", "modelaudit"))):
        print("skipped: modelaudit is not on PATH, and $MODELAUDIT is not set", file=sys.stderr)
        return
    jobs = {
        "inert": process(Path(sys.executable).with_name("inert"), "audit", real, "--json"),
        "modelaudit": timed(partial(scan, modelaudit, real, scratch)),
    }
    yield race("`inert audit`, SmolLM2's folder, whole process", jobs, 5, rounds=3)


def scan(modelaudit, folder, home):
    quiet = {"PROMPTFOO_DISABLE_TELEMETRY": "1", "NO_ANALYTICS": "1", "HF_HUB_OFFLINE": "1"}
    command = [modelaudit, "scan", "--no-cache", "--format", "json", folder]
    done = subprocess.run(
        command, capture_output=True, env=os.environ | quiet | {"HOME": str(home)}
    )
    if done.returncode not in (0, 1):  # 1 means that it found something
        raise RuntimeError(f"modelaudit failed: {done.stderr.decode()[-500:]}")
