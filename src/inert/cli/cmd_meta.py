"""`inert meta`."""

import click

from inert.cli.options import PATH, json_option
from inert.cli.terminal import progress_bar, show, show_json
from inert.errors import UsageError


@click.command("meta", short_help="Show or edit metadata.")
@click.argument("source", type=PATH)
@click.option("--set", "set_", metavar="KEY=VALUE", multiple=True, help="Set a key. Repeatable.")
@click.option("--unset", metavar="KEY", multiple=True, help="Remove a key. Repeatable.")
@json_option
def command(source: str, set_: tuple[str, ...], unset: tuple[str, ...], json: bool) -> None:
    """Show a checkpoint's metadata, or edit it atomically."""
    from inert.jobs.examining.model import open_model
    from inert.jobs.metadata import edit_metadata

    if set_ or unset:
        changes = dict(map(_pair, set_))
        with progress_bar("Rewriting") as progress:
            metadata = edit_metadata(source, changes, unset, progress=progress)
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
