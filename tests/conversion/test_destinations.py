"""What a conversion's files are called, and what it makes of a destination that is in use."""

import json
import os

import pytest
import torch
from conversion.forms import assert_same, command, contents, saved, write
from safetensors.torch import save

import inert
from inert.errors import UsageError

STATE = {"a": torch.rand(100), "b": torch.rand(100)}


def shards(index, pattern):
    homes = {name: pattern.format(f"-0000{n}-of-00002") for n, name in enumerate(STATE, 1)}
    files = {home: save({name: STATE[name]}) for name, home in homes.items()}
    return files | {index: json.dumps({"weight_map": homes}).encode()}


@pytest.mark.parametrize(
    ("name", "result"),
    [
        ("pytorch_model.bin", "model.safetensors"),
        ("pytorch_model.non-ema.bin", "model.non-ema.safetensors"),
        ("adapter_model.bin", "adapter_model.safetensors"),
        ("diffusion_pytorch_model.fp16.bin", "diffusion_pytorch_model.fp16.safetensors"),
        ("pytorch_model-00001-of-00002.bin", "model.safetensors"),
        ("adapter_model.ckpt", "adapter_model.safetensors"),
        ("diffusion_pytorch_model.v1.5.bin", "diffusion_pytorch_model.safetensors"),
        ("model.step-1000.safetensors", "model.safetensors"),
        ("model.final.pt", "model.safetensors"),
        ("last.ckpt", "model.safetensors"),
    ],
)
def test_one_file_is_named_as_its_library_expects(tmp_path, name, result):
    inert.convert(write(tmp_path, {name: saved(STATE)}) / name, f"{tmp_path}/out/")
    assert list(contents(tmp_path / "out")) == [result]


def test_an_adapter_leaves_the_base_model_alone(tmp_path):
    write(tmp_path, {"adapter_model.bin": saved(STATE), "base/model.safetensors": b"base"})
    inert.convert(tmp_path / "adapter_model.bin", tmp_path / "base", force=True)
    assert contents(tmp_path / "base")["model.safetensors"] == b"base"


@pytest.mark.parametrize(
    "index", ["safetensors.index.non-ema", "safetensors.non-ema.index", "non-ema.safetensors.index"]
)
def test_a_variant_with_a_hyphen(tmp_path, index):
    index = f"model.{index}.json"
    files = shards(index, "model.non-ema{}.safetensors")
    source = write(tmp_path / "m", files | {"model.safetensors": save(STATE)})
    inert.convert(source, tmp_path / "all")
    assert sorted(contents(tmp_path / "all")) == ["model.non-ema.safetensors", "model.safetensors"]
    out = write(tmp_path / "out", files)
    inert.convert(source / index, out, force=True)
    assert list(contents(out)) == ["model.non-ema.safetensors"]
    inert.convert(tmp_path / "all", out, max_shard_size=400, force=True)
    assert_same(inert.load(out / "model.safetensors.index.non-ema.json", "torch"), STATE)


def test_a_version_number_is_no_variant(tmp_path):
    source = write(tmp_path / "m", {"Llama-3.1-8B.safetensors": save(STATE)})
    inert.convert(source, tmp_path / "out", max_shard_size=400)
    assert "Llama-3.1-8B.safetensors.index.json" in contents(tmp_path / "out")


def test_force_removes_shards_that_spell_the_suffix_twice(tmp_path):
    out = write(tmp_path, shards("model.safetensors.index.json", "model.safetensors{}.safetensors"))
    inert.convert(saved(STATE), out, force=True)
    assert list(contents(out)) == ["model.safetensors"]


@pytest.mark.parametrize("force", [False, True])
def test_other_subfolders_need_not_be_readable(tmp_path, monkeypatch, force):
    def scandir(path, real=os.scandir):  # root could read it whatever its mode
        if "lost+found" in str(path):
            raise PermissionError(path)
        return real(path)

    (tmp_path / "lost+found").mkdir()
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        inert.convert(saved(STATE), tmp_path, force=force)
    assert list(contents(tmp_path)) == ["model.safetensors"]


def test_a_file_url_is_its_path(tmp_path):
    source = write(tmp_path / "a b", {"model.safetensors": save(STATE)})
    with pytest.raises(UsageError, match="would change the source"):
        inert.convert(source, source.as_uri(), include="a", force=True)
    inert.convert(source.as_uri(), (tmp_path / "out").as_uri())
    assert_same(inert.load((tmp_path / "out").as_uri(), "torch"), STATE)
    assert command("recover", source.as_uri()).returncode == 0


def test_an_empty_path_is_refused(tmp_path):
    source = write(tmp_path, {"pytorch_model.bin": saved(STATE)})
    for job in (lambda: inert.convert(source, ""), lambda: inert.save(STATE, "")):
        with pytest.raises(UsageError, match="empty path"):
            job()


def test_force_is_advised_only_where_it_helps(tmp_path):
    source = write(tmp_path / "m.json", {"pytorch_model.bin": saved(STATE)})
    assert "would change the source" in command("convert", source, source).stderr
    assert "not empty; add --force to write into it" in command("convert", source, tmp_path).stderr


def test_diffusers_weights_are_not_left_in_force(tmp_path):
    write(tmp_path, {"diffusion_pytorch_model.safetensors": save(STATE)})
    with pytest.raises(UsageError, match="named diffusion_pytorch_model"):
        inert.convert(saved(STATE), tmp_path, force=True)
