import json
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
import torch
from support import W, assert_same, posix_only, run_inert

import inert
from inert.storage.local.journal import JOURNAL_NAME
from inert.storage.locate import folder_at
from inert.storage.system import directory
from inert.writer.destination import parse_size


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_transformers_follows_single_to_sharded_and_back(tmp_path):
    from transformers import GPT2Config, GPT2Model

    config = GPT2Config(n_layer=1, n_head=1, n_embd=16, vocab_size=50, n_positions=8)
    config.save_pretrained(tmp_path)
    (tmp_path / "adapter_model.safetensors.bak").touch()
    for limit in (None, "8kB", "16kB", None):
        state = GPT2Model(config).state_dict()
        inert.save(state, tmp_path, {"format": "pt"}, limit)
        assert ("model.safetensors" in names(tmp_path)) == (limit is None)
        assert_same(GPT2Model.from_pretrained(tmp_path).state_dict(), state)
    assert names(tmp_path) == ["adapter_model.safetensors.bak", "config.json", "model.safetensors"]


def test_only_the_old_checkpoint_s_files_go(tmp_path, platform):
    for name in ("part.safetensors", "other.safetensors", "model-00009-of-00009.safetensors"):
        inert.save({"w": W}, tmp_path / name)
    (tmp_path / "notes.txt").touch()
    index = {"weight_map": {"w": "part.safetensors", "x": "notes.txt"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    inert.save({"w": W}, tmp_path)
    assert names(tmp_path) == ["model.safetensors", "notes.txt", "other.safetensors"]


def test_many_shards_and_an_oversized_tensor(tmp_path):
    tensors = {"big": np.ones(99)} | {f"t{i}": np.full(1, i) for i in range(300)}
    inert.save(tensors, tmp_path, max_shard_size=8, durable=False)
    assert len(names(tmp_path)) == 302
    assert_same(inert.load(tmp_path), tensors)
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())
    assert index["metadata"] == {"total_size": 399 * 8}


def test_an_open_checkpoint_can_be_resharded_in_place(tmp_path):
    tensors = {name: torch.randn(9) for name in "abcd"}
    inert.save(tensors, tmp_path, max_shard_size=36)
    inert.save(inert.open(tmp_path), tmp_path, max_shard_size=72)
    assert_same(inert.load(tmp_path, "torch"), tensors)


@posix_only
def test_new_shards_are_as_private_as_the_old_file(tmp_path):
    inert.save({"w": W}, tmp_path)
    (tmp_path / "model.safetensors").chmod(0o600)
    inert.save({"a": W, "b": W}, tmp_path, max_shard_size=8)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}


def test_sizes():
    sizes = [parse_size(size) for size in ("5GB", "1.5 kb", "2MiB", "7", 7, "3G")]
    assert sizes == [5 * 10**9, 1500, 2 << 20, 7, 7, 3 * 10**9]
    for wrong in ("0", -1, "five", "5XB"):
        with pytest.raises(inert.SafetensorError, match="not a size"):
            parse_size(wrong)


def test_shards_need_a_folder(path):
    with pytest.raises(inert.SafetensorError, match="need a folder"):
        inert.save({"w": W}, path, max_shard_size="1GB")


def test_recover_finishes_a_swap_but_stays_in_the_folder(tmp_path):
    folder, outside, temporary = (
        tmp_path / "m",
        tmp_path / "keep.safetensors",
        f".inert-{'0' * 16}.tmp",
    )
    folder.mkdir(), outside.touch()
    inert.save({"w": W}, folder / temporary)
    for remove, code in ((["../keep.safetensors"], 2), (["config.json"], 2), ([], 0)):
        journal = {"version": 1, "remove": remove, "add": {"model.safetensors": temporary}}
        (folder / JOURNAL_NAME).write_text(json.dumps(journal))
        assert run_inert("recover", folder).returncode == code
    assert outside.exists() and names(folder) == ["model.safetensors"]


def test_recover_keeps_a_new_file_whose_old_name_differs_in_case(tmp_path):
    new, temporary = tmp_path / "a.safetensors", f".inert-{'0' * 16}.tmp"
    new.touch(), (tmp_path / temporary).touch()
    if not new.with_name("A.safetensors").exists():
        pytest.skip("this file system tells letter cases apart")
    add = {new.name: f".inert-{'1' * 16}.tmp", "b.safetensors": temporary}
    journal = {"version": 1, "remove": ["A.safetensors"], "add": add}
    (tmp_path / JOURNAL_NAME).write_text(json.dumps(journal))
    assert run_inert("recover", tmp_path).returncode == 0 and names(tmp_path) == list(add)


def test_a_save_waits_for_the_swap_of_another(tmp_path):
    with ThreadPoolExecutor() as pool:
        with directory.folder_lock(str(tmp_path)):
            saving = pool.submit(inert.save, {"w": W}, tmp_path, durable=False)
            assert not wait([saving], 0.5).done and "model.safetensors" not in names(tmp_path)
        saving.result()
    assert names(tmp_path) == ["model.safetensors"]


def test_an_index_is_no_destination(tmp_path):
    with pytest.raises(inert.SafetensorError, match="give its folder"):
        inert.save({"w": W}, tmp_path / "model.safetensors.index.json")


def test_recover_removes_what_a_killed_save_left(tmp_path):
    (tmp_path / f".inert-{'0' * 16}.tmp").touch()
    assert run_inert("recover", tmp_path).returncode == 0 and names(tmp_path) == []


@posix_only
def test_a_name_that_the_journal_cannot_hold_changes_nothing(tmp_path):
    folder = folder_at(str(tmp_path))
    with pytest.raises(inert.SafetensorError, match="a:b"):
        folder.swap({"a:b": folder.create("a:b", durable=False)}, list, durable=False)
    assert JOURNAL_NAME not in names(tmp_path)


@pytest.mark.parametrize("stem", ["diffusion_pytorch_model", "adapter_model"])
def test_weights_that_would_stay_in_force_stop_a_save(tmp_path, stem):
    inert.save({"w": W}, tmp_path / f"{stem}.safetensors")
    with pytest.raises(inert.SafetensorError, match=f"named {stem}"):
        inert.save({"w": W}, tmp_path)
    assert names(tmp_path) == [f"{stem}.safetensors"]
    inert.save({"w": W}, tmp_path / "model.safetensors")
    inert.save({"w": -W}, tmp_path)
    assert_same(inert.load(tmp_path / "model.safetensors"), {"w": -W})
