"""`sharding=` on 4 CPU devices. JAX fixes their count when it starts, so it gets processes."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from distributed.loopback import free_port

import inert

HOST = """
import pathlib, sys, jax, numpy as np, inert
from distributed.counting import Counting

address, rank, data = sys.argv[1], int(sys.argv[2]), pathlib.Path(sys.argv[3]).read_bytes()
jax.config.update("jax_cpu_collectives_implementation", None)  # a load needs none
jax.distributed.initialize(
    address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
)
rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x"))
file = Counting(data)
array, whole = inert.load(file, "jax", sharding=rows)["w"], inert.load(data)["w"]
assert array.shape == whole.shape and len(array.addressable_shards) == 2
assert all(np.array_equal(shard.data, whole[shard.index]) for shard in array.addressable_shards)
assert 0.5 < file.count / len(data) < 0.51
"""


def test_sharding_on_four_devices():
    cases = Path(__file__).with_name("jax_cases.py")
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", cases]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def test_each_of_two_hosts_reads_only_its_half(tmp_path):
    path = tmp_path / "w.safetensors"
    inert.save({"w": np.arange(1 << 18, dtype=np.float32).reshape(512, 512)}, path)
    address = f"127.0.0.1:{free_port()}"
    environment = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    tests = Path(__file__).parents[1]
    hosts = [
        subprocess.Popen(
            [sys.executable, "-c", HOST, address, rank, path], env=environment, cwd=tests
        )
        for rank in "01"
    ]
    try:
        assert [host.wait(120) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()
