"""Real libraries on the stand-in: `with_libraries.py`, in a process that has no other choice."""

import json
import os
import sys
from pathlib import Path

import pytest
from standin.generation import MODELS, generate
from standin.programs import output, python_without_safetensors


@pytest.fixture(scope="module")
def inside(tmp_path_factory):
    """Give a function that runs some of those tests, on POSIX with no real package installed."""
    folder = tmp_path_factory.mktemp("environment")
    python = python_without_safetensors(folder) if os.name == "posix" else sys.executable
    tests = Path(__file__).with_name("with_libraries.py")

    def run(selection, **variables):
        pytest_ = ("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "-k", selection)
        output(python, "-m", "inert", "run", *pytest_, tests, env=os.environ | variables)

    return run


def test_libraries_on_tiny_models(inside):
    inside("not pretrained")


def test_pretrained_models_generate_the_references_tokens(inside):
    from huggingface_hub import snapshot_download

    wanted = {"allow_patterns": ["model.safetensors", "*.json", "*.txt"], "ignore_patterns": "*/*"}
    try:
        folders = [snapshot_download(repo, **wanted) for repo in MODELS]
    except OSError as error:
        pytest.skip(f"the models cannot be downloaded: {error}")
    inside("pretrained", EXPECTED_TOKENS=json.dumps({f: generate(f)[1] for f in folders}))
