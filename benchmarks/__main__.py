"""Run each benchmark module in a process of its own, and publish the results in docs/."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from benchmarks import report
from benchmarks.harness import Row

MODULES = (
    *("local", "small", "untuned", "tenfold", "checkpoints", "remote", "conversion", "auditing"),
    *("integrity", "frameworks", "standin", "distributed"),
)
ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "build" / "bench"


def measure(name):
    with tempfile.TemporaryDirectory() as scratch:
        rows = []
        for row in import_module(f"benchmarks.{name}").run(Path(scratch)):
            print(report.line(row), flush=True)
            rows.append(asdict(row))
    (RESULTS / f"{name}.json").write_text(json.dumps(rows))


def main(names):
    if unknown := set(names) - set(MODULES):
        sys.exit(f"no benchmark {', '.join(unknown)}; choose from {', '.join(MODULES)}")
    RESULTS.mkdir(parents=True, exist_ok=True)
    # An installed package has its bytecode, which matters to the whole-process timings.
    subprocess.run([sys.executable, "-m", "compileall", "-q", ROOT / "src"], check=True)
    quiet = os.environ | {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}
    print(report.HEADING, flush=True)
    for name in names or MODULES:
        command = [sys.executable, "-m", "benchmarks", "--measure", name]
        subprocess.run(command, check=True, cwd=ROOT, env=quiet)
    files = [RESULTS / f"{name}.json" for name in MODULES]
    if all(file.exists() for file in files):
        rows = [Row(**row) for file in files for row in json.loads(file.read_text())]
        report.publish(rows, ROOT / "docs")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(sys.argv[2])
    else:
        main(sys.argv[1:])
