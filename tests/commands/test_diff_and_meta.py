import json
import math

import numpy as np
import pytest
import torch
from msgspec.structs import astuple
from support import W, assert_same, build, entry, posix_only, run_inert, run_python

import inert
from inert.jobs.examining.inspection import Stats, summarise
from inert.jobs.metadata import edit_metadata


def changed(a, b):
    report = inert.diff(inert.numpy.save({"x": a}), inert.numpy.save({"x": b}))
    (change,) = report.changed + report.retyped
    return change.max_error, change.relative_error


def test_every_kind_of_difference(tmp_path):
    a = dict.fromkeys(["same", "gone", "shape", "dtype", "value"], W)
    b = {"same": W, "new": W, "shape": W[None], "dtype": W.astype("f2"), "value": W * 1.5}
    inert.save(a, tmp_path / "a", {"step": "1", "old": "x"}, max_shard_size=8)
    inert.save(b, tmp_path / "b", {"step": "2"})
    done = run_inert("diff", tmp_path / "a", tmp_path / "b")
    assert done.returncode == 1
    assert [" ".join(line.split()) for line in done.stdout.splitlines()[:-1]] == [
        "added new",
        "removed gone",
        "reshaped shape [2] -> [1, 2]",
        "retyped dtype F32 -> F16, same values",
        "changed value max error 1, relative 0.5",
        "metadata old 'x' -> unset",
        "metadata step '1' -> '2'",
    ]
    report = json.loads(run_inert("diff", tmp_path / "a", tmp_path / "b", "--json").stdout)
    assert (report["equal"], report["unchanged"], report["changed"][0]["max_error"]) == (
        False,
        1,
        1,
    )


def test_layout_and_checksums_are_no_difference(tmp_path):
    tensors = {"nan": np.array([np.nan]), "w": W}
    inert.save(tensors, tmp_path / "a", max_shard_size=8, checksums=True)
    inert.save(tensors, tmp_path / "b")
    assert run_inert("diff", tmp_path / "a", tmp_path / "b").returncode == 0
    assert run_inert("diff", tmp_path / "a", tmp_path / "c").returncode == 2


def test_errors_agree_with_the_whole_arrays():
    a = torch.randn(1500, 1000, generator=torch.Generator().manual_seed(0))
    error = a.bfloat16().double() - a.double()
    expected = error.abs().max().item(), (error.norm() / a.double().norm()).item()
    assert changed(a, a.bfloat16()) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("a", "b", "largest"),
    [
        ([2**62], [2**62 + 1], 1),
        ([-(2**63)], [2**63 - 1], 2.0**64),
        ([np.nan, np.inf, 1], [np.nan, np.inf, 3], 2),
        ([1.0], [np.nan], math.inf),
        ([0.0], [-0.0], 0),
        ([True], [False], 1),
    ],
)
def test_awkward_values(a, b, largest):
    assert changed(np.array(a), np.array(b))[0] == largest


def test_meta_edits_leave_the_data_as_it_is(path):
    data = b"\7" + W.tobytes()
    header = {"__metadata__": {"a": "1"}, "u": entry("U8", [1], [0, 1]), "w": entry(offsets=[1, 9])}
    path.write_bytes(build(header, data))
    assert run_inert("meta", path).stdout == "a=1\n"
    assert run_inert("meta", path, "--set", "b=x=é", "--unset", "a").returncode == 0
    assert json.loads(run_inert("meta", path, "--json").stdout) == {"b": "x=é"}
    assert path.read_bytes().endswith(data)


def test_meta_edits_every_shard_and_keeps_checksums(tmp_path):
    inert.save({"a": W, "b": W}, tmp_path, max_shard_size=8, checksums=True)
    assert run_inert("meta", tmp_path, "--set", "k=v").stdout == "k=v\n"
    assert all(file.metadata["k"] == "v" and file.digests for file in inert.open(tmp_path).files())
    assert_same(inert.load(tmp_path), {"a": W, "b": W})


@pytest.mark.parametrize(
    "edit", [["--set", "novalue"], ["--unset", "typo"], ["--set", "inert.checksums.v1={}"]]
)
def test_a_wrong_edit_changes_nothing(path, edit):
    inert.save({"w": W}, path)
    before = path.read_bytes()
    assert run_inert("meta", path, *edit).returncode == 2
    assert path.read_bytes() == before


def test_diff_says_which_of_a_pickle_s_tensors_it_left_alone(path):
    torch.save({"state_dict": {"w": torch.ones(1)}, "optimizer": {"m": torch.ones(1)}}, path)
    done = run_inert("diff", path, path)
    assert done.returncode == 0 and "Not compared" in done.stdout and "optimizer.m" in done.stdout


@posix_only
def test_a_question_mark_in_a_path_is_no_query(tmp_path):
    inert.save({"a": W, "b": W}, tmp_path / "what?", max_shard_size=8)
    edit_metadata(str(tmp_path / "what?"), {"k": "v"})
    assert_same(inert.load(tmp_path / "what?"), {"a": W, "b": W})


@posix_only
@pytest.mark.parametrize("limit", [8, 99])
def test_an_edit_never_undoes_a_save_that_lands_meanwhile(tmp_path, limit):
    def save_at_the_end(done, total):
        if done == total:
            inert.save({"a": -W, "b": -W}, tmp_path, max_shard_size=limit)

    inert.save({"a": W, "b": W}, tmp_path, max_shard_size=limit)
    with pytest.raises(inert.errors.FileChangedError):
        edit_metadata(str(tmp_path), {"k": "v"}, progress=save_at_the_end)
    assert_same(inert.load(tmp_path), {"a": -W, "b": -W})


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "i8", "u1", "?"])
def test_a_batch_gives_what_its_tensors_give_alone(tmp_path, monkeypatch, dtype):
    rng = np.random.default_rng(0)
    a = {f"t{n}": rng.integers(0, 9, n % 50).astype(dtype) for n in range(300)}
    b = {name: np.roll(tensor, len(tensor) % 3) for name, tensor in reversed(a.items())}
    b["t7"] = b["t7"].astype("i2") if dtype != "c8" else b["t7"]
    a["f4"], b["f4"] = (inert.RawTensor("F4", (4,), data) for data in (b"\1\2", b"\1\7"))
    a["f6"], b["f6"] = (inert.RawTensor("F6_E2M3", (4,), data) for data in (b"abc", b"abd"))
    if dtype == "f8":
        a["t1"], b["t2"] = np.array([np.nan]), np.array([np.inf, 1])
        for name, scale in (("t4", 1e300), ("t5", 1e-300)):
            a[name], b[name] = a[name] * scale, b[name] * scale
    inert.save(a, tmp_path / "a", checksums=True)
    inert.save(b, tmp_path / "b", max_shard_size=3000)

    def reports():
        report = inert.diff(tmp_path / "a", tmp_path / "b")
        rows = [(c.name, c.max_error, c.relative_error) for c in report.changed + report.retyped]
        rows += [astuple(t.stats or Stats()) for t in summarise(tmp_path / "a", stats=True).tensors]
        return [report.unchanged, *(cell for row in rows for cell in row)]

    monkeypatch.setattr("inert.jobs.examining.model._BATCH_BYTES", 2000)
    batched = reports()
    for module in ("comparison", "statistics"):
        monkeypatch.setattr(f"inert.jobs.examining.{module}.SMALL_BYTES", 0)
    assert batched == [pytest.approx(c, 1e-12, 0) if type(c) is float else c for c in reports()]


def test_a_damaged_small_tensor_is_an_error(path):
    inert.save({"a": W, "b": W}, path, checksums=True)
    path.write_bytes(path.read_bytes()[:-1] + b"?")
    with pytest.raises(inert.errors.ChecksumError, match="'b'"):
        inert.diff(path, path)


def test_json_is_strict_and_ascii(tmp_path):
    inert.save({"é": W}, tmp_path / "a")
    inert.save({"é": W * np.inf}, tmp_path / "b")
    text = run_inert("diff", tmp_path / "a", tmp_path / "b", "--json").stdout
    (change,) = json.loads(text)["changed"]
    assert text.isascii() and (change["name"], change["max_error"]) == ("é", "inf")


@posix_only
def test_meta_edits_more_shards_than_it_may_open(tmp_path):
    inert.save({f"t{n}": W for n in range(300)}, tmp_path, max_shard_size=8, durable=False)
    code = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
from inert.cli.app import main
main()
"""
    assert run_python(code, "meta", tmp_path, "--set", "k=v") == "k=v\n"


@pytest.mark.skipif(np.finfo(np.longdouble).maxexp <= 1024, reason="a long double is a double here")
@pytest.mark.parametrize("count", [4, 200_000])
def test_a_norm_may_pass_the_largest_double(count):
    a, b = (inert.numpy.save({"w": np.full(count, value)}) for value in (1e308, 0.0))
    assert inert.diff(a, b).changed[0].relative_error == pytest.approx(1)


def test_meta_refuses_a_file_that_fails_its_checksums(path):
    inert.save({"w": np.ones(4)}, path, checksums=True)
    path.write_bytes(damaged := path.read_bytes()[:-1] + b"\0")
    done = run_inert("meta", path, "--set", "a=b")
    assert done.returncode == 2 and "does not match its checksum" in done.stderr
    assert path.read_bytes() == damaged
