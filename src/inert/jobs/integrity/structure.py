"""Check that safetensors files are well formed, and that their indexes agree with them."""

import posixpath

from inert.checkpoint.discovery import NUMBERED
from inert.checkpoint.file import TensorFile
from inert.checkpoint.shards import read_index
from inert.errors import FormatError, listing, quote
from inert.format.header import LENGTH_BYTES
from inert.format.shard_index import is_safetensors_index, missing_neighbours
from inert.jobs.downloads import is_mac_companion
from inert.jobs.integrity.report import Report
from inert.jobs.integrity.target import Target

CHECK = "structure"


def check_structure(target: Target, report: Report) -> dict[str, TensorFile]:
    """Validate each header, and each index against its shards. Give the valid files."""
    indexes: dict[str, dict[str, set[str]]] = {}
    files: dict[str, TensorFile] = {}

    def invalid(path: str, error: FormatError) -> None:
        report.add("invalid", path, str(error).removeprefix(f"{target.files[path].name}: "))

    companions = {path for path, source in target.files.items() if is_mac_companion(path, source)}
    for path in [p for p in target.files if target.is_index(p) and p not in companions]:
        try:
            indexes[path] = _shards_of(path, target, report)
        except FormatError as error:
            if is_safetensors_index(path):  # any other may be an index of something else
                invalid(path, error)
    shards = {shard for path in filter(is_safetensors_index, indexes) for shard in indexes[path]}
    for path, source in target.files.items():
        named = path in shards or (path.lower().endswith(".safetensors") and path not in companions)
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
        if lone := sorted(filter(NUMBERED.search, files.keys() - shards)):
            report.notes.append(
                f"no index lists the shards {listing(lone, 3)}; most loaders need one"
            )
        for path in sorted({n for shard in lone for n in missing_neighbours(shard, target.find)}):
            report.add("missing", path, "the other shards' names call for it; fetch it")
    report.checked[CHECK] = sorted([*files, *indexes])
    return files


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
