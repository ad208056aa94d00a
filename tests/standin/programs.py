"""Run Python programs with and without the stand-in, which lasts for a whole process."""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

import inert

INERT_RUN = (sys.executable, "-m", "inert", "run")


def run(*command, **options):
    words = list(map(str, command))
    return subprocess.run(words, capture_output=True, text=True, timeout=600, **options)


def output(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr[-8000:]
    return done.stdout.strip()


def bare_python(folder):
    """Make an environment with no packages, and give its Python and its site-packages."""
    venv.create(folder, symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", {"base": str(folder), "platbase": str(folder)})
    return Path(paths["scripts"], "python"), Path(paths["purelib"])


def python_without_safetensors(folder):
    """Make an environment with every package of this one, except the real safetensors."""
    if os.name != "posix":
        pytest.skip("the environment is made of links")
    python, packages = bare_python(folder)
    (packages / "inert").symlink_to(Path(inert.__file__).parent)
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(("safetensors", "inert")):
            (packages / entry.name).symlink_to(entry)
    return python
