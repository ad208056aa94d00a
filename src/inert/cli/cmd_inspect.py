"""`inert inspect`."""

from math import prod
from typing import TYPE_CHECKING

import click

from inert.cli import tree
from inert.cli.options import PATH, json_option
from inert.cli.terminal import (
    counted,
    human_bytes,
    human_count,
    progress_bar,
    show,
    show_json,
    table,
    wide_table,
)

if TYPE_CHECKING:
    from inert.jobs.examining.inspection import Summary, TensorSummary

_MAX_ROWS = 200
_MAX_VALUE = 60


@click.command("inspect", short_help="Show size, dtypes, metadata and tensors.")
@click.argument("source", type=PATH)
@click.option("--tensors", is_flag=True, help="List every tensor.")
@click.option("--stats", is_flag=True, help="Read the values for min, max, mean, NaN and Inf.")
@json_option
def command(source: str, tensors: bool, stats: bool, json: bool) -> None:
    """Show a checkpoint's size, dtypes, metadata and tensors.

    SOURCE is a file, a model folder, a shard index or a URL, in safetensors or a pickle.
    """
    from inert.jobs.examining.inspection import summarise

    with progress_bar("Reading") as progress:
        summary = summarise(source, stats=stats, progress=progress)
    if json:
        show_json(summary)
        return
    show(summary.source, *(f"  {line}" for line in _facts(summary)))
    if summary.tensors:
        show("", *(_listing(summary, stats) if tensors or stats else _tree(summary)))


def _facts(summary: "Summary") -> list[str]:
    kind = summary.format + (f", {len(summary.files)} files" if len(summary.files) > 1 else "")
    dtypes = (f"{dtype} {human_count(count)}" for dtype, count in summary.dtypes.items())
    rows = [
        ("format", kind),
        ("parameters", f"{summary.parameters:,} in {counted(len(summary.tensors), 'tensor')}"),
        ("size", human_bytes(summary.nbytes)),
        ("dtypes", ", ".join(dtypes) or "none"),
    ]
    pairs = [f"{key} = {value}" for key, value in sorted(summary.metadata.items())]
    if len(pairs) > 10:
        pairs[9:] = [f"and {len(pairs) - 9} more; `inert meta` shows all"]
    for number, pair in enumerate(pairs):
        short = pair if len(pair) <= _MAX_VALUE else f"{pair[:_MAX_VALUE]}..."
        rows.append(("" if number else "metadata", short))
    return table(rows)


def _tree(summary: "Summary") -> list[str]:
    rows = tree.fold({t.name: (t.dtype, t.shape) for t in summary.tensors})
    cells = [
        (label, leaf[0], str(list(leaf[1])), human_count(prod(leaf[1])))
        if isinstance(leaf, tuple)
        else (label, "", "", "")
        for label, leaf in rows[:_MAX_ROWS]
    ]
    more = [f"and {len(rows) - _MAX_ROWS:,} more rows; --tensors lists all"]
    return table(cells, right={3}) + more * (len(rows) > _MAX_ROWS)


def _listing(summary: "Summary", stats: bool) -> list[str]:
    heading = ["name", "dtype", "shape", "size"] + ["min", "max", "mean", "NaN", "Inf"] * stats
    rows = [
        [t.name, t.dtype, str(list(t.shape)), human_bytes(t.nbytes), *(_stats(t) if stats else ())]
        for t in sorted(summary.tensors, key=lambda t: tree.natural(t.name))
    ]
    return wide_table([heading, *rows], 1, right=range(3, 9))


def _stats(tensor: "TensorSummary") -> list[str]:
    if (stats := tensor.stats) is None:
        return ["-"] * 5
    numbers = [stats.min, stats.max, stats.mean]
    cells = ["-" if n is None else str(n) if isinstance(n, int) else f"{n:.4g}" for n in numbers]
    return [*cells, str(stats.nan), str(stats.inf)]
