"""`inert sign`."""

import os
from typing import Annotated

import typer

from inert.cli.terminal import Json, show, show_json


def command(
    path: Annotated[str, typer.Argument(help="A local file or folder.")],
    key: Annotated[
        str,
        typer.Option(
            metavar="KEY.pem",
            help="A private elliptic-curve key. Put its password, if any, in INERT_KEY_PASSWORD.",
        ),
    ],
    signature: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Where to write, if not FOLDER/model.sig or FILE.sig."),
    ] = None,
    json: Json = False,
) -> None:
    """Sign a model with a local key, in OpenSSF's model-signing format."""
    from inert.jobs.integrity.signing import sign

    password = os.environ.get("INERT_KEY_PASSWORD") or None
    written = sign(path, key, signature=signature, password=password)
    if json:
        show_json({"source": path, "signature": written})
    else:
        show(f"wrote {written}")
