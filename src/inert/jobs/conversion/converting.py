"""The job: find the checkpoints, reshape their tensors, write them, and report."""

import errno
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from inert.checkpoint.file import TensorFile
from inert.checkpoint.mapping import Checkpoint
from inert.checkpoint.shards import OneFile, Shards
from inert.errors import UsageError, also, listing
from inert.format.tensors import LazyTensor
from inert.jobs.containers.checkpoints import Allowance, Listing, Named, list_pickled
from inert.jobs.containers.folders import Weights, find_weights, lone_weights
from inert.jobs.containers.locating import Files, Place, files_at, place_of
from inert.jobs.conversion.ahead import ReadAhead
from inert.jobs.conversion.companions import companions
from inert.jobs.conversion.output import Output, Part
from inert.jobs.conversion.report import Conversion, Converted, grouped
from inert.jobs.conversion.reshaping import Reshaping
from inert.jobs.progress import Progress, tracked
from inert.storage.folder import Folder
from inert.storage.locate import Options, folder_at, path_of
from inert.storage.source import Source
from inert.writer.destination import Layout, parse_size

Patterns: TypeAlias = str | Iterable[str] | None


def convert(
    source: Any,
    dest: Any,
    *,
    key: str | None = None,
    all: bool = False,
    dtype: Any = None,
    keep_dtype: Patterns = None,
    max_shard_size: int | str | None = None,
    include: Patterns = None,
    exclude: Patterns = None,
    strip_prefix: Patterns = None,
    repair: bool = False,
    allow_size: int | str | None = None,
    checksums: bool = False,
    force: bool = False,
    storage_options: Options = None,
    progress: Progress | None = None,
) -> Conversion:
    """Write any checkpoint or model folder as safetensors, running nothing that it holds.

    The options are those of `inert convert`. The report says what was written and what was left
    out. On any error, `dest` is as it was.
    """
    reshaping = Reshaping(
        _list(include), _list(exclude), _list(strip_prefix), dtype, _list(keep_dtype)
    )
    allowed = 0 if allow_size is None else parse_size(allow_size)
    place = place_of(source, storage_options)
    if isinstance(place, Folder) and (path := path_of(dest)):
        is_file = path.lower().endswith(".safetensors")
        dest = path if is_file or path.endswith("/") else f"{path}/"
    output = Output(dest, max_shard_size, storage_options)
    if not force:
        output.require_free(place[0].path(place[1]) if isinstance(place, tuple) else place.name)
    report = Conversion()
    inputs, copies = _inputs(place, output, report)
    protected = [place.name] if isinstance(place, Folder) else []
    allowance = Allowance(allowed, len(inputs))
    parts, ahead = [], ReadAhead()
    for one in inputs:
        if one.files.pickled:
            found = list_pickled(one.files, key, everything=all, allowance=allowance)
            digested = False
        else:
            found, digested = _list_safetensors(one, key, repair, storage_options)
        tensors, filtered = reshaping.apply(found)
        layout = Layout(one.weights.stem, one.weights.variant)
        is_adapter = layout.stem.endswith("adapter_model")  # PEFT loads no shards
        shards: list[Mapping[str, LazyTensor]] = [tensors] if is_adapter else output.split(tensors)
        if found.deflated or dtype is not None:  # a plain copy would only be slowed
            shards = [ahead.over(shard) for shard in shards]
        parts.append(Part(shards, found.metadata or None, checksums or digested, layout))
        protected += [found.name, *(file.name for file in found.sources)]
        _record(report, found, tensors, filtered)
    report.warnings += reshaping.warnings()
    report.files = output.write_all(_tracked(parts, progress), copies, protected)
    return report


class _Input(NamedTuple):
    files: Files
    folder: Folder | None
    weights: Weights


def _inputs(
    place: Place, output: Output, report: Conversion
) -> tuple[list[_Input], dict[str, Source]]:
    """Find the checkpoints to convert and the files to copy."""
    if isinstance(place, Source):
        return [_Input(Files(place.name, [place]), None, lone_weights(place.name))], {}
    if isinstance(place, tuple):
        return [_Input(files_at(*place), place[0], lone_weights(place[1]))], {}
    paths = place.files(recursive=True)
    found = find_weights(place, paths)
    if not found:
        raise also(FileNotFoundError, errno.ENOENT, "No checkpoint in this folder", place.name)
    copies, report.skipped = companions(place, paths, found)
    if output.folder is None:
        if len(found) > 1:
            raise UsageError(
                f"{place.name}: its checkpoints ({listing([w.path for w in found])}) do not go in "
                "one file; convert to a folder, or give one of them"
            )
        report.skipped |= dict.fromkeys(copies, "the destination is a file, not a folder")
        copies = {}
    report.copied = list(copies)
    if code := [path for path in copies if path.lower().endswith(".py")]:
        report.warnings.append(
            f"the folder has Python code, copied unread ({listing(code, 3)}); check it with "
            "`inert audit` before you pass trust_remote_code"
        )
    return [_Input(files_at(place, weights.path), place, weights) for weights in found], copies


def _list_safetensors(
    one: _Input, key: str | None, repair: bool, options: Options
) -> tuple[Listing, bool]:
    """Also tell whether the source has checksums, which the result then gets anew."""
    shards: OneFile | Shards
    if one.folder is not None and one.files.index is not None:
        parent, _, name = one.weights.path.rpartition("/")
        folder = folder_at(one.folder.path(parent), options) if parent else one.folder
        shards = Shards(folder, name, verify=True, repair=repair)
    else:
        shards = OneFile(TensorFile(one.files.sources[0], repair=repair))
    if key is not None:
        raise UsageError(
            f"{shards.name}: safetensors have no entries for --key to pick; "
            "use --include with --strip-prefix"
        )
    checkpoint = Checkpoint(shards, "numpy", "cpu", None)
    tensors = [Named(name, tensor, shards.name) for name, tensor in checkpoint.lazy().items()]
    found = Listing(shards.name, "safetensors", tensors, one.files.sources, checkpoint.metadata)
    return found, any(file.digests is not None for file in checkpoint.files())


def _record(
    report: Conversion, found: Listing, tensors: dict[str, LazyTensor], filtered: list[str]
) -> None:
    size = sum(tensor.nbytes for tensor in tensors.values())
    report.checkpoints.append(Converted(found.name, found.format, found.key, len(tensors), size))
    left_out = [*found.left_out, *(("filtered", "", name) for name in filtered)]
    report.left_out += grouped(found.name, left_out)
    report.foreign_imports = sorted({*report.foreign_imports, *found.foreign})


def _tracked(parts: list[Part], progress: Progress | None) -> list[Part]:
    """Count every part's bytes towards one total."""
    if progress is None:
        return parts
    every = tracked(
        {
            f"{n}/{name}": tensor
            for n, part in enumerate(parts)
            for shard in part.shards
            for name, tensor in shard.items()
        },
        progress,
    )
    return [
        part._replace(shards=[{name: every[f"{n}/{name}"] for name in s} for s in part.shards])
        for n, part in enumerate(parts)
    ]


def _list(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) else list(patterns or ())
