"""Many small files, tensors and rows, where the time is Python's and the system calls'."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

import inert
from benchmarks.checkpoints import COMPARE
from benchmarks.harness import Row, forked, process, race, timed
from benchmarks.local import both

ERRORS = """
import sys, numpy, safetensors.numpy
a, b = map(safetensors.numpy.load_file, sys.argv[1:])
for name in a:
    gap = b[name] - a[name]
    print(name, abs(gap).max(), numpy.linalg.norm(gap) / numpy.linalg.norm(a[name]))
"""
STATS = """
import sys, numpy, safetensors.numpy
for name, t in safetensors.numpy.load_file(sys.argv[1]).items():
    print(name, t.min(), t.max(), t.mean(), numpy.isnan(t).sum(), numpy.isinf(t).sum())
"""
EDIT = """
import sys, safetensors.numpy as st
st.save_file(st.load_file(sys.argv[1]), sys.argv[1], {"a": "b"})
"""
CHECK = "a promise: the version check"


def run(scratch: Path) -> Iterator[Row]:
    torch.set_num_threads(1)
    for rows in (files, single_reads, headers, fills, commands):
        yield from rows(scratch)


def tiny(count, seed=0):
    values = np.random.default_rng(seed).random((count, 8, 8), "f4")
    return {f"layers.{number}.weight": tensor for number, tensor in enumerate(values)}


def files(scratch):
    tensors = {"x": np.ones(256, "f4"), "y": np.arange(4)}
    folder = scratch / "files"
    paths = [folder / f"{number}.safetensors" for number in range(5000)]

    def fresh():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()

    saves = both(lambda s: [s.numpy.save_file(tensors, path) for path in paths], before=fresh)
    yield race("numpy `save_file`, 5,000 small files", saves, rounds=3)
    for module in ("numpy", "torch"):
        loads = both(lambda s, m=module: [getattr(s, m).load_file(path) for path in paths])
        yield race(f"{module} `load_file`, 5,000 small files", loads, rounds=9)
    data = paths[0].read_bytes()
    yield race("numpy `load` of 1 KB of bytes", both(lambda s: s.numpy.load(data)), rounds=501)
    path = scratch / "million.safetensors"
    million = dict.fromkeys((f"t.{number}" for number in range(1_000_000)), tensors["y"])
    saves = both(
        lambda s: s.numpy.save_file(million, path), forked, before=partial(path.unlink, True)
    )
    yield race("numpy `save_file`, a million tensors", saves, rounds=1)
    loads = both(lambda s: s.numpy.load_file(path), forked)
    yield race("numpy `load_file`, a million tensors", loads, rounds=1)


def single_reads(scratch):
    table, path = scratch / "table.safetensors", scratch / "tiny.safetensors"
    inert.save({"w": np.random.default_rng(0).random((50_000, 768), "f4")}, table)
    inert.save(tiny(1000), path)
    rows = np.random.default_rng(1).integers(0, 50_000, 100_000).tolist()

    def single_rows(framework, library):
        part = library.safe_open(table, framework).get_slice("w")
        for row in rows:
            part[row]

    def system_calls():
        with open(table, "rb") as file:
            fd = file.fileno()
            for row in rows:
                os.preadv(fd, [np.empty(768, "f4")], row * 3072)
                os.fstat(fd)

    def each(framework, index, library):
        file = library.safe_open(path, framework)
        if index is None:
            return [file.get_tensor(name) for name in file.keys()]  # noqa: SIM118
        return [file.get_slice(name)[index] for name in file.keys()]  # noqa: SIM118

    for framework, label, note in (("np", "numpy", CHECK), ("pt", "torch", "")):
        jobs = both(partial(single_rows, framework))
        if note:
            jobs["its `preadv` and `fstat` alone"] = timed(system_calls)
            jobs["inert, as one index"] = timed(lambda: inert.open(table).slice("w")[rows])
        yield race(f"{label}, 100,000 single rows", jobs, note=note)
        for text, index in (("`get_tensor`", None), ("`[:, :4]`", np.s_[:, :4])):
            jobs = both(partial(each, framework, index))
            yield race(f"{label}, {text} of 1,000 tiny tensors", jobs, rounds=31, note=note)


def headers(scratch):
    path = scratch / "metadata.safetensors"
    tags = {f"key.{i}": json.dumps({f"tag {j}": j for j in range(100)}) for i in range(100)}
    inert.save(tiny(1000), path, tags)
    jobs = both(lambda s: s.safe_open(path, "np").metadata())
    yield race("`metadata()`, 1,000 tensors and 150 KB of JSON, as a LoRA has", jobs, rounds=51)
    fields = {"dtype": "U8", "shape": [0], "data_offsets": [0, 0], "note": 1}
    text = json.dumps(dict.fromkeys(tiny(1000), fields)).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text)
    jobs = both(lambda s: s.safe_open(path, "np").keys())
    note = "a promise: no duplicate keys"
    yield race("open and list, 1,000 tensors with an unknown field", jobs, rounds=51, note=note)
    arrays = tiny(1000)
    addresses = {name: array.ctypes.data for name, array in arrays.items()}

    def serialize(library):
        spec = partial(library.TensorSpec, dtype="float32", shape=(8, 8), data_len=256)
        return library.serialize({name: spec(data_ptr=at) for name, at in addresses.items()})

    yield race("`TensorSpec` and `serialize`, 1,000 tiny tensors", both(serialize), rounds=51)


def fills(scratch):
    path, state = scratch / "state", {k: torch.tensor(v) for k, v in tiny(20_000).items()}
    inert.save(state, path)

    def copy_loop():
        with safetensors.safe_open(path, "pt") as file:
            for name, tensor in state.items():
                tensor.copy_(file.get_tensor(name))

    jobs = {
        "inert": timed(lambda: inert.open(path).load_into(state)),
        "safetensors": timed(copy_loop),
    }
    yield race("`load_into` against a loop of `copy_`, 20,000 tiny tensors", jobs)
    model = torch.nn.ParameterList(torch.ones(256) for _ in range(2000))
    inert.save(model.state_dict(), path)
    jobs = both(lambda s: s.torch.load_model(model, path))
    yield race("`load_model`, 2,000 small tensors", jobs)
    jobs = both(lambda s: s.torch.save_model(model, path), before=path.unlink)
    yield race("`save_model`, 2,000 small tensors", jobs)


def commands(scratch):
    base, copy, tuned = (scratch / f"{name}.safetensors" for name in ("base", "copy", "tuned"))
    for path, seed in ((base, 0), (copy, 0), (tuned, 1)):
        inert.save(tiny(20_000, seed), path)
    for label, words, status, script, paths in (
        ("`inert diff`, all equal", ["diff"], 0, COMPARE, (base, copy)),
        ("`inert diff`, all changed", ["diff"], 1, ERRORS, (base, tuned)),
        ("`inert inspect --stats`", ["inspect", "--stats"], 0, STATS, (base,)),
        ("`inert meta --set`", ["meta", "--set", "a=b"], 0, EDIT, (copy,)),
    ):
        jobs = {
            "inert": process(sys.executable, "-m", "inert", *words, *paths, status=status),
            "safetensors": process(sys.executable, "-c", script, *paths),
        }
        yield race(f"{label}, 20,000 tiny tensors, whole process", jobs)
