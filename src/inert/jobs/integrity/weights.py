"""Check safetensors files from the inside: their structure, and the digests embedded in them."""

import posixpath
import re
from collections.abc import Iterator
from functools import partial

from inert.checkpoint.file import TensorFile
from inert.checkpoint.shards import read_index
from inert.errors import FormatError, listing, quote
from inert.format import checksums
from inert.format.entry import Entry
from inert.format.header import LENGTH_BYTES
from inert.jobs.integrity.reading import Reading, read_all
from inert.jobs.integrity.report import Report
from inert.jobs.integrity.target import Target, is_index
from inert.jobs.model import Progress

STRUCTURE = "structure"
DIGESTS = "embedded checksums"

Run = list[tuple[str, Entry]]

_RUN_BYTES = 8 << 20
_NUMBERED = re.compile(r"(.*-)(\d{5})(-of-(\d{5})\b.*)")


def check_structure(target: Target, report: Report) -> dict[str, TensorFile]:
    """Validate each header, and each index against its shards. Give the valid files."""
    indexes: dict[str, dict[str, set[str]]] = {}
    files: dict[str, TensorFile] = {}

    def invalid(path: str, error: FormatError) -> None:
        report.add("invalid", path, str(error).removeprefix(f"{target.files[path].name}: "))

    for path in list(filter(is_index, target.files)):
        try:
            indexes[path] = _shards_of(path, target, report)
        except FormatError as error:
            invalid(path, error)
    shards = {shard for index in indexes.values() for shard in index}
    for path, source in target.files.items():
        named = path in shards or path.lower().endswith(".safetensors")
        if named or (not target.is_folder and source.read(LENGTH_BYTES, 2) == b'{"'):
            try:
                files[path] = TensorFile(source)
            except FormatError as error:
                invalid(path, error)
    for path, index in indexes.items():
        for shard in filter(files.__contains__, index):
            if disputed := sorted(index[shard].symmetric_difference(files[shard].entries)):
                detail = f"it and {quote(shard)} disagree about {listing(disputed)}"
                report.add("invalid", path, f"{detail}; fetch the whole checkpoint again")
    if target.is_folder:
        for path in sorted({n for lone in files.keys() - shards for n in _neighbours(lone)}):
            if target.find(path) is None:
                report.add("missing", path, "the other shards' names call for it; fetch it")
    report.checked[STRUCTURE] = sorted([*files, *indexes])
    return files


def check_digests(files: dict[str, TensorFile], report: Report, progress: Progress | None) -> None:
    actual: dict[tuple[str, str], str] = {}

    def digest(path: str, run: Run, chunks: Iterator[memoryview]) -> None:
        rest = memoryview(b"")

        def take(size: int) -> Iterator[memoryview]:
            nonlocal rest
            while size and (rest := rest or next(chunks, rest)):
                part, rest = rest[:size], rest[size:]
                size -= len(part)
                yield part

        for name, entry in run:
            hasher = checksums.Digest(name, entry.dtype, entry.shape)
            actual[path, name] = hasher.of(take(entry.nbytes))
        next(chunks, None)  # lets the last chunk count as progress

    readings = []
    for path, file in files.items():
        for run in _runs(file) if file.digests is not None else ():
            start, end = run[0][1].data_offsets[0], run[-1][1].data_offsets[1]
            consume = partial(digest, path, run)
            readings.append(Reading(file.source, file.start + start, end - start, consume))
    read_all(readings, progress)
    for path, file in files.items():
        if file.digests is None:
            if any(key.startswith(checksums.PREFIX) for key in file.metadata or ()):
                report.notes.append(f"{quote(path)} has checksums of a version that inert lacks")
            continue
        report.checked.setdefault(DIGESTS, []).append(path)
        for name in {**file.entries, **file.digests}:
            if name not in file.digests:
                report.add("unlisted", path, "it has no checksum, so it was added later", name)
            elif name not in file.entries:
                report.add("missing", path, "it has a checksum, but it is gone", name)
            elif actual[path, name] != file.digests[name]:
                report.add("changed", path, "it fails its checksum; fetch the file again", name)


def _runs(file: TensorFile) -> Iterator[Run]:
    """Group neighbouring tensors, so that small ones do not cost a read each."""
    run: Run = []
    for name, entry in file.entries.items():
        if run and entry.data_offsets[1] - run[0][1].data_offsets[0] > _RUN_BYTES:
            yield run
            run = []
        run.append((name, entry))
    if run:
        yield run


def _shards_of(index: str, target: Target, report: Report) -> dict[str, set[str]]:
    """Give the tensors that an index expects in each shard, and report the shards that are gone."""
    listed: dict[str, set[str]] = {}
    for name, shard in read_index(target.files[index]).items():
        listed.setdefault(shard, set()).add(name)
    shards = {}
    for shard, names in listed.items():
        path = posixpath.join(posixpath.dirname(index), shard)
        if target.find(path) is None:
            report.add("missing", path, f"{quote(index)} lists this shard; fetch it")
        shards[path] = names
    return shards


def _neighbours(path: str) -> list[str]:
    """Name the shards before and after a numbered one, which lost its index."""
    if (match := _NUMBERED.fullmatch(path)) is None:
        return []
    number, count = int(match[2]), int(match[4])
    return [f"{match[1]}{n:05}{match[3]}" for n in (number - 1, number + 1) if 0 < n <= count]
