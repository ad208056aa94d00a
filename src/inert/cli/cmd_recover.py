"""`inert recover`."""

import click

from inert.cli.options import PATH
from inert.cli.terminal import show


@click.command("recover", short_help="Finish an interrupted save.")
@click.argument("folder", type=PATH)
def command(folder: str) -> None:
    """Finish a save that was killed while it swapped its files in.

    It also removes what killed saves left behind, so run it when no save to FOLDER is under way.
    """
    from inert.jobs.recovery import recover

    show("The interrupted save is now in place." if recover(folder) else "Nothing to finish.")
