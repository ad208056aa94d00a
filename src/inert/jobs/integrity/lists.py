"""Compare whole files with lists of their hashes: SHA256SUMS, and the Hub's own."""

import re
from typing import NamedTuple

from inert.errors import FormatError, UsageError, listing
from inert.jobs.downloads import read_whole
from inert.jobs.integrity import sums
from inert.jobs.integrity.hashing import GIT, PROOFS, SHA256, compute
from inert.jobs.integrity.report import Report
from inert.jobs.integrity.target import Target
from inert.jobs.progress import Progress
from inert.storage.folder import Folder
from inert.storage.locate import Options, folder_around, locate

_BYTES = "surrogateescape"


class HashList(NamedTuple):
    name: str
    hashes: dict[str, tuple[str, str]]  # path -> algorithm and digest, for the target's files


def stored_list(target: Target, report: Report) -> HashList | None:
    """Read the SHA256SUMS in the target's folder, and report the files that are gone."""
    if target.folder is not None and target.folder.escapes(sums.NAME):
        target.find(sums.NAME)  # which refuses it
    if (source := target.beside(sums.NAME)) is None:
        return None
    try:
        digests = sums.decode(read_whole(source, sums.MAX_BYTES))
    except FormatError as error:
        report.add("invalid", sums.NAME, str(error))
        return None
    digests.pop(sums.NAME, None)  # `sha256sum * > SHA256SUMS` may list it, and is never right
    hashes: dict[str, tuple[str, str]] = {}
    # In an ASCII locale, a listing gives each byte of a UTF-8 name as a surrogate.
    known = {p.encode(errors=_BYTES).decode(errors=_BYTES): p for p in target.files}
    for written, digest in digests.items():
        listed = known.get(written) or written.rstrip(" \t")
        path = target.find(listed) if target.is_folder else listed
        if path is None:
            report.add("missing", listed, f"{sums.NAME} lists it; fetch it again")
        elif path not in target.files:
            continue
        elif hashes.setdefault(path, (SHA256, digest))[1] != digest:
            report.add("invalid", sums.NAME, f"it gives {listing([path])} two different digests")
    return HashList(sums.NAME, hashes)


def hub_list(url: str, target: Target, report: Report, options: Options) -> HashList:
    """Ask the Hub for its hashes. It is usual to download only some of a repository's files."""
    if not url.startswith("hf://"):
        raise UsageError("--against takes a repository on the Hub: write hf://org/repo[@revision]")
    found = locate(url, options)
    from inert.storage.remote.hub import HubFolder

    hub, only = (found, None) if isinstance(found, Folder) else folder_around(url, options)
    assert isinstance(hub, HubFolder)
    entries = hub.entries
    if only is not None:
        if target.is_folder or len(target.files) != 1:
            raise UsageError(f"{url} is one file, and {target.name} is not; give its folder")
        entries = dict.fromkeys(target.files, entries[only])
    hashes = {}
    for path in filter(entries.__contains__, target.files):
        entry = entries[path]
        digest = entry.lfs.oid if entry.lfs else entry.oid
        if not re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", digest):
            raise UsageError(f"{url}: the Hub withholds the hash of {listing([path])}; log in")
        git_id = GIT + ("sha1" if len(digest) == 40 else SHA256)
        hashes[path] = (SHA256 if entry.lfs else git_id, digest)
    if target.is_folder and (absent := sorted(entries.keys() - target.files.keys())):
        report.notes.append(f"{url} also has {listing(absent)}, which this folder lacks")
    return HashList(f"{url} (commit {hub.commit})", hashes)


def check_lists(
    lists: list[HashList], target: Target, report: Report, progress: Progress | None
) -> None:
    wanted = [(path, kind) for each in lists for path, (kind, _) in each.hashes.items()]
    computed = compute(target.files, wanted, progress)
    for name, hashes in lists:
        report.checked[name] = sorted(hashes)
        for path in target.files:
            if path in hashes:
                kind, expected = hashes[path]
                if (actual := computed[path, kind]) != expected:
                    detail = f"its {kind} is {actual}, but {name} has {expected}; fetch it again"
                    report.add("changed", path, detail)
            elif path not in PROOFS:
                report.add("unlisted", path, f"{name} does not have it; find out who added it")
