"""`inert convert`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from inert.cli.terminal import SOURCE_HELP, Json, human_bytes, progress_bar, show, show_json

if TYPE_CHECKING:
    from inert.jobs.conversion.report import Conversion

_MAX_NAMES = 4
_MAX_NAME = 80
_MAX_GROUPS = 20


def _option(name: str, metavar: str, text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=text, show_default=False)


def command(
    source: Annotated[str, typer.Argument(help=SOURCE_HELP)],
    dest: Annotated[str, typer.Argument(help="The file or folder to write.")],
    key: Annotated[
        str | None, _option("--key", "PATH", "Convert this entry, such as ema or model.encoder.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Keep every tensor, under dotted names.")
    ] = False,
    dtype: Annotated[
        str | None, _option("--dtype", "DTYPE", "Cast floats to f16, bf16, f32 or f64.")
    ] = None,
    keep_dtype: Annotated[
        list[str] | None, _option("--keep-dtype", "GLOB", "Leave these out of --dtype's cast.")
    ] = None,
    max_shard_size: Annotated[
        str | None, _option("--max-shard-size", "SIZE", "Write shards of at most, say, 5GB.")
    ] = None,
    include: Annotated[
        list[str] | None, _option("--include", "GLOB", "Keep only these tensors.")
    ] = None,
    exclude: Annotated[
        list[str] | None, _option("--exclude", "GLOB", "Leave these tensors out.")
    ] = None,
    strip_prefix: Annotated[
        list[str] | None, _option("--strip-prefix", "TEXT", "Take this off the start of names.")
    ] = None,
    repair: Annotated[
        bool,
        typer.Option("--repair", help="Fix trailing bytes, NUL padding and non-text metadata."),
    ] = False,
    checksums: Annotated[
        bool, typer.Option("--checksums", help="Embed a checksum for each tensor.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Replace the files in DEST that convert writes.")
    ] = False,
    json: Json = False,
) -> None:
    """Convert a pickle checkpoint to safetensors without running it, or reshape safetensors."""
    from inert.jobs.conversion.converting import convert

    with progress_bar("Converting") as progress:
        report = convert(
            source,
            dest,
            key=key,
            all=everything,
            dtype=dtype,
            keep_dtype=keep_dtype,
            max_shard_size=max_shard_size,
            include=include,
            exclude=exclude,
            strip_prefix=strip_prefix,
            repair=repair,
            checksums=checksums,
            force=force,
            progress=progress,
        )
    if json:
        show_json(report)
    else:
        show(*_lines(report))


def _lines(report: "Conversion") -> Iterator[str]:
    for one in report.checkpoints:
        entry = "" if one.key is None else f", entry {_some([one.key])}"
        count = f"{one.tensors:,} tensor{'s' * (one.tensors != 1)}"
        yield f"Converted {one.source} ({one.format}{entry}): {count}, {human_bytes(one.nbytes)}"
        groups = [group for group in report.left_out if group.source == one.source]
        for group in groups[:_MAX_GROUPS]:
            yield f"  Left out {group.what}: {_some(group.names)}"
            yield f"    {group.remedy}"
        if len(groups) > _MAX_GROUPS:
            yield f"  Left out {len(groups) - _MAX_GROUPS} more groups; --json lists all"
    if report.foreign_imports:
        yield f"Not imported or run: {_some(report.foreign_imports, _MAX_GROUPS)}"
    if report.copied:
        yield f"Copied {_some(report.copied, _MAX_GROUPS)}"
    by_reason = defaultdict(list)
    for path, reason in report.skipped.items():
        by_reason[reason].append(path)
    yield from (f"Not copied: {_some(paths)} ({why})" for why, paths in by_reason.items())
    yield from (f"Warning: {warning}" for warning in report.warnings)
    yield f"Wrote {', '.join(report.files[len(report.copied) :])}"


def _some(names: list[str], limit: int = _MAX_NAMES) -> str:
    shown = [name if len(name) <= _MAX_NAME else f"{name[:_MAX_NAME]}..." for name in names[:limit]]
    return ", ".join(shown) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")
