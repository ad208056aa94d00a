"""Loading and saving one local file."""

import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import fastsafetensors
import numpy as np
import safetensors
import safetensors.numpy
import safetensors.torch
import torch
import ztensor.numpy

import inert
import inert.numpy
import inert.torch
from benchmarks.harness import Row, evict, forked, hub_model, process, race, timed, warm_memory

LIBRARIES = {"inert": inert, "safetensors": safetensors}


def touch(tensors):
    """Use a byte of every page, as any real use of the values would."""
    for tensor in tensors.values():
        array = tensor if isinstance(tensor, np.ndarray) else tensor.numpy()
        array.reshape(-1).view(np.uint8)[::4096].max()
    return tensors


def both(call, timer=timed, **options):
    return {name: timer(partial(call, library), **options) for name, library in LIBRARIES.items()}


def run(scratch: Path) -> Iterator[Row]:
    torch.set_num_threads(1)  # a fork cannot use the thread pool of its parent
    yield from small_tensors(scratch)
    yield from bulk_loads(scratch)
    yield from bulk_saves(scratch)


def small_tensors(scratch):
    def every_slice(path, library):
        with library.safe_open(path, "pt") as file:
            return [file.get_slice(name)[...] for name in file.keys()]  # noqa: SIM118

    smol = hub_model("HuggingFaceTB/SmolLM2-135M-Instruct") / "model.safetensors"
    yield race("torch `load_file`, SmolLM2", both(lambda s: s.torch.load_file(smol)), 5, 51)
    yield race(
        "`get_slice(k)[...]` for every key, SmolLM2", both(partial(every_slice, smol)), 3, 51
    )
    path, out = scratch / "small.safetensors", scratch / "out.safetensors"
    fresh = partial(out.unlink, missing_ok=True)
    for count, rounds in ((1000, 51), (100_000, 5)):
        tensors = {f"model.layers.{i}.weight": torch.randn(16, 16) for i in range(count)}
        safetensors.torch.save_file(tensors, path, {"format": "pt"})
        jobs = both(lambda s: s.torch.load_file(path))
        if count == 1000:
            torch.save(tensors, scratch / "small.pt")
            jobs["torch.load"] = timed(partial(torch.load, scratch / "small.pt"))
            saves = both(lambda s, t=tensors: s.torch.save_file(t, out), before=fresh)
            yield race("torch `save_file`, 1,000 small tensors", saves, 4, rounds)
            loads = both(lambda s: s.numpy.load_file(path))
            loads["ztensor"] = timed(partial(ztensor.numpy.load_file, path, copy=True))
            yield race("numpy `load_file`, 1,000 small tensors", loads, 2, rounds)
        del tensors
        yield race(f"torch `load_file`, {count:,} small tensors", jobs, 5, rounds)
        lists = both(lambda s: s.safe_open(path, "np").keys())
        yield race(f"open and list, {count:,} tensors", lists, 1.5, rounds)
    tiny = {"w": torch.ones(4)}
    note = "target: within 2x or 100 µs"
    inert.save(tiny, path)
    yield race(
        "torch `load_file`, one tiny tensor",
        both(lambda s: s.torch.load_file(path)),
        None,
        501,
        note,
    )
    yield race(
        "numpy `load_file`, one tiny tensor",
        both(lambda s: s.numpy.load_file(path)),
        None,
        501,
        note,
    )
    saves = both(lambda s: s.torch.save_file(tiny, out), before=fresh)
    yield race("torch `save_file`, one tiny tensor", saves, None, 501, note)
    commands = {
        "inert": process(Path(sys.executable).with_name("inert"), "inspect", smol),
        "import click": process(sys.executable, "-c", "import click"),
    }
    yield race("`inert inspect`, whole process", commands, None, 11, "target: about level")


def bulk_loads(scratch):
    def fast(path):
        with fastsafetensors.fastsafe_open([str(path)], nogds=True, device="cpu") as file:
            return touch({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118

    bart, pickled = scratch / "bart.safetensors", scratch / "bart.pt"
    inert.save(inert.open(hub_model("facebook/bart-large-cnn")), bart)
    torch.save(inert.load(bart, "torch"), pickled)
    ours, theirs = inert.numpy.load_file(bart), safetensors.numpy.load_file(bart)
    assert all(np.array_equal(ours[name], theirs[name]) for name in theirs)
    del ours, theirs

    owned = {
        "inert": forked(lambda: touch(inert.load(bart))),
        "safetensors": forked(lambda: touch(safetensors.numpy.load_file(bart))),
        "fastsafetensors": forked(partial(fast, bart)),
        "ztensor": forked(lambda: touch(ztensor.numpy.load_file(bart, copy=True))),
        "torch.load": forked(lambda: touch(torch.load(pickled))),
    }
    yield race("`inert.load`, 1.6 GB, cached", owned, 5, 3, "target: also 3x the best peer")
    jobs = both(lambda s: touch(s.numpy.load_file(bart)), forked)
    yield race("numpy `load_file`, 1.6 GB, cached", jobs, 5, 3)
    jobs = both(lambda s: touch(s.torch.load_file(bart, backend="pread")), forked)
    yield race('torch `backend="pread"`, 1.6 GB, cached', jobs, 5, 3)
    cold = partial(evict, bart)
    for label, before, target in (("cached", lambda: None, None), ("cold", cold, 2)):
        jobs = both(lambda s: touch(s.torch.load_file(bart)), forked, before=before)
        jobs["ztensor"] = forked(lambda: touch(ztensor.numpy.load_file(bart)), before)
        yield race(f"torch `load_file`, 1.6 GB, {label}, every page touched", jobs, target)
    jobs = both(lambda s: touch(s.numpy.load_file(bart)), forked, before=cold)
    yield race("numpy `load_file`, 1.6 GB, cold", jobs, 2, 3)
    bart.unlink(), pickled.unlink()

    gpt2 = hub_model("openai-community/gpt2") / "model.safetensors"
    load = forked(lambda: touch(inert.torch.load_file(gpt2)))
    cloned = forked(
        lambda: touch({k: t.clone() for k, t in safetensors.torch.load_file(gpt2).items()})
    )
    yield race(
        "misaligned GPT-2, torch, against load and `clone()`",
        {"inert": load, "safetensors": cloned},
        3,
    )
    views = {"inert": load, "safetensors": forked(lambda: touch(safetensors.torch.load_file(gpt2)))}
    yield race(
        "misaligned GPT-2, torch, against misaligned views", views, note="a promise: realigning"
    )


def bulk_saves(scratch):
    tensors = inert.load(hub_model("openai-community/gpt2"), "torch")
    out = scratch / "out.safetensors"

    def fresh():
        out.unlink(missing_ok=True)
        os.sync()
        warm_memory(2 << 30)

    def old_file():
        fresh()
        out.touch()

    def synced():
        safetensors.torch.save_file(tensors, out)
        with out.open("rb") as file:
            os.fsync(file.fileno())

    def plain_writev():
        with out.open("wb") as file:
            os.writev(file.fileno(), [tensor.numpy() for tensor in tensors.values()])

    jobs = both(lambda s: s.torch.save_file(tensors, out), before=fresh)
    jobs["torch.save"] = timed(partial(torch.save, tensors, out), fresh)
    jobs["writev"] = timed(plain_writev, fresh)
    yield race("`save_file`, 0.5 GB, new file", jobs, 1.2)
    jobs = {
        "inert": timed(partial(inert.save, tensors, out), fresh),
        "safetensors": timed(synced, fresh),
    }
    yield race("durable `save`, 0.5 GB, against `save_file` and `fsync`", jobs, 1.2)
    jobs = both(lambda s: s.torch.save_file(tensors, out), before=old_file)
    yield race("`save_file`, 0.5 GB, over a file", jobs, note="a promise: syncing before a replace")
    fresh()
    yield race("`save` to bytes, 0.5 GB", both(lambda s: s.torch.save(tensors), forked), 2.5, 3)
    data = inert.torch.save(tensors)
    yield race("`load` from bytes, 0.5 GB", both(lambda s: s.torch.load(data), forked), 2.5, 3)
