"""What a message advises is something that the user can do."""

import os

import pytest
import torch
from support import posix_only, run_inert


def test_a_mistyped_command_gets_a_suggestion():
    done = run_inert("insepct")
    assert done.returncode == 2 and "Did you mean 'inspect'?" in done.stderr


@pytest.mark.parametrize(
    ("name", "hinted"), [("org/Model-0.5B", True), ("here/model", False), ("org/a.bin", False)]
)
def test_a_hub_name_without_its_scheme(tmp_path, name, hinted):
    (tmp_path / "here").mkdir()
    done = run_inert("inspect", name, cwd=tmp_path)
    assert done.returncode == 2 and (f"hf://{name}" in done.stderr) == hinted


def test_an_option_that_only_convert_has_is_named_as_such(tmp_path):
    torch.save({"w": torch.ones(1), "big": torch.ones(1).expand(10**10)}, tmp_path / "a.pt")
    done = run_inert("diff", "a.pt", "a.pt", cwd=tmp_path)
    assert "--exclude; only `inert convert` has such options" in done.stderr
    run_inert("convert", "a.pt", "a.safetensors", "--exclude", "big", cwd=tmp_path)
    assert run_inert("inspect", "a.safetensors", cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("words", "offered"),
    [("inert con", "plain,convert"), ("inert convert --dtype b", "plain,bf16")],
)
def test_completion(words, offered):
    asking = {"COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
    done = run_inert(env=os.environ | asking | {"_INERT_COMPLETE": "bash_complete"})
    assert done.stdout.split() == [offered]


@posix_only
def test_a_closed_stdout_still_gives_the_status(path):
    path.touch()
    done = run_inert("hash", path, preexec_fn=lambda: os.close(1))
    assert (done.returncode, done.stderr) == (0, "")
