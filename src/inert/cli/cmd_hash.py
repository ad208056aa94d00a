"""`inert hash`."""

import sys

import click

from inert.cli.options import PATH, json_option
from inert.cli.terminal import progress_bar, show, show_json


@click.command("hash", short_help="Print or store SHA-256 sums.")
@click.argument("path", type=PATH)
@click.option("--write", is_flag=True, help="Also store the list as SHA256SUMS in the folder.")
@json_option
def command(path: str, write: bool, json: bool) -> None:
    """Print the SHA-256 of a file, or of each file in a folder, as sha256sum does."""
    from inert.jobs.integrity import hashing, sums

    with progress_bar("Hashing") as progress:
        digests = hashing.hash_files(path, write=write, progress=progress)
    if json:
        show_json(digests)
    elif sys.stdout.isatty():
        show(*(f"{digest}  {name}" for name, digest in digests.items()))
    else:  # `sha256sum --check` needs each name's very bytes
        sys.stdout.buffer.write(sums.encode(digests))
        sys.stdout.flush()
