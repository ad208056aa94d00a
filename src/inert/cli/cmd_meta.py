"""`inert meta`."""

from typing import Annotated

import typer

from inert.cli.terminal import SOURCE_HELP, Json, progress_bar, show, show_json
from inert.errors import UsageError


def command(
    source: Annotated[str, typer.Argument(help=SOURCE_HELP)],
    set_: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Set a key. Repeatable.")
    ] = None,
    unset: Annotated[
        list[str] | None, typer.Option("--unset", metavar="KEY", help="Remove a key. Repeatable.")
    ] = None,
    json: Json = False,
) -> None:
    """Show a checkpoint's metadata, or edit it atomically."""
    from inert.jobs.metadata import edit_metadata
    from inert.jobs.model import open_model

    if set_ or unset:
        changes = dict(map(_pair, set_ or ()))
        with progress_bar("Rewriting") as progress:
            metadata = edit_metadata(source, changes, unset or (), progress=progress)
    else:
        metadata = open_model(source).metadata
    metadata = dict(sorted(metadata.items()))
    if json:
        show_json(metadata)
    else:
        show(*(f"{key}={value}" for key, value in metadata.items()))


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise UsageError(f"--set takes KEY=VALUE, not {text!r}")
    return key, value
