"""`inert hash`."""

import sys
from typing import Annotated

import typer

from inert.cli.terminal import Json, progress_bar, show, show_json


def command(
    path: Annotated[str, typer.Argument(help="A file, folder or URL.")],
    write: Annotated[
        bool, typer.Option("--write", help="Also store the list as SHA256SUMS in the folder.")
    ] = False,
    json: Json = False,
) -> None:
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
