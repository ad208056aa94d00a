"""The manual's examples run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import posix_only

import inert
from inert.cli.app import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Lines that set the project up, or that need a network or many cores.
NOT_HERE = re.compile(r"^(pip|make) |hf://|s3://|torchrun")


def program(page):
    """Turn a page's examples, in order, into one Python program."""
    lines = ["import subprocess, numpy, inert", "tensors = {'w': numpy.ones(3)}"]
    for kind, code in re.findall(r"^```(python|sh|console)\n(.*?)^```", page, re.M | re.S):
        if kind == "python":
            lines += [] if NOT_HERE.search(code) else [code]
            continue
        for command in re.findall(r"^\$ (.*)" if kind == "console" else r".+", code, re.M):
            if not NOT_HERE.search(command):
                lines.append(f"subprocess.run({command!r}, shell=True, check=True)")
        if "last.ckpt" in code:  # the next example shows the same job from Python
            lines.append("import os; os.remove('model.safetensors')")
    return "\n".join(lines)


@posix_only
@pytest.mark.parametrize(
    "page", ["../README", "guide", "converting", "security", "integrity", "switching"]
)
def test_examples(page, tmp_path):
    inert.save({"norm.weight": np.ones(3)}, tmp_path / "model", max_shard_size="1GB")
    torch.save({"state_dict": {"w": torch.ones(2)}, "epoch": 3}, tmp_path / "last.ckpt")
    (tmp_path / "my_package").mkdir()
    for script in ("train.py", "my_package/serve.py"):
        (tmp_path / script).write_text(
            "import safetensors, inert\nassert safetensors.safe_open is inert.safe_open"
        )
    code = program((ROOT / "docs" / f"{page}.md").read_text("utf-8"))
    assert code.count("inert") > 3
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=env, check=True)


def test_the_demo():
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    output = subprocess.check_output(
        [sys.executable, ROOT / "examples/demo.py"], env=env, text=True
    )
    assert "model: OK" in output and "13 tensors, with the values" in output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        text = (page.parent / path if path else page).read_text("utf-8")
        headings = [
            re.sub(r"[^\w -]", "", h).replace(" ", "-")
            for h in re.findall(r"^#+ (.*)", text.lower(), re.M)
        ]
        assert anchor in ("", *headings), (path, anchor)


def test_every_command_and_name_is_in_the_reference():
    commands, api = (
        (ROOT / "docs" / page).read_text("utf-8") for page in ("commands.md", "api.md")
    )
    assert [name for name in COMMANDS if f"`{name} " not in commands] == []
    assert [name for name in inert.__all__ if name not in api] == []
