"""Output that is safe for a terminal: results on stdout, errors and progress on stderr."""

import json
import math
import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec


def escape(text: str) -> str:
    """Spell out control and invisible characters, so that text from a file stays text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def show(*lines: str) -> None:
    """Print each line escaped."""
    if lines:
        print("\n".join(map(escape, lines)), flush=True)


def show_json(report: Any) -> None:
    """Print a report as strict, ASCII-only JSON. Numbers that JSON lacks become strings."""
    print(json.dumps(_finite(msgspec.to_builtins(report)), indent=2), flush=True)


def complain(message: str) -> None:
    print(f"inert: {escape(message)}", file=sys.stderr)


def table(rows: Iterable[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """Align cells in columns; those numbered in `right` align to the right."""
    cells = [[escape(cell) for cell in row] for row in rows]
    widths = [min(100, max(map(len, column))) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            (cell.rjust if column in right else cell.ljust)(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    ]


def wide_table(rows: Sequence[Sequence[str]], split: int, right: Collection[int] = ()) -> list[str]:
    """Make a `table`; in a narrow terminal, the cells from `split` on go on a second line."""
    lines = table(rows, right)
    if not sys.stdout.isatty() or max(map(len, lines), default=0) <= os.get_terminal_size().columns:
        return lines
    firsts = table(row[:split] for row in rows)
    seconds = table([row[split:] for row in rows], [column - split for column in right])
    pairs = zip(firsts, seconds, strict=True)
    return [line for a, b in pairs for line in ((a, f"  {b}") if b else (a,))]


def human_bytes(size: float) -> str:
    return _scaled(size, (" B", " kB", " MB", " GB", " TB", " PB"))


def human_count(count: float) -> str:
    return _scaled(count, ("", "K", "M", "B", "T"))


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """Give a `progress(done, total)` callback that draws on stderr, if that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn()
    with progress.Progress(label, *columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _scaled(number: float, units: Sequence[str]) -> str:
    step = 0
    while number >= 999.95 and step < len(units) - 1:
        number, step = number / 1000, step + 1
    return f"{number:.{1 if step else 0}f}{units[step]}"


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
