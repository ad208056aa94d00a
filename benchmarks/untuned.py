"""Inputs of unusual shapes, which show where a fast path stops."""

import os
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
    yield from slices(scratch)
    yield from large(scratch)
    yield from casts()


def slices(scratch):
    path = scratch / "table.safetensors"
    inert.save({"w": np.random.default_rng(0).random((50_000, 768), "f4")}, path)

    def part(framework, index, backend, library):
        values = library.safe_open(path, framework, backend=backend).get_slice("w")[index]
        return values.contiguous() if framework == "pt" else values

    def reopening(library):
        return [library.safe_open(smol, "pt").get_tensor(name) for name in names]

    for framework, label in (("np", "numpy"), ("pt", "torch")):
        for text, index in (("[:, :96]", np.s_[:, :96]), ("[::2, ::2]", np.s_[::2, ::2])):
            jobs = both(partial(part, framework, index, "mmap"), forked)
            yield race(f"{label}, `{text}` of 150 MB, made contiguous", jobs, rounds=9)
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
    middling = {f"t.{number}": np.ones((128, 256), "f4") for number in range(4000)}
    yield from save_and_load("4,000 tensors of 128 KB", middling, scratch / "middling")
    for repo, note in (
        ("timm/resnet18.a1_in1k", "a promise: realigning"),
        ("google-t5/t5-small", ""),
    ):
        path = hub_model(repo) / "model.safetensors"
        loads = both(lambda s, path=path: touch(s.torch.load_file(path)), forked)
        yield race(f"torch `load_file`, {repo}, every page touched", loads, note=note)


def casts():
    gpt2 = hub_model("openai-community/gpt2") / "model.safetensors"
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
