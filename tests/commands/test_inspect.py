import json
import os

import numpy as np
import pytest
import torch
from support import W, linux_only, run_inert, run_python

import inert
from inert.cli.terminal import wide_table
from inert.cli.tree import fold
from inert.jobs.examining.inspection import summarise


def test_a_large_model_fits_a_screen(path):
    parts = [f"self_attn.{p}_proj" for p in "qkvo"] + ["mlp.up_proj", "mlp.down_proj", "norm"]
    tensors = {f"model.layers.{i}.{part}.weight": W for i in range(80) for part in parts}
    inert.save(tensors | {"lm_head.weight": W.astype("f2")}, path, {"format": "pt"})
    text = run_inert("inspect", path).stdout
    assert len(text.splitlines()) <= 24
    for fact in ("model.layers.{0..79}", "1,122 in 561 tensors", "4.5 kB", "F16 2", "format = pt"):
        assert fact in text
    assert run_inert("inspect", path, "--tensors").stdout.count(".weight") == 561


def test_layers_that_differ_are_not_folded_together():
    rows = fold({f"h.{i}.w": "dense" if i in (0, 3) else "moe" for i in range(6)} | {"h": "own"})
    assert rows == [("h", "own"), ("  {0,3}.w", "dense"), ("  {1..2,4..5}.w", "moe")]


def test_stats(path):
    tensors = {
        "mixed": torch.tensor([1, -3, float("nan"), float("inf"), float("inf")]).bfloat16(),
        "ints": np.array([2**63 - 1, 1]),
        "huge": np.full(300_000, 1.5e308),
        "f4": inert.RawTensor("F4", (2,), b"\xf1"),
        "f6": inert.RawTensor("F6_E2M3", (4,), bytes(3)),
        "empty": np.zeros(0),
    }
    inert.save(tensors, path)
    report = json.loads(run_inert("inspect", path, "--stats", "--json").stdout)
    stats = {tensor["name"]: tensor.get("stats") for tensor in report["tensors"]}
    assert stats["mixed"] == {"min": -3, "max": 1, "mean": pytest.approx(-1), "nan": 1, "inf": 2}
    assert (stats["ints"]["max"], stats["huge"]["mean"]) == (2**63 - 1, pytest.approx(1.5e308))
    assert (stats["f4"]["min"], stats["f4"]["max"], stats["f6"]) == (-6, 0.5, None)
    assert stats["empty"]["mean"] is None
    assert "NaN" in run_inert("inspect", path, "--stats").stdout
    assert summarise(path).parameters == report["parameters"] == 300_013


@pytest.mark.parametrize(
    "arguments", [["inspect"], ["inspect", "--tensors"], ["inspect", "--json"], ["meta"]]
)
def test_text_from_a_file_stays_text(path, arguments):
    nasty = "a\x1b[2J\x9b\u202e\r[red]"
    inert.save({nasty: W, "." * 5000: W}, path, {nasty: nasty})
    done = run_inert(*arguments, path)
    assert done.returncode == 0 and "[red]" in done.stdout
    assert done.stdout.replace("\n", "").isprintable()


@pytest.mark.parametrize("content", [None, b"", b"<html>"])
def test_bad_input_is_one_line_and_exit_2(path, content):
    if content is not None:
        path.write_bytes(content)
    done = run_inert("inspect", path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert str(path) in done.stderr


def test_inspect_imports_nothing_heavy(path):
    inert.save({"w": W}, path)
    code = """
import atexit, sys
atexit.register(lambda: print({"numpy", "torch", "rich", "pydantic"} & set(sys.modules)))
from inert.cli.app import main
main()
"""
    assert run_python(code, "inspect", path).endswith("set()\n")


def test_a_wide_listing_fits_a_narrow_terminal(monkeypatch):
    rows = [("n" * 60, "F32", "x" * 40), ("m", "I8", "")]
    assert len(wide_table(rows, 1)) == 2
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setattr(os, "get_terminal_size", lambda *_: os.terminal_size((80, 24)))
    assert wide_table(rows, 1) == ["n" * 60, f"  F32  {'x' * 40}", "m", "  I8"]


@linux_only
@pytest.mark.parametrize("command", ["inspect", "hash", "audit", "verify"])
def test_json_survives_a_file_name_that_is_not_utf_8(tmp_path, command):
    path = tmp_path / os.fsdecode(b"caf\xe9.safetensors")
    inert.save({"w": np.ones(2)}, path, checksums=True)
    done = run_inert(command, path, "--json")
    assert done.returncode == 0, done.stderr
    assert "caf\\udce9" in done.stdout and json.loads(done.stdout)
