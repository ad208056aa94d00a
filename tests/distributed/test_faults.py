"""Saves over a checkpoint that are killed, interrupted or out of room. FAULT_TRIALS runs more."""

import gc
import itertools
import os
import random
import re
import shlex
import signal
import sys
import warnings
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch._dynamo  # or DTensor would import it in every fork
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from click.testing import CliRunner
from support import linux_only
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Shard

import inert
from inert.cli.app import app
from inert.distributed import StorageReader, StorageWriter
from inert.errors import FormatError

pytestmark = [linux_only, pytest.mark.filterwarnings("ignore:torch.distributed is disabled")]

TRIALS = int(os.environ.get("FAULT_TRIALS", 4))
NAMES, SHAPE, SHARD_BYTES = "abc", (4, 1024), 4 * 1024 * 4
WATCHED = (str(Path(inert.__file__).parent), dcp.utils.__file__)


def save(folder, step, ranks=1):
    """Every value tells which save it is from."""
    state = {name: torch.full((SHAPE[0] // ranks, SHAPE[1]), float(step)) for name in NAMES}
    if ranks > 1:
        mesh = DeviceMesh("cpu", list(range(ranks)))
        state = {name: DTensor.from_local(part, mesh, [Shard(0)]) for name, part in state.items()}
    dcp.save({**state, "step": step}, storage_writer=StorageWriter(folder, None, SHARD_BYTES))


def run(folder, ranks, victim, prepare):
    """Save step 2 in forks, the victim after `prepare()`. Give each one's exit code and error."""
    store, children = folder.with_name(f"store-{os.urandom(8).hex()}"), []
    for rank in range(ranks):
        with warnings.catch_warnings(action="ignore"):
            children.append(os.fork())
        if not children[-1]:
            code = 1
            try:
                gc.freeze()
                signal.signal(signal.SIGINT, signal.default_int_handler)
                os.environ["GLOO_SOCKET_IFNAME"] = "lo"
                if ranks > 1:
                    patience = timedelta(seconds=60)
                    dist.init_process_group("gloo", f"file://{store}", patience, ranks, rank)
                    dist.barrier()
                if rank == victim:
                    prepare()
                save(folder, 2, ranks)
                code = 0
            except BaseException as error:
                code = 28 if re.search("too large|No space", str(error)) else 1
            finally:
                sys.setprofile(None)
                gc.collect()  # as an ordinary exit would
                os._exit(code)
    return [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]


def at_each_call(action):
    """Call `action(number)` wherever Python could handle a signal in inert's or DCP's own code."""
    numbers = itertools.count()

    def profile(frame, event, _):
        if event in ("call", "c_return") and frame.f_code.co_filename.startswith(WATCHED):
            action(next(numbers))

    return lambda: sys.setprofile(profile)


def step_in(folder):
    try:
        inert.open(folder)
    except FormatError as error:
        command(*shlex.split(re.search("`inert (.*)`", str(error))[1]))
    state = {**{name: torch.zeros(SHAPE) for name in NAMES}, "step": None}
    dcp.load(state, storage_reader=StorageReader(folder))
    assert all((state[name] == state["step"]).all() for name in NAMES)
    return state["step"]


def command(*arguments):
    done = CliRunner().invoke(app, arguments)
    assert done.exit_code == 0, done.output


def hidden(folder):
    return [name for name in os.listdir(folder) if name.startswith(".")]


@pytest.mark.parametrize("number", ["SIGKILL", "SIGINT"])
@pytest.mark.parametrize(("ranks", "victim"), [(1, 0), (2, 0), (2, 1)])
def test_a_signal_leaves_one_version(tmp_path, ranks, victim, number):
    folder, tally, rng = tmp_path / "m", tmp_path / "calls", random.Random(number)
    save(folder, 1)
    with tally.open("wb", buffering=0) as file:
        assert run(folder, ranks, victim, at_each_call(lambda _: file.write(b"."))) == [0] * ranks
    for part in range(TRIALS):
        save(folder, 1)
        assert not hidden(folder)
        at = int((part + rng.random()) * tally.stat().st_size / TRIALS)
        send = at_each_call(
            lambda n, at=at: n == at and signal.raise_signal(signal.Signals[number])
        )
        codes = run(folder, ranks, victim, send)
        if number == "SIGINT" or victim:
            assert not hidden(folder), at
        assert step_in(folder) in ((2,) if 0 in codes else (1, 2)), at
        command("recover", str(folder))
        assert not hidden(folder), at


@pytest.mark.parametrize(("ranks", "victim"), [(1, 0), (2, 0), (2, 1)])
def test_no_room_fails_every_rank_and_leaves_nothing(tmp_path, ranks, victim):
    import resource

    save(folder := tmp_path / "m", 1)
    limit = resource.RLIMIT_FSIZE, (SHARD_BYTES, SHARD_BYTES)
    assert run(folder, ranks, victim, lambda: resource.setrlimit(*limit)) == [28] * ranks
    assert (step_in(folder), hidden(folder)) == (1, [])
