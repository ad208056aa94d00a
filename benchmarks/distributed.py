"""`torch.distributed.checkpoint` on 2 gloo ranks, against torch's own storage."""

import gc
import multiprocessing
import os
import re
import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

import inert
from benchmarks.harness import Row, evict, hub_model, race, warm_memory
from inert.distributed import StorageReader, StorageWriter

RANKS = 2
AXES = {"rows": 0, "columns": -1}
PEER = "torch's HuggingFaceStorage"
READERS = {"inert": StorageReader, PEER: dcp.HuggingFaceStorageReader}
WRITERS = {
    "inert": StorageWriter,
    PEER: partial(dcp.HuggingFaceStorageWriter, save_distributed=True, enable_consolidation=True),
}


def counter(file, key):
    return int(re.search(rf"{key}:\s+(\d+)", Path("/proc/self", file).read_text())[1])


def serve(rank, store, pipe):
    """Do each job sent, and answer with its seconds, peak memory, added memory and bytes read."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)  # as torchrun does
    dist.init_process_group("gloo", f"file://{store}", world_size=RANKS, rank=rank)
    mesh = init_device_mesh("cpu", (RANKS,))
    for verb, contender, folder in iter(pipe.recv, None):
        if verb in AXES:
            placements = [Shard(AXES[verb])]
            state = {
                name: distribute_tensor(whole, mesh, placements, src_data_rank=None).clone()
                for name, whole in inert.open(folder, "torch", backend="pread").items()
            }
            sums = [tensor.to_local().sum() for tensor in state.values()]
            pipe.send(sum(tensor.to_local().nbytes for tensor in state.values()))
            continue
        if verb == "load":
            for tensor in state.values():
                tensor.to_local().zero_()
        gc.collect()  # a full collection takes as long as a load, and would land on one contender
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        held, read = counter("status", "VmRSS"), counter("io", "rchar")
        dist.barrier()
        start = time.perf_counter()
        if verb == "load":
            dcp.load(state, storage_reader=READERS[contender](folder))
        else:
            dcp.save(state, storage_writer=WRITERS[contender](folder))
        seconds, peak = time.perf_counter() - start, counter("status", "VmHWM")
        assert sums == [tensor.to_local().sum() for tensor in state.values()]
        pipe.send((seconds, peak * 1024, (peak - held) * 1024, counter("io", "rchar") - read))
    dist.destroy_process_group()


def run(scratch: Path) -> Iterator[Row]:
    model, context = hub_model("facebook/bart-large-cnn"), multiprocessing.get_context("spawn")
    pipes, processes, answers = [], [], {}
    for rank in range(RANKS):
        ours, theirs = context.Pipe()
        arguments = (rank, scratch / "gloo", theirs)
        processes.append(context.Process(target=serve, args=arguments, daemon=True))
        processes[-1].start()
        theirs.close()
        pipes.append(ours)

    def ask(verb, folder, contender=None):
        for pipe in pipes:
            pipe.send((verb, contender, str(folder)))
        return [pipe.recv() for pipe in pipes]

    def timer(verb, folder, before, contender):
        before()
        answers[contender] = ask(verb, folder, contender)
        return max(answer[0] for answer in answers[contender])

    def both(*job):
        return {contender: partial(timer, *job, contender) for contender in READERS}

    def most(contender, column):
        return f"{max(answer[column] for answer in answers[contender]) / 1e6:,.0f} MB"

    def make_cold():
        evict(model / "model.safetensors")
        warm_memory()

    def make_room():
        shutil.rmtree(out, ignore_errors=True)
        os.sync()
        warm_memory()

    shares, out = ask("rows", model), scratch / "ranks"
    job = f"BART-large by rows on {RANKS} ranks"
    yield race(f"`dcp.load`, {job}, cold", both("load", model, make_cold), 2, 3)
    row = race(f"`dcp.load`, {job}, cached", both("load", model, lambda: None), 1.5, 7)
    read = max(answer[3] / share for answer, share in zip(answers["inert"], shares, strict=True))
    row.note = f"a rank reads {read:.3f}x its share"
    yield row
    row = race(f"`dcp.save`, {job}", both("save", out, make_room), 2, 3)
    row.note = (
        f"a rank's peak memory: {most('inert', 1)} against {most(PEER, 1)}, "
        f"of which the save adds {most('inert', 2)} against {most(PEER, 2)}"
    )
    yield row
    ask("columns", model)
    job = f"BART-large by columns on {RANKS} ranks"
    yield race(f"`dcp.load`, {job}, cold", both("load", model, make_cold), 2, 3)
    yield race(f"`dcp.load`, {job}, cached", both("load", model, lambda: None), 1.5, 7)
    for pipe, process in zip(pipes, processes, strict=True):
        pipe.send(None)
        process.join()
    shutil.rmtree(out)
