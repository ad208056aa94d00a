"""Inputs of unusual shapes, which show where a fast path stops."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

import inert
from benchmarks.harness import Row, forked, hub_model, race, timed
from benchmarks.local import both, touch


def run(scratch: Path) -> Iterator[Row]:
    torch.set_num_threads(1)
    yield from many(scratch)
    yield from slices(scratch)
    yield from large(scratch)
    yield from fills(scratch)


def many(scratch):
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
        yield race(f"{module} `load_file`, 5,000 small files", loads, rounds=3)
    path = scratch / "million.safetensors"
    million = dict.fromkeys((f"t.{number}" for number in range(1_000_000)), tensors["y"])
    saves = both(
        lambda s: s.numpy.save_file(million, path), forked, before=partial(path.unlink, True)
    )
    yield race("numpy `save_file`, a million tensors", saves, rounds=1)
    yield race(
        "numpy `load_file`, a million tensors",
        both(lambda s: s.numpy.load_file(path), forked),
        rounds=1,
    )


def slices(scratch):
    path = scratch / "table.safetensors"
    inert.save({"w": np.random.default_rng(0).random((50_000, 768), "f4")}, path)
    rows = np.random.default_rng(1).integers(0, 50_000, 100_000).tolist()

    def single_rows(framework, library):
        table = library.safe_open(path, framework).get_slice("w")
        for row in rows:
            table[row]

    def part(framework, index, backend, library):
        values = library.safe_open(path, framework, backend=backend).get_slice("w")[index]
        return values.contiguous() if framework == "pt" else values

    def reopening(library):
        return [library.safe_open(smol, "pt").get_tensor(name) for name in names]

    for framework, label in (("np", "numpy"), ("pt", "torch")):
        yield race(f"{label}, 100,000 single rows", both(partial(single_rows, framework)), rounds=3)
        for text, index in (("[:, :96]", np.s_[:, :96]), ("[::2, ::2]", np.s_[::2, ::2])):
            jobs = both(partial(part, framework, index, "mmap"))
            yield race(f"{label}, `{text}` of 150 MB, made contiguous", jobs)
    yield race(
        'torch, `[:, :96]`, `backend="pread"`', both(partial(part, "pt", np.s_[:, :96], "pread"))
    )
    smol = hub_model("HuggingFaceTB/SmolLM2-135M-Instruct") / "model.safetensors"
    names = list(inert.open(smol))
    yield race("reopening SmolLM2 for each tensor, as accelerate does", both(reopening))


def large(scratch):
    def save_and_load(label, tensors, path):
        saves = both(lambda s: s.numpy.save_file(tensors, path), before=partial(path.unlink, True))
        yield race(f"numpy `save_file`, {label}", saves, rounds=3)
        tensors.clear()
        loads = both(lambda s: touch(s.numpy.load_file(path)), forked)
        yield race(f"numpy `load_file`, {label}", loads, rounds=3)
        path.unlink()

    yield from save_and_load("one 4 GB tensor", {"w": np.ones(10**9, "f4")}, scratch / "one")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        bert = inert.load(hub_model("google-bert/bert-base-uncased"))
        yield from save_and_load("BERT on tmpfs", bert, Path(memory, "bert"))
    for repo in ("timm/resnet18.a1_in1k", "google-t5/t5-small"):
        path = hub_model(repo) / "model.safetensors"
        loads = both(lambda s, path=path: touch(s.torch.load_file(path)), forked)
        yield race(f"torch `load_file`, {repo}, every page touched", loads)


def fills(scratch):
    gpt2, path = hub_model("openai-community/gpt2") / "model.safetensors", scratch / "small"
    torch.set_num_threads(os.cpu_count())
    jobs = {
        "inert": timed(partial(inert.load, gpt2, "torch", dtype="BF16")),
        "safetensors": timed(
            lambda: [t.bfloat16() for t in safetensors.torch.load_file(gpt2).values()]
        ),
    }
    yield race(
        "`load(dtype=)`, GPT-2, against load and `to()`", jobs, note="a promise: no silent overflow"
    )
    model = torch.nn.ParameterList(torch.ones(256) for _ in range(2000))
    inert.save(model.state_dict(), path)
    jobs = {
        "inert": timed(lambda: inert.open(path).load_into(model)),
        "safetensors": timed(partial(safetensors.torch.load_model, model, path)),
    }
    yield race("`load_into` against `load_model`, 2,000 small tensors", jobs)
