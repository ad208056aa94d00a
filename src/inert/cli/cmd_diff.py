"""`inert diff`."""

from typing import TYPE_CHECKING

import click

from inert.cli.options import PATH, json_option
from inert.cli.terminal import counted, progress_bar, show, show_json, wide_table
from inert.errors import listing, quote

if TYPE_CHECKING:
    from inert.jobs.examining.comparison import Change, Difference


@click.command("diff", short_help="Compare two checkpoints.")
@click.argument("a", type=PATH)
@click.argument("b", type=PATH)
@json_option
def command(a: str, b: str, json: bool) -> None:
    """Show how B differs from A. Exits 1 if it does.

    Each is a file, a model folder, a shard index or a URL, in safetensors or a pickle.
    """
    from inert.jobs.examining.comparison import diff

    with progress_bar("Comparing") as progress:
        report = diff(a, b, progress=progress)
    if json:
        show_json(report)
    else:
        show(*wide_table(_rows(report), 2), _totals(report))
        if report.not_compared:
            show(f"Not compared, being outside the weights: {listing(report.not_compared, 3)}")
    raise SystemExit(0 if report.equal else 1)


def _rows(report: "Difference") -> list[tuple[str, str, str]]:
    rows = [("added", name, "") for name in report.added]
    rows += [("removed", name, "") for name in report.removed]
    rows += [
        ("reshaped", c.name, f"{list(c.shapes[0])} -> {list(c.shapes[1])}") for c in report.reshaped
    ]
    rows += [("retyped", c.name, f"{' -> '.join(c.dtypes)}, {_errors(c)}") for c in report.retyped]
    rows += [("changed", c.name, _errors(c)) for c in report.changed]
    for key, values in report.metadata.items():
        sides = ("unset" if value is None else quote(value, 60) for value in values)
        rows.append(("metadata", key, " -> ".join(sides)))
    return rows


def _errors(change: "Change") -> str:
    if change.max_error is None:
        return "values not compared"
    if change.max_error == 0:
        return "same values" if change.dtypes[0] != change.dtypes[1] else "same values, other bits"
    return f"max error {change.max_error:.3g}, relative {change.relative_error:.3g}"


def _totals(report: "Difference") -> str:
    if report.equal:
        return f"No differences in {counted(report.unchanged, 'tensor')}."
    kinds = ("added", "removed", "reshaped", "retyped", "changed")
    counts = [f"{len(found):,} {kind}" for kind in kinds if (found := getattr(report, kind))]
    metadata = "; metadata differs" if report.metadata else ""
    return f"Tensors: {', '.join([*counts, f'{report.unchanged:,} unchanged'])}{metadata}."
