"""Read many byte ranges at once, for hashing, with one count of progress."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from inert.jobs.model import Progress
from inert.storage import parallel
from inert.storage.source import Source

_CHUNK_BYTES = 512 << 10  # still in the processor's cache when it is hashed
_REPORT_BYTES = 16 << 20
_REMOTE_WORKERS = 8  # each also reads ahead


class Reading(NamedTuple):
    """A range of a file, and what consumes its chunks."""

    source: Source
    offset: int
    size: int
    consume: Callable[[Iterator[memoryview]], object]


def read_all(readings: Sequence[Reading], progress: Progress | None) -> None:
    """Do the readings in parallel, the largest first, so that the cores finish together."""
    total, done, lock = sum(reading.size for reading in readings), 0, threading.Lock()
    failed = threading.Event()

    def chunks(reading: Reading) -> Iterator[memoryview]:
        nonlocal done
        end = reading.offset + reading.size
        sizes = (min(_CHUNK_BYTES, end - at) for at in range(reading.offset, end, _CHUNK_BYTES))
        for chunk in reading.source.stream(reading.offset, sizes):
            if failed.is_set():  # Ctrl-C must not wait for the other threads' whole files
                return
            yield chunk
            if progress is not None:
                with lock:
                    done += len(chunk)
                    if done % _REPORT_BYTES < len(chunk) or done == total:
                        progress(done, total)

    def read(reading: Reading) -> None:
        try:
            reading.consume(chunks(reading))
        except BaseException:
            failed.set()
            raise

    ordered = sorted(readings, key=lambda reading: -reading.size)
    in_flight = min(_REMOTE_WORKERS, max((r.source.workers for r in readings), default=1))
    try:
        parallel.run([partial(read, each) for each in ordered], max(parallel.CORES, in_flight))
    finally:
        failed.set()
