"""Start a program with the stand-in first on the import path of every Python below it."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from typing import NoReturn

from inert.errors import UsageError, quote
from inert.integrations.standin import SITE


def launch(words: Sequence[str]) -> NoReturn:
    """Become the program, so that its exit status, signals and terminal need no passing on."""
    command = _command(words)
    paths = filter(None, (SITE, os.environ.get("PYTHONPATH")))
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    if sys.platform == "win32":  # where `exec` returns to the shell at once
        with subprocess.Popen(command, env=environment) as child:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # the console sends it to the child too
            sys.exit(child.wait())
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and `exec` keeps that
        signal.signal(number, signal.SIG_DFL)
    os.execve(command[0], command, environment)


def _command(words: Sequence[str]) -> list[str]:
    first = words[0]
    # The scripts beside this Python come last, for an environment that was not activated.
    search = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    program = shutil.which(first, path=search)
    if program is None and sys.platform == "win32":  # Python 3.11 adds no suffix to a path
        program = shutil.which(f"{first}.exe", path=search)
    is_script = first.lower().endswith(".py") and os.path.isfile(first)
    if is_script or first.startswith("-"):
        return [sys.executable, *words]
    if program is None:
        raise UsageError(
            f"cannot run {quote(first)}: it is neither a .py file nor an executable on PATH; "
            "give a script, -m and a module, or a command"
        )
    return [program, *words[1:]]
