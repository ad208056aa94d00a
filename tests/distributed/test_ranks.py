"""Saves and loads across real processes. A function that takes `mesh` runs on each rank."""

import errno
import json
import os
from unittest import mock

import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

import inert
from inert.distributed import StorageReader, StorageWriter
from inert.storage.system import descriptors

SHAPES = {
    "even": ((24, 12), torch.float32),
    "uneven": ((7, 5), torch.bfloat16),
    "fewer rows than ranks": ((1, 2), torch.int64),
    "cube": ((5, 6, 7), torch.float16),
    "mask": ((9, 3), torch.bool),
    "fp8": ((6, 10), torch.float8_e4m3fn),
    "empty": ((0, 4), torch.float32),
    "wide": ((6, 9000), torch.float32),
}
PLACEMENTS = {"rows": Shard(0), "columns": Shard(1), "replicated": Replicate()}


def weights(seed=0):
    generator = torch.Generator().manual_seed(seed)
    return {
        name: torch.randint(0, 2 if dtype is torch.bool else 200, shape, generator=generator).to(
            dtype
        )
        for name, (shape, dtype) in SHAPES.items()
    }


def spread(tensors, mesh, *placements):
    placements = [PLACEMENTS[name] for name in placements]
    return {
        name: distribute_tensor(tensor.clone(), mesh, placements, src_data_rank=None)
        for name, tensor in tensors.items()
    }


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        pair = [t.to_local() if isinstance(t, DTensor) else t for t in (found[name], value)]
        assert pair[0].dtype == pair[1].dtype, name
        assert torch.equal(pair[0].double(), pair[1].double()), name


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def save(mesh, state, dest, **options):
    dcp.save(state, storage_writer=StorageWriter(dest, **options), process_group=mesh.get_group())


def load(mesh, state, source):
    dcp.load(state, storage_reader=StorageReader(source), process_group=mesh.get_group())


def save_weights(mesh, dest, placement, limit="5GB"):
    save(mesh, spread(weights(), mesh, placement), dest, max_shard_size=limit)


def load_weights(mesh, source, placement):
    state = spread(weights(1), mesh, placement)
    addresses = [tensor.to_local().data_ptr() for tensor in state.values()]
    load(mesh, state, source)
    assert_same(state, spread(weights(), mesh, placement))
    assert addresses == [tensor.to_local().data_ptr() for tensor in state.values()]


@pytest.mark.parametrize("saved", PLACEMENTS)
def test_saves_on_four_ranks_and_loads_on_two_and_three(ranks, tmp_path, saved):
    ranks.run(4, save_weights, tmp_path, saved)
    expected = safetensors.torch.save(weights(), {"format": "pt"})
    assert contents(tmp_path) == {"model.safetensors": expected}
    for count in (2, 3):
        for loaded in PLACEMENTS:
            ranks.run(count, load_weights, tmp_path, loaded)


def test_shards_are_those_of_a_save_from_one_process(ranks, tmp_path):
    ranks.run(4, save_weights, tmp_path / "ranks", "columns", 500)
    inert.save(dict(sorted(weights().items())), tmp_path / "one", {"format": "pt"}, 500)
    assert contents(tmp_path / "ranks") == contents(tmp_path / "one")
    assert len(contents(tmp_path / "one")) > 3
    ranks.run(3, load_weights, tmp_path / "ranks", "rows")
    ranks.run(2, save_weights, tmp_path / "ranks", "rows")
    assert os.listdir(tmp_path / "ranks") == ["model.safetensors"]


def on_a_grid(mesh, folder):
    grid = init_device_mesh("cpu", (2, 2))
    for saved in (("rows", "columns"), ("replicated", "rows"), ("rows", "rows")):
        save(mesh, spread(weights(), grid, *saved), folder)
        assert_same(inert.load(folder, "torch"), weights())
        state = spread(weights(1), grid, "columns", "rows")
        load(mesh, state, folder)
        assert_same(state, spread(weights(), grid, "columns", "rows"))


def test_a_mesh_of_two_dimensions(ranks, tmp_path):
    ranks.run(4, on_a_grid, tmp_path)


def save_while_training(mesh, folder):
    state = spread(weights(), mesh, "rows")
    saving = dcp.async_save(
        state, storage_writer=StorageWriter(folder), process_group=mesh.get_group()
    )
    state["wide"].to_local().zero_()
    saving.result()


def test_async_save_keeps_the_values_at_the_call(ranks, tmp_path):
    ranks.run(4, save_while_training, tmp_path)
    assert_same(inert.load(tmp_path, "torch"), weights())


def trainee(mesh, seed, rate):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(6, 7), torch.nn.Tanh(), torch.nn.Linear(7, 5))
    fully_shard(model, mesh=mesh)
    return model, torch.optim.AdamW(model.parameters(), rate, betas=(0.8, 0.9 + rate))


def train(model, optimizer, steps):
    for step in steps:
        batch = torch.randn(4, 6, generator=torch.Generator().manual_seed(step))
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return {name: value.full_tensor().tolist() for name, value in model.state_dict().items()}


def train_and_save(mesh, folder):
    model, optimizer = trainee(mesh, 0, 0.05)
    train(model, optimizer, range(3))
    values, moments = get_state_dict(model, optimizer)
    save(mesh, {**values, "optimizer": moments, "step": 3}, folder)
    return train(model, optimizer, range(3, 6))


def resume(mesh, folder):
    model, optimizer = trainee(mesh, 1, 0.001)
    values, moments = get_state_dict(model, optimizer)
    state = {**values, "optimizer": moments, "step": 0}
    load(mesh, state, folder)
    set_state_dict(model, optimizer, model_state_dict=values, optim_state_dict=moments)
    assert optimizer.param_groups[0]["betas"] == (0.8, 0.9 + 0.05)
    return train(model, optimizer, range(state["step"], 6))


def test_fsdp2_resumes_with_its_adamw_state(ranks, tmp_path):
    expected = ranks.run(4, train_and_save, tmp_path)[0]
    for count in (2, 3):
        torch.testing.assert_close(
            ranks.run(count, resume, tmp_path)[0], expected, atol=1e-5, rtol=0
        )


def save_flat(mesh, source, dest):
    save(mesh, spread(inert.load(source, "torch"), mesh, "rows"), dest, max_shard_size="4KB")


def test_from_pretrained_loads_the_result(ranks, tmp_path):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=51, num_hidden_layers=1, **sizes))
    inert.save(model.state_dict(), tmp_path / "whole.safetensors")
    model.config.save_pretrained(tmp_path / "model")
    ranks.run(4, save_flat, tmp_path / "whole.safetensors", tmp_path / "model")
    assert json.loads((tmp_path / "model/model.safetensors.index.json").read_text())["weight_map"]
    loaded = LlamaForCausalLM.from_pretrained(tmp_path / "model")
    assert_same(loaded.state_dict(), model.state_dict())


def load_rows(mesh, source):
    state = spread({f"w{i}": torch.zeros(1024, 512) for i in range(8)}, mesh, "rows")
    load(mesh, state, f"{source}{mesh.get_rank()}")
    return [tensor.to_local().sum().item() for tensor in state.values()]


def test_each_rank_fetches_only_its_share_of_a_url(ranks, server, tmp_path):
    rows = torch.arange(1024).div(512, rounding_mode="floor")[:, None].expand(1024, 512)
    inert.save({f"w{i}": rows.float() + i for i in range(8)}, tmp_path / "w")
    data = (tmp_path / "w").read_bytes()
    for rank in range(2):
        server.put(f"w.safetensors{rank}", data)
    sums = ranks.run(2, load_rows, f"{server.url}/w.safetensors")
    assert sums == [[512 * 512 * (i + rank) for i in range(8)] for rank in range(2)]
    for rank in range(2):
        sent = [request.sent for request in server.requests if request.path.endswith(str(rank))]
        assert len(data) / 2 < sum(sent) < 1.1 * len(data) / 2
        assert len(sent) <= 8 + 2


def test_columns_load_from_a_url(ranks, server):
    url = server.put("w.safetensors", safetensors.torch.save(weights()))
    ranks.run(3, load_weights, url, "columns")


def fail_to_save(mesh, folder, fault):
    state, odd, write = spread(weights(1), mesh, "rows"), mesh.get_rank() == 2, descriptors.write_at
    if fault == "full disk" and odd:
        write = mock.Mock(side_effect=OSError(errno.ENOSPC, "No space left on device"))
    elif fault == "lost writes" and odd:
        write = mock.Mock(side_effect=lambda fd, data, offset: len(data))
    elif fault == "other folder" and odd:
        folder = folder.parent
    elif fault == "object":
        state["loader"] = {"files": {"a", "b"}}
    elif fault == "dtype":
        state["z"] = torch.zeros(2, dtype=torch.complex128)
    elif fault == "partial":
        state["sum"] = DTensor.from_local(torch.ones(2), mesh, [Partial()])
    failing = pytest.raises(dcp.CheckpointException)
    with mock.patch.object(descriptors, "write_at", write), failing as caught:
        save(mesh, state, folder, max_shard_size=500)
    return str(caught.value)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("full disk", "This happened on rank 2"),
        ("lost writes", "what rank 2 wrote did not reach"),
        ("other folder", "rank 2 does not see the files"),
        ("object", "cannot save 'loader.files': it holds a set"),
        ("dtype", "cannot save tensor 'z'"),
        ("partial", "partial placements"),
    ],
)
def test_one_failure_fails_all_and_keeps_the_old_checkpoint(ranks, tmp_path, fault, words):
    inert.save(weights(), tmp_path / "model", max_shard_size=1000)
    before = contents(tmp_path / "model")
    for message in ranks.run(4, fail_to_save, tmp_path / "model", fault):
        assert words in message
    assert contents(tmp_path / "model") == before
    assert os.listdir(tmp_path) == ["model"]


def load_own_copy(mesh, folder):
    try:
        load_weights(mesh, folder / str(mesh.get_rank()), "rows")
    except dcp.CheckpointException as error:
        return str(error)


def test_ranks_may_read_copies_but_not_different_checkpoints(ranks, tmp_path):
    for rank, seed in enumerate((0, 0, 1)):
        inert.save(weights(seed), tmp_path / str(rank))
    assert ranks.run(2, load_own_copy, tmp_path) == [None, None]
    for message in ranks.run(3, load_own_copy, tmp_path):
        assert "rank 2 sees another checkpoint than rank 0" in message


def load_after_frozen(mesh, sources):
    state = spread({"tuned": torch.zeros(64, 64)}, mesh, "rows")
    try:
        load(mesh, state, sources[mesh.get_rank()])
    except dcp.CheckpointException as error:
        return str(error)


def test_copies_that_share_a_frozen_first_tensor_are_told_apart(ranks, tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    for path, value in ((old, 1.0), (new, 2.0)):
        inert.save({"frozen": torch.ones(64, 64), "tuned": torch.full((64, 64), value)}, path)
    assert ranks.run(2, load_after_frozen, [new.read_bytes(), new]) == [None, None]
    for message in ranks.run(3, load_after_frozen, [new.read_bytes(), new, old]):
        assert "rank 2 sees another checkpoint than rank 1" in message
