"""Loading onto a CUDA GPU and saving from it. `make gpu` runs this, after the GPU tests.

The model is made up here, so that the machine needs no network.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import fastsafetensors
import safetensors.torch
import torch

import inert
from benchmarks.harness import OURS, Row, race, timed
from inert.frameworks.cuda import SWITCH

DEVICE = "cuda:0"
NEXT = Path(sys.prefix, "safetensors-next")  # 0.9.0rc1, which `make gpu` puts beside 0.8.0
PREFETCH = """
import sys, time, torch, safetensors
for _ in range(2):  # the first round starts CUDA and fills the pools, as for the others
    start = time.perf_counter()
    with safetensors.safe_open(sys.argv[1], "pt", sys.argv[2]) as file, file.prefetch() as loader:
        tensors = dict(iter(loader))
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
    del tensors
print(seconds)
"""


def on_gpu(call, pipeline=False, before=lambda: None):
    def job():
        with mock.patch.dict(os.environ, {SWITCH: str(int(pipeline))}):
            result = call()
        torch.cuda.synchronize()
        return result

    timed(job, before)()  # warms the allocators and the page cache
    return timed(job, before)


def fast(path):
    with fastsafetensors.fastsafe_open([str(path)], nogds=True, device=DEVICE) as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        torch.cuda.synchronize()
        return tensors


def prefetch(path):
    command = [sys.executable, "-c", PREFETCH, path, DEVICE]
    return float(subprocess.check_output(command, env={**os.environ, "PYTHONPATH": str(NEXT)}))


def pinned_copy(size):
    """Time the link alone: as many bytes, from memory that is already pinned."""
    host = torch.empty(256 << 20, dtype=torch.uint8, pin_memory=True)
    device = torch.empty_like(host, device=DEVICE)
    counts = [min(len(host), size - at) for at in range(0, size, len(host))]
    return on_gpu(lambda: [device[:n].copy_(host[:n], non_blocking=True) for n in counts])


def run(scratch: Path) -> Iterator[Row]:
    if not torch.cuda.is_available():
        print("skipped the GPU benchmark: torch finds no CUDA GPU", file=sys.stderr)
        return
    layer = {"attention": (4096, 4096), "up": (11008, 4096), "down": (4096, 11008), "norm": (4096,)}
    models = {
        "a 4 GB model": {f"{i}.{key}": shape for i in range(19) for key, shape in layer.items()},
        "10,000 small tensors": {str(i): (64, 64) for i in range(10_000)},
    }
    for title, shapes in models.items():
        make = partial(torch.randn, dtype=torch.bfloat16, device=DEVICE)
        yield from one_model(scratch, title, {name: make(shape) for name, shape in shapes.items()})


def one_model(scratch, title, tensors):
    path, out = scratch / "gpu.safetensors", scratch / "gpu-out.safetensors"
    safetensors.torch.save_file(tensors, path)
    load = partial(inert.load, path, "torch", DEVICE)
    save = partial(inert.save, tensors, out, durable=False)  # the reference does not sync either

    def round_trip():
        save()
        for loaded in (load(), safetensors.torch.load_file(out, DEVICE)):
            assert all(torch.equal(loaded[name], tensor) for name, tensor in tensors.items())

    on_gpu(round_trip, pipeline=True)
    loads = {
        OURS: on_gpu(load, pipeline=True),
        "safetensors": on_gpu(partial(safetensors.torch.load_file, path, DEVICE)),
        "inert without the pipeline": on_gpu(load),
        "fastsafetensors": on_gpu(partial(fast, path)),
        "pinned copy": pinned_copy(path.stat().st_size),
    }
    if NEXT.exists():
        loads["safetensors 0.9.0rc1 prefetch"] = partial(prefetch, path)
    row = race(f"load {title} onto the GPU, cached", loads, 2)
    row.note = f"{row.seconds['pinned copy'] / row.seconds[OURS]:.0%} of the pinned-copy bandwidth"
    row.note += "" if NEXT.exists() else "; safetensors 0.9.0rc1 is not installed"
    yield row
    fresh = partial(out.unlink, missing_ok=True)
    saves = {
        OURS: on_gpu(save, True, fresh),
        "safetensors": on_gpu(partial(safetensors.torch.save_file, tensors, out), before=fresh),
        "inert without the pipeline": on_gpu(save, before=fresh),
    }
    yield race(f"save {title} from the GPU", saves, 2)
    path.unlink()
    fresh()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for row in run(Path(folder)):
            print(f"{row.job}: {row.ratio:.2f}x on {torch.cuda.get_device_name()}. {row.note}")
            for contender, seconds in row.seconds.items():
                print(f"  {contender}: {seconds * 1000:,.0f} ms")
