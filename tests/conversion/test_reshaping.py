"""The options that filter, rename, cast, split and repair, and the command's output."""

import json
import os
import struct
import sys
import threading

import pytest
import torch
from conversion.forms import assert_same, command, converted, left_out, saved
from safetensors import safe_open
from safetensors.torch import save

import inert
from inert.errors import ChecksumError, FormatError, TensorError, UsageError

STATE = {"m.w": torch.rand(50), "m.norm": torch.rand(50), "ids": torch.arange(50)}
METADATA = {"format": "pt", "note": "kept"}
SOURCES = pytest.mark.parametrize("data", [saved(STATE), save(STATE)], ids=["pickle", "safe"])


@SOURCES
def test_dtype_with_keep_dtype(tmp_path, data):
    tensors, _ = converted(tmp_path, data, dtype="bf16", keep_dtype="*norm")
    assert_same(tensors, STATE | {"m.w": STATE["m.w"].bfloat16()})


@SOURCES
def test_globs_see_the_names_before_the_prefix_goes(tmp_path, data):
    options = {"include": ["m.*", "typo"], "exclude": "*norm", "strip_prefix": "m."}
    tensors, report = converted(tmp_path, data, **options)
    assert_same(tensors, {"w": STATE["m.w"]})
    assert sorted(left_out(report)["filtered"]) == ["ids", "m.norm"]
    assert report.warnings == ["--include 'typo' matches no tensor"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"include": "nothing"}, UsageError, "leave no tensor"),
        ({"keep_dtype": "*"}, UsageError, "add --dtype"),
        ({"dtype": "int8"}, UsageError, "cannot cast"),
        ({"dtype": "f16"}, TensorError, "overflows F16.*--keep-dtype"),
        ({"strip_prefix": "m."}, TensorError, "would be named 'w'"),
        ({"key": "m"}, UsageError, "--include"),
        ({"max_shard_size": "1kB"}, UsageError, "shards need a folder"),
    ],
)
def test_wrong_options_write_nothing(tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        converted(tmp_path, save(STATE | {"w": torch.tensor([1e9])}), **options)
    assert not (tmp_path / "out.safetensors").exists()


def test_split_and_merge_keep_the_bytes_and_the_metadata(tmp_path):
    inert.save(STATE, tmp_path / "one.safetensors", METADATA)
    report = inert.convert(tmp_path / "one.safetensors", tmp_path / "split", max_shard_size=300)
    assert len(report.files) == 4
    assert safe_open(report.files[1], "pt").metadata() == METADATA
    for source in (tmp_path / "split", report.files[-1]):
        inert.convert(source, merged := tmp_path / "merged.safetensors", force=True)
        assert merged.read_bytes() == (tmp_path / "one.safetensors").read_bytes()


def test_checksums_are_added_checked_and_renewed(tmp_path):
    converted(tmp_path, saved(STATE), checksums=True)
    converted(tmp_path, (tmp_path / "out.safetensors").read_bytes(), dtype="f16")
    data = (tmp_path / "out.safetensors").read_bytes()
    assert inert.load(data)["m.w"].dtype == "float16"
    with pytest.raises(ChecksumError):
        converted(tmp_path, data[:-1] + bytes([data[-1] ^ 1]))


@pytest.mark.parametrize(
    ("metadata", "padding", "tail"), [("7", b"", b"junk"), ("7", b"\0\0", b""), (7, b"", b"")]
)
def test_repair(tmp_path, metadata, padding, tail):
    entry = {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}
    header = json.dumps({"__metadata__": {"n": metadata}, "w": entry}).encode() + padding
    data = struct.pack("<Q", len(header)) + header + b"\x05" + tail
    with pytest.raises(FormatError, match="--repair"):
        converted(tmp_path, data)
    assert converted(tmp_path, data, repair=True)[0]["w"].tolist() == [5]
    assert safe_open(tmp_path / "out.safetensors", "pt").metadata() == {"n": "7"}


def test_progress_reaches_the_total(tmp_path):
    calls = []
    converted(tmp_path, saved(STATE), progress=lambda *counts: calls.append(counts))
    assert calls[-1] == (800, 800)


def test_the_command_reports_in_safe_text(tmp_path):
    source, dest = tmp_path / "last.ckpt", tmp_path / "out.safetensors"
    source.write_bytes(saved({"model": STATE, "optimizer": STATE, "\x1b[2Jepoch": 1}))
    done = command("convert", source, dest, "--strip-prefix", "m.", "--dtype", "f16")
    assert (done.returncode, done.stderr) == (0, "")
    for text in ("entry model", "3 tensors", "--key optimizer", "\\x1b[2Jepoch", f"Wrote {dest}"):
        assert text in done.stdout
    again = command("convert", source, dest)
    assert (again.returncode, again.stdout) == (2, "")
    assert again.stderr == f"inert: {dest}: It exists; add --force to replace it\n"
    report = json.loads(command("convert", source, dest, "--force", "--all", "--json").stdout)
    assert report["checkpoints"][0]["tensors"] == 6


def test_a_checkpoint_named_like_an_index(tmp_path):
    (tmp_path / "weights.json").write_bytes(saved(STATE))
    inert.convert(tmp_path / "weights.json", tmp_path / "out.safetensors")
    assert_same(inert.load(tmp_path / "out.safetensors", "torch"), STATE)


@pytest.mark.skipif(sys.platform == "win32", reason="there is no /dev/stdout")
def test_the_report_stays_out_of_piped_output(tmp_path):
    (tmp_path / "source").write_bytes(saved({"w": torch.tensor([65], dtype=torch.uint8)}))
    done = command("convert", tmp_path / "source", "/dev/stdout")
    assert inert.load(done.stdout.encode())["w"].tolist() == [65]
    assert "1 tensor" in done.stderr


@pytest.mark.parametrize("options", [{}, {"max_shard_size": "40MB", "checksums": True}])
def test_tensors_that_are_read_ahead_keep_their_places(tmp_path, options):
    sizes = [3 << 20, 10, 1 << 16, 4 << 20, (4 << 20) + 1, 3 << 20, 1 << 20, 2 << 20]
    state = {f"t{-n}": torch.rand(size) for n, size in enumerate(sizes)}
    state["turned"] = torch.rand(600, 500).t()
    threads = set()
    inert.convert(
        saved({name: tensor.double() for name, tensor in state.items()}),
        f"{tmp_path}/out/",
        dtype="f32",
        progress=lambda done, total: threads.add(threading.current_thread()),
        **options,
    )
    assert_same(inert.load(tmp_path / "out", framework="torch", verify=bool(options)), state)
    assert threads == {threading.current_thread()}


@pytest.mark.skipif(os.name != "posix", reason="file modes")
def test_new_shards_are_as_private_as_the_file_that_they_replace(tmp_path):
    data = saved({"a": torch.ones(4), "b": torch.ones(4)})
    (old,) = inert.convert(data, f"{tmp_path}/out/").files
    os.chmod(old, 0o600)
    new = inert.convert(data, f"{tmp_path}/out/", max_shard_size=16, force=True).files
    assert [os.stat(path).st_mode & 0o777 for path in new] == [0o600] * 3
