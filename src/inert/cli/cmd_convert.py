"""`inert convert`."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

import click

from inert.cli.options import PATH, json_option
from inert.cli.terminal import counted, human_bytes, progress_bar, show, show_json

if TYPE_CHECKING:
    from inert.jobs.conversion.report import Conversion

_DTYPES = ("f16", "bf16", "f32", "f64")
_MAX_NAMES = 4
_MAX_NAME = 80
_MAX_GROUPS = 20


@click.command("convert", short_help="Convert a pickle safely, or cast and reshard.")
@click.argument("source", type=PATH)
@click.argument("dest", type=PATH)
@click.option("--key", metavar="PATH", help="Convert this entry, such as ema or model.encoder.")
@click.option("--all", is_flag=True, help="Keep every tensor, under dotted names.")
@click.option(
    "--dtype",
    metavar="DTYPE",
    shell_complete=lambda _, __, typed: [dtype for dtype in _DTYPES if dtype.startswith(typed)],
    help=f"Cast floats to one of {', '.join(_DTYPES)}.",
)
@click.option(
    "--keep-dtype", metavar="GLOB", multiple=True, help="Leave these out of --dtype's cast."
)
@click.option("--max-shard-size", metavar="SIZE", help="Write shards of at most, say, 5GB.")
@click.option("--include", metavar="GLOB", multiple=True, help="Keep only these tensors.")
@click.option("--exclude", metavar="GLOB", multiple=True, help="Leave these tensors out.")
@click.option(
    "--strip-prefix", metavar="TEXT", multiple=True, help="Take this off the start of names."
)
@click.option(
    "--repair", is_flag=True, help="Fix trailing bytes, NUL padding and non-text metadata."
)
@click.option("--allow-size", metavar="SIZE", help="Let a small source grow to, say, 40GB.")
@click.option("--checksums", is_flag=True, help="Embed a checksum for each tensor.")
@click.option("--force", is_flag=True, help="Replace the files in DEST that convert writes.")
@json_option
def command(source: str, dest: str, json: bool, **options: Any) -> None:
    """Convert a pickle checkpoint to safetensors without running it, or reshape safetensors."""
    from inert.jobs.conversion.converting import convert
    from inert.storage.system.directory import named_descriptor

    with progress_bar("Converting") as progress:
        report = convert(source, dest, progress=progress, **options)
    with redirect_stdout(sys.stderr if named_descriptor(dest) == 1 else sys.stdout):
        if json:
            show_json(report)
        else:
            show(*_lines(report))


def _lines(report: "Conversion") -> Iterator[str]:
    for one in report.checkpoints:
        entry = "" if one.key is None else f", entry {_some([one.key])}"
        count = counted(one.tensors, "tensor")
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
