"""The reader's and writer's rules, which need no second rank."""

import math
import os
import pickle
import signal
import stat
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from support import posix_only
from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner, DefaultSavePlanner

import inert
from inert.distributed import StorageReader, StorageWriter
from inert.errors import UsageError
from inert.integrations.dcp.draft import STATE_ROOM
from inert.integrations.dcp.state import KEY

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def save(state, dest, planner=None, **options):
    dcp.save(state, storage_writer=StorageWriter(dest, **options), planner=planner)


def load(state, source, **options):
    dcp.load(state, storage_reader=StorageReader(source), **options)
    return state


def refused(words):
    return pytest.raises(dcp.CheckpointException, match=words)


def test_plain_state_comes_back_with_its_types(tmp_path):
    state = {
        "step": 2**70,
        "best": -math.inf,
        "rate": 1.0,
        "flags": [True, None, "é\ud800"],
        "betas": (0.9, [1, (2,)], {1: "a", (2, 3): {"tuple": []}}),
    }
    save({**state, "nan": math.nan}, tmp_path)
    loaded = load(dict.fromkeys([*state, "nan"]), tmp_path)
    assert repr(loaded) == repr({**state, "nan": math.nan})


def test_state_that_outgrows_its_room_is_kept(tmp_path):
    tensors = {"a": torch.arange(9.0), "b": torch.arange(9)}
    save({**tensors, "order": list(range(50_000))}, tmp_path, max_shard_size=40)
    state = load({"a": torch.zeros(9), "b": torch.zeros(9).long(), "order": None}, tmp_path)
    assert state.pop("order") == list(range(50_000))
    torch.testing.assert_close(state, tensors)
    assert len(os.listdir(tmp_path)) == 3


def test_numpy_numbers_come_back_as_python_s(tmp_path):
    save({"rate": np.cos(0.5), "seen": [np.int32(3), np.True_]}, (tmp_path / "run").as_uri())
    state = load({"rate": None, "seen": None}, tmp_path / "run")
    assert repr(state) == repr({"rate": float(np.cos(0.5)), "seen": [3, True]})


def test_a_checkpoint_of_torch_s_own_is_not_left_in_force(tmp_path):
    dcp.save({"w": torch.ones(2)}, checkpoint_id=tmp_path)
    with pytest.raises(UsageError, match="torch's own format"):
        StorageWriter(tmp_path)


def test_state_that_holds_itself_is_refused_by_name(tmp_path):
    loop = []
    loop.append((loop,))
    with refused("cannot save 'loop': it nests deeper"):
        save({"loop": loop}, tmp_path)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "cos\nsystem\n.",
        "[]",
        '{"x":{"pickle":"N."}}',
        '{"x":{"dict":[[[],1]]}}',
        '{"x":{"dict":[1]}}',
        '{"x":1,"x":2}',
        '{"x":' + "[" * 500 + "]" * 500 + "}",
    ],
)
def test_damaged_state_is_refused(tmp_path, text):
    inert.save({}, tmp_path, {KEY: text})
    with refused("is damaged"):
        load({"x": None}, tmp_path)


def test_a_pickle_in_the_file_stays_text(tmp_path):
    text = f"cos\nmkdir\n(V{tmp_path / 'ran'}\ntR."
    save({"x": text}, tmp_path)
    assert load({"x": None}, tmp_path) == {"x": text}
    assert os.listdir(tmp_path) == ["model.safetensors"]


def test_state_does_not_replace_a_tensor(tmp_path):
    save({"x": 3}, tmp_path)
    with refused("'x' is stored as plain state"):
        load({"x": torch.zeros(())}, tmp_path)


def test_loads_by_the_rules_of_load_into(tmp_path):
    values = torch.arange(12.0).reshape(3, 4)
    inert.save({"w": values, "n": torch.tensor(3)}, tmp_path, checksums=True)
    state = load({"w": torch.zeros(4, 3, dtype=torch.bfloat16).T, "n": torch.tensor(0)}, tmp_path)
    assert torch.equal(state["w"].float(), values) and state["n"] == 3
    with refused("stored F32 is not cast"):
        load({"w": torch.zeros(3, 4, dtype=torch.int32)}, tmp_path)
    with refused("Missing key"):
        load({"v": torch.zeros(1)}, tmp_path)
    load({"v": torch.zeros(1)}, tmp_path, planner=DefaultLoadPlanner(allow_partial_load=True))
    path = tmp_path / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-1] + b"\0")
    with refused("does not match its checksum"):
        load({"w": torch.zeros(3, 4)}, tmp_path)


def test_saves_the_logical_values_of_any_view(tmp_path):
    values = torch.randn(1100, 1000, dtype=torch.complex64)
    state = {"conjugate": values.T.conj(), "parameter": torch.nn.Parameter(torch.ones(2))}
    save(state, tmp_path, metadata={"note": "kept"})
    torch.testing.assert_close(inert.load(tmp_path, "torch"), state, atol=0, rtol=0)
    assert inert.open(tmp_path).metadata == {"format": "pt", "note": "kept"}


def test_one_writer_serves_many_saves_and_can_go_to_another_process(tmp_path):
    writer = StorageWriter(tmp_path / "unused")
    for step in range(2):
        dcp.save({"step": step}, storage_writer=writer, checkpoint_id=tmp_path / str(step))
        writer = pickle.loads(pickle.dumps(writer))
    assert load({"step": None}, "unused", checkpoint_id=tmp_path / "1") == {"step": 1}
    assert sorted(os.listdir(tmp_path)) == ["0", "1"]


@posix_only
def test_keeps_the_mode_of_what_it_replaces(tmp_path):
    inert.save({"w": torch.zeros(2)}, tmp_path)
    (tmp_path / "model.safetensors").chmod(0o440)
    save({"w": torch.ones(2)}, tmp_path)
    assert stat.S_IMODE((tmp_path / "model.safetensors").stat().st_mode) == 0o440
    assert inert.load(tmp_path)["w"].tolist() == [1, 1]


@posix_only
def test_a_killed_save_leaves_the_old_checkpoint_and_the_next_one_tidies_up(tmp_path):
    inert.save({"w": torch.zeros(2)}, tmp_path)
    program = f"""
import os, torch, torch.distributed.checkpoint as dcp, inert.distributed
writer = inert.distributed.StorageWriter({str(tmp_path)!r})
writer.finish = lambda **_: os.kill(os.getpid(), {int(signal.SIGKILL)})
dcp.save({{"w": torch.ones(2)}}, storage_writer=writer)
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    assert inert.load(tmp_path)["w"].tolist() == [0, 0]
    (leftover,) = tmp_path.glob(".*")
    with pytest.raises(inert.SafetensorError):
        inert.load(leftover)
    save({"w": torch.ones(2)}, tmp_path)
    assert os.listdir(tmp_path) == ["model.safetensors"]


def test_refuses_what_cannot_be_written_in_place(tmp_path):
    with pytest.raises(UsageError, match="file system that they share"):
        StorageWriter("memory://bucket/model")
    with pytest.raises(UsageError, match="give a folder"):
        StorageWriter(tmp_path / "model.safetensors")
    with pytest.raises(UsageError, match="use_collectives"):
        dcp.save({}, storage_writer=StorageWriter(tmp_path), use_collectives=False)

    class Caching(DefaultSavePlanner):
        """torch keeps cached plans by the name of the planner's class."""

    save({"w": torch.ones(2)}, tmp_path, Caching(enable_plan_caching=True))
    with refused("enable_plan_caching=False"):
        save({"w": torch.ones(2)}, tmp_path, Caching(enable_plan_caching=True))


def test_refuses_a_planner_whose_values_differ_from_its_plan(tmp_path):
    class Halving(DefaultSavePlanner):
        def transform_object(self, item, value):
            return value.half()

    with refused("cannot save tensor 'w': the plan says torch.float32"):
        save({"w": torch.ones(2)}, tmp_path, Halving())


def test_a_save_never_publishes_the_unwritten_files_of_a_later_one(tmp_path):
    inert.save({"w": torch.ones(2)}, tmp_path)
    planned, go_on = threading.Event(), threading.Event()

    class Waiting(DefaultSavePlanner):
        def finish_plan(self, plan):
            planned.set()
            assert go_on.wait(60)
            return super().finish_plan(plan)

    class Overtaken(StorageWriter):
        def write_data(self, plan, planner):
            written = super().write_data(plan, planner)
            if not planned.is_set():
                state = {"w": torch.full((2,), 3.0)}
                self.later = dcp.async_save(state, storage_writer=self, planner=Waiting())
                assert planned.wait(60)
            return written

    writer = Overtaken(tmp_path)
    try:
        with refused("began another save"):
            dcp.save({"w": torch.full((2,), 2.0)}, storage_writer=writer)
        assert inert.load(tmp_path)["w"].tolist() == [1, 1]
    finally:
        go_on.set()
    writer.later.result(60)
    assert inert.load(tmp_path)["w"].tolist() == [3, 3]


@posix_only
def test_a_reused_writer_keeps_the_mode_that_the_shards_have_now(tmp_path):
    writer, state = StorageWriter(tmp_path, max_shard_size=8), {"a": torch.ones(2)}
    dcp.save(state, storage_writer=writer)
    (tmp_path / "model.safetensors").chmod(0o600)
    dcp.save({**state, "b": torch.ones(2)}, storage_writer=writer)
    assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()] == [0o600] * 3


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: (v,), lambda v: {1: v}])
def test_state_nests_32_deep(tmp_path, wrap):
    value = math.inf
    for _ in range(31):
        value = wrap(value)
    save({"v": (value,)}, tmp_path)  # DCP does not flatten a tuple
    assert load({"v": None}, tmp_path) == {"v": (value,)}
    with refused("deeper than the limit of 32"):
        save({"v": (wrap(value),)}, tmp_path)


def test_state_of_any_size_around_its_room(tmp_path):
    sizes = set()
    for length in range(STATE_ROOM - 56, STATE_ROOM + 8, 4):
        save({"w": torch.ones(2), "s": "x" * length}, tmp_path)
        state = load({"w": torch.zeros(2), "s": None}, tmp_path)
        assert (state["w"].tolist(), state["s"]) == ([1, 1], "x" * length)
        sizes.add((tmp_path / "model.safetensors").stat().st_size)
    assert 1 < len(sizes) < 8  # the first ones fit, and the last ones do not
