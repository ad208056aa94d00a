"""A model folder becomes one that the Hub's libraries load, and the source stays as it was."""

import json
import os
import pickle

import pytest
import torch
from conversion.forms import assert_same, command, contents, saved, write
from safetensors.torch import load_file, save_file
from support import posix_only, windows_only

import inert
from inert.errors import FormatError, TensorError, UsageError

STATE = {"a": torch.rand(100), "b": torch.rand(100), "c": torch.rand(100)}


def sharded(state):
    homes = {name: f"pytorch_model-0000{1 + n % 2}-of-00002.bin" for n, name in enumerate(state)}
    files = {
        home: saved({name: state[name] for name in state if homes[name] == home})
        for home in set(homes.values())
    }
    return files | {"pytorch_model.bin.index.json": json.dumps({"weight_map": homes}).encode()}


@pytest.fixture
def model(tmp_path):
    return write(tmp_path / "model", {"pytorch_model.bin": saved(STATE), "config.json": b"{}"})


def test_from_pretrained_gives_the_same_outputs(tmp_path):
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_layer=1, n_head=2, n_embd=16, vocab_size=50, n_positions=8)
    model, tokens = GPT2LMHeadModel(config).eval(), torch.tensor([[1, 2, 3]])
    state = model.state_dict()
    cases = [({"pytorch_model.bin": saved(state)}, "4kB"), (sharded(state), None)]
    for n, (files, size) in enumerate(cases):
        config.save_pretrained(write(tmp_path / f"in{n}", files))
        inert.convert(tmp_path / f"in{n}", tmp_path / f"out{n}", max_shard_size=size)
        loaded = GPT2LMHeadModel.from_pretrained(tmp_path / f"out{n}", use_safetensors=True)
        assert torch.equal(loaded(tokens).logits, model(tokens).logits)


def test_what_is_copied_and_what_is_not(model, tmp_path):
    kept = {
        "vocab.txt": b"cat\ndog\n",
        "tokenizer.model": b"\n\x0e\n\x05<unk>",
        "tokenizer_model.bin": b"\n\x0e\n\x05<unk>",
        "1_Pooling/config.json": b"{}",
        "modeling.py": b"",
        ".gitattributes": b"*.bin lfs",
    }
    dropped = {
        "training_args.bin": saved({"lr": 1}),
        "optimizer.pt": saved(STATE),
        "notes.txt": pickle.dumps(os.getcwd, 0),
        "SHA256SUMS": b"",
        "model.sig": b"",
        "tf_model.h5": b"",
        "openvino_model.bin": b"",
        "tf_model.h5.index.json": b"{}",
        ".env": b"",
    }
    before = contents(write(model, kept | dropped | {".git/config": b""}))
    report = inert.convert(model, tmp_path / "out")
    result = contents(tmp_path / "out")
    assert result.pop("model.safetensors")
    assert result == kept | {"config.json": b"{}"}
    assert sorted(report.copied) == sorted(result)
    assert report.skipped.keys() == {*dropped, ".git/"}
    assert "modeling.py" in report.warnings[0]
    assert contents(model) == before


def test_every_model_of_a_pipeline_gets_the_name_that_its_library_loads(tmp_path):
    names = {
        "unet/diffusion_pytorch_model.bin": "unet/diffusion_pytorch_model.safetensors",
        "unet/diffusion_pytorch_model.fp16.bin": "unet/diffusion_pytorch_model.fp16.safetensors",
        "text_encoder/pytorch_model.fp16.bin": "text_encoder/model.fp16.safetensors",
        "lora/adapter_model.bin": "lora/adapter_model.safetensors",
        "open_clip_pytorch_model.bin": "open_clip_model.safetensors",
    }
    source = write(tmp_path / "in", dict.fromkeys(names, saved(STATE)))
    inert.convert(source, tmp_path / "out")
    assert contents(tmp_path / "out").keys() == set(names.values())
    inert.convert(source, tmp_path / "split", max_shard_size=800)
    inert.convert(tmp_path / "split", tmp_path / "merged")
    assert contents(tmp_path / "merged") == contents(tmp_path / "out")
    assert {
        "lora/adapter_model.safetensors",
        "text_encoder/model.fp16-00002-of-00002.safetensors",
        "text_encoder/model.safetensors.index.fp16.json",
    } < contents(tmp_path / "split").keys()
    with pytest.raises(UsageError, match="do not go in one file"):
        inert.convert(source, tmp_path / "one.safetensors")


def test_safetensors_win_over_a_pickle_beside_them(model, tmp_path):
    save_file({"new": torch.ones(1)}, model / "model.safetensors")
    assert "pytorch_model.bin" in inert.convert(model, tmp_path / "out").skipped
    assert list(load_file(tmp_path / "out/model.safetensors")) == ["new"]


def test_of_shards_and_a_file_diffusers_takes_the_shards(tmp_path):
    from diffusers import UNet1DModel

    source, sizes = tmp_path / "unet", ["1GB", "1MB"]
    for size in sizes:  # the second save leaves the first one's file
        UNet1DModel().save_pretrained(source, max_shard_size=size)
    assert (source / "diffusion_pytorch_model.safetensors").exists()
    inert.convert(source, tmp_path / "out")
    old, new = (UNet1DModel.from_pretrained(tmp_path / name) for name in ("unet", "out"))
    assert_same(new.state_dict(), old.state_dict())


def test_a_checkpoint_with_an_unusual_name(tmp_path):
    source = write(tmp_path / "in", {"best.ckpt": saved(STATE), "optimizer.pt": saved(STATE)})
    inert.convert(source, tmp_path / "out")
    assert_same(load_file(tmp_path / "out/model.safetensors"), STATE)
    with pytest.raises(UsageError, match=r"'best\.ckpt', 'last\.ckpt'"):
        inert.convert(write(source, {"last.ckpt": saved(STATE)}), tmp_path / "other")


def test_inspect_and_diff_take_every_kind_of_source(model, tmp_path):
    from inert.jobs.examining.inspection import summarise

    shards = write(tmp_path / "shards", sharded(STATE))
    save_file(STATE | {"c": STATE["c"] + 1}, tmp_path / "other.safetensors", {"format": "pt"})
    index = shards / "pytorch_model.bin.index.json"
    for source in (model, model / "pytorch_model.bin", shards, index, saved({"model": STATE})):
        assert (summarise(source).format, summarise(source).parameters) == ("torch zip", 300)
        assert [c.name for c in inert.diff(source, tmp_path / "other.safetensors").changed] == ["c"]
        with pytest.raises(FormatError, match="inert convert"):
            inert.load(source)
    training = saved({"model": STATE, "ema": STATE})
    assert summarise(training).format == "torch zip (entry 'model'; tensors left out: 3)"


def test_a_pickle_has_no_metadata_yet_equals_its_conversion(model, tmp_path):
    source, result = model / "pytorch_model.bin", tmp_path / "out.safetensors"
    inert.convert(source, result)
    assert command("meta", source, "--json").stdout.strip() == "{}"
    assert command("diff", source, result).returncode == 0
    save_file(STATE, result, {"format": "pt", "note": "x"})
    assert inert.diff(source, result).metadata == {"note": (None, "x")}


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"pytorch_model-00002-of-00002.bin": saved({"x": STATE["b"]})}, FormatError, "lists 'b'"),
        ({"pytorch_model-00002-of-00002.bin": saved(STATE)}, TensorError, "named 'a'"),
        ({"pytorch_model-00002-of-00002.bin": None}, FileNotFoundError, "00002-of"),
        ({"pytorch_model.bin.index.json": None}, FormatError, "has no index"),
        ({"pytorch_model.bin.index.json": b'{"weight_map":{"a":"../x"}}'}, FormatError, "leaves"),
        (
            {"pytorch_model.bin": b"version https://git-lfs.github.com/"},
            FormatError,
            "git lfs pull",
        ),
    ],
)
def test_shards_that_disagree_with_their_index(tmp_path, change, error, message):
    files = {name: data for name, data in (sharded(STATE) | change).items() if data}
    with pytest.raises(error, match=message):
        inert.convert(write(tmp_path / "in", files), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["tokenizer.json", "pytorch_model.bin", "extras"])
def test_a_link_out_of_the_folder_is_refused(model, tmp_path, name):
    (tmp_path / "outside").write_bytes(saved(STATE))
    (model / name).unlink(missing_ok=True)
    (model / name).symlink_to(tmp_path if name == "extras" else tmp_path / "outside")
    with pytest.raises(FormatError, match=f"'{name}' is a link that leaves the folder"):
        inert.convert(model, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@posix_only
def test_odd_file_names_leave_no_half_written_folder(model, tmp_path):
    odd = ["Icon\r", "config.json:Zone.Identifier", "x\x1b[2J"]
    report = inert.convert(write(model, dict.fromkeys(odd, b"x")), tmp_path / "out")
    assert {report.skipped[name] for name in odd} == {"its name is not safe on every system"}
    assert_same(load_file(tmp_path / "out" / "model.safetensors"), STATE)
    write(model, {"a\nb/pytorch_model.bin": saved(STATE)})
    with pytest.raises(FormatError, match="not a usable file name"):
        inert.convert(model, tmp_path / "other")
    assert not (tmp_path / "other").exists()


def test_the_hub_cache_links_are_followed(tmp_path):
    repo = write(tmp_path / "models--org--name", {"blobs/1": saved(STATE), "blobs/2": b"{}"})
    (snapshot := repo / "snapshots/abc").mkdir(parents=True)
    (snapshot / "pytorch_model.bin").symlink_to("../../blobs/1")
    (snapshot / "config.json").symlink_to("../../blobs/2")
    inert.convert(snapshot, tmp_path / "out")
    assert not (tmp_path / "out/config.json").is_symlink()
    assert_same(load_file(tmp_path / "out/model.safetensors"), STATE)


def test_force_replaces_only_what_convert_writes(model, tmp_path):
    out = write(tmp_path / "out", {"config.json": b"old", "mine.safetensors": b"1", "a/b": b"2"})
    with pytest.raises(FileExistsError, match="--force"):
        inert.convert(model, out)
    inert.convert(model, out, force=True, max_shard_size=400)
    inert.convert(model, out, force=True)  # shards that stayed would be a second model
    result = contents(out)
    assert result.pop("model.safetensors")
    assert result == {"config.json": b"{}", "mine.safetensors": b"1", "a/b": b"2"}


def test_a_link_out_of_the_destination_is_refused(model, tmp_path):
    write(model, {"sub/config.json": b"{}"})
    (tmp_path / "out").mkdir()
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "out/sub").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(FormatError, match="leaves the folder"):
        inert.convert(model, tmp_path / "out", force=True)
    assert not os.listdir(tmp_path / "elsewhere")


def test_the_source_is_never_the_destination(model, tmp_path):
    save_file(STATE, one := model / "model.safetensors")
    (tmp_path / "alias").symlink_to(model)
    (tmp_path / "link").symlink_to(one)
    before = contents(model)
    pairs = [(model, model), (model, model / "new"), (model, tmp_path / "alias"), (one, one)]
    for source, dest in [*pairs, (one, model), (tmp_path / "link", one)]:
        with pytest.raises(UsageError, match="would change the source"):
            inert.convert(source, dest, force=True)
    with pytest.raises(UsageError, match="would change the source"):
        inert.convert(one, model, force=True, max_shard_size=400)
    assert contents(model) == before


def test_remote_sources_and_destinations(tmp_path):
    memory = pytest.importorskip("fsspec").filesystem("memory")
    root = f"memory://{tmp_path.name}"
    files = sharded(STATE) | {"config.json": b"{}"}
    memory.pipe({f"{root}/in/{name}": data for name, data in files.items()})
    inert.convert(f"{root}/in", f"{root}/out")
    inert.convert(f"{root}/in/pytorch_model.bin.index.json", f"{root}/one.safetensors")
    assert memory.cat(f"{root}/out/config.json") == b"{}"
    assert_same(inert.load(f"{root}/out", "torch"), STATE)
    assert not inert.diff(f"{root}/in", f"{root}/one.safetensors").changed
    for dest in ("out", "one.safetensors"):
        with pytest.raises(FileExistsError):
            inert.convert(f"{root}/in", f"{root}/{dest}")
    with pytest.raises(UsageError, match="would change the source"):
        inert.convert(f"{root}/in", f"{root}/in", force=True)


def test_the_source_is_known_in_any_letter_case(model):
    if not model.with_name(model.name.upper()).exists():
        pytest.skip("this file system tells letter cases apart")
    (source := model.with_name("weights.bin")).write_bytes(saved(STATE))
    for place in (model, source):
        with pytest.raises(UsageError, match="would change the source"):
            inert.convert(place, place.with_name(place.name.upper()), force=True)


@windows_only
def test_a_drive_that_is_not_there_is_an_error(model):
    drive = next(f"{letter}:/" for letter in "QRSTUVW" if not os.path.exists(f"{letter}:/"))
    with pytest.raises(FileNotFoundError):
        inert.convert(model, f"{drive}new/out")
