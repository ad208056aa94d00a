"""Rows as the table in docs/performance.md and as the README's chart."""

import os
import platform
import re
from html import escape
from importlib.metadata import version
from pathlib import Path

from benchmarks.harness import OURS

HEADING = (
    "| Job | inert | Baseline | Times faster | Target | Other peers, notes |\n"
    "| --- | --: | --- | --: | --: | --- |"
)
CHARTED = (
    "torch `load_file`, SmolLM2",
    "torch `load_file`, 100,000 small tensors",
    "open and list, 100,000 tensors",
    "`inert.load`, 1.6 GB, cached",
    "numpy `load_file`, 1.6 GB, cold",
    "torch `load_file`, 1.6 GB, cold, every page touched",
    "torch `save_file`, 1,000 small tensors",
    "`save_file`, 0.5 GB, new file",
    "`load` from bytes, 0.5 GB",
)


def duration(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{float(f'{seconds * scale:.3g}'):g} {unit}"


def line(row):
    ours, baseline, *peers = (f"{name} {duration(s)}" for name, s in row.seconds.items())
    target = "" if row.target is None else f"{row.target:g}"
    missed = ", missed" if row.target and row.ratio < row.target else ""
    rest = "; ".join(filter(None, [*peers, row.note]))
    cells = row.job, ours.removeprefix(OURS), baseline, f"{row.ratio:.2f}", target + missed, rest
    return f"| {' | '.join(cell.strip() for cell in cells)} |"


def machine():
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    packages = ("safetensors", "torch", "numpy", "ztensor", "fastsafetensors")
    return (
        f"Measured on {os.cpu_count()} cores ({cpu[1] if cpu else platform.machine()}) with "
        f"{memory:.0f} GiB of memory, Linux and Python {platform.python_version()};\n"
        f"{', '.join(f'{name} {version(name)}' for name in packages)}."
    )


def chart(rows):
    rows = [row for job in CHARTED for row in rows if row.job == job]
    left, height = 350, 26 * len(rows) + 50
    scale = 330 / max(row.ratio for row in rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{left}" y="22" font-weight="bold">Times faster than safetensors '
        f"{version('safetensors')} (dashed)</text>",
    ]
    for number, row in enumerate(rows):
        y, width, job = 38 + 26 * number, round(row.ratio * scale), row.job.replace("`", "")
        parts += [
            f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{escape(job)}</text>',
            f'<rect x="{left}" y="{y}" width="{width}" height="19" fill="#2f7ab8"/>',
            f'<text x="{left + width + 6}" y="{y + 14}">{row.ratio:.1f}x</text>',
        ]
    level = f"M{round(left + scale)} 32V{height - 12}"
    return "\n".join(
        [*parts, f'<path d="{level}" stroke="#222" stroke-dasharray="3"/>', "</svg>\n"]
    )


def publish(rows, docs):
    page = docs / "performance.md"
    before, start, rest = page.read_text().partition("<!-- make bench -->\n")
    _, end, after = rest.partition("<!-- end -->")
    table = "\n".join([machine(), "", HEADING, *map(line, rows), ""])
    page.write_text(before + start + table + end + after)
    (docs / "speed.svg").write_text(chart(rows))
