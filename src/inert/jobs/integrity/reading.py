"""Read many byte ranges at once, for hashing, with one count of progress."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from inert.jobs.progress import Progress
from inert.storage import parallel
from inert.storage.local.file import LocalFile
from inert.storage.source import Source, chunk_sizes

CHUNK_BYTES = 512 << 10  # still in the processor's cache when it is hashed
_SMALL_BYTES = 32 << 10  # threads would spend longer on handing over the GIL than on such a read
_REPORT_BYTES = 16 << 20
_REMOTE_WORKERS = 8  # each also reads ahead


class Reading(NamedTuple):
    """A range of a file, and what consumes its chunks."""

    source: Source
    offset: int
    size: int
    consume: Callable[[Iterator[memoryview]], object]
    step: int = CHUNK_BYTES


def read_all(readings: Sequence[Reading], progress: Progress | None) -> None:
    """Do the readings in parallel, the largest first, so that the cores finish together."""
    total, done, lock = sum(reading.size for reading in readings), 0, threading.Lock()
    failed = threading.Event()

    def chunks(reading: Reading) -> Iterator[memoryview]:
        nonlocal done
        source, offset, size, _, step = reading
        for chunk in source.stream(offset, chunk_sizes(size, step)):
            if failed.is_set():  # Ctrl-C must not wait for the other threads' whole files
                return
            yield chunk
            if progress is not None:
                with lock:
                    done += len(chunk)
                    if done % _REPORT_BYTES < len(chunk) or done == total:
                        progress(done, total)

    def read(*batch: Reading) -> None:
        try:
            for reading in batch:
                if not failed.is_set():
                    reading.consume(chunks(reading))
        except BaseException:
            failed.set()
            raise

    small: list[Reading] = []
    large: list[Reading] = []
    for reading in readings:
        is_small = reading.size <= _SMALL_BYTES and isinstance(reading.source, LocalFile)
        (small if is_small else large).append(reading)
    large.sort(key=lambda reading: -reading.size)
    tasks = [partial(read, each) for each in large] + [partial(read, *small)] * bool(small)
    in_flight = min(_REMOTE_WORKERS, max((r.source.workers for r in large), default=1))
    try:
        parallel.run(tasks, max(parallel.CORES, in_flight))
    finally:
        failed.set()
