import sys

import pytest
from remote.conftest import hub, server
from remote.models import weights

import inert
from inert.cli.app import main

__all__ = ["hub", "server"]


@pytest.fixture
def model(tmp_path):
    """A folder with three shards, their index and two small files."""
    folder = tmp_path / "model"
    inert.save(weights(rows=4), folder, max_shard_size=9000)
    (folder / "config.json").write_text("{}")
    (folder / "sub").mkdir()
    (folder / "sub" / "vocab é.txt").write_text("words")
    return folder


@pytest.fixture
def run(monkeypatch, capsys):
    """Run the command, and give its exit status with its output and its errors."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["inert", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run
