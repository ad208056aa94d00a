"""`inert recover`."""

from typing import Annotated

import typer

from inert.cli.terminal import show


def command(folder: Annotated[str, typer.Argument(help="The checkpoint's folder.")]) -> None:
    """Finish a save that was killed while it swapped its files in."""
    from inert.storage import journal, locate, remote

    recover = remote.recover if locate.is_url(folder) else journal.recover
    show("The interrupted save is now in place." if recover(folder) else "Nothing to finish.")
