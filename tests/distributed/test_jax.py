"""`sharding=` on 4 CPU devices. JAX fixes their count when it starts, so it gets a process."""

import os
import subprocess
import sys
from pathlib import Path


def test_sharding_on_four_devices():
    cases = Path(__file__).with_name("jax_cases.py")
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", cases]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
