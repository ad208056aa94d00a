"""Ten times the usual size: 16 GB, which leaves this much memory no room to cache the file too."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

import inert
from benchmarks.harness import Row, evict, forked, hub_model, race, warm_memory
from benchmarks.local import both, touch

NEEDS = 20 << 30  # of memory, and of disk


def tenfold(tensors):
    return {f"{copy}.{name}": tensor for copy in range(10) for name, tensor in tensors.items()}


def run(scratch: Path) -> Iterator[Row]:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if min(memory, shutil.disk_usage(scratch).free) < NEEDS:
        print(f"skipped: needs {NEEDS >> 30} GiB of memory and of disk", file=sys.stderr)
        return
    torch.set_num_threads(1)
    path = scratch / "tenfold.safetensors"

    def fresh():
        path.unlink(missing_ok=True)
        os.sync()
        warm_memory(8 << 30)

    def cold():
        evict(path)
        warm_memory(17 << 30)

    arrays = tenfold(inert.load(hub_model("openai-community/gpt2")))
    saves = both(lambda s: s.numpy.save_file(arrays, path), forked, before=fresh)
    yield race("numpy `save_file`, 5.5 GB", saves, rounds=3)
    arrays.clear()
    fresh()
    inert.save(tenfold(inert.load(hub_model("facebook/bart-large-cnn"))), path)
    for module in ("numpy", "torch"):
        loads = both(
            lambda s, m=module: touch(getattr(s, m).load_file(path)),
            forked,
            before=cold,
        )
        yield race(f"{module} `load_file`, 16 GB, cold, every page touched", loads, rounds=3)
