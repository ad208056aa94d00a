"""The entry point. Exit 0: fine; 1: a check found something; 2: the job could not be done."""

import io
import os
import sys
from typing import Annotated

import typer

from inert import __version__
from inert.cli import (
    cmd_audit,
    cmd_convert,
    cmd_diff,
    cmd_hash,
    cmd_inspect,
    cmd_meta,
    cmd_recover,
    cmd_run,
    cmd_sign,
    cmd_verify,
)
from inert.cli.terminal import complain
from inert.errors import SafetensorError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
app.command("inspect")(cmd_inspect.command)
app.command("diff")(cmd_diff.command)
app.command("meta")(cmd_meta.command)
app.command("convert")(cmd_convert.command)
app.command("audit")(cmd_audit.command)
app.command("hash")(cmd_hash.command)
app.command("verify")(cmd_verify.command)
app.command("sign")(cmd_sign.command)
app.command("run", context_settings=cmd_run.SETTINGS)(cmd_run.command)
app.command("recover")(cmd_recover.command)


def _version(asked: bool) -> None:
    if asked:
        print(f"inert {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Inspect, convert and check model weights, without running code from them."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="inert")
    except (SafetensorError, OSError, MemoryError) as error:
        complain(_describe(error))
        sys.exit(2)


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{os.fsdecode(error.filename)}: {error.strerror}"
    return str(error) or "out of memory"
