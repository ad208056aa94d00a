"""Hash whole files, several at once, and each with one read whatever the algorithms."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from inert.errors import UsageError
from inert.jobs.integrity import sums
from inert.jobs.integrity.reading import Reading, read_all
from inert.jobs.integrity.target import SIGNATURE, Target
from inert.jobs.progress import Progress
from inert.storage.locate import Options
from inert.storage.source import Source

SHA256 = "sha256"
GIT = "git-"  # before an algorithm's name: the id that git gives the file
PROOFS = (sums.NAME, SIGNATURE)  # these vouch for the other files, so a list need not have them

Hash = tuple[str, str]  # a file's path, and an algorithm


def hash_files(
    source: Any,
    *,
    write: bool = False,
    storage_options: Options = None,
    progress: Progress | None = None,
) -> dict[str, str]:
    """Give the SHA-256 of a file, or of each file in a folder; `write` stores them there too."""
    target = Target(source, storage_options)
    target.require_regular()
    if target.is_folder:
        files = {path: file for path, file in target.files.items() if path not in PROOFS}
    elif write:
        raise UsageError(f"{target.name}: {sums.NAME} covers a whole folder; give the folder")
    else:
        files = {file.name: file for file in target.files.values()}
    if not files:
        raise UsageError(f"{target.name}: there is no file to hash; check the path")
    computed = compute(files, [(path, SHA256) for path in files], progress)
    digests = {path: computed[path, SHA256] for path in files}
    if write and target.folder is not None:
        text = sums.encode(digests)
        with target.folder.create(sums.NAME, durable=True) as sink:
            sink.write([memoryview(text)], len(text))
    return digests


def compute(
    files: Mapping[str, Source], wanted: Iterable[Hash], progress: Progress | None
) -> dict[Hash, str]:
    hashers: dict[str, dict[str, Any]] = {}
    for path, algorithm in wanted:
        prefix = b"blob %d\0" % files[path].size if algorithm.startswith(GIT) else b""
        hasher = hashlib.new(algorithm.removeprefix(GIT), prefix)
        hashers.setdefault(path, {})[algorithm] = hasher

    def feed(path: str, chunks: Iterator[memoryview]) -> None:
        for chunk in chunks:
            for hasher in hashers[path].values():
                hasher.update(chunk)

    read_all([Reading(files[p], 0, files[p].size, partial(feed, p)) for p in hashers], progress)
    return {(p, name): h.hexdigest() for p, each in hashers.items() for name, h in each.items()}
