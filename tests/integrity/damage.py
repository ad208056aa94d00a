"""Ways to spoil a model, and to read what `verify` made of it."""

import json
from collections.abc import Callable
from pathlib import Path

import inert

SHARD = "model-00002-of-00003.safetensors"
INDEX = "model.safetensors.index.json"


def flip(path: Path, at: int = -1) -> None:
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def edit_header(path: Path, edit: Callable[[dict], object]) -> None:
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    edit(header := json.loads(data[8:end]))
    raw = json.dumps(header).encode()
    path.write_bytes(len(raw).to_bytes(8, "little") + raw + data[end:])


def found(source, **options) -> set[tuple[str, str]]:
    """Give the kind of each problem, with its tensor or else its file."""
    report = inert.verify(source, **options)
    assert bool(report) == report.ok == (not report.problems)
    return {(problem.kind, problem.tensor or problem.file) for problem in report.problems}
