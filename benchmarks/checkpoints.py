"""Whole checkpoints: shards, filling a model, and comparing."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import safetensors.torch
import torch

import inert
from benchmarks.harness import Row, evict, forked, hub_model, process, race, timed, warm_memory

COMPARE = """
import sys, numpy, safetensors.numpy
a, b = map(safetensors.numpy.load_file, sys.argv[1:])
assert a.keys() == b.keys() and all(numpy.array_equal(a[name], b[name]) for name in a)
"""


def run(scratch: Path) -> Iterator[Row]:
    source = inert.open(hub_model("facebook/bart-large-cnn"))
    one, copy, shards = (
        scratch / "one.safetensors",
        scratch / "copy.safetensors",
        scratch / "shards",
    )
    inert.save(source, one)
    inert.save(source, copy)
    inert.save(source, shards, max_shard_size="108MB")
    loads = {
        "inert": forked(partial(inert.load, shards)),
        "one file": forked(partial(inert.load, one)),
    }
    count = len(inert.open(shards).files())
    yield race(f"`inert.load`, 1.6 GB in {count} shards", loads, 0.9, 9)

    commands = {
        "inert": process(sys.executable, "-m", "inert", "diff", one, copy),
        "safetensors": process(sys.executable, "-c", COMPARE, one, copy),
    }
    yield race("`inert diff`, two equal 1.6 GB files, whole process", commands, 3)

    model = torch.nn.Module()
    for name in source:
        *path, leaf = name.split(".")
        module = model
        for part in path:
            if not hasattr(module, part):
                module.add_module(part, torch.nn.Module())
            module = getattr(module, part)
        module.register_buffer(leaf, torch.ones(source.info(name).shape))
    fills = {
        "inert": lambda: inert.open(one).load_into(model),
        "safetensors": lambda: safetensors.torch.load_model(model, one),
    }

    def cold():
        evict(one)
        warm_memory()

    for label, before, target in (("cached", lambda: None, 1), ("cold", cold, 2)):
        timers = {name: timed(fill, before) for name, fill in fills.items()}
        yield race(f"`load_into` against `load_model`, 1.6 GB, {label}", timers, target)
