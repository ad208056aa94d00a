"""`inert convert` against `torch.load` plus the reference's `save_file`, as whole processes."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from benchmarks.harness import OURS, Row, hub_model, process, race, timed, warm_memory

PAIR = "torch.load + save_file"
_PAIR = """
import sys, torch
from safetensors.torch import save_file
state = torch.load(sys.argv[1], weights_only=True)
save_file({{name: {tensor} for name, t in state.items()}}, sys.argv[2], {{"format": "pt"}})
"""
_OURS = "import sys; from inert.cli.app import main; sys.argv.insert(1, 'convert'); main()"
# Not `ru_maxrss`, which a process inherits from the one that started it.
_PEAK = """
import atexit, pathlib, re
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", status.read_text())[1]))
"""
_MAKE = """
import sys, torch
from safetensors.torch import load_file
torch.save({state}, sys.argv[1])
"""


def run(scratch: Path) -> Iterator[Row]:
    gpt2, t5 = (
        f"load_file({str(hub_model(repo) / 'model.safetensors')!r})"
        for repo in ("openai-community/gpt2", "google-t5/t5-small")
    )
    source = scratch / "pytorch_model.bin"

    def make(state: str) -> None:
        process(sys.executable, "-c", _MAKE.format(state=state), source)()

    make(gpt2)
    yield _race(source, "GPT-2", target=3, rounds=3)
    make(t5)
    _deflate(source)
    yield _race(source, "T5-small, deflated")
    make("dict(zip(map(str, range(2048)), torch.rand(8192, 2048).unbind(1)))")
    yield _race(source, "2,048 columns of one matrix", "t.contiguous()")
    make("{f'layers.{n}.weight': torch.ones(16) for n in range(100_000)}")
    yield _race(source, "100,000 tensors")
    make("{f'layers.{n}.weight': torch.full((8192, 8192), n / 7) for n in range(19)}")
    yield _race(source, "5 GB", target=None)
    source.unlink()


def _deflate(path: Path) -> None:
    deflated = path.with_suffix(".zip")
    with ZipFile(path) as old, ZipFile(deflated, "w", ZIP_DEFLATED, compresslevel=1) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    deflated.replace(path)


def _race(
    source: Path,
    name: str,
    tensor: str = "t",
    target: float | None = 1,
    rounds: int = 1,
) -> Row:
    """`tensor` is what the pair saves for each loaded `t`, as it refuses strided views."""
    dest = source.with_name("converted.safetensors")
    peaks = {}

    def reset() -> None:
        dest.unlink(missing_ok=True)
        os.sync()  # or one contender would wait for the other's unwritten pages
        warm_memory()

    def convert(contender: str, code: str) -> None:
        words = [sys.executable, "-c", _PEAK + code, source, dest]
        output = subprocess.run(words, check=True, capture_output=True).stdout
        peaks[contender] = int(output.split()[-1]) * 1024 / 1e6

    programs = {OURS: _OURS, PAIR: _PAIR.format(tensor=tensor)}
    timers = {who: timed(partial(convert, who, code), reset) for who, code in programs.items()}
    row = race(f"convert a pickle, {name}, whole process", timers, target, rounds)
    row.note = f"peak memory {peaks[OURS]:.0f} MB against {peaks[PAIR]:.0f} MB; only inert syncs"
    dest.unlink()
    return row
