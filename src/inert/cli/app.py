"""The entry point. Exit 0: fine; 1: a check found something; 2: the job could not be done."""

import atexit
import errno
import gc
import io
import os
import re
import sys
from importlib import import_module
from typing import Any

import click

from inert import __version__
from inert.cli.terminal import complain
from inert.errors import SafetensorError

COMMANDS = (
    "inspect",
    "diff",
    "meta",
    "convert",
    "audit",
    "hash",
    "verify",
    "sign",
    "run",
    "recover",
)


class _Commands(click.Group):
    """Imports only the command that is run, and keeps exit 1 for what a check finds."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> Any:
        return import_module(f"inert.cli.cmd_{cmd_name}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except KeyboardInterrupt:
            sys.exit(130)
        except (SafetensorError, OSError, MemoryError) as error:
            if _is_closed_pipe(error):  # the reader has seen enough, as `head` does
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                sys.exit(141)
            complain(_describe(error))
        except Exception:  # a bug, whose traceback is wanted
            sys.excepthook(*sys.exc_info())
        sys.exit(2)


@click.group(
    cls=_Commands,
    commands=dict.fromkeys(COMMANDS),  # click suggests one of these for a mistyped name
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="inert %(version)s")
def app() -> None:
    """Inspect, convert and check model weights, without running code from them.

    A source is a file, a model folder, a shard index or a URL such as hf://org/repo.
    """


def main() -> None:
    gc.set_threshold(50_000)  # a command makes many objects and few cycles
    atexit.register(gc.freeze)  # or the last collection would take a tenth of a short command
    for stream in ("stdout", "stderr"):
        if getattr(sys, stream) is None:  # closed by whoever wants only the exit status
            setattr(sys, stream, open(os.devnull, "w"))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="inert", windows_expand_args=False)  # globs here match tensors, not files


def _is_closed_pipe(error: Exception) -> bool:
    if os.name == "nt" and type(error) is OSError:  # which has no better word for it
        return error.errno == errno.EINVAL and error.filename is None
    return isinstance(error, BrokenPipeError)


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        name = os.fsdecode(error.filename)
        hint = f"; for a model on the Hub, write hf://{name}" if _may_be_on_hub(name) else ""
        return f"{name}: {error.strerror}{hint}"
    return str(error) or "out of memory"


def _may_be_on_hub(name: str) -> bool:
    """Tell whether a name reads as org/repo, and not as a path."""
    found = re.fullmatch(r"([\w-]+)/[\w-]+(\.\d[\w-]*)*", name)
    return found is not None and not os.path.lexists(found[1])
