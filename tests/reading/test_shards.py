import json
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
from huggingface_hub import load_torch_model, save_torch_state_dict
from support import assert_same, posix_only

import inert
from inert.errors import FileChangedError, FormatError

TENSORS = {name: np.full(100, i, "f4") for i, name in enumerate("abc")}
INDEX = "model.safetensors.index.json"


def shard(number):
    return f"model-0000{number}-of-00003.safetensors"


@pytest.fixture
def folder(tmp_path):
    inert.save(TENSORS, tmp_path / "model", {"format": "pt"}, max_shard_size=400)
    return tmp_path / "model"


def edit_index(folder, **changes):
    index = json.loads((folder / INDEX).read_text())
    index["weight_map"].update(changes)
    (folder / INDEX).write_text(json.dumps(index))


def test_a_folder_or_its_index_is_one_mapping(folder, platform):
    assert sorted(p.name for p in folder.iterdir()) == [*map(shard, (1, 2, 3)), INDEX]
    for source in (folder, folder / INDEX):
        checkpoint = pickle.loads(pickle.dumps(inert.open(source)))
        assert_same(checkpoint.load(), TENSORS)
        assert checkpoint.info("b").file.endswith(shard(2))
        assert checkpoint.metadata == {"format": "pt"}


def test_shards_open_only_as_needed(folder):
    (folder / shard(3)).write_bytes(b"")
    checkpoint = inert.open(folder)
    assert list(checkpoint) == ["a", "b", "c"] and checkpoint["b"][0] == 1
    with pytest.raises(FormatError, match=f"{shard(3)}.*empty"):
        checkpoint["c"]


def test_a_shard_from_a_later_save_is_never_mixed_in(folder):
    checkpoint = inert.open(folder)
    inert.save({name: array + 1 for name, array in TENSORS.items()}, folder, {"format": "pt"}, 400)
    with pytest.raises(FileChangedError):
        checkpoint["c"]


def test_the_hub_s_library_reads_ours_and_we_read_its(tmp_path):
    source, target = (torch.nn.Sequential(*(torch.nn.Linear(9, 9) for _ in range(4))) for _ in "ab")
    inert.save(source.state_dict(), tmp_path / "ours", {"format": "pt"}, "0.5kB")
    load_torch_model(target, tmp_path / "ours")
    assert_same(target.state_dict(), source.state_dict())
    (tmp_path / "theirs").mkdir()
    save_torch_state_dict(source.state_dict(), tmp_path / "theirs", max_shard_size=500)
    assert_same(inert.load(tmp_path / "theirs", "torch"), source.state_dict())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_index_saved_by_another_editor(folder, encoding):
    text = (folder / INDEX).read_text().replace("\n", "\r\n")
    (folder / INDEX).unlink()
    (folder / INDEX.upper()).write_bytes(text.encode(encoding))
    assert_same(inert.load(folder), TENSORS)


def test_a_missing_shard_or_index_is_named(folder):
    (folder / shard(2)).unlink()
    with pytest.raises(FileNotFoundError, match=f"missing.*{shard(2)}"):
        inert.open(folder)
    edit_index(folder, b='not"on?Windows')
    with pytest.raises(FileNotFoundError, match=r"missing.*Windows"):
        inert.open(folder)
    (folder / INDEX).unlink()
    with pytest.raises(FormatError, match="index is missing"):
        inert.open(folder)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"d": shard(1)}, "disagrees.*lacks 'd'"),
        ({"a": shard(2), "b": shard(1)}, "disagrees.*holds 'a'"),
        ({"a": f"../model/{shard(1)}"}, "leaves the folder"),
        ({"a": "/etc/passwd"}, "leaves the folder"),
        ({"a": "C:\\x.safetensors"}, "leaves the folder"),
        ({"a": "\x1b[2J"}, "not a usable"),
        ({"a": 1}, "not to a file name"),
    ],
)
def test_a_wrong_index(folder, changes, words):
    edit_index(folder, **changes)
    with pytest.raises(FormatError, match=words):
        inert.load(folder)


def test_a_name_in_two_shards(folder):
    safetensors.torch.save_file({"a": torch.ones(1), "b": torch.ones(1)}, folder / shard(1))
    with pytest.raises(FormatError, match="'b', which is in two shards"):
        inert.load(folder)


@posix_only
@pytest.mark.parametrize("store", ["models--org--name/blobs", "blobs/ab", "elsewhere"])
def test_only_the_hub_cache_s_links_may_leave_the_folder(tmp_path, store):
    snapshot = tmp_path / "models--org--name/snapshots/abc"
    inert.save(TENSORS, snapshot, max_shard_size=400)
    (tmp_path / store).mkdir(parents=True)
    for number, file in enumerate(list(snapshot.iterdir())):
        file.symlink_to(file.rename(tmp_path / store / str(number)))
    if store == "elsewhere":
        with pytest.raises(FormatError, match="leaves the folder"):
            inert.open(snapshot)
    else:
        assert_same(inert.load(snapshot / INDEX), TENSORS)


@pytest.mark.parametrize(
    "files",
    [
        ["model.safetensors", "model.fp16.safetensors"],
        ["unet/diffusion_pytorch_model.safetensors", "vae/diffusion_pytorch_model.safetensors"],
    ],
)
def test_several_models_are_listed_and_never_guessed(tmp_path, files):
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        inert.save(TENSORS, tmp_path / name)
    with pytest.raises(inert.SafetensorError, match="several") as caught:
        inert.open(tmp_path)
    assert all(name in str(caught.value) for name in files)


def test_a_folder_of_pickles_points_to_convert(tmp_path):
    torch.save({}, tmp_path / "pytorch_model.bin")
    with pytest.raises(FormatError, match="inert convert"):
        inert.open(tmp_path)
