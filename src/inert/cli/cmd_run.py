"""`inert run`."""

from typing import Annotated

import typer

# Everything from the program's name on is the program's, options included.
SETTINGS = {"ignore_unknown_options": True, "allow_interspersed_args": False}


def command(
    program: Annotated[
        list[str],
        typer.Argument(help="SCRIPT.py, -m MODULE or a command, and then its arguments."),
    ],
) -> None:
    """Run a program and its child processes with inert in the place of safetensors."""
    from inert.integrations.standin.launching import launch

    launch(program)
