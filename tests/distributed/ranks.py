"""Real processes in a gloo group on loopback, started once and given one job after another."""

import multiprocessing
import os
import traceback
from datetime import timedelta
from importlib import import_module
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

PATIENCE = 180


class Ranks:
    def __init__(self, count, store):
        context = multiprocessing.get_context("spawn")
        self.pipes, self.processes = [], []
        for rank in range(count):
            ours, theirs = context.Pipe()
            process = context.Process(target=serve, args=(rank, count, store, theirs), daemon=True)
            process.start()
            theirs.close()
            self.pipes.append(ours)
            self.processes.append(process)

    def run(self, count, job, *args):
        """Call `job(mesh, *args)` on the first `count` ranks, and list what they return."""
        module = f"distributed.{Path(job.__code__.co_filename).stem}"
        for pipe in self.pipes[:count]:
            pipe.send((count, module, job.__name__, args))
        answers = []
        for pipe in self.pipes[:count]:
            assert pipe.poll(PATIENCE), "a rank hangs"
            answers.append(pipe.recv())
        failures = [failure for failure, _ in answers if failure]
        assert not failures, failures[0]
        return [result for _, result in answers]

    def close(self):
        for process in self.processes:
            process.kill()
            process.join()


def serve(rank, count, store, pipe):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    patience = timedelta(seconds=PATIENCE)
    dist.init_process_group("gloo", f"file://{store}", patience, count, rank)
    meshes = {size: DeviceMesh("cpu", list(range(size))) for size in range(2, count + 1)}
    while True:
        size, module, name, args = pipe.recv()
        try:
            pipe.send((None, getattr(import_module(module), name)(meshes[size], *args)))
        except BaseException:
            pipe.send((f"rank {rank}: {traceback.format_exc()}", None))
