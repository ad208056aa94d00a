"""`inert convert` against `torch.load` plus the reference's `save_file`, as whole processes."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import OURS, Row, hub_model, process, race, timed, warm_memory

PAIR = "torch.load + save_file"
_PAIR = """
import sys, torch
from safetensors.torch import save_file
save_file(torch.load(sys.argv[1], weights_only=True), sys.argv[2], {"format": "pt"})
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
    gpt2 = hub_model("openai-community/gpt2") / "model.safetensors"
    yield _race(scratch, "GPT-2", f"load_file({str(gpt2)!r})", target=3, rounds=3)
    many = "{f'layers.{n}.weight': torch.ones(16) for n in range(100_000)}"
    yield _race(scratch, "100,000 tensors", many, target=1, rounds=1)
    large = "{f'layers.{n}.weight': torch.full((8192, 8192), n / 7) for n in range(19)}"
    yield _race(scratch, "5 GB", large, target=None, rounds=1)


def _race(scratch: Path, name: str, state: str, target: float | None, rounds: int) -> Row:
    source, dest = scratch / "pytorch_model.bin", scratch / "converted.safetensors"
    process(sys.executable, "-c", _MAKE.format(state=state), source)()
    peaks = {}

    def reset() -> None:
        dest.unlink(missing_ok=True)
        os.sync()  # or one contender would wait for the other's unwritten pages
        warm_memory()

    def convert(contender: str, code: str) -> None:
        words = [sys.executable, "-c", _PEAK + code, source, dest]
        output = subprocess.run(words, check=True, capture_output=True).stdout
        peaks[contender] = int(output.split()[-1]) * 1024 / 1e6

    programs = {OURS: _OURS, PAIR: _PAIR}
    timers = {who: timed(partial(convert, who, code), reset) for who, code in programs.items()}
    row = race(f"convert a pickle, {name}, whole process", timers, target, rounds)
    row.note = f"peak memory {peaks[OURS]:.0f} MB against {peaks[PAIR]:.0f} MB; only inert syncs"
    source.unlink()
    dest.unlink()
    return row
