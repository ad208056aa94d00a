"""Loading and saving 0.5 GB in JAX, TensorFlow, MLX and Paddle, each in a process of its own."""

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

import inert
from benchmarks.harness import Row, race, timed, warm_memory

# A framework's module in both libraries -> its name, and its own way to copy a numpy array.
FRAMEWORKS = {
    "flax": ("JAX", "jax.numpy", "array"),
    "tensorflow": ("TensorFlow", "tensorflow", "convert_to_tensor"),
    "mlx": ("MLX", "mlx.core", "array"),
    "paddle": ("Paddle", "paddle", "to_tensor"),
}


def run(scratch: Path) -> Iterator[Row]:
    path, rng = scratch / "frameworks.safetensors", np.random.default_rng(0)
    inert.save({f"layer.{i}": rng.random((1024, 2048), "f4") for i in range(60)}, path)
    for module in FRAMEWORKS:
        command = [sys.executable, "-m", __name__, module, path]
        printed = subprocess.run(command, check=True, capture_output=True).stdout
        yield from (Row(**fields) for fields in json.loads(printed))
    path.unlink()


def rows(module, path):
    label, package, copier = FRAMEWORKS[module]
    framework, arrays, out = import_module(package), inert.load(path), path.with_suffix(".out")
    libraries = {name: import_module(f"{name}.{module}") for name in ("inert", "safetensors")}
    view = np.from_dlpack if module == "paddle" else np.asarray

    def touch(tensors):
        """Use a value of every page, which also waits for JAX's copies in the background."""
        for tensor in tensors.values():
            view(tensor).reshape(-1)[::1024].max()
        return tensors

    def prepare():
        out.unlink(missing_ok=True)
        if module == "mlx":
            framework.clear_cache()  # or a round would reuse the memory of the last
        warm_memory(2 << 30)

    def load(library):
        return touch(library.load_file(path))

    def copy():
        return touch({name: getattr(framework, copier)(a) for name, a in arrays.items()})

    loads = {name: timed(partial(load, library), prepare) for name, library in libraries.items()}
    loads["its own copy from memory"] = timed(copy, prepare)
    mapped = "; the reference maps, and inert reads" if module == "paddle" else ""
    note = f"target: 2x, or the framework's own copy{mapped}"
    yield race(f"{label} `load_file`, 0.5 GB", loads, rounds=3, note=note)
    tensors = load(libraries["inert"])
    assert all(np.array_equal(tensors[name], array) for name, array in arrays.items())

    def save(library):
        library.save_file(dict(tensors), out)  # the reference changes the dict that it is given

    def write():
        with open(out, "wb", buffering=0) as file:
            file.writelines(arrays.values())

    saves = {name: timed(partial(save, library), prepare) for name, library in libraries.items()}
    saves["plain `write`"] = timed(write, prepare)
    note = "target: 2x, or a plain write"
    yield race(f"{label} `save_file`, 0.5 GB", saves, rounds=3, note=note)
    out.unlink()


if __name__ == "__main__":
    print(json.dumps([vars(row) for row in rows(sys.argv[1], Path(sys.argv[2]))]))
