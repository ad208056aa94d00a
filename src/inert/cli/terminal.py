"""Output that is safe for a terminal: results on stdout, errors and progress on stderr."""

import math
import os
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

_PATIENCE = 0.3  # seconds: a quicker job is done before a progress bar would be seen


def escape(text: str) -> str:
    """Spell out control and invisible characters, so that text from a file stays text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def show(*lines: str) -> None:
    """Print each line escaped."""
    if lines:
        print("\n".join(_escaped(lines)), flush=True)


def show_json(report: Any) -> None:
    """Print a report as strict, ASCII-only JSON. Numbers that JSON lacks become strings."""
    import json

    import msgspec

    print(json.dumps(_finite(msgspec.to_builtins(report)), indent=2), flush=True)


def complain(message: str) -> None:
    print(f"inert: {escape(message)}", file=sys.stderr)


def table(rows: Iterable[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """Align cells in columns; those numbered in `right` align to the right."""
    columns = [_escaped(column) for column in zip(*rows, strict=True)]
    layout = "  ".join(
        f"%{'' if number in right else '-'}{min(100, max(map(len, column)))}s"
        for number, column in enumerate(columns)
    )
    return [(layout % row).rstrip() for row in zip(*columns, strict=True)]


def wide_table(rows: Sequence[Sequence[str]], split: int, right: Collection[int] = ()) -> list[str]:
    """Make a `table`; in a narrow terminal, the cells from `split` on go on a second line."""
    lines = table(rows, right)
    if not sys.stdout.isatty() or max(map(len, lines), default=0) <= os.get_terminal_size().columns:
        return lines
    firsts = table(row[:split] for row in rows)
    seconds = table([row[split:] for row in rows], [column - split for column in right])
    pairs = zip(firsts, seconds, strict=True)
    return [line for a, b in pairs for line in ((a, f"  {b}") if b else (a,))]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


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
    finished, latest = threading.Event(), dict[str, int]()

    def draw() -> None:
        if finished.wait(_PATIENCE):
            return
        from rich import console, progress

        columns = progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn()
        stderr = console.Console(stderr=True)
        with progress.Progress(label, *columns, console=stderr, transient=True) as bar:
            task = bar.add_task(label, total=None)
            while not finished.wait(0.1):
                bar.update(task, completed=latest.get("done"), total=latest.get("total"))

    thread = threading.Thread(target=draw, daemon=True)
    thread.start()
    try:
        yield lambda done, total: latest.update(done=done, total=total)
    finally:
        finished.set()
        thread.join()


def _escaped(texts: Sequence[str]) -> Sequence[str]:
    return texts if "".join(texts).isprintable() else [escape(text) for text in texts]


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
