"""Time contenders side by side, and report each job as one row of ratios.

A benchmark module has `def run(scratch: Path) -> Iterator[Row]`, and is listed in `__main__`.
"""

import gc
import mmap
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

Timer = Callable[[], float]  # does the job once, and gives its seconds
OURS = "inert"


@dataclass
class Row:
    """Median seconds by contender: "inert", then the baseline, then any other peers."""

    job: str
    seconds: dict[str, float]
    target: float | None = None  # times faster than the baseline
    note: str = ""

    @property
    def baseline(self) -> str:
        return next(name for name in self.seconds if name != OURS)

    @property
    def ratio(self) -> float:
        return self.seconds[self.baseline] / self.seconds[OURS]


def race(
    job: str,
    timers: Mapping[str, Timer],
    target: float | None = None,
    rounds: int = 5,
    note: str = "",
) -> Row:
    """Run the contenders in turn, so that a busy moment slows them all, and keep the medians."""
    times: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):
        for name, timer in timers.items():
            if rounds < 10:  # too few for the median to drop a full collection that falls due
                gc.collect()
            times[name].append(timer())
    return Row(job, {name: statistics.median(t) for name, t in times.items()}, target, note)


def timed(call: Callable[[], object], before: Callable[[], object] = lambda: None) -> Timer:
    """Time a call in this process. Freeing its result is not counted."""

    def timer() -> float:
        before()
        start = time.perf_counter()
        result = call()
        seconds = time.perf_counter() - start
        del result
        return seconds

    return timer


def forked(call: Callable[[], object], before: Callable[[], object] = lambda: None) -> Timer:
    """Time a call in a fork, which has this process's imports but no heap warmed by past rounds."""

    def timer() -> float:
        read, write = os.pipe()
        if not (pid := os.fork()):
            try:
                gc.freeze()
                os.write(write, repr(timed(call, lambda: (before(), warm_memory()))()).encode())
            except BaseException:
                sys.excepthook(*sys.exc_info())
            finally:
                os._exit(0)
        os.close(write)
        with open(read) as pipe:
            seconds = pipe.read()
        os.waitpid(pid, 0)
        return float(seconds)

    return timer


def process(
    *command: object, before: Callable[[], object] = lambda: None, status: int = 0
) -> Timer:
    """Time a whole process, which must exit with `status`."""

    def call() -> None:
        done = subprocess.run(list(map(str, command)), check=False, capture_output=True)
        assert done.returncode == status, done.stderr

    return timed(call, before)


def warm_memory(size: int = 4 << 30) -> None:
    """Touch and free memory: a virtual machine's first touch of a page can cost five times more."""
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as pages:
        pages.madvise(mmap.MADV_HUGEPAGE)
        for offset in range(0, size, 2 << 20):
            pages[offset] = 1


def evict(*paths: Path) -> None:
    """Drop files from the page cache."""
    for path in paths:
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def hub_model(repo: str) -> Path:
    """Download a model's weights, config and tokenizer, and give their folder."""
    from huggingface_hub import snapshot_download

    patterns = ["model.safetensors", "*.json", "*.txt"]
    return Path(snapshot_download(repo, allow_patterns=patterns, ignore_patterns=["*/*"]))
