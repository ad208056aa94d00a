"""`inert verify` with SHA256SUMS, the structure alone, and the Hub's hashes."""

import json
import os
import random
import shutil
import subprocess
import sys
import uuid

import fsspec
import huggingface_hub
import pytest
from integrity.damage import INDEX, SHARD, flip, found
from remote.server import contents

import inert
from inert.errors import UsageError
from inert.jobs.integrity.hashing import hash_files


@pytest.fixture
def listed(model):
    hash_files(model, write=True)
    return model


def test_an_intact_folder(listed, run):
    assert run("verify", listed) == (
        0,
        f"checked: structure, 4 files\nchecked: SHA256SUMS, 6 files\n{listed}: OK\n",
        "",
    )


def test_each_changed_missing_and_unlisted_file_is_named(listed, run):
    flip(listed / SHARD)
    (listed / "config.json").unlink()
    (listed / "sub" / "new.py").touch()
    want = {("changed", SHARD), ("missing", "config.json"), ("unlisted", "sub/new.py")}
    assert found(listed) == want
    status, output, _ = run("verify", listed)
    assert status == 1
    assert all(f"{kind}: {file}: " in output for kind, file in want)
    status, output, _ = run("verify", listed, "--json")
    report = json.loads(output)
    assert (status, report["ok"]) == (1, False)
    assert {(problem["kind"], problem["file"]) for problem in report["problems"]} == want


def test_any_flipped_bit_is_found(listed):
    rng = random.Random(0)
    for name, data in contents(listed).items():
        for at in rng.choices(range(len(data)), k=15):
            flip(listed / name, at)
            assert not inert.verify(listed), (name, at)
            flip(listed / name, at)
    assert inert.verify(listed)


def test_taking_the_list_away_does_not_pass(listed, run):
    (listed / "SHA256SUMS").write_text("")
    assert run("verify", listed)[0] == 1
    (listed / "SHA256SUMS").unlink()
    for path in (listed, listed / SHARD, listed / INDEX):
        status, _, errors = run("verify", path)
        assert status == 2
        assert "--structure-only" in errors
        status, output, _ = run("verify", path, "--structure-only")
        assert status == 0
        assert "not the contents" in output


def test_an_empty_folder_never_passes(tmp_path):
    (tmp_path / "SHA256SUMS").touch()
    for structure_only in (False, True):
        with pytest.raises(UsageError):
            inert.verify(tmp_path, structure_only=structure_only)


def test_one_file_or_index_is_checked_against_the_list_beside_it(listed):
    flip(listed / "config.json")
    assert found(listed / SHARD) == found(listed / INDEX) == set()
    flip(listed / SHARD)
    assert found(listed / SHARD) == found(listed / INDEX) == {("changed", SHARD)}
    assert found(listed / "config.json") == {("changed", "config.json")}
    assert found(shutil.copy(listed / SHARD, listed / "copy")) == {("unlisted", "copy")}


@pytest.mark.parametrize("name", ["pytorch_model.bin.index.json", "model.index.json"])
def test_any_index_stands_for_its_shards(tmp_path, name):
    (tmp_path / name).write_text('{"weight_map": {"w": "a.bin"}}')
    (tmp_path / "a.bin").write_bytes(b"weights")
    (tmp_path / "search.index.json").write_text("[]")
    hash_files(tmp_path, write=True)
    assert found(tmp_path / name) == found(tmp_path / "search.index.json") == set()
    flip(tmp_path / "a.bin")
    assert found(tmp_path / name) == {("changed", "a.bin")}


def test_the_limit_on_the_list(listed):
    text = (listed / "SHA256SUMS").read_bytes()
    (listed / "SHA256SUMS").write_bytes(text.rjust(100_000_000, b"\n"))
    assert found(listed) == set()
    os.truncate(listed / "SHA256SUMS", 100_000_001)
    (problem,) = inert.verify(listed).problems
    assert problem.kind == "invalid"
    assert "the limit is 100,000,000" in problem.detail


@pytest.mark.parametrize("path", ["../secret", "sub/../../secret", "..\\secret", "C:\\x", None])
def test_listed_paths_stay_inside(listed, tmp_path, path):
    (tmp_path / "secret").touch()
    path = path or str(tmp_path / "secret")
    with open(listed / "SHA256SUMS", "a") as file:
        file.write(f"{hash_files(tmp_path / 'secret').popitem()[1]}  {path}\n")
    assert found(listed) == {("outside", path)}


def test_a_listed_path_through_a_link_stays_inside(listed, tmp_path):
    (tmp_path / "secret").touch()
    (listed / "up").symlink_to(tmp_path)
    with open(listed / "SHA256SUMS", "a") as file:
        file.write(f"{'0' * 64}  up/secret\n")
    assert found(listed) == {("outside", "up"), ("outside", "up/secret")}


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_what_is_not_a_file_is_reported_and_not_read(listed):
    (listed / "config.json").unlink()
    os.mkfifo(listed / "config.json")
    (listed / "dangling").symlink_to("nothing")
    (listed / "folder").symlink_to("sub")
    (listed / "loop").symlink_to("loop")
    invalid = {("invalid", name) for name in ("config.json", "folder", "loop")}
    assert found(listed) == {("missing", "dangling"), *invalid}


def test_a_list_with_windows_separators_and_stray_spaces(listed):
    text = (listed / "SHA256SUMS").read_bytes()
    (listed / "SHA256SUMS").write_bytes(text.replace(b"/", b"\\").replace(b"\n", b" \r\n"))
    assert found(listed) == set()


def test_an_ascii_locale(listed):
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    def output():
        command = [sys.executable, "-m", "inert", "verify", listed]
        return subprocess.run(command, env=os.environ | locale, capture_output=True).stdout

    assert output().rstrip().endswith(b": OK")
    (listed / "sub" / "vocab é.txt").unlink()
    assert output().startswith(b"missing: sub/vocab")


def test_names_are_escaped(listed, run):
    with open(listed / "SHA256SUMS", "a") as file:
        file.write(f"{'0' * 64}  \x1b[2J\n{'0' * 64}  {'x' * 5000}\n")
    status, output, _ = run("verify", listed)
    assert status == 1
    assert "missing: \\x1b[2J" in output
    assert "\x1b" not in output


def test_structure(model):
    whole = (model / SHARD).read_bytes()
    (model / SHARD).write_bytes(whole[:-1])
    assert found(model, structure_only=True) == found(model) == {("invalid", SHARD)}
    shutil.copy(model / SHARD.replace("2", "1"), model / SHARD)
    assert found(model, structure_only=True) == {("invalid", INDEX)}
    (model / SHARD).unlink()
    assert found(model, structure_only=True) == {("missing", SHARD)}
    (model / INDEX).unlink()
    assert found(model, structure_only=True) == {("missing", SHARD)}
    (model / SHARD).write_bytes(whole)
    (model / INDEX).write_text('{"weight_map": {"a": "../a.safetensors"}}')
    assert found(model, structure_only=True) == {("invalid", INDEX)}


def test_an_index_in_a_subfolder(model):
    assert found(model.parent, structure_only=True) == set()
    (model / SHARD).unlink()
    assert found(model.parent, structure_only=True) == {("missing", f"model/{SHARD}")}


def test_remote_folders(listed, server):
    url = f"memory://{uuid.uuid4().hex}"
    fsspec.filesystem("memory").pipe({f"{url}/{p}": data for p, data in contents(listed).items()})
    hash_files(url, write=True)
    assert found(url) == found(server.put_folder("m", listed)) == set()
    flip(listed / "config.json")
    assert found(server.put_folder("m", listed)) == {("changed", "config.json")}


def test_against_the_hub(model, hub):
    commit = hub.commit({**contents(model), "README.md": b"not downloaded"})
    options = {"storage_options": {"endpoint": hub.url, "token": False}}
    report = inert.verify(model, against="hf://org/repo", **options)
    assert report.ok
    assert report.checked[f"hf://org/repo (commit {commit})"] == sorted(contents(model))
    assert "README.md" in report.notes[0]
    assert all(request.path.startswith("/api/") for request in hub.requests)
    assert found(model / "sub", against="hf://org/repo/sub", **options) == set()
    renamed = shutil.copy(model / SHARD, model.parent / "renamed")
    assert found(renamed, against=f"hf://org/repo/{SHARD}", **options) == set()
    flip(model / SHARD)
    flip(model / "config.json")
    (model / "new.py").touch()
    hash_files(model, write=True)  # a list that was made after the change does not help
    want = {("changed", SHARD), ("changed", "config.json"), ("unlisted", "new.py")}
    assert found(model, against="hf://org/repo", **options) == want


def test_against_the_real_hub(tmp_path):
    repo, names = "timm/resnet18.a1_in1k", ["config.json", "model.safetensors"]
    try:
        snapshot = huggingface_hub.snapshot_download(repo, allow_patterns=names)
        huggingface_hub.model_info(repo)
    except Exception as error:
        pytest.skip(f"the Hub cannot be reached: {error}")
    assert found(snapshot, against=f"hf://{repo}") == set()
    for name in names:
        flip(shutil.copyfile(f"{snapshot}/{name}", tmp_path / name))
    assert found(tmp_path, against=f"hf://{repo}") == {("changed", name) for name in names}


@pytest.mark.parametrize(
    "options",
    [["--against", "org/repo"], ["--structure-only", "--key", "k"], ["--signature", "s"]],
)
def test_options_that_make_no_sense(listed, run, options):
    status, _, errors = run("verify", listed, *options)
    assert status == 2
    assert options[0].strip("-") in errors


def test_a_list_that_is_a_link_out_of_the_folder_is_not_read(model, tmp_path):
    (tmp_path / "secret").write_text("not to be shown")
    (model / "SHA256SUMS").symlink_to(tmp_path / "secret")
    assert found(model) == found(model / SHARD) == {("outside", "SHA256SUMS")}


def test_the_companions_that_macos_writes_are_ordinary_files(model, run):
    for name in (SHARD, INDEX):
        (model / f"._{name}").write_bytes(b"\0\5\x16\7\0\2\0\0Mac OS X")
    assert run("hash", model, "--write")[0] == 0
    assert found(model) == set()
    flip(model / f"._{SHARD}")
    assert found(model) == {("changed", f"._{SHARD}")}


def test_a_link_through_a_file_is_named(model):
    (model / "link").symlink_to("config.json/x")
    assert found(model, structure_only=True) == {("missing", "link")}


def test_shards_without_an_index_get_a_note(model):
    assert "no index" not in str(inert.verify(model, structure_only=True).notes)
    (model / INDEX).unlink()
    report = inert.verify(model, structure_only=True)
    assert report.ok and "no index lists the shards" in report.notes[0]
