"""`inert run`."""

import click

from inert.cli.options import PATH


# Everything from the program's name on is the program's, options included.
@click.command(
    "run",
    short_help="Run a program with inert in the place of safetensors.",
    context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False},
)
@click.argument("program", type=PATH, nargs=-1, required=True)
def command(program: tuple[str, ...]) -> None:
    """Run a program and its child processes with inert in the place of safetensors.

    PROGRAM is SCRIPT.py, -m MODULE or any command, and then its arguments.
    """
    from inert.integrations.standin.launching import launch

    launch(list(program))
