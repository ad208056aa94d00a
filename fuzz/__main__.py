"""Run each target in a process of its own, and exit with 1 if any finds a fault."""

import argparse
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from fuzz.targets import NAMES

CAPS = ("-rss_limit_mb=2048", "-malloc_limit_mb=1024", "-timeout=10", "-max_len=20000")


def prepare(name: str, folder: Path) -> None:
    """Write a target's seeds and dictionary, unless an earlier run left them."""
    if (folder / "words").exists():
        return
    target = import_module(f"fuzz.targets.{name}")
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        (folder / "corpus" / f"seed-{number}").write_bytes(seed)
    words = ("".join(f"\\x{byte:02x}" for byte in word) for word in target.WORDS)
    (folder / "words").write_text("".join(f'"{word}"\n' for word in words))


def run(name: str, folder: Path, seconds: int) -> bool:
    prepare(name, folder)
    options = (f"-max_total_time={seconds}", f"-dict={folder}/words", f"-artifact_prefix={folder}/")
    command = [sys.executable, "-m", "fuzz.engine", name, *CAPS, *options, f"{folder}/corpus"]
    # libFuzzer ends its process without Python's clean-up, so temporary files are removed here.
    with (folder / "log").open("w") as file, TemporaryDirectory() as temporary:
        env = {**os.environ, "TMPDIR": temporary}
        status = subprocess.run(command, stdout=file, stderr=file, env=env, check=False).returncode
    log = (folder / "log").read_text(errors="replace")
    if status:
        print(f"{name}: FAULT, see {folder / 'log'}", *log.splitlines()[-40:], sep="\n")
    else:
        runs, took = re.findall(r"Done (\d+) runs in (\d+) second", log)[-1]
        print(f"{name}: no fault in {runs} executions and {took} seconds")
    return not status


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"any of {', '.join(NAMES)} (default: all)")
    parser.add_argument("--seconds", type=int, default=600, help="for each target (default: 600)")
    parser.add_argument(
        "--folder", type=Path, default=Path(".fuzz"), help="keeps corpus and faults between runs"
    )
    args = parser.parse_args()
    if unknown := set(args.targets) - set(NAMES):
        parser.error(f"no target is called {unknown.pop()!r}")
    if args.seconds < 1:
        parser.error("--seconds must be at least 1")
    passed = [run(name, args.folder / name, args.seconds) for name in args.targets or NAMES]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
