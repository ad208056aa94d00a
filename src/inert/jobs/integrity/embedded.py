"""Compare the tensors of safetensors files with the digests embedded in them."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import partial
from operator import add

from blake3 import blake3

from inert.checkpoint.file import TensorFile
from inert.errors import quote
from inert.format import checksums
from inert.format.entry import Entry
from inert.jobs.integrity.reading import CHUNK_BYTES, Reading, read_all
from inert.jobs.integrity.report import Report
from inert.jobs.progress import Progress

CHECK = "embedded checksums"

Run = list[tuple[str, Entry]]

_RUN_BYTES = 4 << 20
_JOINED_BYTES = 100_000  # up to here, a copy costs less than hashing in two steps


def check_digests(files: dict[str, TensorFile], report: Report, progress: Progress | None) -> None:
    computed: dict[str, dict[str, str]] = {path: {} for path in files}
    readings = []
    for path, file in files.items():
        for run in _runs(file) if file.digests is not None else ():
            start, end = run[0][1].data_offsets[0], run[-1][1].data_offsets[1]
            consume = partial(_hash_run, run, computed[path])
            step = _RUN_BYTES if len(run) > 1 else CHUNK_BYTES
            readings.append(Reading(file.source, file.start + start, end - start, consume, step))
    read_all(readings, progress)
    for path, file in files.items():
        if file.digests is not None:
            report.checked.setdefault(CHECK, []).append(path)
            _compare(path, computed[path], file.digests, report)
        elif any(key.startswith(checksums.PREFIX) for key in file.metadata or ()):
            report.notes.append(f"{quote(path)} has checksums of a version that inert lacks")


def _compare(path: str, actual: dict[str, str], stored: dict[str, str], report: Report) -> None:
    if actual == stored:
        return
    for name in sorted(actual.keys() | stored.keys()):
        if name not in stored:
            report.add("unlisted", path, "it has no checksum, so it was added later", name)
        elif name not in actual:
            report.add("missing", path, "it has a checksum, but it is gone", name)
        elif actual[name] != stored[name]:
            report.add("changed", path, "it fails its checksum; fetch the file again", name)


def _hash_run(run: Run, digests: dict[str, str], chunks: Iterator[memoryview]) -> None:
    """Hash several tensors that come in one chunk, or one that comes in any number."""
    chunk, base = next(chunks, memoryview(b"")), run[0][1].data_offsets[0]
    parts = [chunk[e.data_offsets[0] - base : e.data_offsets[1] - base] for _, e in run]
    preambles = [checksums.preamble(name, entry.dtype, entry.shape) for name, entry in run]
    # BLAKE3 uses its vector lanes only on input that arrives aligned, as one piece does.
    joined = map(add, preambles, [part if len(part) <= _JOINED_BYTES else b"" for part in parts])
    hashers = list(map(blake3, joined))  # with no Python in between, threads seldom wait
    for hasher, part in zip(hashers, parts, strict=True):
        if len(part) > _JOINED_BYTES:
            hasher.update(part)
    for chunk in chunks:
        hashers[0].update(chunk)
    digests.update(zip((name for name, _ in run), map(blake3.hexdigest, hashers), strict=True))


def _runs(file: TensorFile) -> Iterator[Run]:
    """Group neighbouring tensors, so that small ones do not cost a read each."""
    tensors = list(file.entries.items())
    first = 0
    while first < len(tensors):
        limit = tensors[first][1].data_offsets[0] + _RUN_BYTES
        end = bisect_right(tensors, limit, first + 1, key=lambda item: item[1].data_offsets[1])
        yield tensors[first:end]
        first = end
